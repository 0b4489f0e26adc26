"""What is logged of an epoch. It stands apart so that reading a run needs no torch."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Epoch:
    epoch: int  # from 1
    train_loss: float
    val_loss: float
    score: float  # on validation, by the task's metric
    learning_rate: float  # the mean over the epoch's updates
    clamped: float  # the share of entering cells that the clamp cut, on the validation examples
    seconds: float
    cpu_seconds: float
    decoding_ms: float = 0.0  # for one example, greedily
    learned: dict[str, str] | None = None  # what each `learned` row has become, as a named rule
    reward: float | None = None  # the mean score of a self-critical epoch's samples
    graphed: bool | None = None  # on a GPU, whether its updates were replayed as CUDA graphs
    # When it ran, in seconds since 1970. Members of a stack run at once, so this spans more than their `seconds`.
    started: float | None = field(default=None, compare=False)
    ended: float | None = field(default=None, compare=False)

    @property
    def cider(self) -> float:
        """The score of a captioner."""
        return self.score

    def without_timestamps(self) -> dict[str, Any]:
        """Its fields. Only a run's ledger keeps when it ran."""
        return {name: value for name, value in asdict(self).items() if name not in ("started", "ended")}

    def row(self, key: str) -> dict[str, Any]:
        """Plain values for a table, with the score under its metric's `key` and a column for each learned rule."""
        columns = {key if name == "score" else name: value for name, value in self.without_timestamps().items()}
        learned, optional = columns.pop("learned"), {name: columns.pop(name) for name in ("reward", "graphed")}
        return columns | (learned or {}) | {name: value for name, value in optional.items() if value is not None}
