"""`score`: pairing any system's predictions with their references, with nothing left out in silence."""

import os
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from nas_altcalc.display import ScoreSheet
from nas_altcalc.files import PathLike, Paths, as_paths
from nas_altcalc.files.reading import load
from nas_altcalc.files.text import aligned_lines
from nas_altcalc.messages import InputError, count_and_list, first_few, note
from nas_altcalc.tasks.captioning.dataset import Dataset, require_split_name
from nas_altcalc.tasks.captioning.scorer import DEFAULT_METRICS, Metrics, Scorer
from nas_altcalc.tasks.captioning.store import read_dataset
from nas_altcalc.tasks.data_file import SPLITS, is_data_file
from nas_altcalc.tasks.grounded.metrics import held_out_scores
from nas_altcalc.tasks.images.caption_fields import ColumnChoice
from nas_altcalc.tasks.images.caption_files import images_in, read_captions
from nas_altcalc.tasks.images.caption_formats import is_plain_lines
from nas_altcalc.tasks.images.captioned import Caption, CaptionedImage, index_images, match_by_number
from nas_altcalc.tasks.images.tokenizers import use_given_tokens

_NO_REFERENCES = "The references hold no captions. Check that it is the right file."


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
    predicted = images_in(content, label, ColumnChoice(predicted=True))
    dataset = read_dataset(paths[0]) if len(paths) == 1 and is_data_file(paths[0], if_damaged=True) else None
    if dataset:
        scorer.default_to(dataset.vocabulary)
    images = _read_references(dataset or references, ColumnChoice(image_column, caption_column), encoding)
    if split is not None:
        images = _in_split(images, split)
    _drop_blank_captions(images)
    use_given_tokens(images, scorer.tokenizer)

    captions = _match_predictions(predicted, images, label)
    missing = [image.id for image in images if image.captions and image.id not in captions]
    if missing and not subset:
        has_splits = split is None and any(image.split for image in images)
        raise InputError(
            f"{label} lacks predictions for images: {count_and_list(missing)}. Add them, "
            f"{'choose a split with --split, ' if has_splits else ''}or score the others alone with --subset."
        )
    if missing:
        note(f"Images left out because they have no prediction: {count_and_list(missing)}.")
    unreferenced = [image.id for image in images if not image.captions]
    if unreferenced:
        note(f"Images left out because they have no reference: {count_and_list(unreferenced)}.")
    images = [image for image in images if image.captions and image.id in captions]
    ids, texts = [image.id for image in images], [[caption.text for caption in image.captions] for image in images]
    candidates = [captions[id_] for id_ in ids]
    more = held_out_scores(candidates, texts, ids, dataset.held_out, dataset.classes, scorer.measure) if dataset else {}
    return ScoreSheet(scorer(candidates, texts, more))


def _score_lines(scorer: Scorer, outputs: str, path: Path, references: list[Path], encoding: str | None) -> ScoreSheet:
    """Score plain lines. Each file of references has a reference or a blank line for every line of the outputs."""
    texts = [load(reference, encoding, lone_return=" ") for reference in references]
    for reference, text in zip(references, texts, strict=True):
        if not is_plain_lines(text):
            raise InputError(
                f"{path} names no images, and {reference} does, so their order may differ. Give the predictions the "
                "columns `image_id` and `caption`, or give references that match them line by line."
            )
    candidates, *columns = aligned_lines([outputs, *texts], [path, *references])
    rows = [[text for text in row if text.strip()] for row in zip(*columns, strict=True)]
    kept = [index for index, row in enumerate(rows) if row]
    if not kept:
        raise InputError(_NO_REFERENCES)
    unreferenced = [number for number, row in enumerate(rows, start=1) if not row]
    if unreferenced:
        note(f"Lines left out because they have no reference: {count_and_list(unreferenced)}.")
    return ScoreSheet(scorer([candidates[index] for index in kept], [rows[index] for index in kept]))


def _read_references(
    references: Dataset | Paths | Mapping[Any, Any], choice: ColumnChoice, encoding: str | None
) -> list[CaptionedImage]:
    if isinstance(references, Dataset):
        images = _images_of_dataset(references, choice)
    elif isinstance(references, Mapping):
        images = images_in(references, "`references`", choice)
    else:
        images = read_captions(as_paths(references), choice, encoding)
    if not any(caption.text for image in images for caption in image.captions):
        raise InputError(_NO_REFERENCES)
    return images


def _drop_blank_captions(images: list[CaptionedImage]) -> None:
    blank = [image.id for image in images for caption in image.captions if not caption.text]
    if blank:
        note(f"References left out because they are empty: {len(blank):,} (of {first_few(blank)}).")
    for image in images:
        image.captions = [caption for caption in image.captions if caption.text]


def _images_of_dataset(dataset: Dataset, choice: ColumnChoice) -> list[CaptionedImage]:
    if choice.caption:
        note(f"{dataset.name} holds the captions that it was prepared with, so --caption-column does not apply to it.")
    splits = {name: dataset.split(name) for name in SPLITS if dataset.sizes[name]}
    images = [
        CaptionedImage(str(id_), [Caption(text) for text in texts], id_, name, Path(dataset.name), number)
        for name, split in splits.items()
        for id_, texts, number in zip_longest(split.ids, split.references, split.numbers or ())
    ]
    if choice.image:
        for image in images:
            image.choose_numbering(choice.image.lower())
    return images


def _in_split(images: list[CaptionedImage], split: str) -> list[CaptionedImage]:
    require_split_name(split)
    chosen = [image for image in images if image.split == split]
    if not chosen:
        raise InputError(f"The references mark no image as `{split}`. Use --subset to score only the predicted images.")
    return chosen


def _match_predictions(
    predicted: Sequence[CaptionedImage], images: Sequence[CaptionedImage], label: str
) -> dict[int | str, str]:
    """Return the predicted captions, by the references' ids."""
    index = index_images(images)
    by_number = match_by_number([str(prediction.id) for prediction in predicted], images, label)
    texts: dict[int | str, list[str]] = {}
    extra = []
    for prediction in predicted:
        image = index.find(prediction.id, prediction.name) if by_number is None else by_number.get(str(prediction.id))
        if image:
            texts.setdefault(image.id, []).extend(caption.text for caption in prediction.captions)
        else:
            extra.append(prediction.id)
    problems = []
    repeated = [id_ for id_, captions in texts.items() if len(captions) > 1]
    if repeated:
        problems.append(f"{label} has several predictions for images: {count_and_list(repeated)}. Keep one for each.")
    if extra:
        problems.append(
            f"{label} has predictions for images without references: {count_and_list(extra)}. Remove them, or give the "
            f"right references; these are of {first_few(image.id for image in images)}"
        )
    if problems:
        raise InputError("\n".join(problems))
    if not any(texts.values()):
        raise InputError(f"{label} holds no predictions. Check that it is the right file.")
    return {id_: captions[0] for id_, captions in texts.items() if captions}
