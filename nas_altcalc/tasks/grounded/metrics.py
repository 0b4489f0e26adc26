"""Scores of what captions say about objects: pointing, the Robust split's accuracy and the Novel split's F1."""

from collections.abc import Callable, Sequence, Set
from statistics import fmean

from nas_altcalc.tasks.grounded.classes import Classes
from nas_altcalc.tasks.grounded.splits import HeldOut, pairs_of
from nas_altcalc.tasks.images.tokenizers import split_words

References = Sequence[Sequence[str]]
SentenceScores = Callable[[Sequence[str], References], dict[str, float]]  # BLEU, CIDEr and the like


def pointing_scores(pointed: Sequence[Set[str]], references: References, classes: Classes) -> dict[str, float]:
    """Compare the classes that each caption points at with those that its references mention, over all images."""
    mentioned = [
        {classes.labels[class_id] for text in texts for class_id in classes.mentioned(split_words(text))}
        for texts in references
    ]
    hits = sum(len(predicted & true) for predicted, true in zip(pointed, mentioned, strict=True))
    return {
        "Pointing_precision": hits / max(sum(map(len, pointed)), 1),
        "Pointing_recall": hits / max(sum(map(len, mentioned)), 1),
    }


def held_out_scores(
    candidates: Sequence[str],
    references: References,
    ids: Sequence[int | str],
    held_out: HeldOut | None,
    classes: Classes | None,
    sentence_scores: SentenceScores,
) -> dict[str, float]:
    """Return the scores of a Robust or a Novel split, and none for other data."""
    if held_out and held_out.objects:
        return novel_scores(candidates, references, held_out, sentence_scores)
    if held_out and classes:
        return robust_scores(candidates, ids, held_out, classes)
    return {}


def robust_scores(
    candidates: Sequence[str], ids: Sequence[int | str], held_out: HeldOut, classes: Classes
) -> dict[str, float]:
    """Return the share of the images with a held-out pair whose caption names both classes of such a pair."""
    correct = []
    for text, id_ in zip(candidates, ids, strict=True):
        pairs = held_out.pairs.get(str(id_))
        if pairs:
            correct.append(not set(pairs).isdisjoint(pairs_of(classes.mentioned(split_words(text)))))
    return {"Robust_accuracy": fmean(correct)} if correct else {}


def novel_scores(
    candidates: Sequence[str], references: References, held_out: HeldOut, sentence_scores: SentenceScores
) -> dict[str, float]:
    """Return each held-out object's F1 and their mean, and sentence scores out of domain and in domain.

    Out of domain is the mean over the objects, each scored on its images. In domain is the images with no such object.
    """
    predicted = [held_out.objects_in(split_words(text)) for text in candidates]
    true = [{name for text in texts for name in held_out.objects_in(split_words(text))} for texts in references]
    f1 = {}
    for name in held_out.objects:
        hits = sum(name in said & shown for said, shown in zip(predicted, true, strict=True))
        mentions = sum(name in names for names in predicted + true)
        f1[f"F1_{name.replace(' ', '_')}"] = 2 * hits / max(mentions, 1)
    scores = {"F1": fmean(f1.values())} | f1

    def scores_on(images: list[int]) -> dict[str, float]:
        return sentence_scores([candidates[i] for i in images], [references[i] for i in images])

    with_object = [[i for i, names in enumerate(true) if name in names] for name in held_out.objects]
    by_object = [scores_on(images) for images in with_object if images]
    if by_object:
        scores |= {f"Out_of_domain_{name}": fmean(measured[name] for measured in by_object) for name in by_object[0]}
    with_none = [i for i, names in enumerate(true) if not names]
    if with_none:
        scores |= {f"In_domain_{name}": value for name, value in scores_on(with_none).items()}
    return scores
