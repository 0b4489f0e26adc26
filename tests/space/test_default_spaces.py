"""The spaces that a first search uses, and the ranges that they get."""

from contextlib import suppress
from pathlib import Path

import pytest

from nas_altcalc import InputError, load_space
from nas_altcalc.routing import Impossible
from nas_altcalc.space.distinct import combinations
from nas_altcalc.space.recipes import DECAY, RATE
from nas_altcalc.tasks import open_task
from nas_altcalc.training.stacks import stack_key

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "path", ["nas_altcalc/templates/space.yaml", "search_spaces/demo.yaml", "search_spaces/flickr8k.yaml"]
)
def test_every_model_stacks_and_the_shapes_are_few(path):
    task, space = open_task("demo"), load_space(ROOT / path)
    keys = {stack_key(space.baseline(name), task) for name in space.search.baselines}
    for point in combinations({key: choice.values for key, choice in space.choices.items() if key not in space.recipe}):
        with suppress(Impossible):
            keys.add(stack_key(space.config(point), task))
    assert None not in keys and 10 < len(keys) < 30


@pytest.mark.parametrize(("epochs", "steps", "guess"), [(3, None, 0.008), (8, None, 0.004), (8, 50, 0.008)])
def test_a_long_training_has_a_lower_guess(epochs, steps, guess):
    training = {"epochs": epochs, "steps_per_epoch": steps, "weight_decay": 0}
    space = load_space({"data": "demo", "architecture": {"hidden_size": 64}, "training": training})
    assert space.choices[RATE].typical == guess


def test_adamws_decay_never_reaches_adam():
    with pytest.raises(InputError, match="tunes the weight decay of AdamW"):
        load_space({"data": "demo", "training.optimizer": "adam", "search.tune": [DECAY]})
    stored = load_space({"data": "demo"}).resolved()
    assert load_space(stored, {"final.training.optimizer": "adam"}).final["training"]["weight_decay"] == 0
