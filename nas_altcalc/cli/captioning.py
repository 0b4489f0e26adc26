"""`evaluate`, `caption` and `score`."""

from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any

import typer

import nas_altcalc
from nas_altcalc.cli.common import AsJson, Device, Encoding, Force, print_json, say
from nas_altcalc.cli.data import Boxes, CaptionColumn, Features, ImageColumn, ImageSize, SizeAxis
from nas_altcalc.cli.stages import showing_stages

Models = Annotated[
    list[Path], typer.Argument(metavar="MODEL", help="The folder that `train` wrote, or several: an ensemble.")
]
Weights = Annotated[
    list[float] | None,
    typer.Option("--weight", metavar="NUMBER", help="Once for each model of an ensemble. By default all are equal."),
]
Constrain = Annotated[
    str | None, typer.Option(metavar="all|unique|novel", help="Make a grounded head point at these boxes.")
]
MaxConstraints = Annotated[int, typer.Option(help="The most boxes that --constrain forces into a caption.")]
Data = Annotated[str | None, typer.Option(help="A data file to use instead of the config's.")]
Beam = Annotated[int, typer.Option(help="The beam size; 1 is greedy.")]
NBest = Annotated[int | None, typer.Option(metavar="N", help="Give N outputs each, with their log probabilities.")]
Metrics = Annotated[str, typer.Option(help="Any of bleu, rouge, cider, meteor and spice, between commas; or all.")]
Tokenizer = Annotated[
    str | None,
    typer.Option(
        metavar="builtin|characters|none|ptb",
        help="By default the data file's, or else builtin. `ptb` is pycocoevalcap's own, and needs Java.",
    ),
]
_WITHOUT_JAVA = "bleu,rouge,cider"


def evaluate(
    models: Models,
    split: Annotated[str, typer.Option(help="train, val or test.")] = "test",
    beam: Beam = 3,
    weights: Weights = None,
    constrain: Constrain = None,
    max_constraints: MaxConstraints = 3,
    data: Data = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Write the outputs (COCO results).")] = None,
    references_out: Annotated[Path | None, typer.Option(help="Write the references, as COCO annotations.")] = None,
    metrics: Metrics = _WITHOUT_JAVA,
    tokenizer: Tokenizer = None,
    device: Device = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Decode a split and score it."""
    scores = nas_altcalc.evaluate(
        models,
        split=split,
        beam=beam,
        weights=weights,
        constrain=constrain,
        max_constraints=max_constraints,
        data=data,
        out=out,
        references_out=references_out,
        metrics=metrics,
        tokenizer=tokenizer,
        device=device,
        force=force,
    )
    _print_scores(scores, as_json)


def caption(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="MODEL IMAGE",
            help="The folder that `train` wrote, or several: an ensemble. Then photographs, or folders of them.",
        ),
    ],
    features: Features = None,
    boxes: Boxes = None,
    encoder: Annotated[
        str | None, typer.Option(help="The encoder's name or folder, if the data recorded none or it has moved.")
    ] = None,
    image_size: ImageSize = None,
    beam: Beam = 3,
    n_best: NBest = None,
    weights: Weights = None,
    constrain: Constrain = None,
    max_constraints: MaxConstraints = 3,
    attention: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Draw the attention for each word into this folder.")
    ] = None,
    coco_ids: Annotated[
        bool, typer.Option("--coco-ids", help="Write the integer id in each image's name, as COCO's test server wants.")
    ] = False,
    image_info: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Caption the images of this COCO file, under their integer ids.")
    ] = None,
    size_axis: SizeAxis = None,
    device: Device = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Caption photographs, or the images in feature files."""
    from nas_altcalc.tasks.captioning.model_folder import CaptionerFolder

    models = [paths[0], *takewhile(lambda path: CaptionerFolder(path).exists, paths[1:])]
    with showing_stages() as progress:
        results = nas_altcalc.caption(
            models,
            paths[len(models) :],
            features=features,
            boxes=boxes,
            encoder=encoder,
            image_size=image_size,
            n_best=n_best,
            beam=beam,
            weights=weights,
            constrain=constrain,
            max_constraints=max_constraints,
            attention=attention,
            coco_ids=coco_ids,
            image_info=image_info,
            size_axis=size_axis,
            device=device,
            progress=progress,
            force=force,
        )
    if attention:
        say(f"Drew the attention into {attention}.")
    if as_json:
        print_json(results)
        return
    for result in results:
        objects = [f"{grounded['word']} {grounded['bbox']}" for grounded in result.get("objects", [])]
        for ranked in result.get("n_best", ()):
            print(result["image_id"], ranked["caption"], f"{ranked['log_probability']:.4f}", sep="\t")
        if "n_best" not in result:
            print(result["image_id"], result["caption"], *objects, sep="\t")


def score(
    predictions: Annotated[Path, typer.Argument(help="`image_id` and `caption` for each image, or an output a line.")],
    references: Annotated[
        list[Path],
        typer.Argument(help="Caption files that `prepare` reads, a data file, or files with a reference a line."),
    ],
    metrics: Metrics = _WITHOUT_JAVA,
    tokenizer: Tokenizer = None,
    split: Annotated[str | None, typer.Option(help="Use this split of the references only.")] = None,
    subset: Annotated[bool, typer.Option("--subset", help="Leave out the images that have no prediction.")] = False,
    image_column: ImageColumn = None,
    caption_column: CaptionColumn = None,
    encoding: Encoding = None,
    as_json: AsJson = False,
) -> None:
    """Score any system's captions."""
    scores = nas_altcalc.score(
        predictions,
        references,
        metrics=metrics,
        tokenizer=tokenizer,
        split=split,
        subset=subset,
        image_column=image_column,
        caption_column=caption_column,
        encoding=encoding,
    )
    _print_scores(scores, as_json)


def _print_scores(scores: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(scores)
        return
    width = max(10, *map(len, scores))
    for name, value in scores.items():
        print(name.ljust(width), f"{value:.4f}" if isinstance(value, float) else value)
