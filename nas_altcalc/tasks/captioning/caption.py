"""`caption`: captioning new images with a trained model."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from typing_extensions import TypedDict

from nas_altcalc.display import RowList
from nas_altcalc.files import PathLike, Paths, as_paths
from nas_altcalc.files.outputs import check_output
from nas_altcalc.files.text import UTF8_ONLY, parse_json, read_text, validated
from nas_altcalc.messages import InputError, Progress, count_and_list, first_few, no_progress, note
from nas_altcalc.seq2seq.batches import Inputs
from nas_altcalc.seq2seq.decoding import check_beam, max_steps_of
from nas_altcalc.seq2seq.decoding import n_best as n_best_search
from nas_altcalc.tasks.captioning.attention_picture import draw_attention
from nas_altcalc.tasks.captioning.batches import as_tensors
from nas_altcalc.tasks.captioning.captioner import Captioners, TrainedOn
from nas_altcalc.tasks.captioning.decoding import Token, best_choices, caption_text, grounded_words, tokens_of
from nas_altcalc.tasks.captioning.store import open_feature_files
from nas_altcalc.tasks.data_file import offsets_of
from nas_altcalc.tasks.grounded.box_files import BoxFiles
from nas_altcalc.tasks.grounded.model import replay
from nas_altcalc.tasks.grounded.proposals import ProposalTable, Proposer, box_features, grid_cells
from nas_altcalc.tasks.images.features import FeatureSet, ImageFeatures, Regions
from nas_altcalc.tasks.images.names import NameIndex, number_in
from nas_altcalc.tasks.images.photo_encoder import matching_encoder, recorded_encoder
from nas_altcalc.tasks.images.photos import encode_photos, photos_in, require_packages

# Yields the features of the named images, in any order, under the names that the user gave.
_Read = Callable[[Collection[str]], Iterator[ImageFeatures]]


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
    With `n_best`, a result lists that many under that key, each with a `caption` and its `log_probability`.
    """
    check_beam(beam)
    if n_best is not None and constrain:
        raise InputError("A constrained search gives one caption. Leave out --n-best or --constrain.")
    if features and (encoder or image_size):
        raise InputError("Give either --features or --encoder, and not both.")
    models = Captioners(model, weights, device)
    constraints, trained_on = models.constraints(constrain, max_constraints), models.trained_on
    paths = _expand_folders(as_paths(images))
    pictures = {}
    if attention is not None:
        for photo, file in _picture_files(paths, Path(attention)).items():
            pictures[str(photo)] = check_output(file, "caption", [photo, *models.files], force=force)

    box_files = as_paths(boxes)
    if trained_on.classes and not box_files:
        raise InputError("This model reads the boxes of objects. Give those of the images with --boxes.")
    if box_files and not trained_on.classes:
        raise InputError("This model has no grounded head and reads no boxes. Leave out --boxes.")
    proposer = Proposer(BoxFiles(box_files), trained_on.classes) if trained_on.classes else None

    names = list(map(str, paths))
    if proposer and trained_on.boxes_as_features:
        if features or encoder or image_size:
            raise InputError("This model reads boxes alone. Leave out --features, --encoder and --image-size.")
        names = names or [image.name for image in proposer.files.images]
        objects = {name: proposer.of_new_image(name) for name in names}
        source = box_features(box_files[0], objects, proposer.classes, disguised=objects)
        read = _feature_reader(FeatureSet([source]), names, trained_on)
    elif features:
        sources, _ = open_feature_files(as_paths(features))
        stored = FeatureSet(sources, size_axis=size_axis)
        is_grid = not stored.has_boxes and (proposer or trained_on.encoder)
        stored.drops_padding = trained_on.drops_padding and not is_grid
        names = names or list(stored.layouts)
        read = _feature_reader(stored, names, trained_on)
    else:
        read = _photo_reader(paths, trained_on, encoder, image_size, device)
    ids: Mapping[str, int | str] = {name: name for name in names}
    if image_info:
        ids = _ids_in_image_info(names, Path(image_info))
    elif coco_ids:
        ids = _ids_in_names(names)

    results: dict[str, dict[str, Any]] = {}
    for image in read(ids):
        proposals = proposer.of_new_image(image.name).proposals if proposer and models.grounding else None
        inputs = _model_inputs(image, proposals, models)
        if n_best is None:
            choices, extra = best_choices(models.predictor, inputs, beam, constraints), {}
        else:
            choices, ranked = _ranked_captions(models, inputs, beam, n_best)
            extra = {"n_best": ranked}
        [tokens] = tokens_of(models.predictor, inputs, choices, models.vocabulary)
        results[image.name] = {"image_id": ids[image.name], "caption": caption_text(tokens, models.vocabulary), **extra}
        if proposals is not None:
            results[image.name]["objects"] = grounded_words(tokens, proposals)
        if pictures:
            pictures[image.name].write(_attention_picture(models, image, inputs, choices, tokens))
        progress("Captioning", len(results), len(ids))
    empty = [name for name, result in results.items() if not result["caption"]]
    if empty:
        note(f"Images whose caption is empty: {count_and_list(empty)}. The model may need more training.")
    return RowList(results[name] for name in ids)


def _model_inputs(image: ImageFeatures, proposals: np.ndarray | None, models: Captioners) -> Inputs:
    device = models.first.head.bias.device
    values = torch.from_numpy(image.values.astype(np.float32))[None].to(device)
    if proposals is None:
        return Inputs(values)
    cells = grid_cells(len(image.values)) if image.boxes is None else image.boxes
    if cells is None:
        raise InputError(f"The regions of {image.name} have no boxes and are no square grid. Store their boxes too.")
    rows = Regions(proposals, offsets_of([len(proposals)]))
    table = ProposalTable(rows, None if models.trained_on.boxes_as_features else cells)
    return Inputs(values, None, as_tensors(table.batch([0]), device))


def _ranked_captions(
    models: Captioners, inputs: Inputs, beam: int, count: int
) -> tuple[torch.Tensor, list[dict[str, Any]]]:
    """Return the choices [1, steps] of one image's best caption, and its `count` best with their log probabilities."""
    choices, scores = n_best_search(models.predictor, inputs, beam, count, max_steps_of(models.predictor))
    decoded = tokens_of(models.predictor, inputs, choices[0], models.vocabulary)
    ranked = [
        {"caption": caption_text(tokens, models.vocabulary), "log_probability": score}
        for tokens, score in zip(decoded, scores[0].tolist(), strict=True)
        if score > -np.inf
    ]
    return choices[:, 0], ranked


def _attention_picture(
    models: Captioners, image: ImageFeatures, inputs: Inputs, choices: torch.Tensor, tokens: list[Token]
) -> str:
    if image.boxes is None:
        raise InputError("These features have no boxes to draw the attention on. Leave out --attention.")
    attention = replay(models.predictor, inputs, choices).attention
    if attention is None:
        raise InputError("Only a decoder of routed LSTMs tells where it attends. Leave out --attention.")
    weights = attention[0, : len(tokens)].cpu().numpy()
    return draw_attention(Path(image.name), [token.text for token in tokens], weights, image.boxes)


def _expand_folders(paths: list[Path]) -> list[Path]:
    photos = []
    for path in paths:
        photos += photos_in(path) if path.is_dir() else [path]
    return list(dict.fromkeys(photos))


def _require_photos(paths: list[Path]) -> None:
    if not paths:
        raise InputError("Name the photographs, or a folder of them.")
    for path in paths:
        if not path.is_file():
            raise InputError(f"There is no photograph {path}. Check the path.")


def _picture_files(photos: list[Path], folder: Path) -> dict[Path, Path]:
    require_packages("PIL")
    _require_photos(photos)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --attention a folder to write into.")
    files, uses = {}, Counter[str]()
    for photo in photos:
        uses[photo.name] += 1
        repeat = f"-{uses[photo.name]}" if uses[photo.name] > 1 else ""
        files[photo] = folder / f"{photo.name}{repeat}.svg"
    return files


def _photo_reader(
    photos: list[Path], trained_on: TrainedOn, encoder_name: PathLike | None, image_size: int | None, device: str | None
) -> _Read:
    _require_photos(photos)
    recorded = trained_on.encoder
    if recorded:
        if image_size not in (None, recorded.image_size):
            raise InputError(f"The model was trained at --image-size {recorded.image_size}. Leave that option out.")
        encoder = recorded_encoder(recorded, encoder_name, device)
    elif encoder_name:
        size, regions = trained_on.feature_size, trained_on.regions_per_image
        encoder = matching_encoder(encoder_name, size, regions, image_size=image_size, device=device)
    else:
        raise InputError(
            "The model was trained on features made elsewhere, so it cannot encode a photograph itself. "
            "Name the encoder that made them with --encoder, or give this image's features with --features."
        )

    def read(wanted: Collection[str]) -> Iterator[ImageFeatures]:
        for photo, values in encode_photos(encoder, list(map(Path, wanted))):
            yield ImageFeatures(str(photo), values, encoder.settings.boxes)

    return read


def _feature_reader(features: FeatureSet, names: list[str], trained_on: TrainedOn) -> _Read:
    trained_on.require_feature_size(features.size, features.label)
    given_names: dict[str, list[str]] = {}  # by the name in `features`
    for name in names:
        stored_name = features.find(name)
        if stored_name is None:
            raise InputError(f"{features.label} has no features of {name}. Name no image to caption all that it has.")
        given_names.setdefault(stored_name, []).append(name)

    def read(wanted: Collection[str]) -> Iterator[ImageFeatures]:
        needed = [stored_name for stored_name, given in given_names.items() if any(name in wanted for name in given)]
        for stored_name, values, boxes in features.read(needed):
            if boxes is None and trained_on.encoder and trained_on.encoder.regions == len(values):
                boxes = trained_on.encoder.boxes
            yield from (ImageFeatures(name, values, boxes) for name in given_names[stored_name] if name in wanted)

    return read


# COCO's test server wants integer ids in place of file names.


class _ListedImage(TypedDict):
    id: int
    file_name: str


class _ImageInfo(TypedDict):
    images: list[_ListedImage]


def _ids_in_names(names: Sequence[str]) -> dict[str, int]:
    numbers = {name: number_in(name) for name in names}
    unnumbered = [name for name, number in numbers.items() if number is None]
    if unnumbered:
        raise InputError(
            f"Images whose names hold no COCO id: {count_and_list(unnumbered)}. List their ids with --image-info."
        )
    return _distinct_ids(numbers)


def _ids_in_image_info(names: Sequence[str], path: Path) -> dict[str, int]:
    """Return the ids of those `names` that the file lists. COCO's test-dev is a part of a larger folder."""
    expected = "COCO's image_info_*.json, whose `images` each have `id` and `file_name`"
    images = validated(_ImageInfo, parse_json(read_text(path, UTF8_ONLY), path), str(path), expected)["images"]
    by_file = NameIndex((image["file_name"], image["id"]) for image in images)
    by_id = {str(image["id"]): image["id"] for image in images}  # features may be named by these
    ids = _distinct_ids({name: by_id.get(name, by_file.find(name)) for name in names})
    if not ids:
        raise InputError(f"{path} lists none of the images ({first_few(names)}). Give the file of their set.")
    unlisted = [name for name in names if name not in ids]
    if unlisted:
        note(f"Images left out because {path} does not list them: {count_and_list(unlisted)}.")
    absent = sorted(set(by_id.values()) - set(ids.values()))
    if absent:
        note(f"Images of {path} that were not given, and that a test server will ask for: {count_and_list(absent)}.")
    return ids


def _distinct_ids(ids: Mapping[str, int | None]) -> dict[str, int]:
    """Drop the names without an id, and refuse an id that two names share."""
    name_of: dict[int, str] = {}
    for name, id_ in ids.items():
        if id_ is not None and name_of.setdefault(id_, name) != name:
            raise InputError(f"{name_of[id_]} and {name} would both have the id {id_}. Caption one set at a time.")
    return {name: id_ for id_, name in name_of.items()}
