"""The JSON layouts of the field's data sets: Karpathy's splits, COCO's annotations and MSR-VTT's."""

from collections.abc import Sequence
from typing import Annotated, Any, NotRequired

from pydantic import AfterValidator, ConfigDict, with_config
from typing_extensions import TypedDict

from nas_altcalc.errors import InputError
from nas_altcalc.files.json_text import validated
from nas_altcalc.tasks.captioning.data.images import CaptionedImage
from nas_altcalc.tasks.captioning.data.names import plain_id
from nas_altcalc.tasks.captioning.data.readers.captions.columns import (
    ColumnChoice,
    Record,
    caption_columns,
    column_named,
)
from nas_altcalc.tasks.captioning.data.readers.captions.records import RecordReader

_Id = Annotated[int | str, AfterValidator(plain_id)]
_with_other_keys = with_config(ConfigDict(extra="allow"))


@_with_other_keys
class _KarpathyImage(TypedDict):
    filename: str
    sentences: list[dict[str, Any] | str]
    cocoid: NotRequired[_Id | None]


class _Karpathy(TypedDict):
    images: list[_KarpathyImage]


def read_karpathy(content: Any, label: str, choice: ColumnChoice) -> list[CaptionedImage]:
    expected = "a Karpathy JSON (`images`, each with `filename` and `sentences`) or COCO's captions (`annotations`)"
    listed: Sequence[Record] = validated(_Karpathy, content, label, expected)["images"]
    reader, images = RecordReader(label, choice, listed), []
    chosen = _chosen_name(listed, label, choice)
    for record in listed:
        place = f"{label}, at {record['filename']}"
        reader.saw(record, "filename", "sentences")
        image = CaptionedImage(record["filename"], coco_id=record.get("cocoid"), split=reader.split(record, place))
        if isinstance(number := plain_id(record.get("imgid", "")), int):
            image.place = number
        if chosen:
            image.choose_numbering(chosen)
        if chosen not in (None, "filename", "cocoid", "imgid"):
            image.coco_id = reader.name(record, str(chosen), place)
            image.name = str(image.coco_id)
        for sentence in record["sentences"]:
            keyed = {"raw": sentence} if isinstance(sentence, str) else sentence
            image.captions += reader.captions(keyed, image.name, place)
        images.append(image)
    reader.report()
    return images


@_with_other_keys
class _CocoImage(TypedDict):
    id: _Id
    file_name: NotRequired[str | None]


@_with_other_keys
class _CocoAnnotation(TypedDict):
    image_id: _Id


class _Coco(TypedDict):
    images: NotRequired[list[_CocoImage]]
    annotations: list[_CocoAnnotation]


def read_coco(content: Any, label: str, choice: ColumnChoice) -> list[CaptionedImage]:
    expected = "COCO's captions_*.json, whose `annotations` each have `image_id` and `caption`"
    coco = validated(_Coco, content, label, expected)
    return _join(coco.get("images", []), coco["annotations"], ("id", "image_id"), label, choice)


@_with_other_keys
class _OfVideo(TypedDict):
    video_id: _Id


class _Msrvtt(TypedDict):
    videos: list[_OfVideo]
    sentences: list[_OfVideo]


def read_msrvtt(content: Any, label: str, choice: ColumnChoice) -> list[CaptionedImage]:
    expected = "MSR-VTT's JSON: `videos`, and `sentences` that each have `video_id` and `caption`"
    msrvtt = validated(_Msrvtt, content, label, expected)
    return _join(msrvtt["videos"], msrvtt["sentences"], ("video_id", "video_id"), label, choice)


def _join(
    listed: Sequence[Record], captions: Sequence[Record], keys: tuple[str, str], label: str, choice: ColumnChoice
) -> list[CaptionedImage]:
    """`keys` hold the image's id in the two lists. An unlisted image is added, and reported later if need be."""
    own_key, caption_key = keys
    if not choice.caption and captions and "caption" in (keys_found := caption_columns(list(captions[0]), choice)):
        # These layouts say that `caption` is meant, whatever `text` or `description` stands beside it.
        choice = choice._replace(caption=",".join(key for key in keys_found if key.startswith("caption")))
    reader, images = RecordReader(label, choice, listed or captions), []
    chosen = None if column_named([caption_key], choice.image or "") else _chosen_name(listed, label, choice)
    for record in listed:
        place = f"{label}, at {(id_ := record[own_key])}"
        reader.saw(record, own_key, "file_name")
        name = reader.name(record, chosen, place) if chosen else record.get("file_name") or id_
        images.append(CaptionedImage(str(name), coco_id=id_, split=reader.split(record, place)))
    by_id = {image.id: image for image in images}
    for number, record in enumerate(captions, start=1):
        if (id_ := record[caption_key]) not in by_id:
            images.append(by_id.setdefault(id_, CaptionedImage(str(id_), coco_id=id_)))
        image, place = by_id[id_], f"{label}, caption {number}"
        reader.saw(record, caption_key)
        image.captions += reader.captions(record, id_, place)
        image.split = image.split or reader.split(record, place)
    reader.report()
    return images


def _chosen_name(listed: Sequence[Record], label: str, choice: ColumnChoice) -> str | None:
    """The key that `--image-column` means."""
    if not choice.image:
        return None
    keys = list(listed[0]) if listed else []
    if not (key := column_named(keys, choice.image)):
        raise InputError(
            f"{label}: images have the keys {keys!r:.200}, and none is `{choice.image}`. Name one of them."
        )
    return key
