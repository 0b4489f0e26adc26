"""`predict`."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

import nas_altcalc
from nas_altcalc.cli.captioning import Beam, Models, NBest, Weights
from nas_altcalc.cli.common import AsJson, Device, Encoding, print_json


def predict(
    models: Models,
    inputs: Annotated[
        Path, typer.Option(metavar="FILE", help="One input a line, up to any tab; - for standard input.")
    ],
    input_column: Annotated[
        str | None, typer.Option(metavar="C[,C]", help="Read the inputs from these columns, as `prepare` does.")
    ] = None,
    separator: Annotated[
        str | None, typer.Option(metavar="CHARACTER|tab", help="Between columns, if several could be.")
    ] = None,
    beam: Beam = 3,
    n_best: NBest = None,
    weights: Weights = None,
    encoding: Encoding = None,
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Write a sequence model's output for new inputs."""
    from nas_altcalc.tasks.sequences.reading import PairColumns, read_inputs

    with TemporaryDirectory() as scratch:
        if inputs == Path("-"):
            (inputs := Path(scratch, "standard input")).write_bytes(sys.stdin.buffer.read())
        texts = read_inputs(inputs, encoding, PairColumns(input_column, separator=separator))
    outputs = nas_altcalc.predict(models, texts, beam=beam, n_best=n_best, weights=weights, device=device)
    pairs = zip(texts, outputs, strict=True)
    if n_best is None:
        rows = [{"input": text, "output": output} for text, output in pairs]
    else:
        rows = [{"input": text} | ranked for text, several in pairs for ranked in several]
    if as_json:
        print_json(rows)
    else:
        print(*("\t".join(f"{x:.4f}" if isinstance(x, float) else x for x in row.values()) for row in rows), sep="\n")
