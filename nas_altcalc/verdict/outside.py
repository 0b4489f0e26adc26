"""Scores from elsewhere: tables with a row for each seed and example."""

import math
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nas_altcalc.errors import InputError
from nas_altcalc.files.tabular import find_table
from nas_altcalc.files.text import read_text
from nas_altcalc.notes import counted, in_series
from nas_altcalc.training.task import Metric
from nas_altcalc.verdict.judge import judge_systems
from nas_altcalc.verdict.result import Verdict
from nas_altcalc.verdict.statistics import MIN_SEEDS

_KEYS = ("seed", "example")
_FORM = "It needs the columns `seed` and `example`, and one more with the score."


class ScoreTable(NamedTuple):
    path: Path
    metric: str
    scores: dict[str, dict[str, float]]  # by seed, then by example


def judge_tables(paths: Sequence[Path], higher_is_better: bool, encoding: str | None = None) -> Verdict:
    """The first against the others. They share their examples, and their seeds are taken to be independent."""
    first, *others = tables = [read_scores(path, encoding) for path in paths]
    examples = sorted(next(iter(first.scores.values())))
    for other in others:
        if other.metric.casefold() != first.metric.casefold():
            raise InputError(
                f"{first.path} holds `{first.metric}`, and {other.path} `{other.metric}`. Give them one name."
            )
        own = next(iter(other.scores.values())).keys()
        for table, lacking in ((other, set(examples) - own), (first, own - set(examples))):
            if lacking:
                raise InputError(
                    f"Examples that the other table has and {table.path} lacks: {counted(sorted(lacking))}."
                )
    names = [path.stem for path in paths] if len({path.stem for path in paths}) == len(paths) else [*map(str, paths)]
    if len(set(names)) < len(names):
        raise InputError("A table is given twice. Give each once.")
    arrays = [np.array([[own[one] for one in examples] for _, own in sorted(table.scores.items())]) for table in tables]
    systems = {name: (range(len(scores)), scores) for name, scores in zip(names, arrays, strict=True)}
    return judge_systems(systems, Metric(first.metric, higher_is_better, "examples"))


def read_scores(path: Path, encoding: str | None) -> ScoreTable:
    text = unicodedata.normalize("NFC", read_text(path, encoding))  # examples are matched by their names
    if not (found := find_table(text, path, lambda cells: {*_KEYS} <= {cell.casefold() for cell in cells})):
        raise InputError(f"{path} is not a table of scores. {_FORM}")
    (_, header), *rows = found
    seed_at, example_at = map([cell.casefold() for cell in header].index, _KEYS)
    others = [place for place, name in enumerate(header) if name and place not in (seed_at, example_at)]
    if len(others) != 1:
        raise InputError(f"{path} has the columns {in_series(filter(None, header))}. {_FORM}")
    scores: dict[str, dict[str, float]] = {}
    lines: dict[str, list[int]] = {}  # by example
    for line, cells in (row for row in rows if row.cells != header):
        seed, example, score = ((cells + [""] * len(header))[place] for place in (seed_at, example_at, *others))
        if len(cells) > len(header) or not (seed and example and score):
            raise InputError(f"{path}, line {line}: this is not a seed, an example and a score. Fix or remove it.")
        if example in scores.setdefault(seed, {}):
            raise InputError(f"{path}, line {line}: seed {seed} has a second score for the example {example}.")
        scores[seed][example] = _number(score, f"{path}, line {line}")
        lines.setdefault(example, []).append(line)
    if len(scores) < MIN_SEEDS or len(lines) < 2:
        raise InputError(
            f"{path} has too little for an interval, which needs {MIN_SEEDS} seeds and 2 examples or more."
        )
    if lone := [f"{example!r} in line {places[0]}" for example, places in lines.items() if len(places) == 1]:
        raise InputError(f"{path}: examples that only one seed has: {counted(lone)}. All seeds need the same ones.")
    for seed, own in scores.items():
        if lacking := sorted(lines.keys() - own.keys()):
            raise InputError(f"{path}: examples that seed {seed} lacks and others have: {counted(lacking)}.")
    return ScoreTable(path, header[others[0]], scores)


def _number(cell: str, place: str) -> float:
    """A comma is a decimal one, unless it may separate thousands."""
    whole, _, fraction = cell.lstrip("+-").partition(",")
    may_be_thousands = len(fraction) == 3 and whole != "0"
    try:
        number = float({"true": 1, "false": 0}.get(cell.lower(), cell if may_be_thousands else cell.replace(",", ".")))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{place}: `{cell[:40]}` is not a score. Write a finite number, such as 1234.5.")
    return number
