"""The commands that train and use a model: `train`, `evaluate`, `caption`, `predict` and `score`."""

import sys
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

import nas_altcalc
from nas_altcalc.cli.common import (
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
    command_line,
    overrides,
    print_json,
    progress_bar,
    python_arguments,
    say,
    showing_stages,
)
from nas_altcalc.display import duration

if TYPE_CHECKING:
    from nas_altcalc.training.records import Epoch

ModelFolders = Annotated[
    list[Path], typer.Argument(metavar="MODEL", help="The folder that `train` wrote, or several for an ensemble.")
]
Weights = Annotated[
    list[float] | None,
    typer.Option(
        "--weight", metavar="NUMBER", help="Give it once for each model of an ensemble. By default all equal."
    ),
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
        help="By default the data file's, or else builtin. `ptb` is pycocoevalcap's, and needs Java.",
    ),
]
_METRICS_WITHOUT_JAVA = "bleu,rouge,cider"


def train(
    config: ConfigName,
    out: Annotated[Path, typer.Option("--out", "-o", help="The model folder.")],
    data: Data = None,
    assignments: Assignments = None,
    device: Device = None,
) -> None:
    """Train a config into a model folder, or resume that training."""
    from nas_altcalc.training.model_folder import ModelFolder
    from nas_altcalc.training.parallel import is_leader

    folder = ModelFolder(out)
    bar = progress_bar(visible=is_leader())
    task = bar.add_task("", total=None)
    shown = 0

    def show(done: int, total: int, epochs: "list[Epoch]") -> None:
        nonlocal shown
        bar.update(task, completed=done, total=total)
        for epoch in epochs[shown:]:
            objective = f"loss {epoch.train_loss:.3f}" if epoch.reward is None else f"reward {epoch.reward:.3f}"
            say(
                f"epoch {epoch.epoch}: {objective}, validation loss {epoch.val_loss:.3f}, "
                f"{folder.metric_name} {epoch.score:.3f}, rate {epoch.learning_rate:.2g}, clamped {epoch.clamped:.1%}, "
                f"{duration(epoch.seconds)}"
            )
        shown = len(epochs)

    changes = overrides(assignments, data=data)
    with bar:
        trained = nas_altcalc.train(config, out, data=data, overrides=changes, device=device, progress=show)
    if is_leader():
        print(f"{trained.sentence}\n\nNext:\n  {command_line('evaluate', out)}")


def evaluate(
    context: typer.Context,
    model: ModelFolders,
    split: Annotated[str, typer.Option(help="train, val or test.")] = "test",
    beam: Beam = 3,
    weights: Weights = None,
    constrain: Constrain = None,
    max_constraints: MaxConstraints = 3,
    data: Data = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Write the outputs here, as COCO results.")] = None,
    references_out: Annotated[Path | None, typer.Option(help="Write the references here, as COCO annotations.")] = None,
    metrics: Metrics = _METRICS_WITHOUT_JAVA,
    tokenizer: Tokenizer = None,
    device: Device = None,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Score a trained model on a split of its data."""
    _print_scores(nas_altcalc.evaluate(**python_arguments(context)), as_json)


def caption(
    context: typer.Context,
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="MODEL IMAGE",
            help="The folder that `train` wrote, or several for an ensemble. Then photographs, or folders of them.",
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
        bool, typer.Option("--coco-ids", help="Take integer ids from the images' names, for COCO's test server.")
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
    from nas_altcalc.training.model_folder import ModelFolder

    models = [paths[0], *takewhile(lambda path: ModelFolder(path).exists, paths[1:])]
    images = paths[len(models) :]
    with showing_stages() as progress:
        results = nas_altcalc.caption(models, images, **python_arguments(context, "paths"), progress=progress)
    if attention:
        say(f"Drew the attention into {attention}.")
    if as_json:
        print_json(results)
        return
    for result in results:
        if "n_best" in result:
            for ranked in result["n_best"]:
                print(result["image_id"], ranked["caption"], f"{ranked['log_probability']:.4f}", sep="\t")
        else:
            objects = [f"{grounded['word']} {grounded['bbox']}" for grounded in result.get("objects", [])]
            print(result["image_id"], result["caption"], *objects, sep="\t")


def predict(
    model: ModelFolders,
    inputs: Annotated[
        Path, typer.Option(metavar="FILE", help="A file with one input a line, up to any tab; or - for standard input.")
    ],
    input_column: Annotated[
        str | None, typer.Option(metavar="C[,C]", help="Read the inputs from these columns, as `prepare` does.")
    ] = None,
    separator: Annotated[
        str | None, typer.Option(metavar="CHARACTER|tab", help="The separator of columns, if it is ambiguous.")
    ] = None,
    beam: Beam = 3,
    n_best: NBest = None,
    weights: Weights = None,
    encoding: Encoding = None,
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Print a sequence model's outputs for new inputs."""
    from nas_altcalc.tasks.sequences.reading import PairColumns, read_inputs

    with TemporaryDirectory() as scratch:
        if inputs == Path("-"):
            inputs = Path(scratch, "standard input")
            inputs.write_bytes(sys.stdin.buffer.read())
        texts = read_inputs(inputs, encoding, PairColumns(input_column, separator=separator))
    outputs = nas_altcalc.predict(model, texts, beam=beam, n_best=n_best, weights=weights, device=device)
    pairs = zip(texts, outputs, strict=True)
    if n_best is None:
        rows = [{"input": text, "output": output} for text, output in pairs]
    else:
        rows = [{"input": text} | ranked for text, several in pairs for ranked in several]
    if as_json:
        print_json(rows)
        return
    for row in rows:
        print(*map(_formatted, row.values()), sep="\t")


def score(
    context: typer.Context,
    predictions: Annotated[
        Path, typer.Argument(help="A file with an `image_id` and a `caption` for each image, or with an output a line.")
    ],
    references: Annotated[
        list[Path],
        typer.Argument(help="Caption files that `prepare` reads, a data file, or files with a reference a line."),
    ],
    metrics: Metrics = _METRICS_WITHOUT_JAVA,
    tokenizer: Tokenizer = None,
    split: Annotated[str | None, typer.Option(help="Use only this split of the references.")] = None,
    subset: Annotated[bool, typer.Option("--subset", help="Leave out the images that have no prediction.")] = False,
    image_column: ImageColumn = None,
    caption_column: CaptionColumn = None,
    encoding: Encoding = None,
    as_json: AsJson = False,
) -> None:
    """Score any system's captions."""
    _print_scores(nas_altcalc.score(**python_arguments(context)), as_json)


def _print_scores(scores: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(scores)
        return
    width = max(10, *map(len, scores))
    for name, value in scores.items():
        print(name.ljust(width), _formatted(value))


def _formatted(value: object) -> str:
    return f"{value:.4f}" if isinstance(value, float) else str(value)
