"""`train`, and the commands that follow it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

import nas_altcalc
from nas_altcalc.cli.captioning import Data, caption, evaluate, score
from nas_altcalc.cli.common import (
    Assignments,
    Device,
    command_line,
    err,
    overrides,
    say,
)
from nas_altcalc.cli.sequences import predict
from nas_altcalc.display.tables import duration

if TYPE_CHECKING:
    from nas_altcalc.training.epoch import Epoch


def train(
    config: Annotated[str, typer.Argument(help="A training config, or the name of a preset.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The model folder.")],
    data: Data = None,
    assignments: Assignments = None,
    device: Device = None,
) -> None:
    """Train a config, or resume a model folder. Keeps the epoch with the best validation score."""
    from nas_altcalc.training.model_folder import ModelFolder
    from nas_altcalc.training.parallel import is_leader

    folder = ModelFolder(out)
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=err, transient=True, disable=not (err.is_terminal and is_leader()))
    task = bar.add_task("train", total=None)
    shown = 0

    def show(done: int, total: int, epochs: "list[Epoch]") -> None:
        nonlocal shown
        bar.update(task, completed=done, total=total)
        for epoch in epochs[shown:]:
            learned = f"loss {epoch.train_loss:.3f}" if epoch.reward is None else f"reward {epoch.reward:.3f}"
            say(
                f"epoch {epoch.epoch}: {learned}, validation loss {epoch.val_loss:.3f}, "
                f"{folder.metric_name} {epoch.score:.3f}, rate {epoch.learning_rate:.2g}, clamped {epoch.clamped:.1%}, "
                f"{duration(epoch.seconds)}"
            )
        shown = len(epochs)

    with bar:
        trained = nas_altcalc.train(
            config, out, data=data, overrides=overrides(assignments, data=data), device=device, progress=show
        )
    if not is_leader():
        return
    print(trained.sentence)
    print("\nNext:")
    print(f"  {command_line('evaluate', out)}")


COMMANDS = (train, evaluate, caption, predict, score)
