"""Captioning new images with a trained model."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from nas_altcalc.display.containers import RowList
from nas_altcalc.files import PathLike, Paths, as_paths
from nas_altcalc.files.outputs import check_output
from nas_altcalc.messages import InputError, Progress, counted, no_progress, note
from nas_altcalc.seq2seq import decoding
from nas_altcalc.seq2seq.decoding import check_beam, most_steps
from nas_altcalc.seq2seq.model import Inputs
from nas_altcalc.tasks.captioning.batches import as_tensors
from nas_altcalc.tasks.captioning.data.boxes.found import FoundObjects
from nas_altcalc.tasks.captioning.data.boxes.objects import Objects, grid_cells
from nas_altcalc.tasks.captioning.data.features import FeatureSet
from nas_altcalc.tasks.captioning.data.photos import extra
from nas_altcalc.tasks.captioning.data.photos.encoder import PhotoEncoder
from nas_altcalc.tasks.captioning.data.photos.extraction import encode_photos, photos_in
from nas_altcalc.tasks.captioning.data.readers.features import open_features
from nas_altcalc.tasks.captioning.data.regions import Regions
from nas_altcalc.tasks.captioning.data.sources import EncoderChoice
from nas_altcalc.tasks.captioning.inference.attention_picture import draw_attention
from nas_altcalc.tasks.captioning.inference.coco_ids import ids_in_names, ids_listed
from nas_altcalc.tasks.captioning.inference.ensembles import Loaded, load_models
from nas_altcalc.tasks.captioning.inference.writing import choose, grounded_words, text_of, tokens_of
from nas_altcalc.tasks.captioning.model.grounded import replay
from nas_altcalc.tasks.captioning.model_folder import TrainedOn
from nas_altcalc.tasks.ragged import offsets_of


class _Encoded(NamedTuple):
    name: str  # as the user gave it
    values: np.ndarray  # [regions, size]
    boxes: np.ndarray | None  # [regions, 4]


_Encode = Callable[[Collection[str]], Iterator[_Encoded]]  # the images of these names, in any order


def caption(
    model: Paths,
    images: Paths = (),
    *,
    features: Paths | None = None,
    boxes: Paths | None = None,
    encoder: PathLike | None = None,
    image_size: int | None = None,
    beam: int = 3,
    n_best: int | None = None,
    weights: Sequence[float] | None = None,
    constrain: str | None = None,
    max_constraints: int = 3,
    attention: PathLike | None = None,
    coco_ids: bool = False,
    image_info: PathLike | None = None,
    size_axis: str | None = None,
    device: str | None = None,
    progress: Progress = no_progress,
    force: bool = False,
) -> RowList:
    """Caption photographs, or folders of them. Gives COCO-format results: `image_id` and `caption` for each.

    With `features`, `images` picks among theirs, and by default all are captioned. `encoder` is for a model whose
    data recorded none, or whose encoder has moved. `attention` is a folder for a picture of each caption's attention.
    A grounded head points at `boxes`, and its results have `objects`. The other arguments are those of `evaluate`.

    `image_id` is the image's name. With `coco_ids` it is the number in that name, and with `image_info` the id that
    this COCO file lists for it; images that it does not list are left out. `size_axis` is as in `prepare`.
    With `n_best`, a result has so many under that key, each with a `caption` and its `log_probability`.
    """
    check_beam(beam)
    if n_best is not None and constrain:
        raise InputError("A constrained search gives one caption. Leave out --n-best or --constrain.")
    if features and (encoder or image_size):
        raise InputError("Give either --features or --encoder, and not both.")
    models = load_models(model, weights, device)
    constraints, trained_on = models.constraints(constrain, max_constraints), models.trained_on
    paths = _expand_folders(as_paths(images))
    pictures = {} if attention is None else _picture_files(paths, Path(attention))
    files = [file for folder in models.folders for file in folder.files]
    drawings = {
        name: check_output(file, "caption", [Path(name), *files], force=force) for name, file in pictures.items()
    }
    found = _found_objects(models, as_paths(boxes))
    if found and trained_on.boxes_as_features:
        if features or encoder or image_size:
            raise InputError("This model reads boxes alone. Leave out --features, --encoder and --image-size.")
        names, encode = _from_features(found.as_features(paths), paths, trained_on)
    elif features:
        stored = FeatureSet(list(map(open_features, as_paths(features))), size_axis=size_axis)
        stored.drops_padding = trained_on.drops_padding and (stored.has_boxes or not (found or trained_on.encoder))
        names, encode = _from_features(stored, paths, trained_on)
    else:
        choice = EncoderChoice(None if encoder is None else os.fspath(encoder), None, image_size, device)
        names, encode = _from_photos(paths, choice, trained_on)
    ids: Mapping[str, int | str] = {name: name for name in names}
    if image_info or coco_ids:
        ids = ids_listed(names, Path(image_info)) if image_info else ids_in_names(names)

    results: dict[str, dict[str, Any]] = {}
    predictor = models.predictor
    for image in encode(ids):
        proposals = found.of(image.name).proposals if found and models.grounded else None
        shown = _shown(image, proposals, models)
        several = None if n_best is None else decoding.n_best(predictor, shown, beam, n_best, most_steps(predictor))
        choices = several[0][:, 0] if several else choose(predictor, shown, beam, constraints)
        (tokens,) = tokens_of(predictor, shown, choices, models.vocabulary)
        results[image.name] = {"image_id": ids[image.name], "caption": text_of(tokens)}
        if several:
            texts = map(text_of, tokens_of(predictor, shown, several[0][0], models.vocabulary))
            ranked = [
                (text, score) for text, score in zip(texts, several[1][0].tolist(), strict=True) if score > -np.inf
            ]
            results[image.name]["n_best"] = [{"caption": text, "log_probability": score} for text, score in ranked]
        if proposals is not None:
            results[image.name]["objects"] = grounded_words(tokens, proposals)
        if pictures:
            if image.boxes is None:
                raise InputError("These features have no boxes to draw the attention on. Leave out --attention.")
            if (attended := replay(predictor, shown, choices).attention) is None:
                raise InputError("Only a decoder of routed LSTMs tells where it attends. Leave out --attention.")
            looked = attended[0, : len(tokens)].cpu().numpy()
            words = [token.text for token in tokens]
            drawings[image.name].write(draw_attention(Path(image.name), words, looked, image.boxes))
        progress("Captioning", len(results), len(ids))
    if empty := [name for name, result in results.items() if not result["caption"]]:
        note(f"Images whose caption is empty: {counted(empty)}. The model may need more training.")
    return RowList(results[name] for name in ids)


def _found_objects(models: Loaded, paths: list[Path]) -> FoundObjects | None:
    classes = models.trained_on.classes
    if classes and not paths:
        raise InputError("This model reads the boxes of objects. Give those of the images with --boxes.")
    if paths and not classes:
        raise InputError("This model has no grounded head and reads no boxes. Leave out --boxes.")
    return FoundObjects(paths, classes) if classes else None


def _shown(image: _Encoded, proposals: np.ndarray | None, models: Loaded) -> Inputs:
    device = models.members[0].head.bias.device
    values = torch.from_numpy(image.values.astype(np.float32))[None].to(device)
    if proposals is None:
        return Inputs(values)
    cells = grid_cells(len(image.values)) if image.boxes is None else image.boxes
    if cells is None:
        raise InputError(f"The regions of {image.name} have no boxes and are no square grid. Store their boxes too.")
    table = Regions(proposals, offsets_of([len(proposals)]))
    objects = Objects(table, None if models.trained_on.boxes_as_features else cells)
    return Inputs(values, None, as_tensors(objects.batch([0]), device))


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


def _from_photos(photos: list[Path], choice: EncoderChoice, trained_on: TrainedOn) -> tuple[list[str], _Encode]:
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

    def encode(names: Collection[str]) -> Iterator[_Encoded]:
        for photo, values in encode_photos(encoder, list(map(Path, names))):
            yield _Encoded(str(photo), values, encoder.recipe.boxes)

    return list(map(str, photos)), encode


def _from_features(features: FeatureSet, picked: list[Path], trained_on: TrainedOn) -> tuple[list[str], _Encode]:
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

    def encode(wanted: Collection[str]) -> Iterator[_Encoded]:
        recipe = trained_on.encoder
        stored = [found for found, names in asked_as.items() if any(name in wanted for name in names)]
        for found, values, boxes in features.read(stored):
            if boxes is None and recipe and recipe.regions == len(values):
                boxes = recipe.boxes
            yield from (_Encoded(name, values, boxes) for name in asked_as[found] if name in wanted)

    return names, encode
