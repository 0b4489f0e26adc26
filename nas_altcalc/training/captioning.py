"""Captioning new images with a trained model."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from nas_altcalc.data import PAD, START
from nas_altcalc.data.features import FeatureSet, Progress, no_progress
from nas_altcalc.data.photos import extra
from nas_altcalc.data.photos.encoder import PhotoEncoder
from nas_altcalc.data.photos.extraction import encode_photos, photos_in
from nas_altcalc.data.preparation import Paths, as_paths
from nas_altcalc.data.readers.features import open_features
from nas_altcalc.data.sources import EncoderChoice
from nas_altcalc.errors import InputError
from nas_altcalc.files import PathLike, write_text
from nas_altcalc.models import Captioner, beam_search
from nas_altcalc.models.decoding import Generation
from nas_altcalc.training.attention_picture import draw_attention
from nas_altcalc.training.evaluation import check_beam
from nas_altcalc.training.model_folder import ModelFolder, TrainedOn
from nas_altcalc.training.runtime import choose_device


class _Encoded(NamedTuple):
    name: str  # as the user gave it
    values: np.ndarray  # [regions, size]
    boxes: np.ndarray | None  # [regions, 4]


def caption(
    model: PathLike,
    images: Paths = (),
    *,
    features: Paths | None = None,
    encoder: PathLike | None = None,
    image_size: int | None = None,
    beam: int = 3,
    attention: PathLike | None = None,
    device: str | None = None,
    progress: Progress = no_progress,
) -> list[dict[str, str]]:
    """Caption photographs, or folders of them. Gives COCO-format results: `image_id` and `caption` for each.

    With `features`, `images` picks among theirs, and by default all are captioned. `encoder` is for a model whose
    data recorded none, or whose encoder has moved. `attention` is a folder for a picture of each caption's attention.
    """
    check_beam(beam)
    if features and (encoder or image_size):
        raise InputError("Give either --features or --encoder, and not both.")
    folder = ModelFolder(Path(model))
    captioner, vocabulary = folder.load(choose_device(device))
    paths = _expand_folders(as_paths(images))
    pictures = {} if attention is None else _picture_files(paths, Path(attention))
    if features:
        names, encoded = _from_features(as_paths(features), paths, folder.trained_on())
    else:
        choice = EncoderChoice(None if encoder is None else os.fspath(encoder), None, image_size, device)
        names, encoded = _from_photos(paths, choice, folder.trained_on())

    captions: dict[str, str] = {}
    for image in encoded:
        values = torch.from_numpy(image.values.astype(np.float32))[None].to(captioner.head.bias.device)
        words = beam_search(captioner, values, None, beam)[0]
        captions[image.name] = vocabulary.decode(words.tolist())
        if pictures:
            if image.boxes is None:
                raise InputError("These features have no boxes to draw the attention on. Leave out --attention.")
            written = [vocabulary.decode([word]) for word in words.tolist() if word != PAD]
            weights = word_attention(captioner, values, words[: len(written)])
            write_text(pictures[image.name], draw_attention(Path(image.name), written, weights, image.boxes))
        progress("Captioning", len(captions), len(names))
    return [{"image_id": name, "caption": captions[name]} for name in names]


@torch.no_grad()
def word_attention(model: Captioner, features: torch.Tensor, words: torch.Tensor) -> np.ndarray:
    """[words, regions]: where the model looked as it chose each word of one image, averaged over the channels."""
    generation = Generation(model, features, None, len(words) + 1)
    inputs = torch.cat([words.new_tensor([START]), words])
    steps = [generation.advance(word[None])[1].mean(1) for word in inputs]
    return torch.cat(steps)[:-1].cpu().numpy()


def _expand_folders(paths: Iterable[Path]) -> list[Path]:
    return list(dict.fromkeys(photo for path in paths for photo in (photos_in(path) if path.is_dir() else [path])))


def _require_photos(paths: list[Path]) -> None:
    if not paths:
        raise InputError("Name the photographs, or a folder of them.")
    for path in paths:
        if not path.is_file():
            raise InputError(f"There is no photograph {path}. Check the path.")


def _picture_files(photos: list[Path], folder: Path) -> dict[str, Path]:
    extra.require("PIL")
    _require_photos(photos)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --attention a folder to write into.")
    files, uses = {}, Counter[str]()
    for photo in photos:
        uses[photo.name] += 1
        repeat = f"-{uses[photo.name]}" if uses[photo.name] > 1 else ""
        files[str(photo)] = folder / f"{photo.name}{repeat}.svg"
    return files


def _from_photos(
    photos: list[Path], choice: EncoderChoice, trained_on: TrainedOn
) -> tuple[list[str], Iterator[_Encoded]]:
    _require_photos(photos)
    if recipe := trained_on.encoder:
        if choice.image_size not in (None, recipe.image_size):
            raise InputError(f"The model was trained at --image-size {recipe.image_size}. Leave that option out.")
        encoder = PhotoEncoder.recorded(recipe, moved_to=choice.name, device=choice.device)
    elif choice.name:
        encoder = choice.imitating(trained_on.feature_size, trained_on.regions_per_image)
    else:
        raise InputError(
            "The model was trained on features made elsewhere, so it cannot encode a photograph itself. "
            "Name the encoder that made them with --encoder, or give this image's features with --features."
        )
    boxes = encoder.recipe.boxes
    encoded = (_Encoded(str(photo), values, boxes) for photo, values in encode_photos(encoder, photos))
    return list(map(str, photos)), encoded


def _from_features(
    files: list[Path], picked: list[Path], trained_on: TrainedOn
) -> tuple[list[str], Iterator[_Encoded]]:
    features = FeatureSet([open_features(file) for file in files])
    if features.size != trained_on.feature_size:
        raise InputError(
            f"{features.label} has features of size {features.size}, but the model was trained on size "
            f"{trained_on.feature_size}. Give features from the same encoder."
        )
    names = list(map(str, picked)) or list(features.layouts)
    asked_as: dict[str, list[str]] = {}
    for name in names:
        if (found := features.find(name)) is None:
            raise InputError(f"{features.label} has no features of {name}. Name no image to caption all that it has.")
        asked_as.setdefault(found, []).append(name)

    def encoded() -> Iterator[_Encoded]:
        recipe = trained_on.encoder
        for found, values, boxes in features.read(asked_as):
            if boxes is None and recipe and recipe.regions == len(values):
                boxes = recipe.boxes
            yield from (_Encoded(name, values, boxes) for name in asked_as[found])

    return names, encoded()
