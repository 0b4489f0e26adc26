"""The published layouts of pairs: separated lines, lexicons, lines of `IN: ... OUT: ...`, and parallel files."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import combinations, islice
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from nas_altcalc.files.delimited import SAMPLE, separators_of, split_rows
from nas_altcalc.files.records import Row
from nas_altcalc.files.text import aligned_lines, numbered_lines, read_text
from nas_altcalc.messages import InputError, note
from nas_altcalc.tasks.sequences.symbols import MAX_LENGTH, is_spaced, normalised

Rows = list[tuple[str, str]]

PARALLEL_ADVICE = (
    "If the inputs and the outputs are in two files, name those PREFIX.A and PREFIX.B, and give "
    "--pairs PREFIX --source-lang A --target-lang B."
)
_COMMENT = re.compile(r"# [^\s|]|;;;")
_MARKED = re.compile(r"IN:(.*?)\sOUT:(.*)")
_PROBABILITIES = re.compile(r"((?:\d\.\d+\s+)+)(.+)")  # before the phones, as Kaldi's lexicons have them
_VARIANT = re.compile(r"([^\s]+?) ?\(\d{1,2}\)")
_ANSWER = re.compile(r"/[^/]+/|\[[^\[\],]+\]")
_ANSWERS = re.compile(rf"(?:{_ANSWER.pattern})(?: ?[,;~] ?(?:{_ANSWER.pattern}))+")
_PHONE = 3  # characters, for all but a few
_TABLES = {".tsv", ".csv", ".json", ".jsonl", ".xlsx", ".parquet", ".dict", ".gz", ".zip"}
_HALF, _MOST, _NEARLY_ALL = 0.5, 0.8, 0.9


class Pairs(NamedTuple):
    rows: Rows  # normalised
    cut: tuple[bool, bool]  # whether the file itself has cut the inputs, and the outputs, into symbols


def checked(input_: str, output: str, where: str) -> tuple[str, str]:
    if not (input_ and output):
        lacking = "output" if input_ else "input"
        raise InputError(f"{where}: `{(input_ or output)[:60]}` has no {lacking}. Fix or remove the line.")
    if max(len(input_), len(output)) > MAX_LENGTH:
        raise InputError(f"{where} has a text of over {MAX_LENGTH:,} characters. Shorten or remove it.")
    return input_, output


def rows_in(text: str, path: Path, separator: str | None) -> list[Row]:
    """By the separator that most lines have. A lexicon may have none but spaces."""
    if separator:
        if separator != "tab" and (len(separator) > 1 or separator in '"\r\n '):
            raise InputError("--separator takes one character, such as a comma, or the word `tab`.")
        return split_rows(text, str(path), "\t" if separator == "tab" else separator)
    lines = ((number, line) for number, line in numbered_lines(text) if not _COMMENT.match(line))
    sample = list(islice((line for _, line in numbered_lines(text) if not _COMMENT.match(line)), SAMPLE))

    def share(part: str) -> float:
        return sum(part in line for line in sample) / max(len(sample), 1)

    if sum(_MARKED.match(line) is not None for line in sample) > _HALF * len(sample):
        marked = ((number, line, _MARKED.match(line)) for number, line in lines)
        return [Row(number, list(match.groups()) if match else [line]) for number, line, match in marked]
    if share(" ||| ") >= _HALF:  # as word aligners write it
        return [Row(number, line.split("|||")) for number, line in lines]
    separators = separators_of(sample)
    if len(separators) > 1:
        readings = "".join(f"\n  --separator '{mark}' gives {sample[-1][:80].split(mark)}" for mark in separators)
        raise InputError(f"{path} can be cut into columns in more than one way. Choose one:{readings}")
    if separators or not share(" "):
        return split_rows(text, str(path), separators[0] if separators else max("\t;,|", key=share))
    gap, name = (r"\s{2,}|\t", "run of spaces") if share("  ") > _MOST else (r"\s+", "space")
    if name == "space" and _is_one_sided([line.casefold().split() for line in sample]):
        raise InputError(
            f"{path} seems to hold one sequence a line, with no tab between an input and an output. {PARALLEL_ADVICE}"
        )
    note(f"{path} is not separated by tabs, so each input was taken to end at its line's first {name}.")
    rows = [Row(number, re.split(gap, line, maxsplit=1)) for number, line in lines]
    if all(matches := [_PROBABILITIES.fullmatch(row.cells[-1]) for row in rows]):
        found = zip(rows, filter(None, matches), strict=True)
        return [Row(row.line, [row.cells[0], match[2], *match[1].split()]) for row, match in found]
    return rows


def _is_one_sided(lines: list[list[str]]) -> bool:
    """A lexicon's first words all differ, and are unlike the few short symbols that follow them."""
    firsts, later = [words[0] for words in lines], Counter(word for words in lines for word in words[1:])
    if sum(len(words) > 2 for words in lines) <= _HALF * len(lines):
        return False
    are_words = fmean(map(len, later.elements())) > 3 and sum(n == 1 for n in later.values()) > _HALF * len(later)
    return are_words or len(set(firsts)) <= _HALF * len(lines) or fmean(word in later for word in firsts) > _HALF


def plain_entries(rows: Rows, path: Path) -> Rows:
    symbols = [symbol for _, output in rows for symbol in output.partition(" #")[0].split()]
    has_phones = len(symbols) > 2 * len(rows) and sum(len(s) <= _PHONE for s in symbols) > _NEARLY_ALL * len(symbols)
    words, phones = {word for word, _ in rows}, set(symbols)
    variants = [match for word, _ in rows if (match := _VARIANT.fullmatch(word))]
    # Elsewhere, `f(2)` is just an input.
    headwords = {m[0]: m[1] for m in variants if m[1] in words or (has_phones and 2 * len(variants) < len(rows))}

    def uncommented(output: str) -> str:
        """Between phones, a `#` marks a boundary."""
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
    """The name of either file serves as their prefix too."""
    base = prefix.with_suffix("") if prefix.suffix[1:] in languages and prefix.is_file() else prefix
    return [Path(f"{base}.{language}") for language in languages]


def read_parallel(prefix: Path, languages: tuple[str, str], encoding: str | None) -> Pairs:
    source, target = parallel_files(prefix, languages)
    texts = [read_text(path, encoding, lone_return=" ") for path in (source, target)]
    inputs, outputs = (list(map(normalised, lines)) for lines in aligned_lines(texts, [source, target]))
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
            first, second = (read_text(path, encoding, lone_return=" ").rstrip() for path in (one, other))
            if first.count("\n") == second.count("\n") and "\t" not in first:
                raise InputError(
                    f"{one} and {other} seem to be parallel files. Give them as --pairs {one.with_suffix('')} "
                    f"--source-lang {one.suffix[1:]} --target-lang {other.suffix[1:]}."
                )
