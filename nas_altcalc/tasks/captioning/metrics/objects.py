"""Scores of what captions say about objects: pointing, the Robust split's accuracy and the Novel split's F1."""

from collections.abc import Sequence, Set
from statistics import fmean

from nas_altcalc.tasks.captioning.data import Dataset
from nas_altcalc.tasks.captioning.data.boxes.classes import Classes
from nas_altcalc.tasks.captioning.data.boxes.held_out import HeldOut, pairs_of
from nas_altcalc.tasks.captioning.data.words import split_words
from nas_altcalc.tasks.captioning.metrics.scores import Candidates, References, Scorer, Scores


def pointing_scores(pointed: Sequence[Set[str]], references: References, classes: Classes) -> Scores:
    """The classes that each caption points at, against those that any of its references mentions; over all images."""
    mentioned = [
        {classes.labels[kind] for text in texts for kind in classes.mentioned(split_words(text))}
        for texts in references
    ]
    hits = sum(len(own & theirs) for own, theirs in zip(pointed, mentioned, strict=True))
    return {
        "Pointing_precision": hits / max(sum(map(len, pointed)), 1),
        "Pointing_recall": hits / max(sum(map(len, mentioned)), 1),
    }


def held_out_scores(
    candidates: Candidates, references: References, ids: Sequence[int | str], dataset: Dataset, scorer: Scorer
) -> Scores:
    """Those of a Robust or a Novel split; none for other data."""
    if dataset.held_out and dataset.held_out.objects:
        return novel_scores(candidates, references, dataset.held_out, scorer)
    if dataset.held_out and dataset.classes:
        return robust_scores(candidates, ids, dataset.held_out, dataset.classes)
    return {}


def robust_scores(candidates: Candidates, ids: Sequence[int | str], held_out: HeldOut, classes: Classes) -> Scores:
    """The share of the images with a held-out pair whose caption names both classes of one."""
    named = [
        not set(pairs).isdisjoint(pairs_of(classes.mentioned(split_words(text))))
        for text, id_ in zip(candidates, ids, strict=True)
        if (pairs := held_out.pairs.get(str(id_)))
    ]
    return {"Robust_accuracy": fmean(named)} if named else {}


def novel_scores(candidates: Candidates, references: References, held_out: HeldOut, scorer: Scorer) -> Scores:
    """Each object's F1 and their mean; sentence scores by object and then averaged, and on images with none."""
    said = [held_out.objects_in(split_words(text)) for text in candidates]
    true = [{name for text in texts for name in held_out.objects_in(split_words(text))} for texts in references]
    f1 = {}
    for name in held_out.objects:
        hits = sum(name in own & theirs for own, theirs in zip(said, true, strict=True))
        f1[f"F1_{name.replace(' ', '_')}"] = 2 * hits / max(sum(name in names for names in said + true), 1)

    def on(images: list[int]) -> dict[str, float]:
        scores = scorer([candidates[i] for i in images], [references[i] for i in images], quietly=True)
        return {name: value for name, value in scores.items() if isinstance(value, float)}

    scores = {"F1": fmean(f1.values())} | f1
    with_object = [[i for i, names in enumerate(true) if name in names] for name in held_out.objects]
    if by_object := [on(images) for images in with_object if images]:
        scores |= {f"Out_of_domain_{name}": fmean(measured[name] for measured in by_object) for name in by_object[0]}
    if with_none := [i for i, names in enumerate(true) if not names]:
        scores |= {f"In_domain_{name}": value for name, value in on(with_none).items()}
    return scores
