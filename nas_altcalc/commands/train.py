"""Training one config into a model folder."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nas_altcalc.display import COUNT, SCORE, Block, Displayed, PrintedTable, dataframe
from nas_altcalc.files import PathLike
from nas_altcalc.files.writing import claiming
from nas_altcalc.space import ConfigSource, Overrides
from nas_altcalc.space.loading import read_config, refuse_idle_keys
from nas_altcalc.tasks import open_task
from nas_altcalc.tasks.sequences.task import SequenceTask
from nas_altcalc.training.model_folder import ModelFolder
from nas_altcalc.training.parallel import ParallelTrainer, is_leader, process_group, under_torchrun
from nas_altcalc.training.records import Epoch, log_epochs
from nas_altcalc.training.runtime import choose_device
from nas_altcalc.training.trainer import Trainer

if TYPE_CHECKING:
    from pandas import DataFrame

OnEpoch = Callable[[dict[str, Any]], object]
TrainingProgress = Callable[[int, int, list[Epoch]], None]  # updates done, updates in all, the epochs so far


@dataclass(frozen=True)
class Trained(Displayed):
    folder: Path
    epochs: list[Epoch]
    best: Epoch  # the epoch with the best validation score, whose weights were kept
    metric: str = "score"  # the score's name in sentences
    key: str = "score"  # the score's name in tables

    @property
    def sentence(self) -> str:
        return f"{self.folder} holds epoch {self.best.epoch}, with a validation {self.metric} of {self.best.score:.3f}."

    def to_dataframe(self) -> "DataFrame":
        """Return a row for each epoch, with the columns of `results(epochs=True)`."""
        return dataframe([epoch.row(self.key) for epoch in self.epochs])

    def blocks(self) -> Iterable[Block | None]:
        columns = {"epoch": COUNT, "training loss": SCORE, "validation loss": SCORE, f"validation {self.metric}": SCORE}
        columns |= {"learning rate": "{:.2g}", "clamped": "{:.1%}", "seconds": "{:,.1f}"}
        measures = attrgetter("epoch", "train_loss", "val_loss", "score", "learning_rate", "clamped", "seconds")
        return [self.sentence, PrintedTable.of(columns, map(measures, self.epochs))]


def train(
    config: ConfigSource,
    out: PathLike,
    *,
    data: PathLike | None = None,
    overrides: Overrides = None,
    device: str | None = None,
    on_epoch: OnEpoch | None = None,
    progress: TrainingProgress | None = None,
) -> Trained:
    """Train `config` into the folder `out`, or go on from the last epoch that it holds.

    `on_epoch` gets each new epoch's row of `epochs.csv`, with `score` too, once the epoch is saved. It may raise.
    Under `torchrun`, only the first process writes the folder. Every process validates in full, CUDA graphs are off,
    and without dropout the result is that of one process, up to rounding. The grounded head's naming loss and the
    self-critical loss are the exceptions, since their shares of a batch are weighted only roughly.
    """
    space = read_config(config, {**(overrides or {}), **({"data": data} if data else {})}, need_data=True)
    settings = space.written({})
    folder = ModelFolder(Path(out))
    if is_leader():
        folder.refuse_foreign()
    task = open_task(settings.data or "")
    refuse_idle_keys(space, captions=not isinstance(task, SequenceTask), resuming=folder.exists)
    trainer_class = ParallelTrainer if under_torchrun() else Trainer
    device_context = process_group(device) if under_torchrun() else nullcontext(choose_device(device))
    with device_context as chosen_device:
        trainer = trainer_class(folder.resumed(settings), task, chosen_device, stops_early=True)
        if isinstance(trainer, ParallelTrainer) and not is_leader():
            trainer.follow_leader()
            while not trainer.finished:
                trainer.run_epoch()
        else:
            with claiming(folder.path, "training"):
                _train_into(folder, trainer, on_epoch, progress)
    return Trained(folder.path, trainer.history, trainer.best, trainer.task.metric.name, trainer.task.metric.key)


def _train_into(
    folder: ModelFolder, trainer: Trainer, on_epoch: OnEpoch | None, progress: TrainingProgress | None
) -> None:
    folder.begin(trainer)
    if isinstance(trainer, ParallelTrainer):
        trainer.follow_leader()
    done = len(trainer.history) * trainer.steps_per_epoch

    def report(steps: int = 1) -> None:
        nonlocal done
        done += steps
        if progress:
            progress(done, trainer.all_epochs * trainer.steps_per_epoch, trainer.history)

    report(0)
    while not trainer.finished:
        folder.begin_epoch(trainer)
        epoch = trainer.run_epoch(report)
        folder.end_epoch(trainer)
        log_epochs(folder.path / "tensorboard", [epoch], trainer.task.metric)
        report(0)
        if on_epoch:
            on_epoch(epoch.row(trainer.task.metric.key) | {"score": epoch.score})
