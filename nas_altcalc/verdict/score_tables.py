"""Reading other programs' scores, in the forms that people have them in, into arrays [seeds, examples]."""

import math
import os
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nas_altcalc.files.reading import Sheet, is_list_of_objects, load, records_in
from nas_altcalc.files.records import ROW, Records, field_named, flattened, is_missing, number_of, text_of, words_of
from nas_altcalc.memory import gc_paused
from nas_altcalc.messages import InputError, count_and_list, join_with_and, note

# The usual names of the columns for seeds, for examples and for scores.
_SEEDS = ("seed", "random_seed", "seed_id", "run", "run_id", "repeat", "replicate")
_EXAMPLES = (
    *("example", "example_id", "doc_id", "image_id", "sample_id", "item_id", "question_id", "instance_id", "task_id"),
    *("qid", "id", "idx", "sample", "item", "image", "file_name", "file", "input", "question"),
)
_INDEX = re.compile(r"index|unnamed \d+|index level \d+")  # as pandas writes it
_METRIC = re.compile(
    r"\b(score|acc|accuracy|correct|f 1|em|match|bleu|chrf|cider|rouge|meteor|spice|comet|loss|error|wer|cer|reward|"
    r"precision|recall|auc|perplexity|ppl)\b"
)
_SEED_IN_NAME = re.compile(r"(?:(.+) )?(?:seed|run) (\d+)(?: (.+))?")
_SUMMARY = re.compile(r"(?i)(grand )?total|sum|mean|average|avg|overall|all|median|std|stdev|sd|std\.? ?dev\.?")
_SAMPLE = 100  # the records that are inspected to decide whether a column holds numbers


class ScoreTable(NamedTuple):
    label: str  # names it in messages
    metric: str | None  # None if the table does not name it
    scores: np.ndarray  # [seeds, examples], finite. An axis that is absent has the length 1.
    seeds: list[str] | None
    examples: list[str] | None
    by_position: bool = False  # whether its examples have no ids, and so are numbered from 0


class _Columns(NamedTuple):
    """The names of the columns that hold seeds, examples and scores."""

    seed: str | None
    example: str | None
    scores: list[str]  # several columns are seeds side by side


@gc_paused()
def read_scores(
    source: Any,
    label: str | None = None,
    *,
    seed_column: str | None = None,
    example_column: str | None = None,
    score_column: str | None = None,
    encoding: str | None = None,
) -> ScoreTable:
    """Read a path, a DataFrame, a Series, parsed JSON, or an array [seeds, examples] or [examples]."""
    is_path = isinstance(source, str | os.PathLike)
    label = label or (os.fspath(source) if is_path else "the table")
    if is_path and Path(source).suffix == ".npy":
        return _of_array(source, label, np.load)
    if hasattr(source, "reset_index"):  # a DataFrame or a Series
        source = _of_frame(source, label)
    elif is_path:
        source = load(Path(source), encoding)
    if not (isinstance(source, str | Mapping | Records | Sheet) or is_list_of_objects(source)):
        return _of_array(source, label, np.asarray)
    options = [seed_column, example_column, score_column]
    known = [*_SEEDS, *_EXAMPLES, "score", *(part for text in options if text for part in text.split(","))]
    known = [name for name in known if not name.isdecimal()]

    def known_headings(cells: list[str]) -> int:
        """Count the known names in a row, by which the header is found."""
        numbers = [cell for cell in cells if not math.isnan(number_of(cell))]  # which name seeds side by side
        if len(cells) < 2 or len(numbers) == 1 or not all(map(str.isdecimal, numbers)):
            return 0
        return sum(field_named([cell], *known) is not None for cell in cells[:50])

    records = records_in(source, label, known_headings, ("example", "score"))
    if records and not records.has_names and all(_is_word(cell) for cell in records.first_row() if cell):
        records = records.under_header()
    if not records:
        raise InputError(f"{label} holds no scores.")
    if isinstance(source, Mapping):
        keys = [words_of(str(key)) for key in records.positions[:_SAMPLE]]
        if sum(bool(_METRIC.search(key)) for key in keys) > len(keys) / 3:
            raise InputError(
                f"{label} holds one value of each metric. Give one metric's score for each example or seed."
            )
    return _of_records(records, _find_columns(records, *options))


def aligned(tables: Sequence[ScoreTable]) -> list[ScoreTable]:
    """Check that the tables hold one metric on the same examples, and return them with that metric's name."""
    named = [table for table in tables if table.metric]
    for other in named[1:]:
        if words_of(str(other.metric)) != words_of(str(named[0].metric)):
            raise InputError(
                f"{named[0].label} holds `{named[0].metric}`, and {other.label} `{other.metric}`. Give them one name."
            )
    for other in tables[1:]:
        _require_paired(other, tables[0])
        _require_paired(tables[0], other)
    return [table._replace(metric=named[0].metric if named else None) for table in tables]


def _require_paired(table: ScoreTable, partner: ScoreTable) -> None:
    """Refuse a `table` that lacks a score for any of its partner's examples."""
    if partner.examples is None:
        return
    if table.examples is None:
        raise InputError(
            f"{partner.label} has a score for each example, and {table.label} has not. Give both in one form."
        )
    if table.examples == partner.examples:
        return
    if table.by_position and partner.by_position:
        raise InputError(
            f"{partner.label} has {len(partner.examples):,} examples, and {table.label} has "
            f"{len(table.examples):,}. They must pair up."
        )
    if table.by_position or partner.by_position:
        named, unnamed = (partner, table) if table.by_position else (table, partner)
        raise InputError(f"{named.label} names its examples, and {unnamed.label} does not. Name them in both.")
    lacking = sorted(set(partner.examples) - set(table.examples))
    if lacking:
        raise InputError(f"Examples that {partner.label} has and {table.label} lacks: {count_and_list(lacking)}.")


def _is_word(cell: object) -> bool:
    return math.isnan(number_of(cell)) and not is_missing(cell)


def _of_array(source: Any, label: str, convert: Callable[[Any], np.ndarray]) -> ScoreTable:
    try:
        scores = np.atleast_2d(convert(source)).astype(float)
    except (OSError, EOFError, TypeError, ValueError) as error:
        raise InputError(f"{label} is no array of numbers ({error!s:.200}).") from None
    if scores.ndim > 2 or not scores.size:
        raise InputError(f"{label} has the shape {scores.shape}. Give an array [seeds, examples].")
    if not np.isfinite(scores).all():
        seed, example = np.argwhere(~np.isfinite(scores))[0]
        raise InputError(f"{label} holds {scores[seed, example]} at [{seed}, {example}]. Scores must be finite.")
    seeds, examples = ([str(index) for index in range(size)] if size > 1 else None for size in scores.shape)
    return ScoreTable(label, None, scores, seeds, examples, by_position=examples is not None)


def _of_frame(frame: Any, label: str) -> Records:
    if frame.ndim == 1:
        frame = frame.to_frame(frame.name or "score")
    frame = frame.reset_index(drop=any(name in frame.columns for name in frame.index.names))
    fields = {str(name): cells.tolist() for name, cells in frame.items()}
    if len(fields) < frame.shape[1]:
        raise InputError(f"{label} has two columns of one name. Rename or remove one.")
    return Records(label, flattened(fields), range(len(frame)), "row")


def _find_columns(
    records: Records, seed_column: str | None, example_column: str | None, score_column: str | None
) -> _Columns:
    """Find each column by its option, or else by its usual name. Stop and ask where two readings would fit."""

    def single_column(text: str | None, option: str) -> str | None:
        names = records.named(text, option) if text else [None]
        if len(names) > 1:
            raise InputError(f"{option} takes one column.")
        return names[0]

    def is_unique(name: str | None) -> bool:
        return name is not None and len(set(map(text_of, records[name]))) == len(records) > 1

    scores = records.named(score_column, "--score-column") if score_column else []
    named_seed = single_column(seed_column, "--seed-column")
    named_example = single_column(example_column, "--example-column")
    free = [name for name in records.fields if name not in (named_seed, named_example, *scores)]
    seed, example = named_seed or field_named(free, *_SEEDS), named_example or field_named(free, *_EXAMPLES)
    # If no seed occurs twice, the table has only one axis, and an option must say which.
    if seed and example and is_unique(seed) and not (named_seed and named_example):
        if not (named_seed or named_example):
            raise records.question(
                f"{records.label}: each row has its own `{seed}` and `{example}`. Give --seed-column {seed} if a row "
                f"is a run, or --example-column {example} if it is an example."
            )
        seed, example = named_seed, named_example
    free = [name for name in free if name not in (seed, example)]
    scores = scores or _find_score_columns(records, free, example)
    if seed and len(scores) > 1:
        raise records.question(f"{records.label} has seeds in `{seed}`. Name one column with --score-column.")
    if example or is_unique(seed):
        return _Columns(seed, example, scores)
    # Rows go by their position only if no field could name them.
    counting = [str(index) for index in range(len(records))]
    keys = [name for name in free if name not in scores and list(map(text_of, records[name])) != counting]
    question = f"{records.label}: which column names the examples? Name it with --example-column"
    if seed:
        raise records.question(f"{question}, or add one.")
    if any(is_unique(name) and not _holds_fractions(records[name]) for name in keys):
        raise records.question(
            f"{question}, or with --seed-column if each row is a run. `{ROW}` stands for a row's position."
        )
    if len(scores) == 1:
        note(f"{records.label}: each row was taken for one example of one run. If it is a run, give --seed-column row.")
    return _Columns(None, ROW, scores)


def _holds_fractions(cells: list[Any]) -> bool:
    return any(number % 1 > 0 for number in map(number_of, cells[:_SAMPLE]))


def _find_score_columns(records: Records, free: list[str], example: str | None) -> list[str]:
    """Return the one `free` column that holds the scores, or several that hold one seed's scores each."""
    free = [name for name in free if not _INDEX.fullmatch(words_of(name))]

    def holds_numbers(name: str) -> bool:
        cells = [cell for cell in records.fields[name][:_SAMPLE] if cell != "" and not is_missing(cell)]
        return sum(map(_is_word, cells)) < len(cells) / 2

    numeric = [name for name in free if holds_numbers(name)]
    listed = records.fields.get("metrics", [None])[0]  # lm-evaluation-harness says which fields are scores
    if isinstance(listed, list) and any(name in listed for name in numeric):
        numeric = [name for name in numeric if name in listed]
    by_seed = [name for name in free if _SEED_IN_NAME.fullmatch(words_of(name))]
    if example and records.has_names:  # otherwise numbered columns could be the examples
        by_seed = by_seed or [name for name in free if name.isdecimal()]
    if len(by_seed) > 1 and len({re.sub(r"(seed|run|^) ?\d+", "", words_of(name)) for name in by_seed}) == 1:
        return by_seed
    usual = [name for name in numeric if _METRIC.search(words_of(name))]
    if len(numeric) > 1 and len(usual) == 1:
        note(f"{records.label}: the scores were taken from `{usual[0]}`. --score-column names another column.")
        return usual
    if len(numeric) == 1:
        return numeric
    if not numeric:
        raise records.question(f"{records.label} is not a table of scores: none of its columns holds plain numbers.")
    raise records.question(
        f"{records.label}: the scores could be in {count_and_list(usual or numeric)} columns. Choose one, as in "
        f"--score-column {(usual or numeric)[0]!r}. Several between commas are taken for seeds side by side."
    )


def _of_records(records: Records, columns: _Columns) -> ScoreTable:
    values = np.array([records.numbers(name) for name in columns.scores])  # [columns, records]
    if not np.isfinite(values).all():
        column, index = np.argwhere(~np.isfinite(values))[0]
        cell = records[columns.scores[column]][index]
        raise InputError(f"{records.where(index)}: `{cell!s:.40}` is not a score. Write a finite number, such as 0.75.")
    _refuse_summary(records, columns, values[0])
    seeds, seed_of = _ids(records, columns.seed)
    examples, example_of = _ids(records, columns.example)
    example_count = len(examples) if examples else 1
    cells = seed_of * example_count + example_of  # where each record belongs in the flattened [seeds, examples]
    order = np.argsort(cells, kind="stable")
    repeats = np.flatnonzero(np.diff(cells[order]) == 0)
    if repeats.size:
        raise _repeated(records, columns, order[repeats[0]], order[repeats[0] + 1])
    if seeds and examples and len(records) < len(seeds) * len(examples):
        lone = np.flatnonzero(np.bincount(example_of)[example_of] == 1).tolist()
        if lone and len(seeds) > 2:
            shown = count_and_list(
                f"{examples[example_of[i]]!r} in {records.unit} {records.positions[i]}" for i in lone
            )
            raise InputError(f"{records.label}: examples that only one seed has: {shown}. All need the same ones.")
        shortest = np.bincount(seed_of).argmin()
        missing = np.setdiff1d(np.arange(example_count), example_of[seed_of == shortest])
        lacking = count_and_list(examples[index] for index in missing)
        raise InputError(f"{records.label}: examples that seed {seeds[shortest]} lacks and others have: {lacking}.")
    metric = columns.scores[0] if records.has_names and not columns.scores[0].isdecimal() else None
    if len(columns.scores) > 1:  # with names such as `bleu_seed_1`
        matches = [_SEED_IN_NAME.fullmatch(words_of(name)) for name in columns.scores]
        seeds = [match[2] if match else name for match, name in zip(matches, columns.scores, strict=True)]
        seeds = seeds if len(set(seeds)) == len(seeds) else columns.scores
        metric = matches[0] and (matches[0][1] or matches[0][3])
    scores = values[:, order].reshape(-1, example_count)
    return ScoreTable(records.label, metric, scores, seeds, examples, columns.example == ROW)


def _refuse_summary(records: Records, columns: _Columns, values: np.ndarray) -> None:
    """Refuse a row of means, which would pass for a seed or an example. A real example may be called `mean`."""
    for name in filter(None, (columns.seed, columns.example)):
        ids = list(map(text_of, records[name]))
        distinct = dict.fromkeys(ids)
        for summary in filter(_SUMMARY.fullmatch, distinct):
            index = ids.index(summary)
            above = values[: max(index, 1)]
            sums_up = len(set(above)) > 1 and np.isclose(values[index], [above.mean(), above.sum()], rtol=1e-3).any()
            among_numbers = all(re.search(r"\d", text) or _SUMMARY.fullmatch(text) for text in distinct)
            if among_numbers or (sums_up and index >= len(ids) - 2):
                raise InputError(f"{records.where(index)}: `{summary}` seems to sum up other rows. Remove it.")


def _ids(records: Records, name: str | None) -> tuple[list[str] | None, np.ndarray]:
    """Return a column's distinct ids, with numbers in their order, and for each record the index of its id."""
    if name is None:
        return None, np.zeros(len(records), dtype=np.int64)
    codes: dict[str, int] = {}  # in the order of first mention
    code_of = [codes.setdefault(text, len(codes)) for text in map(text_of, records[name])]
    if "" in codes:
        raise InputError(f"{records.where(code_of.index(codes['']))}: `{name}` is empty. Fix or remove the row.")
    plain = [unicodedata.normalize("NFC", re.sub(r"^(\d+)\.0$", r"\1", text)) for text in codes]
    ids = sorted(sorted(dict.fromkeys(plain)), key=len)
    index_of = {text: index for index, text in enumerate(ids)}
    return ids, np.array([index_of[text] for text in plain])[code_of]


def _repeated(records: Records, columns: _Columns, first: int, second: int) -> InputError:
    keys = join_with_and(f"{name} {records[name][second]}" for name in (columns.seed, columns.example) if name)
    differing = [
        f"`{name}`"
        for name, cells in records.fields.items()
        if name not in columns.scores and text_of(cells[first]) != text_of(cells[second])
    ]
    advice = "Keep one."
    if differing:
        as_seeds = "" if columns.seed or len(columns.scores) > 1 else " A column of seeds is named with --seed-column."
        advice = f"The two rows differ in {join_with_and(differing[:5])}. Keep the rows of one kind.{as_seeds}"
    return InputError(f"{records.where(second)}: there is a second score for {keys}. {advice}")
