"""`prepare_pairs`: from tables of pairs to a data file."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from nas_altcalc.display import Block, Displayed, Verbatim
from nas_altcalc.files import PathLike, Paths, as_paths
from nas_altcalc.files.outputs import check_output
from nas_altcalc.messages import InputError, collecting_notes, count_and_list, note
from nas_altcalc.tasks.data_file import SPLITS
from nas_altcalc.tasks.sequences.formats import PairTable, parallel_files, read_parallel, refuse_parallel_files
from nas_altcalc.tasks.sequences.pairs import (
    Alphabet,
    Pair,
    PairFile,
    kept_apart,
    mostly_spaced,
    symbols_of,
    tokenizer_named,
    write_pairs,
)
from nas_altcalc.tasks.sequences.reading import PairColumns, read_table
from nas_altcalc.tasks.splits import draw_held_out

Outputs = dict[str, list[str]]  # by input

_MAX_UNKNOWN_SHARE = 0.5  # of a held-out split's symbols
_MIN_INPUTS_TO_JUDGE = 20
_EXAMPLES_SHOWN = 3
_SYMBOLS_SHOWN = 40


@dataclass(frozen=True)
class PreparedPairs(Displayed):
    inputs: dict[str, int]  # per split
    pairs: int
    input_tokenizer: str
    output_tokenizer: str
    input_symbols: int
    output_symbols: int
    notes: list[str]
    examples: str  # a few, symbol by symbol

    @property
    def in_brief(self) -> str:
        sizes = ", ".join(f"{count:,} {name}" for name, count in self.inputs.items())
        return (
            f"{sizes} inputs. They are read as {self.input_tokenizer}, with {self.input_symbols:,} "
            f"symbols, and their outputs as {self.output_tokenizer}, with {self.output_symbols:,}"
        )

    def blocks(self) -> Iterable[Block | None]:
        return [f"Prepared {self.in_brief}.", *self.notes, Verbatim(self.examples)]


def prepare_pairs(
    pairs: Paths,
    out: PathLike,
    *,
    val_pairs: Paths | None = None,
    test_pairs: Paths | None = None,
    input_column: str | int | Sequence[str | int] | None = None,
    output_column: str | int | None = None,
    separator: str | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    tokenizer: str | None = None,
    output_tokenizer: str | None = None,
    encoding: str | None = None,
    seed: int = 0,
    force: bool = False,
) -> PreparedPairs:
    """Build the data file of a sequence task from tables of an input and an output.

    A split without a table is drawn from `pairs`. A column is given by its name or its number from 1, and several
    input columns are joined. `separator` is a character or "tab", for a file that several would fit.
    With `source_lang` and `target_lang`, each path is the prefix of two parallel files.
    A tokeniser is "characters" or "words". By default inputs are characters unless the file has split them into
    symbols, and outputs are words if most have a space.
    """
    tables = {"train": as_paths(pairs or []), "val": as_paths(val_pairs or []), "test": as_paths(test_pairs or [])}
    if not tables["train"]:
        raise InputError("Name a table of training pairs.")
    columns = PairColumns(_as_option(input_column), _as_option(output_column), separator)
    languages = (source_lang, target_lang) if source_lang and target_lang else None
    if (source_lang or target_lang) and (not languages or source_lang == target_lang or any(columns)):
        raise InputError("Parallel files need both --source-lang and --target-lang, which differ, and have no columns.")
    held_out_files = _files(tables["val"] + tables["test"], languages)
    target = check_output(out, "prepare", _files(tables["train"], languages), inputs=held_out_files, force=force)

    with collecting_notes() as notes:
        read = {name: _read(paths, languages, encoding, columns) for name, paths in tables.items()}
        apart = kept_apart({name: _as_pairs(_grouped(name, parts)) for name, parts in read.items()})
        splits = {name: {str(pair.input): pair.references for pair in split} for name, split in apart.items()}
        _draw_missing(splits, seed)

        train = splits["train"]
        if not tokenizer:
            tokenizer = "words" if all(part.inputs_tokenised for part in read["train"]) else "characters"
            if tokenizer == "characters" and "," not in (columns.input or "") and mostly_spaced(list(train)):
                note("Most inputs have spaces, and are read as characters. For sentences, give --tokenizer words.")
        if not output_tokenizer:
            are_words = all(part.outputs_tokenised for part in read["train"]) or mostly_spaced(_references(train))
            output_tokenizer = "words" if are_words else "characters"
        inputs = Alphabet.of(train, tokenizer_named(tokenizer))
        outputs = Alphabet.of(_references(train), tokenizer_named(output_tokenizer))
        _check_held_out(splits, inputs, outputs)

    stored = {name: _as_pairs(split) for name, split in splits.items()}
    write_pairs(target.path, PairFile(stored, inputs.tokenizer, outputs.tokenizer))
    target.record()
    return PreparedPairs(
        inputs={name: len(split) for name, split in splits.items()},
        pairs=sum(len(_references(split)) for split in splits.values()),
        input_tokenizer=inputs.tokenizer,
        output_tokenizer=outputs.tokenizer,
        input_symbols=len(inputs.symbols),
        output_symbols=len(outputs.symbols),
        notes=notes,
        examples=_examples(train, inputs, outputs),
    )


def _as_option(columns: str | int | Sequence[str | int] | None) -> str | None:
    if columns is None:
        return None
    return str(columns) if isinstance(columns, str | int) else ",".join(map(str, columns))


def _files(paths: list[Path], languages: tuple[str, str] | None) -> list[Path]:
    return [file for path in paths for file in parallel_files(path, languages)] if languages else paths


def _read(
    paths: list[Path], languages: tuple[str, str] | None, encoding: str | None, columns: PairColumns
) -> list[PairTable]:
    if languages:
        return [read_parallel(path, languages, encoding) for path in paths]
    refuse_parallel_files(paths, encoding)
    return [read_table(path, encoding, columns) for path in paths]


def _as_pairs(split: Outputs) -> list[Pair]:
    return [Pair(*item) for item in split.items()]


def _references(split: Outputs) -> list[str]:
    return [text for texts in split.values() for text in texts]


def _grouped(split: str, parts: Sequence[PairTable]) -> Outputs:
    """Collect each input's distinct outputs."""
    outputs: Outputs = {}
    repeated = []
    for input_, output in (pair for part in parts for pair in part.rows):
        if output in outputs.setdefault(input_, []):
            repeated.append(input_)
        else:
            outputs[input_].append(output)
    if repeated:
        note(f"Repeated pairs of `{split}` that were left out: {count_and_list(repeated)}.")
    several = [input_ for input_, texts in outputs.items() if len(texts) > 1]
    if several:
        note(f"Inputs of `{split}` with several outputs, of which any counts as right: {count_and_list(several)}.")
    return outputs


def _draw_missing(splits: dict[str, Outputs], seed: int) -> None:
    """Move inputs from training into each split that has none."""
    train = splits["train"]
    missing = [name for name in SPLITS if not splits[name]]
    if not train:
        raise InputError("Every input of --pairs is held out too. Leave out --val-pairs and --test-pairs to draw some.")
    if len(train) <= len(missing):
        raise InputError("There are too few pairs to hold some out. Give more, or --val-pairs and --test-pairs.")
    for input_, name in sorted(draw_held_out(train, missing, seed).items()):
        splits[name][input_] = train.pop(input_)
    for name in missing:
        note(f"{len(splits[name]):,} of the inputs of --pairs were drawn for `{name}`, with seed {seed}.")


def _check_held_out(splits: dict[str, Outputs], inputs: Alphabet, outputs: Alphabet) -> None:
    """Report the held-out symbols that training lacks."""
    for name in ("val", "test"):
        split = splits[name]
        if len(split) >= _MIN_INPUTS_TO_JUDGE:
            _refuse_mostly_unknown(inputs, list(split), f"inputs of `{name}`", "--tokenizer")
            _refuse_mostly_unknown(outputs, _references(split), f"outputs of `{name}`", "--output-tokenizer")
        known = set(outputs.symbols)
        unwritable = [
            input_
            for input_, texts in split.items()
            if not any(known.issuperset(symbols_of(text, outputs.tokenizer)) for text in texts)
        ]
        unread = list(filter(inputs.unknown_in, split))
        if unread:
            note(f"Inputs of `{name}` with a symbol that no training input has: {count_and_list(unread)}.")
        if unwritable:
            listed = count_and_list(unwritable)
            note(f"Inputs of `{name}` that no model can get right, as training lacks a symbol: {listed}.")


def _refuse_mostly_unknown(alphabet: Alphabet, texts: list[str], subject: str, option: str) -> None:
    unknown = sum(map(alphabet.unknown_in, texts)) / sum(len(alphabet.encode(text)) for text in texts)
    if unknown > _MAX_UNKNOWN_SHARE:
        advice = f"Give {option} characters." if alphabet.tokenizer == "words" else "Check its language and columns."
        raise InputError(
            f"Read as {alphabet.tokenizer}, {unknown:.0%} of the symbols in the {subject} are not in training. {advice}"
        )


def _examples(train: Outputs, inputs: Alphabet, outputs: Alphabet) -> str:
    """Show the first pair, where a misread header would stand, the middle one and the last."""
    texts = list(train)
    chosen = dict.fromkeys(texts[step * (len(texts) - 1) // (_EXAMPLES_SHOWN - 1)] for step in range(_EXAMPLES_SHOWN))
    lines = []
    for text in chosen:
        answers = [_in_brackets(output, outputs) for output in train[text][:_EXAMPLES_SHOWN]]
        lines.append(f"{_in_brackets(text, inputs)}  ->  {'  or  '.join(answers)}")
    return "\n".join(lines)


def _in_brackets(text: str, alphabet: Alphabet) -> str:
    """Show a text symbol by symbol, with spaces and combining marks made visible."""
    symbols = symbols_of(text, alphabet.tokenizer)
    shown = []
    for symbol in symbols[:_SYMBOLS_SHOWN]:
        base = "◌" if unicodedata.combining(symbol[0]) else ""
        shown.append(f"[{base}{symbol.replace(' ', '␣')}]")
    if len(symbols) > _SYMBOLS_SHOWN:
        shown.append("…")
    return " ".join(shown)
