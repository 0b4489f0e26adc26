"""From tables of pairs to a data file."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nas_altcalc.display.notebook import Block, Displayed, Verbatim
from nas_altcalc.files import PathLike, Paths, as_paths
from nas_altcalc.files.outputs import check_output
from nas_altcalc.messages import InputError, collecting_notes, counted, note
from nas_altcalc.tasks.data_file import SPLITS
from nas_altcalc.tasks.lots import draw
from nas_altcalc.tasks.sequences.formats import Pairs, parallel_files, read_parallel, refuse_two_sides
from nas_altcalc.tasks.sequences.pairs import Pair, kept_apart
from nas_altcalc.tasks.sequences.reading import PairColumns, read_table
from nas_altcalc.tasks.sequences.store import PairFile, write_pairs
from nas_altcalc.tasks.sequences.symbols import Alphabet, is_spaced, symbols_of, tokenizer_named

Outputs = dict[str, list[str]]  # by input

_MOSTLY_UNKNOWN, _ENOUGH_TO_JUDGE = 0.5, 20
_SHOWN, _SHOWN_SYMBOLS = 3, 40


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

    A split without a table is drawn from `pairs`. A column goes by its name or its number from 1, and several input
    columns are joined. `separator` is a character or "tab", for a file that several would fit.
    With `source_lang` and `target_lang`, each path is the prefix of two parallel files.
    A tokeniser is "characters" or "words". By default inputs are characters unless the file has cut them into
    symbols, and outputs are words if most have a space.
    """
    tables = {name: as_paths(paths or []) for name, paths in zip(SPLITS, (pairs, val_pairs, test_pairs), strict=True)}
    if not tables["train"]:
        raise InputError("Name a table of training pairs.")
    choice = PairColumns(_as_option(input_column), _as_option(output_column), separator)
    languages = (source_lang, target_lang) if source_lang and target_lang else None
    if (source_lang or target_lang) and (not languages or source_lang == target_lang or any(choice)):
        raise InputError("Parallel files need both --source-lang and --target-lang, which differ, and have no columns.")
    files = {
        name: [file for path in paths for file in (parallel_files(path, languages) if languages else [path])]
        for name, paths in tables.items()
    }
    target = check_output(out, "prepare", files["train"], inputs=files["val"] + files["test"], force=force)
    with collecting_notes() as notes:
        read: dict[str, list[Pairs]] = {}
        for name, paths in tables.items():
            if languages:
                read[name] = [read_parallel(path, languages, encoding) for path in paths]
            else:
                refuse_two_sides(paths, encoding)
                read[name] = [read_table(path, encoding, choice) for path in paths]
        splits = {name: _grouped(name, parts) for name, parts in read.items()}
        apart = kept_apart({name: [Pair(*pair) for pair in split.items()] for name, split in splits.items()})
        splits = {name: {str(input_): texts for input_, texts in pairs} for name, pairs in apart.items()}
        _draw_missing(splits, seed)
        train, references = splits["train"], [text for texts in splits["train"].values() for text in texts]
        cut_inputs, cut_outputs = map(all, zip(*(part.cut for part in read["train"]), strict=True))
        if not (tokenizer or cut_inputs) and "," not in (choice.input or "") and is_spaced(list(train)):
            note("Most inputs have spaces, and are read as characters. For sentences, give --tokenizer words.")
        inputs = Alphabet.of(train, tokenizer_named(tokenizer or ("words" if cut_inputs else "characters")))
        by_default = "words" if cut_outputs or is_spaced(references) else "characters"
        outputs = Alphabet.of(references, tokenizer_named(output_tokenizer or by_default))
        _check_held_out(splits, inputs, outputs)
    stored = {name: [Pair(*pair) for pair in split.items()] for name, split in splits.items()}
    write_pairs(target.path, PairFile(stored, inputs.tokenizer, outputs.tokenizer))
    target.record()
    return PreparedPairs(
        inputs={name: len(split) for name, split in splits.items()},
        pairs=sum(len(texts) for split in splits.values() for texts in split.values()),
        input_tokenizer=inputs.tokenizer,
        output_tokenizer=outputs.tokenizer,
        input_symbols=len(inputs.symbols),
        output_symbols=len(outputs.symbols),
        notes=notes,
        examples=_examples(train, inputs, outputs),
    )


def _as_option(columns: str | int | Sequence[str | int] | None) -> str | None:
    if columns is None or isinstance(columns, str | int):
        return None if columns is None else str(columns)
    return ",".join(map(str, columns))


def _grouped(split: str, parts: Sequence[Pairs]) -> Outputs:
    outputs: Outputs = {}
    repeated = []
    for input_, output in (pair for part in parts for pair in part.rows):
        if output in outputs.setdefault(input_, []):
            repeated.append(input_)
        else:
            outputs[input_].append(output)
    if repeated:
        note(f"Repeated pairs of `{split}` that were left out: {counted(repeated)}.")
    if several := [input_ for input_, texts in outputs.items() if len(texts) > 1]:
        note(f"Inputs of `{split}` with several outputs, of which any counts as right: {counted(several)}.")
    return outputs


def _draw_missing(splits: dict[str, Outputs], seed: int) -> None:
    train, missing = splits["train"], [name for name in SPLITS if not splits[name]]
    if not train:
        raise InputError("Every input of --pairs is held out too. Leave out --val-pairs and --test-pairs to draw some.")
    if len(train) <= len(missing):
        raise InputError("There are too few pairs to hold some out. Give more, or --val-pairs and --test-pairs.")
    for input_, name in sorted(draw(train, missing, seed).items()):
        splits[name][input_] = train.pop(input_)
    for name in missing:
        note(f"{len(splits[name]):,} of the inputs of --pairs were drawn for `{name}`, with seed {seed}.")


def _check_held_out(splits: dict[str, Outputs], inputs: Alphabet, outputs: Alphabet) -> None:
    for name in ("val", "test"):
        split = splits[name]
        references = [text for texts in split.values() for text in texts]
        if len(split) >= _ENOUGH_TO_JUDGE:
            _refuse_misfit(inputs, list(split), f"inputs of `{name}`", "--tokenizer")
            _refuse_misfit(outputs, references, f"outputs of `{name}`", "--output-tokenizer")
        known = set(outputs.symbols)
        unwritable = [
            input_
            for input_, texts in split.items()
            if not any(known.issuperset(symbols_of(text, outputs.tokenizer)) for text in texts)
        ]
        if unread := list(filter(inputs.unknown_in, split)):
            note(f"Inputs of `{name}` with a symbol that no training input has: {counted(unread)}.")
        if unwritable:
            note(f"Inputs of `{name}` that no model can get right, as training lacks a symbol: {counted(unwritable)}.")


def _refuse_misfit(alphabet: Alphabet, texts: list[str], subject: str, option: str) -> None:
    unknown = sum(map(alphabet.unknown_in, texts)) / sum(len(alphabet.encode(text)) for text in texts)
    if unknown > _MOSTLY_UNKNOWN:
        cure = f"Give {option} characters." if alphabet.tokenizer == "words" else "Check its language and columns."
        raise InputError(
            f"Read as {alphabet.tokenizer}, {unknown:.0%} of the symbols in the {subject} are not in training. {cure}"
        )


def _examples(train: Outputs, inputs: Alphabet, outputs: Alphabet) -> str:
    """The first, where a misread header would stand, then the middle one and the last."""

    def shown(text: str, alphabet: Alphabet) -> str:
        symbols = symbols_of(text, alphabet.tokenizer)
        visible = ("␣" if s == " " else f"◌{s}" if unicodedata.combining(s[0]) else s for s in symbols[:_SHOWN_SYMBOLS])
        return " ".join(f"[{symbol}]" for symbol in visible) + " …" * (len(symbols) > _SHOWN_SYMBOLS)

    texts = list(train)
    chosen = dict.fromkeys(texts[place * (len(texts) - 1) // (_SHOWN - 1)] for place in range(_SHOWN))
    return "\n".join(
        f"{shown(text, inputs)}  ->  {'  or  '.join(shown(output, outputs) for output in train[text][:_SHOWN])}"
        for text in chosen
    )
