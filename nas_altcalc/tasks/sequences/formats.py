"""The published layouts of pairs: separated lines, lexicons, lines of `IN: ... OUT: ...`, and parallel files."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from nas_altcalc.files.reading import SAMPLE_LINES, separators_of, split_rows
from nas_altcalc.files.records import Row
from nas_altcalc.files.text import aligned_lines, numbered_lines, read_text
from nas_altcalc.messages import InputError, note
from nas_altcalc.tasks.sequences.pairs import MAX_LENGTH, mostly_spaced, normalised

Rows = list[tuple[str, str]]

PARALLEL_ADVICE = (
    "If the inputs and the outputs are in two files, name those PREFIX.A and PREFIX.B, and give "
    "--pairs PREFIX --source-lang A --target-lang B."
)
_COMMENT = re.compile(r"# [^\s|]|;;;")
_IN_OUT = re.compile(r"IN:(.*?)\sOUT:(.*)")
_PROBABILITIES = re.compile(r"((?:\d\.\d+\s+)+)(.+)")  # before the phones, as Kaldi's lexicons have them
_VARIANT = re.compile(r"([^\s]+?) ?\(\d{1,2}\)")
_ANSWER = re.compile(r"/[^/]+/|\[[^\[\],]+\]")
_ANSWERS = re.compile(rf"(?:{_ANSWER.pattern})(?: ?[,;~] ?(?:{_ANSWER.pattern}))+")
_MAX_PHONE_LENGTH = 3  # in characters, for all but a few phones
_TABLE_SUFFIXES = {".tsv", ".csv", ".json", ".jsonl", ".xlsx", ".parquet", ".dict", ".gz", ".zip"}


class PairTable(NamedTuple):
    """The normalised pairs of one file, and whether the file itself splits each side into symbols."""

    rows: Rows
    inputs_tokenised: bool
    outputs_tokenised: bool


def checked_pair(input_: str, output: str, where: str) -> tuple[str, str]:
    if not (input_ and output):
        lacking = "output" if input_ else "input"
        raise InputError(f"{where}: `{(input_ or output)[:60]}` has no {lacking}. Fix or remove the line.")
    if max(len(input_), len(output)) > MAX_LENGTH:
        raise InputError(f"{where} has a text of over {MAX_LENGTH:,} characters. Shorten or remove it.")
    return input_, output


def rows_in(text: str, path: Path, separator: str | None) -> list[Row]:
    """Split a text into rows of cells, by `separator` or else by what most of its lines have."""
    if separator:
        if separator != "tab" and (len(separator) > 1 or separator in '"\r\n '):
            raise InputError("--separator takes one character, such as a comma, or the word `tab`.")
        return split_rows(text, str(path), "\t" if separator == "tab" else separator)
    sample = [line for _, line in islice(_uncommented_lines(text), SAMPLE_LINES)]
    if 2 * sum(_IN_OUT.match(line) is not None for line in sample) > len(sample):
        matches = ((number, line, _IN_OUT.match(line)) for number, line in _uncommented_lines(text))
        return [Row(number, list(match.groups()) if match else [line]) for number, line, match in matches]
    if _share_with(" ||| ", sample) >= 0.5:  # as word aligners write it
        return [Row(number, line.split("|||")) for number, line in _uncommented_lines(text)]
    separators = separators_of(sample)
    if len(separators) > 1:
        readings = "".join(f"\n  --separator '{sep}' gives {sample[-1][:80].split(sep)}" for sep in separators)
        raise InputError(f"{path} can be cut into columns in more than one way. Choose one:{readings}")
    if separators:
        return split_rows(text, str(path), separators[0])
    if not _share_with(" ", sample):
        return split_rows(text, str(path), max("\t;,|", key=lambda sep: _share_with(sep, sample)))
    return _lexicon_rows(text, path, sample)


def _uncommented_lines(text: str) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in numbered_lines(text) if not _COMMENT.match(line))


def _share_with(part: str, lines: list[str]) -> float:
    return sum(part in line for line in lines) / max(len(lines), 1)


def _lexicon_rows(text: str, path: Path, sample: list[str]) -> list[Row]:
    """Split lines that have only spaces between a word and its phones."""
    if _share_with("  ", sample) > 0.8:
        gap, name = r"\s{2,}|\t", "run of spaces"
    elif _are_single_sequences([line.casefold().split() for line in sample]):
        raise InputError(
            f"{path} seems to hold one sequence a line, with no tab between an input and an output. {PARALLEL_ADVICE}"
        )
    else:
        gap, name = r"\s+", "space"
    note(f"{path} is not separated by tabs, so each input was taken to end at its line's first {name}.")
    rows = [Row(number, re.split(gap, line, maxsplit=1)) for number, line in _uncommented_lines(text)]
    with_probabilities = []
    for row in rows:
        match = _PROBABILITIES.fullmatch(row.cells[-1])
        if not match:
            return rows
        with_probabilities.append(Row(row.line, [row.cells[0], match[2], *match[1].split()]))
    return with_probabilities


def _are_single_sequences(lines: list[list[str]]) -> bool:
    """Whether the lines are no lexicon, whose first words all differ and are unlike the short symbols after them."""
    if 2 * sum(len(words) > 2 for words in lines) <= len(lines):
        return False
    firsts = [words[0] for words in lines]
    later = Counter(word for words in lines for word in words[1:])
    later_are_long = fmean(map(len, later.elements())) > _MAX_PHONE_LENGTH
    later_are_rare = 2 * sum(count == 1 for count in later.values()) > len(later)
    firsts_repeat = 2 * len(set(firsts)) <= len(lines)
    firsts_occur_later = fmean(word in later for word in firsts) > 0.5
    return (later_are_long and later_are_rare) or firsts_repeat or firsts_occur_later


def without_lexicon_notation(rows: Rows, path: Path) -> Rows:
    """Resolve numbered variants such as `read(2)`, comments after `#`, and several answers in one cell."""
    symbols = [symbol for _, output in rows for symbol in output.partition(" #")[0].split()]
    short_symbols = sum(len(symbol) <= _MAX_PHONE_LENGTH for symbol in symbols)
    has_phones = len(symbols) > 2 * len(rows) and short_symbols > 0.9 * len(symbols)
    words, phones = {word for word, _ in rows}, set(symbols)
    variants = [match for word, _ in rows if (match := _VARIANT.fullmatch(word))]
    is_lexicon = has_phones and 2 * len(variants) < len(rows)  # elsewhere, `f(2)` is just an input
    headwords = {match[0]: match[1] for match in variants if is_lexicon or match[1] in words}

    def uncommented(output: str) -> str:
        """Drop a comment. A `#` that only phones follow marks a boundary, and stays."""
        before, _, after = output.partition(" #")
        return before if has_phones and not phones.issuperset(after.replace("#", " ").split()) else output

    comments = [word for word, output in rows if uncommented(output) != output]
    if headwords:
        note(f"{path}: numbered entries, such as `{next(iter(headwords))}`, are further answers for their word.")
    if comments:
        note(f"{path}: comments after `#`, such as that of `{comments[0]}`, were left out.")
    return [(headwords.get(word, word), answer) for word, output in rows for answer in _answers(uncommented(output))]


def _answers(output: str) -> list[str]:
    return _ANSWER.findall(output) if _ANSWERS.fullmatch(output) else [output]


def parallel_files(prefix: Path, languages: tuple[str, str]) -> list[Path]:
    """Return the two files that begin with `prefix`. The name of either file serves as the prefix too."""
    base = prefix.with_suffix("") if prefix.suffix[1:] in languages and prefix.is_file() else prefix
    return [Path(f"{base}.{language}") for language in languages]


def read_parallel(prefix: Path, languages: tuple[str, str], encoding: str | None) -> PairTable:
    source, target = parallel_files(prefix, languages)
    texts = [read_text(path, encoding, lone_return=" ") for path in (source, target)]
    inputs, outputs = (list(map(normalised, lines)) for lines in aligned_lines(texts, [source, target]))
    numbered = enumerate(zip(inputs, outputs, strict=True), start=1)
    rows = [checked_pair(*pair, f"{source} and {target}, line {number}") for number, pair in numbered if any(pair)]
    if not rows:
        raise InputError(f"{source} and {target} hold no pairs.")
    return PairTable(rows, mostly_spaced(inputs), mostly_spaced(outputs))


def refuse_parallel_files(paths: Sequence[Path], encoding: str | None) -> None:
    """Refuse two tables that are really parallel files, since each could be misread as a lexicon."""
    for source, target in combinations(paths, 2):
        languages = {source.suffix.lower(), target.suffix.lower()} - _TABLE_SUFFIXES - {""}
        if source.with_suffix("") == target.with_suffix("") and len(languages) == 2:
            first, second = (read_text(path, encoding, lone_return=" ").rstrip() for path in (source, target))
            if first.count("\n") == second.count("\n") and "\t" not in first:
                raise InputError(
                    f"{source} and {target} seem to be parallel files. Give them as --pairs {source.with_suffix('')} "
                    f"--source-lang {source.suffix[1:]} --target-lang {target.suffix[1:]}."
                )
