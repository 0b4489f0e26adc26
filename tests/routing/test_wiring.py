import itertools
import pickle
from dataclasses import astuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nas_altcalc import InputError, check, describe, load_config, load_space
from nas_altcalc.routing import Impossible, candidate_key, fingerprint, wiring_of
from nas_altcalc.space import Distinct
from tests.support import AS_WRITTEN

EXAMPLE = AS_WRITTEN | {
    "data": "demo",
    "architecture": {"channels": [1, 2, 3], "joint_lstm": [True, False]},
    "routing": {
        "attention": ["per_channel", "merged"],
        "language": ["per_channel", "merged", "circular", "from_attention"],
        "merge": ["sum", "mean"],
        "gates": ["cascaded", "none"],
    },
}
UNCHECKED = AS_WRITTEN | {"format_version": 1}  # which may hold keys that have no effect


def model(channels=1, joint=False, feedback=True, **routing):
    architecture = {"channels": channels, "joint_lstm": joint, "feedback": feedback}
    return load_config({"architecture": architecture, "routing": routing} | UNCHECKED)


def test_the_example_space_has_120_models():
    assert astuple(check(EXAMPLE))[:2] == (192, 120)


def test_check_gives_the_smallest_and_largest_size():
    space = {"preset": "nttud_v2", "data": "demo", "architecture": {"channels": [1, 3]}}
    assert check(space, vocab_size=9488, feature_size=2048).parameters == (52_125_025, 52_146_317)
    assert check(space | AS_WRITTEN, vocab_size=9488, feature_size=2048).parameters == (52_125_025, 111_160_025)


def test_training_choices_add_combinations_but_no_models():
    assert astuple(check(EXAMPLE | {"training": {"epochs": {"low": 1, "high": 3}}}))[:2] == (576, 120)
    assert astuple(check(EXAMPLE | {"training": {"learning_rate": {"low": 1e-3, "high": 1e-2}}}))[:2] == (None, 120)


def some(*values):
    return st.lists(st.sampled_from(values), min_size=1, max_size=2, unique=True)


def rules(*names):
    return some(*names) | st.fixed_dictionaries({"hidden": some(*names), "cell": st.sampled_from(names)})


@settings(max_examples=40)
@given(
    st.fixed_dictionaries({"channels": some(1, 2, 3), "joint_lstm": some(True, False), "feedback": some(True, False)}),
    st.fixed_dictionaries(
        {
            "attention": rules("per_channel", "merged", "ring"),
            "language": rules("per_channel", "merged", "ring", "from_attention").map(
                lambda names: [*names, "circular"] if isinstance(names, list) else names
            ),
            "joint": rules("from_language", "per_channel"),
            "merge": some("sum", "mean"),
            "gates": some("cascaded", "scaled", "none"),
        }
    ),
)
def test_counting_and_listing_agree_with_trying_every_combination(architecture, routing):
    space = load_space({"data": "demo", "architecture": architecture, "routing": routing} | UNCHECKED)
    every = set()
    for values in itertools.product(*(choice.values for choice in space.choices.values())):
        try:
            every.add(fingerprint(space.config(dict(zip(space.choices, values, strict=True)))))
        except Impossible:
            continue
    assert space.distinct.count().models == len(every)
    assert {fingerprint(space.config(point)) for point in space.distinct.points()} == every


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (model(), model(attention="ring", language="merged", merge="mean", gates="scaled")),
        (model(2, feedback=False), model(2, feedback=False, merge="mean")),
        (model(2), load_config({"architecture": {"channels": 2}, "routing": {"joint": "per_channel"}} | UNCHECKED)),
        (model(), load_config({"data": "demo", "training": {"seed": 4, "dropout": 0.1}})),
    ],
)
def test_the_same_function_has_the_same_fingerprint(one, other):
    assert fingerprint(one) == fingerprint(other)


def test_different_functions_have_different_fingerprints():
    models = [
        model(2),
        model(2, merge="mean"),
        model(2, gates="scaled"),
        model(2, cell_clamp=None),
        model(2, feedback=False),
        model(2, language={"hidden": "ring"}),
        model(2, language={"cell": "ring"}),
        model(1, True),
        model(1, True, gates="none"),
        load_config({"architecture": {"channels": 2, "attention_size": 65}}),
    ]
    assert len(set(map(fingerprint, models))) == len(models)


def test_fingerprints_are_the_ones_that_stored_runs_hold():
    assert [fingerprint(load_config(name)) for name in ("up_down", "nttud_v1", "nttud_v2")] == [
        "1b7f800c5366",
        "2aa6754e35eb",
        "0a5c55068f1b",
    ]


def test_dropout_rates_that_act_alike_are_one_candidate():
    def key(channels, rates):
        return candidate_key(load_config({"architecture.channels": channels, "training.output_dropout": rates}))

    assert key(1, "paper") == key(1, "none")
    assert key(2, "paper") == key(2, {"rates": [0.3, 0.7]}) != key(2, "none")


@pytest.mark.parametrize("n", [2, 3, 5])
def test_cell_growth_follows_the_closed_forms(n):
    def growth(*arguments, **routing):
        return wiring_of(model(n, *arguments, **routing)).cell_growth()

    assert growth(attention="merged", gates="none") == n
    assert growth(language="merged") == n * (n + 1) / 2
    assert growth(language="merged", merge="mean") == (n + 1) / 2
    assert growth(True, language="circular") == n * (n + 1) ** 2 / 2
    assert growth(True, language="circular", merge="mean") == (n + 1) ** 2 / 2
    assert growth(True, language="circular", merge="mean", gates="scaled") == 1


def test_the_clamp_cannot_act_on_up_down_within_50_steps():
    assert [wiring_of(model()).can_reach_clamp(steps) for steps in (51, 52)] == [False, True]


def test_a_space_with_nothing_left_says_why():
    with pytest.raises(InputError, match=r"`circular` reads the joint LSTM.*joint_lstm: true"):
        load_space({"data": "demo", "routing": {"language": "circular"}})


def test_baselines_take_the_spaces_typical_settings_and_are_found_in_it():
    training = {"learning_rate": {"low": 1e-3, "high": 4e-3, "log": True}, "dropout": [0.2, 0.4]}
    space = load_space(EXAMPLE | {"training": training}, {"architecture.hidden_size": {"low": 32, "high": 96}})
    baseline = space.baseline("nttud_v1")
    assert (baseline.training.learning_rate, baseline.training.dropout) == (2e-3, 0.2)
    assert baseline.architecture.hidden_size == 64
    assert candidate_key(space.config(space.distinct.locate(baseline))) == candidate_key(baseline)
    averaged = load_space(EXAMPLE, {"routing.merge": "mean"})
    assert averaged.distinct.locate(load_space(EXAMPLE).baseline("nttud_v1")) is None


def test_equations_name_each_start_state():
    config = model(2, True, language={"hidden": "from_attention", "cell": "ring"}, merge="mean", gates="scaled")
    lines = describe(config, vocab_size=10, feature_size=4).equations
    assert "(hL2, cL2) = LSTM_L2(z2, hA2, clip(G2/2 ⊙ cL1'))" in lines
    assert "(hJ, cJ)   = LSTM_J((z1 + z2)/2, (hL1 + hL2)/2, clip(GJ/3 ⊙ (cL1 + cL2)/2))" in lines


def test_each_output_scale_is_a_recipe_and_baselines_take_the_first():
    space = load_space(EXAMPLE, {"architecture.output_scale": [2, 1, 1.0]})
    assert check(space).models == 120
    baseline = space.baseline("up_down")
    assert space.distinct.locate(baseline)["architecture.output_scale"] == 2
    described = describe(baseline, vocab_size=10, feature_size=4)
    assert described.fingerprint != fingerprint(model())
    assert described.equations[-1].endswith("= softmax(W_q (2 MH))")


@pytest.mark.parametrize(("limit", "models", "counts"), [(None, 120, 1), (500_000, 2, 2)])
def test_a_space_is_counted_again_only_where_the_data_matters(limit, models, counts, monkeypatch):
    calls, counted = [], Distinct._count_models
    monkeypatch.setattr(Distinct, "_count_models", lambda self: calls.append(self) or counted(self))
    space = load_space(EXAMPLE, {"search.constraints.max_parameters": limit})
    assert check(space, vocab_size=10, feature_size=4).models == models
    assert check(space).models == 120
    assert len(calls) == counts
    assert "distinct" not in vars(pickle.loads(pickle.dumps(space)))
