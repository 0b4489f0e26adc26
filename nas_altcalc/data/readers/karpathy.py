"""Karpathy's dataset_coco.json, dataset_flickr8k.json and dataset_flickr30k.json."""

from pathlib import Path
from typing import Literal, NotRequired

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from nas_altcalc.data.images import Caption, CaptionedImage
from nas_altcalc.data.words import split_words
from nas_altcalc.errors import InputError

DESCRIPTION = "a Karpathy JSON (`images`, each with `filename`, `split` and `sentences`)"


class _Sentence(TypedDict):
    raw: NotRequired[str]
    tokens: NotRequired[list[str]]


class _Image(TypedDict):
    filename: str
    sentences: list[_Sentence]
    split: NotRequired[Literal["train", "restval", "val", "test"]]
    cocoid: NotRequired[int]


class _File(TypedDict):
    images: list[_Image]


def recognises(text: str) -> bool:
    return text.lstrip().startswith("{") and '"sentences"' in text


def read(text: str, path: Path) -> list[CaptionedImage]:
    try:
        content = TypeAdapter(_File).validate_json(text)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = f", at {'.'.join(map(str, first['loc']))}" if first["loc"] else ""
        raise InputError(f"{path}{place}: {first['msg']}. It should be {DESCRIPTION}.") from None
    return [
        CaptionedImage(
            name=image["filename"],
            captions=[_caption(sentence) for sentence in image["sentences"]],
            coco_id=image.get("cocoid"),
            split="train" if image.get("split") == "restval" else image.get("split"),
        )
        for image in content["images"]
    ]


def _caption(sentence: _Sentence) -> Caption:
    words = sentence["tokens"] if "tokens" in sentence else split_words(sentence.get("raw", ""))
    return Caption(sentence.get("raw") or " ".join(words), words)
