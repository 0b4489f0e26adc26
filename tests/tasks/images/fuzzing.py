"""Damaged copies of every kind of input, each of which must be read or clearly refused."""

import io
import json
import random
import warnings
from functools import partial

import numpy as np
from PIL import Image

from nas_altcalc import InputError, prepare, score
from nas_altcalc.tasks.captioning.store import open_dataset
from nas_altcalc.tasks.images.photos import square_pixels
from tests.tasks.images import samples

_FRAGMENTS = [
    *(bytes([byte]) for byte in b"\0\xff\n\r\t\"',;|#{}[]:\\ -09"),
    *(b"null", b"NaN", b"1e999", b"true", b"[]", b"{}", b"\\ud800", b"9" * 30, b"\xff\xfe", "\u2028".encode()),
]
_JSON_VALUES = [None, True, -1, 1.5, 10**30, "", " ", "x", [], [[]], [None], {}, {"a": 1}]


def damaged(content, rng):
    """After one to three cuts, insertions, repeats or changed bytes."""
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(content) + 1)
        end = start + rng.choice([0, 1, 1, 4, 30])
        same_length = rng.randbytes(end - start)  # the only change that a binary file's offsets survive
        change = rng.choice([b"", rng.choice(_FRAGMENTS), content[start:end] * 2, same_length, same_length, None])
        content[start : None if change is None else end] = change or b""
    return bytes(content)


def with_one_value_replaced(value, rng):
    """Valid JSON of the wrong shape, which damaged bytes seldom are."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.15:
        return rng.choice(_JSON_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = with_one_value_replaced(value[key], rng)
    return value


class Fuzzer:
    def __init__(self, folder):
        self.targets = {}  # by name: the file to damage, and the call that reads it
        captions, features, out = folder / "coco.json", folder / "npz", folder / "out.h5"
        run = partial(prepare, out=out, word_threshold=0)

        for name, text in samples.CAPTION_FILES.items():
            self._add(folder / name, text.encode(), partial(run, folder / name, features=features))
        for name, content in samples.PACKED_FILES.items():
            self._add(folder / name, content, partial(run, folder / name, features=features))
        for name, write in samples.FEATURE_WRITERS.items():
            write(path := folder / name, samples.FEATURES)
            self.targets[name] = min(path.iterdir()) if path.is_dir() else path, partial(run, captions, features=path)

        run = partial(run, captions, features=features)
        self._add(path := folder / "list.txt", b"9.jpg\n42\n", partial(run, val_list=path))
        self._add(path := folder / "glove.txt", b"a 0.5 -1\nthe 1 2\ndog 2e-1 3\n", partial(run, glove=path))
        results = json.dumps([{"image_id": id_, "caption": "a dog"} for id_ in samples.CAPTIONS])
        self._add(path := folder / "results.json", results.encode(), partial(score, path, captions))
        run(out=(path := folder / "data.h5"))
        self.targets[path.name] = path, partial(open_dataset, path)

        photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (12, 9, 3), dtype=np.uint8))
        (exif := Image.Exif())[0x0112] = 6
        for kind in ("jpeg", "png", "gif", "webp", "bmp", "tiff"):
            photo.save(encoded := io.BytesIO(), kind, exif=exif)
            self._add(path := folder / f"photo.{kind}", encoded.getvalue(), partial(square_pixels, path, 8))

    def _add(self, path, content, read):
        path.write_bytes(content)
        self.targets[path.name] = path, read

    def try_one(self, target, seed):
        """Gives "read" or "refused". Anything but a refusal is raised."""
        path, read = self.targets[target]
        clean, rng = path.read_bytes(), random.Random(seed)
        if path.suffix == ".json" and rng.random() < 0.5:
            path.write_text(json.dumps(with_one_value_replaced(json.loads(clean), rng)))
        else:
            path.write_bytes(damaged(clean, rng))
        try:
            with warnings.catch_warnings(action="ignore"):  # Pillow and NumPy remark on damage that they can read
                read()
        except InputError:
            return "refused"
        finally:
            path.write_bytes(clean)
            assert not list(path.parent.glob(".*.partial"))
        return "read"
