"""From tables of pairs to a data file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nas_altcalc.display.notebook import as_html
from nas_altcalc.errors import InputError
from nas_altcalc.files import PathLike, Paths, as_paths
from nas_altcalc.files.outputs import check_output
from nas_altcalc.notes import collecting_notes, note
from nas_altcalc.tasks.captioning.data import UNKNOWN
from nas_altcalc.tasks.captioning.data.dataset import SPLITS
from nas_altcalc.tasks.captioning.data.names import counted
from nas_altcalc.tasks.lots import draw
from nas_altcalc.tasks.sequences.pairs import Pair, kept_apart
from nas_altcalc.tasks.sequences.reader import read_table
from nas_altcalc.tasks.sequences.store import PairFile, write_pairs
from nas_altcalc.tasks.sequences.symbols import Alphabet, symbols_of, tokenizer_named

Outputs = dict[str, list[str]]  # by input

_MOSTLY_UNKNOWN = 0.5


@dataclass(frozen=True)
class PreparedPairs:
    inputs: dict[str, int]  # per split
    pairs: int
    input_tokenizer: str
    output_tokenizer: str
    input_symbols: int
    output_symbols: int
    notes: list[str]

    @property
    def in_brief(self) -> str:
        sizes = ", ".join(f"{count:,} {name}" for name, count in self.inputs.items())
        return (
            f"{sizes} inputs. They are read as {self.input_tokenizer}, with {self.input_symbols:,} "
            f"symbols, and their outputs as {self.output_tokenizer}, with {self.output_symbols:,}"
        )

    def _repr_html_(self) -> str:
        return as_html(f"Prepared {self.in_brief}.", *self.notes)


def prepare_pairs(
    pairs: Paths,
    out: PathLike,
    *,
    val_pairs: Paths | None = None,
    test_pairs: Paths | None = None,
    tokenizer: str | None = None,
    output_tokenizer: str | None = None,
    encoding: str | None = None,
    seed: int = 0,
    force: bool = False,
) -> PreparedPairs:
    """Build the data file of a sequence task from tables of an input and an output.

    A split without a table is drawn from `pairs`. A tokeniser is "characters" or "words". By default inputs are
    characters, and outputs are words if most have a space.
    """
    tables = {name: as_paths(paths or []) for name, paths in zip(SPLITS, (pairs, val_pairs, test_pairs), strict=True)}
    if not tables["train"]:
        raise InputError("Name a table of training pairs.")
    target = check_output(out, "prepare", tables["train"], inputs=tables["val"] + tables["test"], force=force)
    with collecting_notes() as notes:
        splits = {name: _grouped(name, paths, encoding) for name, paths in tables.items()}
        apart = kept_apart({name: [Pair(*pair) for pair in split.items()] for name, split in splits.items()})
        splits = {name: {str(input_): texts for input_, texts in pairs} for name, pairs in apart.items()}
        _draw_missing(splits, seed)
        train, references = splits["train"], [text for texts in splits["train"].values() for text in texts]
        if not tokenizer and _spaced(list(train)):
            note("Most inputs have spaces, and are read as characters. For sentences, give --tokenizer words.")
        inputs = Alphabet.of(train, tokenizer_named(tokenizer or "characters"))
        by_default = "words" if _spaced(references) else "characters"
        outputs = Alphabet.of(references, tokenizer_named(output_tokenizer or by_default))
        _remark_on_held_out(splits, inputs, outputs)
    stored = {name: [Pair(*each) for each in split.items()] for name, split in splits.items()}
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
    )


def _grouped(split: str, paths: Sequence[Path], encoding: str | None) -> Outputs:
    outputs: Outputs = {}
    repeated = []
    for input_, output in (pair for path in paths for pair in read_table(path, encoding)):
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


def _spaced(texts: Sequence[str]) -> bool:
    return 2 * sum(" " in text for text in texts) > len(texts)


def _remark_on_held_out(splits: dict[str, Outputs], inputs: Alphabet, outputs: Alphabet) -> None:
    known = set(outputs.symbols)
    for name in ("val", "test"):
        split = splits[name]
        unread = [input_ for input_ in split if UNKNOWN in inputs.encode(input_)]
        unwritable = [
            input_
            for input_, texts in split.items()
            if not any(known.issuperset(symbols_of(text, outputs.tokenizer)) for text in texts)
        ]
        if unread:
            note(f"Inputs of `{name}` with a symbol that no training input has: {counted(unread)}.")
        if unwritable:
            note(f"Inputs of `{name}` that no model can get right, as training lacks a symbol: {counted(unwritable)}.")
        if max(len(unread), len(unwritable)) > _MOSTLY_UNKNOWN * len(split):
            note(f"That is most of `{name}`. Check the order of its columns, --tokenizer and --output-tokenizer.")
