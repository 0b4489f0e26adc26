"""`train` and `evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

import nas_altcalc
from nas_altcalc.cli.common import (
    AsJson,
    Assignments,
    Device,
    command_line,
    duration,
    err,
    overrides,
    print_json,
    say,
)

if TYPE_CHECKING:
    from nas_altcalc.training.epoch import Epoch

Data = Annotated[str | None, typer.Option(help="A data file to use instead of the config's.")]


def train(
    config: Annotated[str, typer.Argument(help="A training config, or the name of a preset.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The model folder.")],
    data: Data = None,
    assignments: Assignments = None,
    device: Device = None,
) -> None:
    """Train a config, or resume a model folder. Keeps the epoch with the best validation CIDEr."""
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=err, transient=True, disable=not err.is_terminal)
    task = bar.add_task("train", total=None)
    shown = 0

    def show(done: int, total: int, epochs: "list[Epoch]") -> None:
        nonlocal shown
        bar.update(task, completed=done, total=total)
        for epoch in epochs[shown:]:
            say(
                f"epoch {epoch.epoch}: loss {epoch.train_loss:.3f}, validation loss {epoch.val_loss:.3f}, "
                f"CIDEr {epoch.cider:.3f}, rate {epoch.learning_rate:.2g}, clamped {epoch.clamped:.1%}, "
                f"{duration(epoch.seconds)}"
            )
        shown = len(epochs)

    with bar:
        trained = nas_altcalc.train(
            config, out, data=data, overrides=overrides(assignments), device=device, progress=show
        )
    print(f"{out} holds epoch {trained.best.epoch}, with a validation CIDEr of {trained.best.cider:.3f}.\n\nNext:")
    print(f"  {command_line('evaluate', out)}")


def evaluate(
    model: Annotated[Path, typer.Argument(help="The folder that `train` wrote.")],
    split: Annotated[str, typer.Option(help="train, val or test.")] = "test",
    beam: Annotated[int, typer.Option(help="The beam size; 1 is greedy.")] = 3,
    data: Data = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Write the captions, as COCO results.")] = None,
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Caption a split and score it."""
    scores = nas_altcalc.evaluate(model, split=split, beam=beam, data=data, out=out, device=device)
    if as_json:
        print_json(scores)
        return
    for name, value in scores.items():
        print(f"{name:<8} {value:.4f}")


COMMANDS = (train, evaluate)
