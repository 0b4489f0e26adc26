"""`prepare`."""

import signal
from dataclasses import asdict
from functools import partial
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Annotated

import typer

import nas_altcalc
from nas_altcalc.cli.common import AsJson, Device, Encoding, Force, print_json, say
from nas_altcalc.cli.stages import showing_stages

if TYPE_CHECKING:
    from nas_altcalc.tasks.sequences.preparation import PreparedPairs

SplitList = Annotated[Path | None, typer.Option(help="This split's images, one a line.")]
ImageColumn = Annotated[str | None, typer.Option(help="The column that names the image, if it is not recognised.")]
CaptionColumn = Annotated[str | None, typer.Option(help="The column or key of the captions; several between commas.")]
SizeAxis = Annotated[
    str | None, typer.Option(metavar="first|last", help="`first` for features stored as (size, height, width).")
]
Features = Annotated[
    list[Path] | None,
    typer.Option(metavar="PATH", help="An .npz, HDF5 or TSV file, or a folder of .npy or .npz files. May be repeated."),
]
Boxes = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="PATH", help="COCO instances, a detector's results, or JSON Lines with `boxes`. May be repeated."
    ),
]
ImageSize = Annotated[
    int | None, typer.Option(min=1, help="The side that photographs are resized to. By default the encoder's own.")
]
_sequences = partial(typer.Option, rich_help_panel="A sequence task, in place of captions")
Pairs = Annotated[
    list[Path] | None,
    _sequences(metavar="PATH", help="A table, JSON or a lexicon. May be repeated."),
]
HeldOutPairs = Annotated[list[Path] | None, _sequences(metavar="PATH", help="By default, drawn from --pairs.")]
OutputTokenizer = Annotated[
    str | None, _sequences(metavar="characters|words", help="By default `words`, if most outputs have a space.")
]
InputColumn = Annotated[
    str | None, _sequences(metavar="C[,C]", help="By name, or by number from 1. Several are joined with a space.")
]
OutputColumn = Annotated[str | None, _sequences(metavar="C", help="By name, or by number from 1.")]
Separator = Annotated[str | None, _sequences(metavar="CHARACTER|tab", help="Between columns, if several could be.")]
SourceLang = Annotated[str | None, _sequences(metavar="A", help="For parallel files: the inputs are in PATH.A.")]
TargetLang = Annotated[str | None, _sequences(metavar="B", help="For parallel files: the outputs are in PATH.B.")]
_FOR_PAIRS = {"pairs", "val_pairs", "test_pairs", "input_column", "output_column", "source_lang", "target_lang"}
_FOR_PAIRS |= {"output_tokenizer", "separator"}
_FOR_BOTH = {"out", "tokenizer", "encoding", "seed", "as_json", "force"}


def prepare(
    context: typer.Context,
    out: Annotated[Path, typer.Option("--out", "-o", help="The HDF5 file to write.")],
    captions: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH",
            help="Karpathy, COCO or MSR-VTT JSON, JSON Lines, a table, a Flickr token file, or a folder or tar "
            "with a text file for each image. May be repeated.",
        ),
    ] = None,
    features: Features = None,
    images: Annotated[Path | None, typer.Option(help="A folder of photographs, in place of --features.")] = None,
    boxes: Boxes = None,
    classes: Annotated[
        Path | None, typer.Option(help="A line for each class of the boxes: its name, then finer names.")
    ] = None,
    split: Annotated[
        str | None,
        typer.Option(metavar="robust|novel|FILE", help="Build a Robust or a Novel split, or read a published one."),
    ] = None,
    hold_out: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OBJECT=STAND-IN", help="An object of the Novel split, as in zebra=horse. May be repeated."
        ),
    ] = None,
    train_list: SplitList = None,
    val_list: SplitList = None,
    test_list: SplitList = None,
    image_column: ImageColumn = None,
    caption_column: CaptionColumn = None,
    encoding: Encoding = None,
    tokenizer: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="For captions: `builtin` (the default), `characters` for text without spaces, or `none` for text "
            "that is already tokenised. For the inputs of --pairs: `characters` (the default) or `words`.",
        ),
    ] = None,
    size_axis: SizeAxis = None,
    encoder: Annotated[
        str | None,
        typer.Option(
            help="The Hugging Face name or folder of the image encoder. With --images, by default "
            "facebook/dinov2-small, which is downloaded once. With --features, the one that made them."
        ),
    ] = None,
    grid: Annotated[
        int | None, typer.Option(min=0, help="Pool each photograph to a grid of this side; 4 by default.")
    ] = None,
    image_size: ImageSize = None,
    device: Device = None,
    glove: Annotated[Path | None, typer.Option(help="A GloVe text file that word vectors start from.")] = None,
    word_threshold: Annotated[int, typer.Option(min=0, help="Keep words seen more often than this.")] = 5,
    seed: Annotated[int, typer.Option(min=0, help="For a split made here, when none is given.")] = 0,
    pairs: Pairs = None,
    val_pairs: HeldOutPairs = None,
    test_pairs: HeldOutPairs = None,
    input_column: InputColumn = None,
    output_column: OutputColumn = None,
    separator: Separator = None,
    source_lang: SourceLang = None,
    target_lang: TargetLang = None,
    output_tokenizer: OutputTokenizer = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Build one data file from captions, and features, photographs or boxes; or from pairs of sequences."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a half-written file is removed
    _refuse_mixed_options(context)
    if pairs:
        of_pairs = nas_altcalc.prepare_pairs(
            pairs,
            out,
            val_pairs=val_pairs,
            test_pairs=test_pairs,
            input_column=input_column,
            output_column=output_column,
            separator=separator,
            source_lang=source_lang,
            target_lang=target_lang,
            tokenizer=tokenizer,
            output_tokenizer=output_tokenizer,
            encoding=encoding,
            seed=seed,
            force=force,
        )
        _print_pairs(of_pairs, out, as_json)
        return
    if not captions:
        raise nas_altcalc.InputError("Give --captions, or --pairs for a sequence task.")
    with showing_stages() as progress:
        prepared = nas_altcalc.prepare(
            captions,
            out,
            features=features,
            images=images,
            boxes=boxes,
            classes=classes,
            split=split,
            hold_out=_stand_ins(hold_out or []),
            train_list=train_list,
            val_list=val_list,
            test_list=test_list,
            image_column=image_column,
            caption_column=caption_column,
            encoder=encoder,
            grid=grid,
            image_size=image_size,
            device=device,
            glove=glove,
            word_threshold=word_threshold,
            seed=seed,
            encoding=encoding,
            tokenizer=tokenizer or "builtin",
            size_axis=size_axis,
            progress=progress,
            force=force,
        )
    for note in prepared.notes:
        say(note)
    if as_json:
        print_json({"images": prepared.images, "captions": prepared.captions, "vocabulary": prepared.vocabulary})
        return
    print(f"Wrote {out}: {prepared.in_brief}.")


def _refuse_mixed_options(context: typer.Context) -> None:
    with_pairs = bool(context.params["pairs"])
    for option in context.command.params:
        given = context.params[option.name or ""] not in (option.default, (), [])
        if given and option.name not in _FOR_BOTH and (option.name in _FOR_PAIRS) != with_pairs:
            raise nas_altcalc.InputError(f"{option.opts[0]} {'does not go with' if with_pairs else 'needs'} --pairs.")


def _print_pairs(prepared: "PreparedPairs", out: Path, as_json: bool) -> None:
    for note in prepared.notes:
        say(note)
    examples = f"A model will see the pairs like this:\n{indent(prepared.examples, '  ')}"
    if as_json:
        say(examples)
        print_json({key: value for key, value in asdict(prepared).items() if key not in ("notes", "examples")})
        return
    print(f"Wrote {out}: {prepared.in_brief}.\n{examples}")


def _stand_ins(texts: list[str]) -> dict[str, str]:
    if len(stand_ins := dict(map(_object_and_stand_in, texts))) < len(texts):
        raise nas_altcalc.InputError("--hold-out names an object twice. Keep one.")
    return stand_ins


def _object_and_stand_in(text: str) -> tuple[str, str]:
    name, _, stand_in = (part.strip() for part in text.partition("="))
    if not (name and stand_in):
        raise nas_altcalc.InputError(f"--hold-out {text}: name the object and a class that it passes for: zebra=horse.")
    return name, stand_in


COMMANDS = (prepare,)
