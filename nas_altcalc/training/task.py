"""All that the trainer, the search and the statistics know of a task. Importing this imports no torch."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from nas_altcalc.routing import Config, DataSizes
from nas_altcalc.training.epoch import Epoch

if TYPE_CHECKING:
    from torch import Tensor

# A `torch.nn.Module` of the task's own class, with its settings in `config` and a `RoutedCore` in `core`.
Model = Any
# A score stands beside these in the rows of `results`.
_OTHER_COLUMNS = {field.name for field in fields(Epoch) if field.name not in ("score", "started", "ended")} | {
    *("number", "state", "fingerprint", "params", "parameters", "baseline", "routing", "seed", "seeds", "epochs"),
    *("failure", "estimate", "low", "high", "chance_best", "pareto", "metric", "better", "name"),
    *("best_recipe", "in_space"),
}


class Metric(NamedTuple):
    name: str
    higher_is_better: bool
    examples: str  # what is scored, as in "1,000 images"

    @property
    def key(self) -> str:
        """The score's name in JSON, CSV and keys, such as `word_error_rate`. A remark on the name is left out."""
        if re.match(r"CIDEr\b", self.name):
            return "cider"
        key = "_".join(re.findall(r"[^\W_]+", re.split(r"[(,]", self.name)[0].lower())) or "score"
        return f"{key}_score" if key in _OTHER_COLUMNS else key

    @property
    def title(self) -> str:
        """For an axis or a heading."""
        return self.name if self.higher_is_better else f"{self.name} (lower is better)"

    @property
    def columns(self) -> dict[str, str]:
        """What a row of results says of its score, so that a table keeps the direction."""
        return {"metric": self.key, "better": "higher" if self.higher_is_better else "lower"}

    @property
    def sign(self) -> int:
        """Times a score, it gives a number of which more is better."""
        return 1 if self.higher_is_better else -1


class Example(NamedTuple):
    id: int | str
    references: list[str]


class Batch(Protocol):
    @property
    def terms(self) -> int:
        """How many terms its loss is the mean of. Processes that share a batch are weighed by it."""

    def loss(self, model: Model, sampling: float) -> Tensor:
        """`sampling` is the probability of scheduled sampling."""

    def padded(self) -> FixedShapeBatch | None:
        """The batch in one of a few shapes, as a CUDA graph needs it. None if it has no such form."""


class FixedShapeBatch(Protocol):
    """A named tuple of tensors on the device, numbers and None. Its loss reads no value back to the host."""

    def __iter__(self) -> Iterator[Any]: ...

    def loss(self, model: Model, sampling: float) -> Tensor: ...


class Stacking(Protocol):
    """What lets a task's trainings share a stack. A `model` here runs under `torch.func.vmap`, so no value is read."""

    def accepts(self, config: Config) -> bool: ...

    def batches(
        self, model: Model, examples: Sequence[Sequence[np.ndarray]], few_shapes: bool
    ) -> Iterator[FixedShapeBatch]:
        """Each step's `examples` and each tensor have a first axis of members. CUDA graphs need `few_shapes`."""

    def validation_loss(self, model: Model, examples: np.ndarray, room: float = 0) -> Tensor:
        """Batches may be larger than usual as far as `room`, the bytes for each member, allows after training."""

    def decode(self, model: Model, examples: np.ndarray, room: float = 0) -> Tensor:
        """The greedy choices for some validation examples, [examples, steps]."""

    def texts(self, choices: Tensor) -> list[str]:
        """What `Task.predict` makes of one member's choices."""


class Task(Protocol):
    """A data set with the splits train, val and test, and the model around the routed core that learns from it.

    `examples` are places in a split. A task may also have a `Stacking` in `stacking`; without one, it trains alone.
    """

    metric: Metric
    source: str  # what opens it again, on any node
    digest: str  # a hash of the data
    dimensions: DataSizes
    sizes: dict[str, int]  # examples in each split

    def check(self, configs: Iterable[Config]) -> None:
        """Raises `InputError` if one of these cannot be trained on this data."""

    def new_model(self, config: Config) -> Model:
        """With the starting weights of `training.seed`."""

    def empty_model(self, config: Config) -> Model:
        """For stored weights to be loaded into. It reads no split."""

    def model_record(self, model: Model) -> dict[str, Any]:
        """What a model folder keeps of the data, so that the model can be used without it."""

    def batches(self, model: Model, examples: Iterable[np.ndarray]) -> Iterator[Batch]:
        """Of the training split, on the model's device."""

    def self_critical_loss(self, model: Model, batch: Any, examples: np.ndarray) -> tuple[Tensor, float]:
        """The loss that rewards sampled outputs by their score, and their mean reward."""

    def validation_loss(self, model: Model, examples: np.ndarray) -> float:
        """Without dropout or smoothing."""

    def predict(self, model: Model, split: str, examples: np.ndarray) -> list[str]:
        """Decoded greedily."""

    def scores(self, split: str, examples: np.ndarray, predictions: Sequence[str]) -> np.ndarray:
        """One for each example. A model's score is their mean."""

    def examples(self, split: str, examples: np.ndarray) -> list[Example]: ...


def stacking_of(task: Task) -> Stacking | None:
    return getattr(task, "stacking", None)


def require_unchanged(task: Task) -> None:
    """Raises `Halt` if the data has changed. A task that reads its file as it trains has a `watch` on that."""
    if watch := getattr(task, "watch", None):
        watch.require_unchanged()


def fixed_subset(task: Task, split: str, size: int | None) -> np.ndarray:
    """The same examples for every model and seed. They are drawn blind, so they flatter none."""
    return np.sort(np.random.RandomState(0).permutation(task.sizes[split])[:size])
