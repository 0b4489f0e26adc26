"""The keys that only a space file has: `search`, `resources` and `final`.

The text under each key is its entry in docs/keys.md, which `make docs` writes.
"""

import re
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag, field_validator

from nas_altcalc.messages import InputError, did_you_mean
from nas_altcalc.routing.config import (
    Config,
    Count,
    OrOff,
    Parameters,
    Positive,
    Section,
    Seed,
    Size,
    Training,
    Word,
    WordOrNone,
    as_number,
    as_word,
    is_off,
    is_on,
)
from nas_altcalc.space.presets import PRESETS, PresetName
from nas_altcalc.space.recipes import TUNABLE, BuiltInRanges

MAX_STACK_SIZE = 1024
NO_LIMIT = 10**9  # on the trials of a search that has a time instead
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PERIOD = r"(\d+(?:\.\d+)?) *(seconds?|secs?|s|minutes?|mins?|m|hours?|hrs?|h|days?|d)"


def listed(value: Any) -> list[Any]:
    """Read one value as a list of one, and `off` as an empty list."""
    if is_off(value):
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def without_repeats(values: list[Any]) -> list[Any]:
    """Keep the first of equal values, which need not be hashable."""
    return [value for index, value in enumerate(values) if value not in values[:index]]


def is_file_name(baseline: Any) -> bool:
    return isinstance(baseline, str) and any(mark in baseline for mark in "./\\")


def _distinct_baselines(value: Any) -> Any:
    names = [name if is_file_name(name) else as_word(name) for name in listed(value)]
    for name in names:
        if isinstance(name, str) and not is_file_name(name) and name not in PRESETS:
            raise ValueError(
                f"`{name}` is neither a preset nor a file such as mine.yaml. {did_you_mean(name, PRESETS)}"
            )
    return without_repeats(names)


def seconds_in(duration: str) -> float:
    """Read `2h`, `1h 30min` or `1:30:00`. A bare number is refused: Slurm reads it as minutes, Optuna as seconds."""
    text = re.sub(r"^(\d+):(\d\d):(\d\d)$", r"\1h\2m\3s", duration.strip().lower())
    if not re.fullmatch(f"({_PERIOD} *)+", text):
        raise ValueError(f"write a time with its unit, such as 45s, 90m, 1h30m or 2d, not `{duration}`.")
    seconds = sum(float(count) * _SECONDS[unit[0]] for count, unit in re.findall(_PERIOD, text))
    if not seconds:
        raise ValueError("the time must be above 0.")
    return seconds


def _duration(value: Any) -> Any:
    if is_off(value):
        return None
    text = f"{value.total_seconds():f}s" if isinstance(value, timedelta) else str(value)
    seconds_in(text)  # which refuses what is no time
    return text


class Constraints(Section):
    max_parameters: Annotated[Parameters | None, OrOff] = None
    """Leaves out larger models, except baselines."""
    max_cell_growth: Annotated[Positive | None, OrOff] = None
    """Leaves out models with faster [cell growth](models.md#cell-growth), except baselines."""


def _size_to_match(value: Any) -> Any:
    if is_on(value):
        return "up_down"
    return None if is_off(value) else as_word(value)


def _tuned_keys(value: Any) -> Any:
    """Read keys of the recipe, each of which may go by its last word."""
    names = {name: key for key in TUNABLE for name in (key, key.partition(".")[2])}
    keys = [as_word(str(name)) for name in listed(value)]
    for key in keys:
        if key not in names:
            raise ValueError(f"`{key}` has no built-in range. Write it as a choice. {did_you_mean(key, TUNABLE)}")
    return [key for key in TUNABLE if key in map(names.get, keys)]


def _name_or_number(value: Any) -> str:
    return "<name>" if isinstance(value, str) and not value[:1].isdigit() else "<scalar>"


SizeToMatch = Annotated[
    Annotated[Parameters, Tag("<scalar>")] | Annotated[PresetName, Tag("<name>")], Discriminator(_name_or_number)
]
Objective = Literal["score", "parameters", "decoding_time"]


def _metric_as_score(word: Any) -> Any:
    """Read the key of a task's metric as `score`."""
    return "score" if as_word(word) in ("cider", "word_error_rate") else as_word(word)


def _objectives(words: Any) -> Any:
    return without_repeats(["score", *map(_metric_as_score, listed(words))])


class Search(Section):
    trials: Count = 20
    """The total over all starts of the run. With `time`, the default is unlimited."""
    time: Annotated[str | None, BeforeValidator(_duration)] = None
    """A [limit on each start](search.md#when-to-stop), such as `90m`, `2h` or `1:30:00`."""
    sampler: Annotated[Literal["pooled", "tpe", "random", "grid", "custom"], Word] = "pooled"
    """Chooses the trials. `pooled` is [this package's](sampler.md), and `custom` is one [given in
    Python](python.md#your-own-sampler-and-callbacks)."""
    pruner: Annotated[Literal["asha", "none"], WordOrNone] = "asha"
    """`asha` [stops weak trials early](search.md#trials)."""
    prune_on: Annotated[Literal["score", "val_loss"], BeforeValidator(_metric_as_score)] = "score"
    """What `asha` compares. The `pooled` sampler ignores it."""
    prune_after: Count = 1
    """The epochs before a trial can be stopped."""
    prune_factor: Annotated[Count, Field(ge=2)] = 2
    """One in this many trials goes on at each comparison. The `pooled` sampler ignores it."""
    baselines: Annotated[tuple[str, ...], BeforeValidator(_distinct_baselines)] = ("up_down",)
    """Presets or config files that [run first](search.md#trials). Write `[]` for none."""
    start_from: Annotated[tuple[str, ...], BeforeValidator(listed)] = ()
    """Run folders or CSV tables to [learn from](search.md#learning-from-other-runs)."""
    seeds: Annotated[Count, Field(le=100)] = 1
    """A trial scores the mean of this many seeds, counted from `training.seed`."""
    seed: Seed = 0
    """The sampler's seed."""
    objectives: Annotated[tuple[Objective, ...], BeforeValidator(_objectives)] = ("score",)
    """Several give a [Pareto front](search.md#several-objectives). Here and in `prune_on`, `cider` and
    `word_error_rate` also mean `score`."""
    constraints: Constraints = Constraints()
    tune: Annotated[tuple[str, ...], BeforeValidator(_tuned_keys)] = TUNABLE
    """The keys that get a [built-in range](search.md#comparing-like-with-like), or `off`. The default skips those that
    the file or its preset writes."""
    ranges_version: Annotated[Count, Field(le=2)] = 2
    """A run keeps the version of the built-in ranges that it began with. Version 1 ignores weight decay and a
    training's length."""
    match_parameters: Annotated[SizeToMatch | None, BeforeValidator(_size_to_match)] = "up_down"
    """Every model gets the hidden size that comes nearest to this parameter count, or to this preset's at the space's
    sizes. `on` means `up_down`. It is off by default where a size is a choice, `parameters` is an objective or
    `max_parameters` is set."""
    storage: str | None = Field(None, repr=False)  # a database URL, which may hold a password
    """The URL of a [database](cluster.md#the-study-in-a-database) that gets a copy of the study."""

    @property
    def ranges(self) -> BuiltInRanges:
        return BuiltInRanges(self.ranges_version)

    @property
    def most_trials(self) -> int:
        """The budget, which has no limit where only a time is written."""
        return NO_LIMIT if self.time and "trials" not in self.model_fields_set else self.trials


def _auto_or_number(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


class Resources(Section):
    cpus_per_trial: Positive = 1.0
    """The CPUs, and torch threads, of a trial."""
    gpus_per_trial: Annotated[float, Field(ge=0), BeforeValidator(as_number)] | Literal["auto"] = "auto"
    """`auto` takes a [whole GPU](cluster.md#gpus) if there is any. A fraction shares one. The most is 1."""
    executor: Annotated[Literal["ray", "in_process"], Word] = "ray"
    """`in_process` trains without Ray. It starts at once, and suits a debugger."""
    stack: Annotated[Count, Field(le=MAX_STACK_SIZE)] | Literal["auto"] = "auto"
    """How many trainings a worker trains as [one batched model](cluster.md#stacks)."""

    @field_validator("stack", mode="wrap")
    @classmethod
    def _auto_or_count(cls, value: Any, validate: Any) -> Any:
        try:
            return validate(1 if is_off(value) else _auto_or_number(value))
        except ValueError:
            raise ValueError(f"write `auto`, or a number of trainings from 1 to {MAX_STACK_SIZE}.") from None

    @field_validator("gpus_per_trial", mode="wrap")
    @classmethod
    def _whole_or_share(cls, value: Any, validate: Any) -> Any:
        advice = "write `auto`, a whole number, or a fraction of one GPU such as 0.25."
        try:
            gpus = validate(_auto_or_number(value))
        except ValueError:
            raise ValueError(advice) from None
        if gpus != "auto" and gpus > 1 and gpus % 1:
            raise ValueError(advice)
        return gpus

    def refuse_idle_gpus(self) -> None:
        """Refuse several GPUs for a trial. This is no validator, since a run that was made with more must open."""
        if self.gpus_per_trial != "auto" and self.gpus_per_trial > 1:
            raise InputError(
                f"`resources.gpus_per_trial` is {self.gpus_per_trial:g}. A trial trains on one GPU, so the others "
                "would stand idle. Write 1: the search then runs a trial on each."
            )


class FinalSizes(Section):
    hidden_size: Size | None = None
    """Replaces the trial's hidden size."""
    embedding_size: Size | None = None
    """Replaces the trial's embedding size."""
    attention_size: Size | None = None
    """Replaces the trial's attention size."""


class Final(Section):
    """What `export` puts in place of a trial's settings. Only the keys that were written count."""

    architecture: FinalSizes = FinalSizes()
    training: Training = Training()
    """Any `training` keys, which replace the trial's."""


class SpaceSettings(Config):
    """A space file with one value in place of each choice."""

    search: Search = Search()
    resources: Resources = Resources()
    final: Final = Final()
