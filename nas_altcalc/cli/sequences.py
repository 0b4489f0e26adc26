"""`predict`."""

from pathlib import Path
from typing import Annotated

import typer

import nas_altcalc
from nas_altcalc.cli.captioning import Beam, Models, Weights
from nas_altcalc.cli.common import AsJson, Device, print_json
from nas_altcalc.cli.data import Encoding


def predict(
    models: Models,
    inputs: Annotated[Path, typer.Option(metavar="FILE", help="One input a line. What follows a tab is left out.")],
    input_column: Annotated[
        str | None, typer.Option(metavar="C[,C]", help="Read the inputs from these columns, as `prepare` does.")
    ] = None,
    beam: Beam = 3,
    weights: Weights = None,
    encoding: Encoding = None,
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Write a sequence model's output for new inputs."""
    from nas_altcalc.tasks.sequences.readers import read_inputs

    texts = read_inputs(inputs, encoding, input_column)
    pairs = zip(texts, nas_altcalc.predict(models, texts, beam=beam, weights=weights, device=device), strict=True)
    if as_json:
        print_json([{"input": text, "output": output} for text, output in pairs])
        return
    for pair in pairs:
        print(*pair, sep="\t")
