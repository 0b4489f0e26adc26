"""One small data set, written in every format that `prepare` reads."""

import bz2
import csv
import gzip
import io
import json
import lzma
import tarfile
import zipfile
from base64 import b64encode

import h5py
import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet

CAPTIONS = {
    7: ["A dog runs, fast.", 'A "red" café; closed'],
    8: ["A cat | asleep"],
    9: ["Player #8 runs"],
    42: ["A dog"],
}
SPLITS = {7: "train", 8: "train", 9: "val", 42: "test"}
PAIRS = [(id_, text) for id_, texts in CAPTIONS.items() for text in texts]
FEATURES = {id_: np.random.default_rng(id_).normal(size=(4, 6)).astype(np.float32) for id_ in CAPTIONS}
RAGGED = {id_: values[: 1 + id_ % 4] for id_, values in FEATURES.items()}


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def json_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def coco(captions):
    pairs = [(id_, text) for id_, texts in captions.items() for text in texts]
    return {
        "images": [{"id": id_, "file_name": f"COCO_val2014_{id_:012}.jpg"} for id_ in captions],
        "annotations": [{"id": n, "image_id": id_, "caption": text} for n, (id_, text) in enumerate(pairs)],
    }


_KARPATHY = [
    {"filename": f"{id_}.jpg", "cocoid": id_, "split": SPLITS[id_], "sentences": [{"raw": text} for text in texts]}
    for id_, texts in CAPTIONS.items()
]
_MSRVTT = {
    "videos": [{"video_id": str(id_), "split": split.replace("val", "validate")} for id_, split in SPLITS.items()],
    "sentences": [{"video_id": str(id_), "caption": text} for id_, text in PAIRS],
}
_NAMED = [(f"{id_}.jpg", text) for id_, text in PAIRS]
CAPTION_FILES = {
    "karpathy.json": json.dumps({"images": _KARPATHY}),
    "coco.json": json.dumps(coco(CAPTIONS)),
    "msrvtt.json": json.dumps(_MSRVTT),
    "records.json": json.dumps([{"image_id": id_, "id": n, "caption": text} for n, (id_, text) in enumerate(PAIRS)]),
    "mapping.json": json.dumps(CAPTIONS),
    "metadata.jsonl": json_lines({"file_name": name, "text": text} for name, text in _NAMED),
    "lists.jsonl": json_lines({"id": id_, "split": SPLITS[id_], "captions": texts} for id_, texts in CAPTIONS.items()),
    "token.txt": "".join(f"{name}#0\t{text}\n" for name, text in _NAMED),
    "comma.csv": table([("image", "caption"), *_NAMED]),
    "tab.tsv": table([("image_id", "caption", "split"), *((*pair, SPLITS[pair[0]]) for pair in PAIRS)], delimiter="\t"),
    "pipe.csv": table(
        [("image_name", " comment_number", " comment"), *((n, " 0", t) for n, t in _NAMED)], delimiter="|"
    ),
    "headless.csv": table(_NAMED),
    "spaced.txt": "".join(f"{id_} {text}\n" for id_, text in PAIRS),
    "oscar.tsv": "".join(f"{id_}\t{json.dumps([{'caption': text}])}\n" for id_, text in PAIRS),
    "wrapped.json": json.dumps({"data": [{"image": name, "caption": text} for name, text in _NAMED]}),
    "series.csv": table([("image", "caption_1", "caption_2"), *((id_, *texts) for id_, texts in CAPTIONS.items())]),
    "pandas.csv": table([("", "filename", "raw"), *((0, f"{id_}.jpg", texts) for id_, texts in CAPTIONS.items())]),
}


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def _workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


def _parquet(columns):
    pyarrow.parquet.write_table(pyarrow.table(columns), content := io.BytesIO())
    return content.getvalue()


def _tarred(members):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for name, text in members.items():
            (member := tarfile.TarInfo(name)).size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return content.getvalue()


PACKED_FILES = {
    "beside.tar.xz": lzma.compress(_tarred({f"{id_}.txt": "\n".join(texts) for id_, texts in CAPTIONS.items()})),
    "comma.csv.gz": gzip.compress(CAPTION_FILES["comma.csv"].encode(), mtime=0),
    "lists.jsonl.bz2": bz2.compress(CAPTION_FILES["lists.jsonl"].encode()),
    "token.txt.xz": lzma.compress(CAPTION_FILES["token.txt"].encode()),
    "coco.zip": zipped({"a/": "", "a/coco.json": CAPTION_FILES["coco.json"], "__MACOSX/a/._coco.json": "x"}),
    "captions.xlsx": _workbook([("image_id", "caption"), *PAIRS]),
    "captions.parquet": _parquet({"image_id": list(CAPTIONS), "captions": list(CAPTIONS.values())}),
}


def tsv_row(id_, values):
    """In an image of 200 by 100, region n has the box (n, 10, 100, 50)."""
    boxes = np.array([[region, 10, 100, 50] for region in range(len(values))], dtype=np.float32)
    return f"{id_}\t200\t100\t{len(values)}\t{b64encode(boxes).decode()}\t{b64encode(values).decode()}\r\n"


def write_tsv(path, features):
    path.write_text("".join(tsv_row(*image) for image in features.items()))


def _oscar(cell, **dialect):
    def write(path, features):
        rows = [(id_, json.dumps(cell(values))) for id_, values in features.items()]
        path.write_text(table(rows, delimiter="\t", **dialect))

    return write


def _write_hdf5(path, entries):
    with h5py.File(path, "w") as file:
        file.update(entries)


def _write_npz(path, arrays, save=np.savez):
    with path.open("wb") as file:
        save(file, **arrays)


def _folder(save):
    def write(path, features):
        path.mkdir()
        for id_, values in features.items():
            save(path / str(id_), values)

    return write


def _stacked(features):
    return {"ids": list(features), "features": np.stack(list(features.values()))}


def _named(features, pattern="{}"):
    return {pattern.format(id_): values for id_, values in features.items()}


# Each writes {id: [regions, size]} to a path.
RAGGED_WRITERS = {
    "npy-folder": _folder(np.save),
    "npz-folder": _folder(lambda path, values: np.savez_compressed(path, feat=values)),
    "npz-array-per-image": lambda path, features: _write_npz(path, _named(features, "{}.jpg")),
    "bottom-up-tsv": write_tsv,
    "oscar-tsv": _oscar(
        lambda values: {"num_boxes": len(values), "features": b64encode(values).decode()}, quotechar="'"
    ),
    "vinvl-tsv": _oscar(lambda values: {"objects": [{"feature": b64encode(row).decode()} for row in values]}),
    "hdf5-dataset-per-image": lambda path, features: _write_hdf5(path, _named(features)),
    "hdf5-group-per-image": lambda path, features: _write_hdf5(path, _named(features, "{}/features")),
    "hdf5-meshed-memory": lambda path, features: _write_hdf5(
        path, _named(features, "{}_features") | {f"{id_}_boxes": np.zeros((1, 4)) for id_ in features}
    ),
}
FEATURE_WRITERS = RAGGED_WRITERS | {
    "npz": lambda path, features: _write_npz(path, _stacked(features)),
    "npz-compressed": lambda path, features: _write_npz(path, _stacked(features), np.savez_compressed),
    "hdf5": lambda path, features: _write_hdf5(path, _stacked(features)),
    "hdf5-named": lambda path, features: _write_hdf5(path, _stacked(_named(features, "{}.jpg"))),
}
