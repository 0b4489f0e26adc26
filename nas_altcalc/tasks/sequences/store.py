"""The data file of pairs. It holds the texts, from which the alphabets follow."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nas_altcalc.files import replacing
from nas_altcalc.files.hdf5 import new_hdf5
from nas_altcalc.tasks.data_file import FORMAT_VERSION, KIND, SPLITS, reading
from nas_altcalc.tasks.sequences.pairs import Pair, digest_of


class PairFile(NamedTuple):
    splits: dict[str, list[Pair]]
    input_tokenizer: str
    output_tokenizer: str

    @property
    def digest(self) -> str:
        return digest_of(*self)


def write_pairs(path: Path, contents: PairFile) -> None:
    with replacing(path) as temporary, new_hdf5(temporary) as (file, _):
        for name, pairs in contents.splits.items():
            file[name] = np.frombuffer(json.dumps(pairs, ensure_ascii=False).encode(), np.uint8)
        file.attrs.update(
            kind=KIND,
            format_version=FORMAT_VERSION,
            task="sequences",
            input_tokenizer=contents.input_tokenizer,
            output_tokenizer=contents.output_tokenizer,
            digest=contents.digest,
        )


def read_pairs(path: Path) -> PairFile:
    with reading(path, "sequences") as file:
        splits = {name: [Pair(*pair) for pair in json.loads(file[name][:].tobytes())] for name in SPLITS}
        contents = PairFile(splits, file.attrs["input_tokenizer"], file.attrs["output_tokenizer"])
        if contents.digest != file.attrs["digest"]:
            raise ValueError("its contents do not match their digest")
        return contents
