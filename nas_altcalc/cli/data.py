"""`prepare`."""

from pathlib import Path
from typing import Annotated

import typer

import nas_altcalc
from nas_altcalc.cli.common import AsJson, print_json, say

SplitList = Annotated[Path | None, typer.Option(help="This split's images, one a line.")]


def prepare(
    captions: Annotated[Path, typer.Option(help="A Flickr8k token file or a Karpathy JSON.")],
    features: Annotated[Path, typer.Option(help="An .npz with `ids` and `features`.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The HDF5 file to write.")],
    train_list: SplitList = None,
    val_list: SplitList = None,
    test_list: SplitList = None,
    word_threshold: Annotated[int, typer.Option(min=0, help="Keep words seen more often than this.")] = 5,
    seed: Annotated[int, typer.Option(min=0, help="For a split made here, when none is given.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Build one data file from captions and image features."""
    prepared = nas_altcalc.prepare(
        captions,
        out,
        features=features,
        train_list=train_list,
        val_list=val_list,
        test_list=test_list,
        word_threshold=word_threshold,
        seed=seed,
    )
    for note in prepared.notes:
        say(note)
    if as_json:
        print_json({"images": prepared.images, "captions": prepared.captions, "vocabulary": prepared.vocabulary})
        return
    images = ", ".join(f"{count:,} {split}" for split, count in prepared.images.items())
    print(f"Wrote {out}: {images} images; {prepared.captions:,} captions; a vocabulary of {prepared.vocabulary:,}.")


COMMANDS = (prepare,)
