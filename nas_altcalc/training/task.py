"""All that the trainer, the search and the statistics know of a task. Importing this imports no torch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from nas_altcalc.routing import Config, DataSizes
from nas_altcalc.training.records import Metric

if TYPE_CHECKING:
    from torch import Tensor

# A `torch.nn.Module` of the task's class, with its settings in `config` and a `Core` in `core`.
Model = Any


class Example(NamedTuple):
    id: int | str
    references: list[str]


class Batch(Protocol):
    @property
    def terms(self) -> int:
        """The number of terms that the loss is the mean of. Processes that share a batch are weighted by it."""

    def loss(self, model: Model, sampling: float) -> Tensor:
        """`sampling` is the probability of scheduled sampling."""

    def padded(self) -> FixedShapeBatch | None:
        """Returns the batch in one of a few shapes, as a CUDA graph needs it, or None if it has no such form."""


class FixedShapeBatch(Protocol):
    """A named tuple of tensors on the device, numbers and None. Its loss reads no value back to the host."""

    def __iter__(self) -> Iterator[Any]: ...

    def loss(self, model: Model, sampling: float) -> Tensor: ...


class Stacking(Protocol):
    """Lets a task's trainings share a stack. A `model` here runs under `torch.func.vmap`, so no value is read."""

    def accepts(self, config: Config) -> bool: ...

    def batches(
        self, model: Model, examples: Sequence[Sequence[np.ndarray]], few_shapes: bool
    ) -> Iterator[FixedShapeBatch]:
        """Each step's `examples` and each tensor have a first axis of members. CUDA graphs need `few_shapes`."""

    def validation_loss(self, model: Model, examples: np.ndarray, room: float = 0) -> Tensor:
        """Batches may be larger than usual as far as `room`, the bytes for each member, allows after training."""

    def decode(self, model: Model, examples: np.ndarray, room: float = 0) -> Tensor:
        """Returns the greedy choices for some validation examples, [examples, steps]."""

    def texts(self, choices: Tensor) -> list[str]:
        """Turns one member's choices into the texts that `Task.predict` would give."""


class Task(Protocol):
    """A data set with the splits train, val and test, and the model around the routed core that learns from it.

    `examples` are indices into a split. A task may also have a `Stacking` in `stacking`; without one, it trains alone.
    """

    metric: Metric
    source: str  # what opens it again, on any node
    digest: str  # a hash of the data
    dimensions: DataSizes
    sizes: dict[str, int]  # examples in each split

    def check(self, configs: Iterable[Config]) -> None:
        """Raises `InputError` if one of these cannot be trained on this data."""

    def new_model(self, config: Config) -> Model:
        """Returns a model with the initial weights of `training.seed`."""

    def empty_model(self, config: Config) -> Model:
        """Returns a model to load stored weights into. It reads no split."""

    def model_record(self, model: Model) -> dict[str, Any]:
        """Returns what a model folder keeps of the data, so that the model can be used without it."""

    def batches(self, model: Model, examples: Iterable[np.ndarray]) -> Iterator[Batch]:
        """Yields batches of the training split, on the model's device."""

    def self_critical_loss(self, model: Model, batch: Any, examples: np.ndarray) -> tuple[Tensor, float]:
        """Returns the loss that rewards sampled outputs by their score, and their mean reward."""

    def validation_loss(self, model: Model, examples: np.ndarray) -> float:
        """Returns the loss without dropout or smoothing."""

    def predict(self, model: Model, split: str, examples: np.ndarray) -> list[str]:
        """Returns the greedy outputs."""

    def scores(self, split: str, examples: np.ndarray, predictions: Sequence[str]) -> np.ndarray:
        """Returns a score for each example. A model's score is their mean."""

    def examples(self, split: str, examples: np.ndarray) -> list[Example]: ...


def stacking_of(task: Task) -> Stacking | None:
    return getattr(task, "stacking", None)


def require_unchanged(task: Task) -> None:
    """Raises `Halt` if the data has changed. A task that reads its file as it trains has a `watch` on that."""
    watch = getattr(task, "watch", None)
    if watch:
        watch.require_unchanged()


def fixed_subset(task: Task, split: str, size: int | None) -> np.ndarray:
    """Returns a random subset of a split that is the same for every model and seed."""
    return np.sort(np.random.RandomState(0).permutation(task.sizes[split])[:size])
