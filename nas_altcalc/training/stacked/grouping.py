"""Which trainings can share a stack, and how many should."""

from collections.abc import Hashable
from typing import Literal

from nas_altcalc.routing import Config, count_parameters, wiring_of
from nas_altcalc.routing.rules import is_learned
from nas_altcalc.training.schedules import sampling_probability
from nas_altcalc.training.task import Task, stacking_of

# Members must agree in every other setting of `training`.
_OWN_SETTINGS = {
    *("seed", "epochs", "learning_rate", "schedule", "patience"),
    *("optimizer", "weight_decay", "clip_norm", "clip_value", "scale_features", "backend"),
    *("dropout", "output_dropout"),
}
_MOST_MEMBERS, _FEWEST_MEMBERS = 32, 4  # of `auto`; fewer would hardly win back their padding
_MOST_PARAMETERS = 64_000_000  # of `auto`, in all members together


def stack_key(config: Config, task: Task) -> Hashable | None:
    """Equal for trainings that differ in the values of tensors alone. None for one that must train alone."""
    training, stacking = config.training, stacking_of(task)
    samples = training.self_critical or sampling_probability(training, training.epochs - 1)
    if samples or not (stacking and stacking.accepts(config)):
        return None
    wiring = wiring_of(config)
    frame = wiring.frame
    learned = [sum(map(is_learned, wiring.rows(kind, layer))) for layer in frame.layers for kind in frame.kinds]
    return (
        config.architecture.model_dump_json(exclude={"output_scale"}),
        "linear" if frame.layout.linear else frame.merge,
        frame.gates == "none",
        tuple(learned),
        training.model_dump_json(exclude=_OWN_SETTINGS),
        bool(training.dropout) if frame.parts.attention_heads else None,  # such parts then drop at rates of their own
    )


def stack_size(setting: int | Literal["auto"], config: Config, task: Task, on_gpu: bool) -> int:
    """The most trainings like `config` in one stack, under `resources.stack`."""
    if setting == 1 or stack_key(config, task) is None:
        return 1
    if setting != "auto":
        return setting
    fitting = min(_MOST_PARAMETERS // count_parameters(config, task.dimensions), _MOST_MEMBERS)
    return fitting if on_gpu and fitting >= _FEWEST_MEMBERS else 1
