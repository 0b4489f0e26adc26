"""Neural Baby Talk's published split files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from typing_extensions import TypedDict

from nas_altcalc.files.json_text import parse_json, validated
from nas_altcalc.files.text import UTF8_ONLY, read_text
from nas_altcalc.messages import InputError

SplitKind = Literal["robust", "novel"]
_ROBUST_KEYS = {"train": "train_id", "val": "val_id", "test": "test_id"}
# The Novel file's own `val` and `test` hold only those images of these halves that mention a held-out object.
_NOVEL_KEYS = {"train": "train", "val": "val_train", "test": "test_train"}


class PublishedSplit(NamedTuple):
    kind: SplitKind
    ids: dict[str, list[int | str]]  # by split


class _Entry(TypedDict):
    img_id: int | str


def read_split_file(path: Path) -> PublishedSplit:
    content = parse_json(read_text(path, UTF8_ONLY), path)
    keys = content.keys() if isinstance(content, Mapping) else set()
    if keys >= set(_ROBUST_KEYS.values()):
        lists = {key: content[key] for key in _ROBUST_KEYS.values()}
        entries = validated(dict[str, list[_Entry]], lists, str(path), "lists of objects with `img_id`")
        ids = {split: [entry["img_id"] for entry in entries[key]] for split, key in _ROBUST_KEYS.items()}
        return PublishedSplit("robust", ids)
    if keys >= set(_NOVEL_KEYS.values()):
        sets = {key: content[key] for key in _NOVEL_KEYS.values()}
        members = validated(dict[str, dict[str, Any]], sets, str(path), "objects whose keys are image ids")
        return PublishedSplit("novel", {split: list(members[key]) for split, key in _NOVEL_KEYS.items()})
    raise InputError(
        f"{path} is neither split_robust_coco.json (with {', '.join(_ROBUST_KEYS.values())}) nor split_noc_coco.json "
        f"(with {', '.join(_NOVEL_KEYS.values())}). For a split of your own, use --train-list and the others."
    )
