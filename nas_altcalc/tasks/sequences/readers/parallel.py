"""Parallel files: line n of one is the input, and line n of the other its output."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from nas_altcalc.errors import InputError
from nas_altcalc.files.text import read_text
from nas_altcalc.tasks.sequences.readers import Pairs, checked
from nas_altcalc.tasks.sequences.symbols import is_spaced, normalised

_TABLES = {".tsv", ".csv", ".json", ".jsonl", ".xlsx", ".parquet", ".dict", ".gz", ".zip"}


def parallel_files(prefix: Path, languages: tuple[str, str]) -> list[Path]:
    """The name of either file serves as their prefix too."""
    base = prefix.with_suffix("") if prefix.suffix[1:] in languages and prefix.is_file() else prefix
    return [Path(f"{base}.{language}") for language in languages]


def read_parallel(prefix: Path, languages: tuple[str, str], encoding: str | None) -> Pairs:
    source, target = parallel_files(prefix, languages)
    inputs, outputs = (_lines(path, encoding) for path in (source, target))
    if len(inputs) != len(outputs):
        raise InputError(f"{source} has {len(inputs):,} lines, and {target} has {len(outputs):,}. They must pair up.")
    numbered = enumerate(zip(inputs, outputs, strict=True), start=1)
    rows = [checked(*pair, f"{source} and {target}, line {number}") for number, pair in numbered if any(pair)]
    if not rows:
        raise InputError(f"{source} and {target} hold no pairs.")
    return Pairs(rows, (is_spaced(inputs), is_spaced(outputs)))


def refuse_two_sides(paths: Sequence[Path], encoding: str | None) -> None:
    """Tables that are really the two sides of parallel files could each be misread as a lexicon."""
    for one, other in combinations(paths, 2):
        suffixes = {one.suffix.lower(), other.suffix.lower()}
        if one.with_suffix("") == other.with_suffix("") and len(suffixes - _TABLES - {""}) == 2:
            texts = [read_text(path, encoding).rstrip() for path in (one, other)]
            if texts[0].count("\n") == texts[1].count("\n") and "\t" not in texts[0]:
                raise InputError(
                    f"{one} and {other} seem to be parallel files. Give them as --pairs {one.with_suffix('')} "
                    f"--source-lang {one.suffix[1:]} --target-lang {other.suffix[1:]}."
                )


def _lines(path: Path, encoding: str | None) -> list[str]:
    return [normalised(line) for line in read_text(path, encoding).rstrip().split("\n")]
