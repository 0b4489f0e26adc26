"""Scoring a trained model on a split."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nas_altcalc.data import Dataset, Split, open_dataset
from nas_altcalc.errors import InputError
from nas_altcalc.files import PathLike, write_json
from nas_altcalc.metrics import DEFAULT_METRICS, Metrics, Scorer, Scores
from nas_altcalc.training.model_folder import ModelFolder, TrainedOn
from nas_altcalc.training.runtime import choose_device, flushing_denormals
from nas_altcalc.training.validation import caption_images

MAX_BEAM = 100
_log = logging.getLogger("nas_altcalc")


def evaluate(
    model: PathLike,
    *,
    split: str = "test",
    beam: int = 3,
    data: PathLike | None = None,
    out: PathLike | None = None,
    references_out: PathLike | None = None,
    metrics: Metrics = DEFAULT_METRICS,
    tokenizer: str = "builtin",
    device: str | None = None,
) -> Scores:
    """Caption a split and score it. `out` takes the captions as COCO results, `references_out` COCO annotations."""
    check_beam(beam)
    scorer = Scorer(metrics, tokenizer)
    folder = ModelFolder(Path(model))
    captioner, vocabulary = folder.load(choose_device(device))
    dataset = open_dataset(str(data or captioner.config.data))
    _require_same_features(dataset, trained_on := folder.trained_on())
    if not data and dataset.digest != trained_on.data_digest:
        _log.warning("%s has changed since training, so the model may have seen these images.", dataset.name)
    _check_outputs([Path(path) for path in (out, references_out) if path], [Path(dataset.name), *folder.files])

    images = replace(dataset.split(split), vocabulary=vocabulary)  # the model's ids are its own words
    with flushing_denormals():
        captions = caption_images(captioner, images, np.arange(len(images)), beam)
    if out:
        results = [{"image_id": id_, "caption": text} for id_, text in zip(images.ids, captions, strict=True)]
        write_json(Path(out), results)
    if references_out:
        write_json(Path(references_out), _coco_annotations(images))
    return scorer(captions, images.references)


def check_beam(beam: int) -> None:
    if not 1 <= beam <= MAX_BEAM:
        raise InputError(f"The beam size must be from 1 to {MAX_BEAM}, not {beam}.")


def _require_same_features(dataset: Dataset, trained_on: TrainedOn) -> None:
    if dataset.feature_size != trained_on.feature_size:
        raise InputError(
            f"{dataset.name} has features of size {dataset.feature_size}, but the model was trained on size "
            f"{trained_on.feature_size}. Give data from the same encoder."
        )
    if dataset.encoder and (ours := trained_on.encoder) and not ours.gives_same_features_as(dataset.encoder):
        raise InputError(
            f"{dataset.name} was encoded otherwise than the model's training data. Prepare it with "
            f"--encoder {ours.name} --grid {ours.grid} --image-size {ours.image_size}."
        )


def _check_outputs(outputs: list[Path], inputs: list[Path]) -> None:
    taken = {path.resolve() for path in inputs}
    for path in outputs:
        if path.is_dir() or path.resolve() in taken:
            raise InputError(f"{path} is a folder, or a file that this command uses. Choose another name to write to.")
        taken.add(path.resolve())


def _coco_annotations(split: Split) -> dict[str, Any]:
    pairs = [(id_, text) for id_, texts in zip(split.ids, split.references, strict=True) for text in texts]
    return {
        "info": {},  # pycocotools expects these two
        "licenses": [],
        "images": [{"id": id_} for id_ in split.ids],
        "annotations": [{"id": n, "image_id": id_, "caption": text} for n, (id_, text) in enumerate(pairs, start=1)],
    }
