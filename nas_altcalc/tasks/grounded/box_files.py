"""Box files: COCO's instances, a detector's results, and JSON Lines with an image and its boxes on each line."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple, NotRequired

from pydantic import AfterValidator, AliasChoices, Field
from typing_extensions import TypedDict

from nas_altcalc.files.reading import load
from nas_altcalc.files.text import parse_json, read_text, validated
from nas_altcalc.messages import InputError, first_few
from nas_altcalc.tasks.grounded.classes import Classes, classes_of, plain_name
from nas_altcalc.tasks.images.names import NameIndex, image_key, plain_id

_Id = Annotated[int | str, AfterValidator(plain_id)]
_Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]
_Side = Annotated[float, Field(ge=0, le=1e6)]
_Xywh = Annotated[tuple[_Coordinate, _Coordinate, _Side, _Side], Field(validation_alias=AliasChoices("bbox", "xywh"))]
_Score = Annotated[float, Field(ge=0, le=1)]
_FAR_OUTSIDE = 1.1  # a box's right or bottom edge, as a fraction of the image
_MAX_SHARE_OUTSIDE = 0.1  # of the boxes
_BOX = "`bbox` (left, top, width, height, in pixels) and `category_id` or `label`"


class Box(NamedTuple):
    label: int | str  # a number is a category id that no file has named
    xywh: tuple[float, float, float, float]  # in pixels
    score: float | None  # None for ground truth


@dataclass
class BoxedImage:
    name: str
    size: tuple[float, float] | None = None  # width and height
    boxes: list[Box] = field(default_factory=list)


class _Box(TypedDict):
    bbox: _Xywh
    label: Annotated[_Id, Field(validation_alias=AliasChoices("category_id", "label", "category", "class"))]
    score: NotRequired[Annotated[_Score | None, Field(validation_alias=AliasChoices("score", "confidence"))]]
    iscrowd: NotRequired[bool | None]


class _Annotation(_Box):
    image_id: _Id


class _Image(TypedDict):
    id: Annotated[_Id, Field(validation_alias=AliasChoices("id", "image_id", "image", "file_name"))]
    file_name: NotRequired[str | None]
    width: NotRequired[_Side | None]
    height: NotRequired[_Side | None]


class _ImageWithBoxes(_Image):
    boxes: list[_Box] | None


class _Category(TypedDict):
    id: _Id
    name: str


class _Instances(TypedDict):
    images: NotRequired[list[_Image]]
    categories: NotRequired[list[_Category]]
    annotations: NotRequired[list[_Annotation]]


class BoxFiles:
    """Several files joined by image, since one may hold the sizes and categories, and another the detections."""

    def __init__(self, paths: Sequence[Path], sizes_from: Iterable[Path] = (), encoding: str | None = None) -> None:
        self.label, self._encoding = first_few(paths), encoding
        self.categories: dict[int | str, str] = {}
        self._images: dict[str, BoxedImage] = {}
        for path in dict.fromkeys(paths):
            self._read(path)
        self.images = list({id(image): image for image in self._images.values()}.values())
        self.find = NameIndex(self._images.items()).find
        if any(image.boxes and not image.size for image in self.images):
            for caption_file in sizes_from:
                self._take_sizes(caption_file)
        self._require_pixels()

    def classes(self) -> Classes:
        """Make each label a class with one name, for use without a class-name file."""
        labels = {self.categories.get(box.label, box.label) for image in self.images for box in image.boxes}
        unnamed = [label for label in labels if isinstance(label, int) or not plain_name(label)]
        if unnamed:
            raise InputError(f"The boxes' classes ({first_few(unnamed)}) have no names. Give them with --classes.")
        if not labels:
            raise InputError("The files of --boxes hold no box. Check that they are the right ones.")
        return classes_of([[name] for name in sorted({plain_name(str(label)) for label in labels})])

    def _require_pixels(self) -> None:
        """Boxes in another convention would be read without complaint, and be wrong."""
        in_pixels, as_fractions = [], []  # each box's farthest edge
        for image in self.images:
            if image.size and max(image.size) > 2:
                for _, (x, y, width, height), _ in image.boxes:
                    in_pixels.append(max(x + width, y + height))
                    as_fractions.append(max((x + width) / image.size[0], (y + height) / image.size[1]))
        advice = "Write each as left, top, width and height, in pixels."
        if in_pixels and max(in_pixels) <= 2:
            raise InputError(f"The boxes in {self.label} look like fractions of the image. {advice}")
        if sum(edge > _FAR_OUTSIDE for edge in as_fractions) > max(_MAX_SHARE_OUTSIDE * len(as_fractions), 2):
            raise InputError(f"Many boxes in {self.label} reach far beyond their image, as corners would. {advice}")

    def _take_sizes(self, caption_file: Path) -> None:
        """COCO's caption files have the sizes that a detector's results lack."""
        content = load(caption_file, self._encoding)
        records = content if isinstance(content, list | Mapping) else []
        if isinstance(records, Mapping):
            records = records.get("images", [records])
        for record in records:
            if isinstance(record, Mapping) and record.get("width") and record.get("height"):
                listed = validated(_Image, record, str(caption_file), "an image with `id`, `width` and `height`")
                image = self.find(listed["id"])
                if image:
                    image.size = image.size or _size(listed)

    def _read(self, path: Path) -> None:
        content = parse_json(read_text(path, self._encoding), path)
        if isinstance(content, Mapping) and content.keys() & {"images", "annotations"}:
            expected = f"COCO's instances_*.json, whose `annotations` each have `image_id`, {_BOX}"
            instances = validated(_Instances, content, str(path), expected)
            self.categories |= {category["id"]: category["name"] for category in instances.get("categories", [])}
            for image in instances.get("images", []):
                self._image(image)
            self._annotate(instances.get("annotations", []))
            return
        records = content if isinstance(content, list) else [content]
        if records and isinstance(records[0], Mapping) and "boxes" in records[0]:
            expected = f"images that each have `id`, `width`, `height` and `boxes`, these with {_BOX}"
            for record in validated(list[_ImageWithBoxes], records, str(path), expected):
                self._image(record).boxes += _boxes(record["boxes"] or [])
        else:
            expected = f"a detector's results, each with `image_id`, {_BOX}; or COCO's instances_*.json"
            self._annotate(validated(list[_Annotation], records, str(path), expected))
        if not records:
            raise InputError(f"{path} holds no boxes. Check that it is the right file.")

    def _annotate(self, annotations: list[_Annotation]) -> None:
        for annotation in annotations:
            self._image({"id": annotation["image_id"]}).boxes += _boxes([annotation])

    def _image(self, record: _Image) -> BoxedImage:
        image = self._images.setdefault(image_key(record["id"]), BoxedImage(str(record["id"])))
        name = record.get("file_name")
        if name:
            self._images.setdefault(image_key(name), image)
        image.size = image.size or _size(record)
        return image


def _size(record: _Image) -> tuple[float, float] | None:
    width, height = record.get("width"), record.get("height")
    return (width, height) if width and height else None


def _boxes(records: Iterable[Any]) -> list[Box]:
    """Leave out crowd regions, which are not single objects."""
    return [Box(box["label"], box["bbox"], box.get("score")) for box in records if not box.get("iscrowd")]
