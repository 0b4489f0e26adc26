"""`check` and `describe`."""

import math
from pathlib import Path
from typing import Annotated

import typer

import nas_altcalc
from nas_altcalc.cli.common import AsJson, Force, print_json

VocabSize = Annotated[int | None, typer.Option(min=5, help="Words, with the four special tokens.")]
FeatureSize = Annotated[int | None, typer.Option(min=1, help="The width of a region's features.")]


def check(
    space: Annotated[Path, typer.Argument(help="The space file.")],
    vocab_size: VocabSize = None,
    feature_size: FeatureSize = None,
    as_json: AsJson = False,
) -> None:
    """Validate a space and count its distinct models. Reads no data."""
    count = nas_altcalc.check(space, vocab_size=vocab_size, feature_size=feature_size)
    if as_json:
        print_json(
            {"combinations": count.combinations, "models": count.models} | ({} if count.exact else {"exact": False})
        )
        return
    print(f"{space} is valid: {count.in_brief}.", *count.remarks(), sep="\n")


def describe(
    config: Annotated[str, typer.Argument(help="A training config, or the name of a preset.")],
    vocab_size: VocabSize = None,
    feature_size: FeatureSize = None,
    svg: Annotated[Path | None, typer.Option(help="Draw the wiring in this file.")] = None,
    latex: Annotated[Path | None, typer.Option(help="Write the equations to this file, for amsmath.")] = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Print a model's equations, its size and its bound on cell growth; draw its wiring."""
    from nas_altcalc.files.outputs import check_output

    model = nas_altcalc.describe(config, vocab_size=vocab_size, feature_size=feature_size)
    files = [(svg, model.svg, latex), (latex, model.latex, svg)]
    outputs = {
        check_output(
            path, "describe", [Path(config)], inputs=[model.config.data, other], force=force, content=text
        ): text
        for path, text, other in files
        if path
    }
    for output, text in outputs.items():
        output.write(text)
    if as_json:
        names = ("fingerprint", "parameters", "cell_growth", "routing", "equations")
        fields = {name: getattr(model, name) for name in names}
        print_json(fields | ({"cell_growth": None} if math.isinf(model.cell_growth) else {}))
        return
    for topic, text in model.facts().items():
        print(f"{topic:12} {text}")
    print("", *model.equations, "", *model.legend(), sep="\n")


COMMANDS = (check, describe)
