"""Scoring a trained model on a split."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from nas_altcalc.data import open_dataset
from nas_altcalc.errors import InputError
from nas_altcalc.files import PathLike, write_json
from nas_altcalc.metrics import score_captions
from nas_altcalc.training.model_folder import ModelFolder
from nas_altcalc.training.runtime import choose_device, flushing_denormals
from nas_altcalc.training.validation import caption_images

MAX_BEAM = 100


def evaluate(
    model: PathLike,
    *,
    split: str = "test",
    beam: int = 3,
    data: PathLike | None = None,
    out: PathLike | None = None,
    device: str | None = None,
) -> dict[str, float]:
    """Caption a split and score it. `out` is a file for the captions, in COCO's results format."""
    if not 1 <= beam <= MAX_BEAM:
        raise InputError(f"The beam size must be from 1 to {MAX_BEAM}, not {beam}.")
    captioner, vocabulary = ModelFolder(Path(model)).load(choose_device(device))
    dataset = open_dataset(str(data or captioner.config.data))
    if dataset.feature_size != captioner.encoder.mean.in_features:
        raise InputError(
            f"{dataset.name} has features of size {dataset.feature_size}, but the model was trained on size "
            f"{captioner.encoder.mean.in_features}. Give data from the same encoder."
        )
    images = replace(dataset.split(split), vocabulary=vocabulary)  # the model's ids are its own words
    with flushing_denormals():
        captions = caption_images(captioner, images, np.arange(len(images)), beam)
    if out is not None:
        results = [{"image_id": id_, "caption": text} for id_, text in zip(images.ids, captions, strict=True)]
        write_json(Path(out), results)
    return score_captions(captions, images.references)
