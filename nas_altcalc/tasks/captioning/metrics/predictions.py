"""Scoring any system's predictions: pairing them with the references, with nothing left out in silence."""

import os
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from nas_altcalc.display.containers import ScoreSheet
from nas_altcalc.files import PathLike, Paths, as_paths
from nas_altcalc.files.reading import load
from nas_altcalc.files.text import aligned_lines
from nas_altcalc.messages import InputError, counted, examples, note, suggest
from nas_altcalc.tasks.captioning.data.dataset import Dataset
from nas_altcalc.tasks.captioning.data.images import Caption, CaptionedImage, index_images
from nas_altcalc.tasks.captioning.data.numbering import by_place
from nas_altcalc.tasks.captioning.data.readers.caption_formats import is_plain_lines
from nas_altcalc.tasks.captioning.data.readers.captions import ColumnChoice, images_in, read_captions
from nas_altcalc.tasks.captioning.data.store import read_dataset
from nas_altcalc.tasks.captioning.data.tokenizing import as_scored
from nas_altcalc.tasks.captioning.metrics.objects import held_out_scores
from nas_altcalc.tasks.captioning.metrics.scores import DEFAULT_METRICS, Metrics, Scorer, with_more
from nas_altcalc.tasks.data_file import SPLITS, is_data_file

_PREDICTED = ColumnChoice(predicted=True)


def score(
    predictions: PathLike | Sequence[Mapping[str, Any]] | Mapping[Any, str],
    references: Paths | Mapping[Any, Any],
    *,
    metrics: Metrics = DEFAULT_METRICS,
    tokenizer: str | None = None,
    split: str | None = None,
    subset: bool = False,
    image_column: str | None = None,
    caption_column: str | None = None,
    encoding: str | None = None,
) -> ScoreSheet:
    """Score COCO-format results against caption files or a data file. Either may be given as parsed JSON instead.

    Plain text files, which name no images, are matched line by line.
    Every image of the references, or of their `split`, needs a prediction, unless `subset` is set.
    The two columns are those of the references. `tokenizer` is by default the data file's, or else "builtin".
    `encoding` is that of the files, by default UTF-8.
    """
    scorer = Scorer(metrics, tokenizer)
    paths = [] if isinstance(references, Mapping) else as_paths(references)
    content, label = predictions, "`predictions`"
    if isinstance(predictions, str | os.PathLike):
        content, label = load(Path(predictions), encoding, lone_return=" "), os.fspath(predictions)
    if is_plain_lines(content) and paths and not (image_column or caption_column or split or is_data_file(paths[0])):
        return _score_lines(scorer, str(content), Path(label), paths, encoding)
    predicted = images_in(content, label, _PREDICTED)
    dataset = read_dataset(paths[0]) if len(paths) == 1 and is_data_file(paths[0], if_damaged=True) else None
    if dataset:
        scorer.default_to(dataset.vocabulary)
    images = _read_references(dataset or references, ColumnChoice(image_column, caption_column), encoding)
    images = as_scored(_without_blanks(_in_split(images, split)), scorer.tokenizer)
    captions = _pair(predicted, images, label)
    if missing := [image.id for image in images if image.captions and image.id not in captions]:
        if not subset:
            has_splits = split is None and any(image.split for image in images)
            raise InputError(
                f"{label} lacks predictions for images: {counted(missing)}. Add them, "
                f"{'choose a split with --split, ' if has_splits else ''}or score the others alone with --subset."
            )
        note(f"Images left out because they have no prediction: {counted(missing)}.")
    if bare := [image.id for image in images if not image.captions]:
        note(f"Images left out because they have no reference: {counted(bare)}.")
    images = [image for image in images if image.captions and image.id in captions]
    ids, texts = [image.id for image in images], [[caption.text for caption in image.captions] for image in images]
    candidates = [captions[id_] for id_ in ids]
    more = held_out_scores(candidates, texts, ids, dataset, scorer) if dataset else {}
    return ScoreSheet(with_more(scorer(candidates, texts), more))


def _score_lines(scorer: Scorer, outputs: str, path: Path, references: list[Path], encoding: str | None) -> ScoreSheet:
    """Each file of references has one for every line of the outputs, or a blank line."""
    texts = [load(reference, encoding, lone_return=" ") for reference in references]
    for reference, text in zip(references, texts, strict=True):
        if not is_plain_lines(text):
            raise InputError(
                f"{path} names no images, and {reference} does, so their order may differ. Give the predictions the "
                "columns `image_id` and `caption`, or give references that match them line by line."
            )
    candidates, *columns = aligned_lines([outputs, *texts], [path, *references])
    rows = [[text for text in row if text.strip()] for row in zip(*columns, strict=True)]
    if bare := [number for number, row in enumerate(rows, start=1) if not row]:
        if len(bare) == len(rows):
            raise InputError("The references hold no captions. Check that it is the right file.")
        note(f"Lines left out because they have no reference: {counted(bare)}.")
    kept = [index for index, row in enumerate(rows) if row]
    return ScoreSheet(scorer([candidates[index] for index in kept], [rows[index] for index in kept]))


def _read_references(
    references: Dataset | Paths | Mapping[Any, Any], choice: ColumnChoice, encoding: str | None
) -> list[CaptionedImage]:
    if isinstance(references, Dataset):
        images = _of_dataset(references, choice)
    elif isinstance(references, Mapping):
        images = images_in(references, "`references`", choice)
    else:
        images = read_captions(as_paths(references), choice, encoding)
    if not any(caption.text for image in images for caption in image.captions):
        raise InputError("The references hold no captions. Check that it is the right file.")
    return images


def _without_blanks(images: list[CaptionedImage]) -> list[CaptionedImage]:
    if blank := [image.id for image in images for caption in image.captions if not caption.text]:
        note(f"References left out because they are empty: {len(blank):,} (of {examples(blank)}).")
    for image in images:
        image.captions = [caption for caption in image.captions if caption.text]
    return images


def _of_dataset(dataset: Dataset, choice: ColumnChoice) -> list[CaptionedImage]:
    if choice.caption:
        note(f"{dataset.name} holds the captions that it was prepared with, so --caption-column does not apply to it.")
    splits = {name: dataset.split(name) for name in SPLITS if dataset.sizes[name]}
    images = [
        CaptionedImage(str(id_), [Caption(text) for text in texts], id_, name, Path(dataset.name), place)
        for name, split in splits.items()
        for id_, texts, place in zip_longest(split.ids, split.references, split.places or ())
    ]
    if choice.image:
        for image in images:
            image.choose_numbering(choice.image.lower())
    return images


def _in_split(images: list[CaptionedImage], split: str | None) -> list[CaptionedImage]:
    if split is None:
        return images
    if split not in SPLITS:
        raise InputError(f"There is no split `{split}`. {suggest(split, SPLITS)}")
    if chosen := [image for image in images if image.split == split]:
        return chosen
    raise InputError(f"The references mark no image as `{split}`. Use --subset to score the predicted images alone.")


def _pair(predicted: Sequence[CaptionedImage], images: Sequence[CaptionedImage], label: str) -> dict[int | str, str]:
    """The predicted captions, by the references' ids."""
    index, placed = index_images(images), by_place([str(prediction.id) for prediction in predicted], images, label)
    texts: dict[int | str, list[str]] = {}
    extra = []
    for prediction in predicted:
        if image := (index.find(prediction.id, prediction.name) if placed is None else placed.get(str(prediction.id))):
            texts.setdefault(image.id, []).extend(caption.text for caption in prediction.captions)
        else:
            extra.append(prediction.id)
    problems = []
    if repeated := [id_ for id_, captions in texts.items() if len(captions) > 1]:
        problems.append(f"{label} has several predictions for images: {counted(repeated)}. Keep one for each.")
    if extra:
        problems.append(
            f"{label} has predictions for images without references: {counted(extra)}. Remove them, or give the "
            f"right references; these are of {examples(image.id for image in images)}"
        )
    if problems:
        raise InputError("\n".join(problems))
    if not any(texts.values()):
        raise InputError(f"{label} holds no predictions. Check that it is the right file.")
    return {id_: captions[0] for id_, captions in texts.items() if captions}
