"""What a training records: its metric, its epochs, and the header of its weights. Reading these needs no torch."""

import json
import math
import re
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple, Self

from safetensors import SafetensorError, safe_open

from nas_altcalc.messages import InputError, require_format
from nas_altcalc.routing import Config

FORMAT_VERSION = 2  # of a file of weights
HEADER_KEY = "nas_altcalc"
_DEFAULTS_BEFORE_AUTO = {"max_words": 16, "cuda_graphs": False}  # of `training`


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

    def without_timestamps(self) -> dict[str, Any]:
        """Returns the fields that a checkpoint keeps. Only a run's ledger keeps when an epoch ran."""
        return {name: value for name, value in asdict(self).items() if name not in ("started", "ended")}

    def row(self, key: str) -> dict[str, Any]:
        """Returns a row of a table, with the score under its metric's `key` and a column for each learned rule."""
        columns = {key if name == "score" else name: value for name, value in self.without_timestamps().items()}
        learned = columns.pop("learned") or {}
        optional = {name: columns.pop(name) for name in ("reward", "graphed")}
        return columns | learned | {name: value for name, value in optional.items() if value is not None}


# A score stands beside these in the rows of `results`.
_OTHER_COLUMNS = {column.name for column in fields(Epoch) if column.name not in ("score", "started", "ended")} | {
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
        without_remark = re.split(r"[(,]", self.name)[0]
        key = "_".join(re.findall(r"[^\W_]+", without_remark.lower())) or "score"
        return f"{key}_score" if key in _OTHER_COLUMNS else key

    @property
    def title(self) -> str:
        """The name for an axis or a heading."""
        return self.name if self.higher_is_better else f"{self.name} (lower is better)"

    @property
    def columns(self) -> dict[str, str]:
        """The columns by which a row of results names its metric and its direction."""
        return {"metric": self.key, "better": "higher" if self.higher_is_better else "lower"}

    @property
    def sign(self) -> int:
        """The factor that turns a score into a number of which more is better."""
        return 1 if self.higher_is_better else -1


def log_epochs(folder: Path, epochs: Sequence[Epoch], metric: Metric) -> None:
    """Adds a TensorBoard event file, which hides what earlier files hold of these epochs and of later ones."""
    from tensorboardX import SummaryWriter  # slow to import

    # A file's name holds only the second in which it was made, and TensorBoard reads them in the order of their names.
    suffix = f".{time.time_ns()}"
    with SummaryWriter(str(folder.absolute()), purge_step=epochs[0].epoch, filename_suffix=suffix) as writer:
        for epoch in epochs:
            scalars = {
                "train/loss": epoch.train_loss,
                "train/reward": epoch.reward,
                "train/learning_rate": epoch.learning_rate,
                "train/seconds": epoch.seconds,
                "validation/loss": epoch.val_loss,
                f"validation/{metric.name}": epoch.score,
                "validation/clamped": epoch.clamped,
            }
            for tag, value in scalars.items():
                if value is not None and math.isfinite(value):
                    writer.add_scalar(tag, value, epoch.epoch)


class Damaged(InputError):
    """A file of weights that is missing, cut short or not ours."""


def read_header(path: Path) -> dict[str, Any]:
    """Returns the header of a file of weights, in the present format. safetensors refuses a file that is cut short."""
    try:
        with safe_open(path, "numpy") as file:
            header: dict[str, Any] = json.loads((file.metadata() or {})[HEADER_KEY])
    except (SafetensorError, OSError, ValueError, KeyError) as error:
        raise Damaged(f"{path} is missing or damaged: {error}.") from error
    require_format(header.get("format_version"), FORMAT_VERSION, path)
    if "history" in header:
        header["history"] = [upgraded_epoch(epoch) for epoch in header["history"]]
    return header


def upgraded_epoch(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns a stored epoch in the present format. Earlier formats called every score `cider`."""
    return {"score" if name == "cider" else name: value for name, value in stored.items()}


def former_defaults(began_with: dict[str, Any], training: dict[str, Any]) -> dict[str, Any]:
    """Returns, by dotted key, the former defaults that a training began with and that `training` leaves at `auto`."""
    return {
        f"training.{key}": former
        for key, former in _DEFAULTS_BEFORE_AUTO.items()
        if began_with.get(key) == former and training.get(key) == "auto"
    }


@dataclass(frozen=True)
class Provenance:
    """The training that a checkpoint came from."""

    config: Config  # with the seed
    data: str  # its digest
    epochs: list[dict[str, Any]]  # the fields of each

    @property
    def history(self) -> list[Epoch]:
        return [Epoch(**epoch) for epoch in self.epochs]

    @property
    def epoch(self) -> int:
        """The last epoch that the weights have seen."""
        return len(self.epochs)

    @classmethod
    def of(cls, path: Path) -> Self | None:
        """Reads only the file's header. Returns None for bare weights, such as a model folder's best ones."""
        header = read_header(path)
        if "history" not in header:
            return None
        return cls(Config.model_validate(header["config"]), header["data"], header["history"])
