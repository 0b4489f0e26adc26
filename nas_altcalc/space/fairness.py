"""What a file writes is obeyed, and what it leaves out is made fair."""

from dataclasses import replace
from typing import Any

from nas_altcalc.messages import note
from nas_altcalc.routing.config import SIZES
from nas_altcalc.space.document import Document
from nas_altcalc.space.overlay import writes
from nas_altcalc.space.recipes import DECAY, OPTIMIZER, SCALE, TUNABLE
from nas_altcalc.space.space import Space

_FAIR_KEYS = (
    *TUNABLE,
    OPTIMIZER,
    "training.output_dropout",
    *("search.tune", "search.ranges_version", "search.match_parameters"),
)
_OUTPUT_KEYS = ("architecture.channels", "architecture.joint_lstm", "architecture.decoder")


def made_fair(space: Space, document: Document) -> Space:
    """With a range for each tuned key, and `search.tune` and `search.match_parameters` as they apply to this space."""
    left_out, search = frozenset(key for key in _FAIR_KEYS if not writes(document.tree, key)), space.search
    tuned = _tuned_by_default(space, document) if "search.tune" in left_out else search.tune
    has_built_in_decay = DECAY in tuned and DECAY in left_out
    if has_built_in_decay and OPTIMIZER not in left_out and _optimizers(space) != ("adamw",):
        document.complain(("training", "optimizer"), "`search.tune` tunes the weight decay of AdamW. Remove one.")
    for key in tuned:
        if key not in left_out and key not in space.choices:
            document.complain(tuple(key.split(".")), "this value is fixed, and `search.tune` names it too. Remove one.")
    document.raise_mistakes()

    studies_size = (
        any(f"architecture.{size}" in space.choices for size in SIZES)
        or "parameters" in search.objectives
        or search.constraints.max_parameters
    )
    unmatched = {"match_parameters": None} if studies_size and "search.match_parameters" in left_out else {}
    optimizer = {OPTIMIZER: "adamw"} if has_built_in_decay else {}
    ranges = {key: search.ranges.of(key, space.written(optimizer)) for key in tuned if key in left_out}
    guess = {key: choice.typical for key, choice in ranges.items()}
    typical = space.written(guess | optimizer)
    settings = space.settings.model_copy(update={"architecture": typical.architecture, "training": typical.training})
    fair = replace(space, settings=settings, choices={**space.choices, **ranges}, left_out=left_out)
    return _with_search(fair, {"tune": tuned} | unmatched)


def open_to_tuning(tree: dict[str, Any]) -> list[str]:
    """The keys of the recipe that `tree` leaves out. A decay means another thing under each optimiser."""
    return [key for key in TUNABLE if not writes(tree, key) and not (key == DECAY and writes(tree, OPTIMIZER))]


def _tuned_by_default(space: Space, document: Document) -> tuple[str, ...]:
    keys = set(open_to_tuning(document.tree)).intersection(space.search.ranges.keys)
    if space.settings.architecture.readout == "normalised" and "architecture.readout" not in space.choices:
        keys.discard(SCALE)  # which then makes next to no difference
    if DECAY not in open_to_tuning(space.final):
        keys.discard(DECAY)
    return tuple(key for key in TUNABLE if key in keys)


def _optimizers(space: Space) -> tuple[str, ...]:
    return (
        tuple(space.choices[OPTIMIZER].values or ())
        if OPTIMIZER in space.choices
        else (space.settings.training.optimizer,)
    )


def as_written(space: Space) -> Space:
    """A training config is one model, with nothing to be fair to."""
    return _with_search(space, {"tune": (), "match_parameters": None, "baselines": ()})


def _with_search(space: Space, keys: dict[str, Any]) -> Space:
    return replace(space, settings=space.settings.model_copy(update={"search": space.search.model_copy(update=keys)}))


def warn_of_tilted_space(space: Space) -> None:
    if space.settings.training.output_dropout != "paper" or "training.output_dropout" in space.choices:
        return
    choices = {key: space.choices[key].values or () for key in _OUTPUT_KEYS if key in space.choices}
    points = [{key: value} for key, values in choices.items() for value in values]
    configs = [*map(space.written, [{}, *points]), *map(space.baseline, space.search.baselines)]
    if len({config.architecture.outputs for config in configs}) > 1:
        note(
            "`training.output_dropout: paper`, from the file or its preset, drops more of a model's outputs the more "
            "it has, and none of a single one. In brief trainings that favours models with one output, such as "
            "up_down. To compare wirings alone, set it to `none` or to one rate for all."
        )
