"""The commands that come before a search: `init`, `prepare`, `check`, `describe`, `plan` and `doctor`."""

import inspect
import math
import signal
from dataclasses import asdict
from functools import partial
from pathlib import Path
from textwrap import indent
from typing import Annotated

import typer

import nas_altcalc
from nas_altcalc.cli.common import (
    Address,
    AsJson,
    Assignments,
    Boxes,
    CaptionColumn,
    ConfigName,
    Device,
    Encoding,
    Features,
    Force,
    ImageColumn,
    ImageSize,
    SizeAxis,
    SpaceFile,
    command_line,
    print_blocks,
    print_json,
    print_text_table,
    python_arguments,
    say,
    search_overrides,
    showing_stages,
)
from nas_altcalc.messages import InputError

_pairs_option = partial(typer.Option, rich_help_panel="A sequence task, in place of captions")
SplitList = Annotated[Path | None, typer.Option(help="A file that names this split's images, one a line.")]
HeldOutPairs = Annotated[
    list[Path] | None, _pairs_option(metavar="PATH", help="This split's pairs. By default they are drawn from --pairs.")
]
VocabSize = Annotated[int | None, typer.Option(min=5, help="The number of words, with the four special tokens.")]
FeatureSize = Annotated[int | None, typer.Option(min=1, help="The width of a region's features.")]


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The folder to write into.")] = Path(),
    template: Annotated[str | None, typer.Option(metavar="NAME", help="Copy this template instead.")] = None,
    as_list: Annotated[
        bool, typer.Option("--list", help="List the templates: spaces, recipes, presets and cluster files.")
    ] = False,
    force: Force = False,
) -> None:
    """Write a space file to start from. It says which models to search."""
    if as_list:
        from nas_altcalc.commands.templates import templates

        print_text_table(["template", "is"], [(name, _first_comment(text)) for name, text in templates().items()])
        return
    path = nas_altcalc.init(folder, template=template, force=force)
    advice = "Edit its paths before you use it." if template else f"Next:\n  {command_line('search', path)}"
    say(f"Wrote {path}. {advice}")


def _first_comment(text: str) -> str:
    return next((line[2:] for line in text.splitlines() if line.startswith("# ")), "")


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
        Path | None, typer.Option(help="A file with a line for each class of the boxes: its name, then finer names.")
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
        int | None, typer.Option(min=0, metavar="N", help="Pool each photograph to N × N regions. By default 4.")
    ] = None,
    image_size: ImageSize = None,
    device: Device = None,
    glove: Annotated[Path | None, typer.Option(help="A GloVe text file that word vectors start from.")] = None,
    word_threshold: Annotated[int, typer.Option(min=0, help="Keep words seen more often than this.")] = 5,
    seed: Annotated[int, typer.Option(min=0, help="The seed for drawing splits that are not given.")] = 0,
    pairs: Annotated[
        list[Path] | None, _pairs_option(metavar="PATH", help="A table, JSON or a lexicon of pairs. May be repeated.")
    ] = None,
    val_pairs: HeldOutPairs = None,
    test_pairs: HeldOutPairs = None,
    input_column: Annotated[
        str | None,
        _pairs_option(metavar="C[,C]", help="The inputs' columns, by name or by number from 1."),
    ] = None,
    output_column: Annotated[
        str | None, _pairs_option(metavar="C", help="The outputs' column, by name or by number from 1.")
    ] = None,
    separator: Annotated[
        str | None, _pairs_option(metavar="CHARACTER|tab", help="The separator of columns, if it is ambiguous.")
    ] = None,
    source_lang: Annotated[
        str | None, _pairs_option(metavar="A", help="For parallel files: the inputs are in PATH.A.")
    ] = None,
    target_lang: Annotated[
        str | None, _pairs_option(metavar="B", help="For parallel files: the outputs are in PATH.B.")
    ] = None,
    output_tokenizer: Annotated[
        str | None, _pairs_option(metavar="characters|words", help="By default `words`, if most outputs have a space.")
    ] = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Build a data file from captions and images, or from pairs of sequences."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a half-written file is removed
    _refuse_options_of_other_task(context, bool(pairs))
    if pairs:
        _prepare_pairs(context, out, as_json)
        return
    if not captions:
        raise InputError("Give --captions, or --pairs for a sequence task.")
    with showing_stages() as progress:
        arguments = python_arguments(context, "hold_out")
        prepared = nas_altcalc.prepare(**arguments, hold_out=_stand_ins(hold_out or []), progress=progress)
    for note in prepared.notes:
        say(note)
    if as_json:
        print_json({"images": prepared.images, "captions": prepared.captions, "vocabulary": prepared.vocabulary})
    else:
        print(f"Wrote {out}: {prepared.in_brief}.")


def _refuse_options_of_other_task(context: typer.Context, with_pairs: bool) -> None:
    accepted = inspect.signature(nas_altcalc.prepare_pairs if with_pairs else nas_altcalc.prepare).parameters
    given = python_arguments(context)
    for option in context.command.params:
        if option.name in given and given[option.name] != option.default and option.name not in accepted:
            raise InputError(f"{option.opts[0]} {'does not go with' if with_pairs else 'needs'} --pairs.")


def _prepare_pairs(context: typer.Context, out: Path, as_json: bool) -> None:
    prepared = nas_altcalc.prepare_pairs(**python_arguments(context, "word_threshold"))
    for note in prepared.notes:
        say(note)
    examples = f"A model will see the pairs like this:\n{indent(prepared.examples, '  ')}"
    if as_json:
        say(examples)
        print_json({key: value for key, value in asdict(prepared).items() if key not in ("notes", "examples")})
    else:
        print(f"Wrote {out}: {prepared.in_brief}.\n{examples}")


def _stand_ins(texts: list[str]) -> dict[str, str]:
    stand_ins = {}
    for text in texts:
        name, _, stand_in = (part.strip() for part in text.partition("="))
        if not (name and stand_in):
            raise InputError(f"--hold-out {text}: name the object and a class that it passes for: zebra=horse.")
        if name in stand_ins:
            raise InputError("--hold-out names an object twice. Keep one.")
        stand_ins[name] = stand_in
    return stand_ins


def check(
    space: SpaceFile, vocab_size: VocabSize = None, feature_size: FeatureSize = None, as_json: AsJson = False
) -> None:
    """Validate a space and count its distinct models, without reading data."""
    count = nas_altcalc.check(space, vocab_size=vocab_size, feature_size=feature_size)
    if as_json:
        fields = {"combinations": count.combinations, "models": count.models}
        print_json(fields if count.exact else fields | {"exact": False})
    else:
        print(f"{space} is valid: {count.in_brief}.", *count.remarks(), sep="\n")


def describe(
    config: ConfigName,
    vocab_size: VocabSize = None,
    feature_size: FeatureSize = None,
    svg: Annotated[Path | None, typer.Option(help="Draw the wiring in this file.")] = None,
    latex: Annotated[Path | None, typer.Option(help="Write the equations to this file, for amsmath.")] = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Print a model's equations, size and bound on cell growth."""
    from nas_altcalc.files.outputs import check_output

    model = nas_altcalc.describe(config, vocab_size=vocab_size, feature_size=feature_size)
    outputs = {}  # both files are checked before either is written
    for path, text, other_path in [(svg, model.svg, latex), (latex, model.latex, svg)]:
        if path:
            inputs = [model.config.data, other_path]
            outputs[check_output(path, "describe", [Path(config)], inputs=inputs, force=force, content=text)] = text
    for output, text in outputs.items():
        output.write(text)
    if as_json:
        names = ("fingerprint", "parameters", "cell_growth", "routing", "equations")
        fields = {name: getattr(model, name) for name in names}
        if math.isinf(model.cell_growth):
            fields["cell_growth"] = None  # JSON has no infinity
        print_json(fields)
        return
    print_blocks([model.facts()])
    print("", *model.equations, "", *model.legend(), sep="\n")


def plan(
    space: SpaceFile,
    trials: Annotated[int | None, typer.Option(min=1, help="The number of trials. By default `search.trials`.")] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="How many trials a cluster runs at once. By default as many as fit here.")
    ] = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Forecast a search's duration and memory by timing a brief one."""
    changes = search_overrides(assignments, trials=trials)
    loaded = nas_altcalc.load_space(space, changes)  # a mistake shows before torch has loaded
    say("Timing a brief search of this space.")
    forecast = nas_altcalc.plan(loaded, workers=workers)
    if as_json:
        print_json(asdict(forecast))
    else:
        print_blocks([forecast.facts()])


def doctor(
    address: Address = None,
    folder: Annotated[Path, typer.Option(help="The folder where runs will be kept.")] = Path(),
    data: Annotated[str, typer.Option(metavar="FILE", help="A data file that every node should read.")] = "demo",
    as_json: AsJson = False,
) -> None:
    """Test this machine or a cluster. Exits with 0 if a search would run."""
    say("Trying each node, and then a tiny search and its verdict. This takes a minute or two.")
    diagnosis = nas_altcalc.doctor(address=address, folder=folder, data=data)
    if as_json:
        nodes = {name: [finding._asdict() for finding in findings] for name, findings in diagnosis.nodes.items()}
        search = [finding._asdict() for finding in diagnosis.search]
        print_json({"ready": diagnosis.ready, "nodes": nodes, "search": search})
    else:
        for heading, findings in diagnosis.sections.items():
            print_text_table(["", "", heading], findings)
            print()
        print(diagnosis.sentence)
    raise typer.Exit(0 if diagnosis.ready else 1)
