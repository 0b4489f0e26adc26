import itertools
import math
import re
from dataclasses import astuple
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nas_altcalc import InputError, check, describe, load_config, load_space
from nas_altcalc.routing import DataSizes, Impossible, count_parameters, fingerprint, wiring_of
from nas_altcalc.routing.rules import parse_rule
from nas_altcalc.routing.wiring import resized
from tests.routing.test_wiring import EXAMPLE

SIZES = {"vocab_size": 2000, "feature_size": 384}


def twins(channels=2, **routing):
    return load_config({"architecture": {"channels": channels, "joint_lstm": True}, "routing": routing})


def start_of(config, lstm):
    line = next(line for line in describe(config, **SIZES).equations if f"LSTM_{lstm}(" in line)
    return line.split(", ")[2]


@pytest.mark.parametrize(
    ("text", "built_in"),
    [
        ("self", "per_channel"),
        ("0.1 * Self + 0.2 * self + self * 0.7", "per_channel"),
        ("(joint + 2 * joint) / 3 + self - self", "circular"),
        ("layer - self", "ring"),
        ("neighbor", "ring"),
        ("previous_language_1 + previous_language_2", "merged"),
        ("--attention", "from_attention"),
    ],
)
def test_a_rule_that_equals_a_built_in_one_has_its_fingerprint(text, built_in):
    assert fingerprint(twins(rules={"mine": text}, language="mine")) == fingerprint(twins(language=built_in))


def test_a_rule_is_a_weighted_sum():
    config = twins(rules={"Leaky-Cell": "0.25 * self - joint + attention_1 / 2"}, language="leaky_cell")
    assert start_of(config, "L2") == "0.5 hA1 - hJ' + 0.25 hL2'"


def test_each_channel_may_have_its_own_rule():
    config = twins(language={"hidden": {"channels": ["circular", "ring"]}})
    assert [start_of(config, name) for name in ("L1", "L2")] == ["hJ'", "hL1'"]
    assert fingerprint(twins(language={"channels": ["ring", "ring"]})) == fingerprint(twins(language="ring"))
    space = {
        "data": "demo",
        "architecture": {"channels": [2, 3]},
        "routing": {"language": ["ring", {"channels": ["ring", "merged"]}, {"channels": ["merged", "ring"]}]},
    }
    assert astuple(check(space))[:2] == (6, 4)


@pytest.mark.parametrize(
    ("routing", "message"),
    [
        ({"rules": {"a": "language"}, "language": "a"}, "does not exist yet when the language layer starts"),
        ({"rules": {"a": "attention_2"}, "attention": "a"}, "Read `previous_attention_2` instead"),
        ({"rules": {"a": "attention_3"}, "language": "a"}, "reads channel 3"),
        ({"rules": {"a": "0.5 * slef"}, "language": "a"}, r"^settings: routing.rules.a: .*Did you mean `self`\?$"),
        ({"rules": {"a": "self * joint"}}, "no place in a rule"),
        ({"rules": {"a": "self / 0"}}, "no place in a rule"),
        ({"rules": {"a": "9 ** 9 ** 9 * self"}}, "no place in a rule"),
        ({"rules": {"a": "__import__('os').getcwd()"}}, "no place in a rule"),
        ({"rules": {"a": "self + 1"}}, "weighs no source"),
        ({"rules": {"a": "0.5 self"}}, "cannot be read"),
        ({"rules": {"a": "1e9 * self"}}, "over the limit"),
        ({"rules": {"a": "(" * 900 + "self" + ")" * 900}}, "cannot be read"),
        ({"rules": {"a": ["self", "joint"]}}, "a choice cannot stand here"),
        ({"rules": {"ring": "self"}}, "built-in rule"),
        ({"rules": ["self"]}, "give each rule a name"),
        ({"joint": {"channels": ["per_channel"]}}, "has no channels"),
        ({"language": {"channels": ["ring"]}}, "exactly that many channels"),
    ],
)
def test_a_faulty_rule_is_refused_with_the_reason(routing, message):
    with pytest.raises(InputError, match=message):
        twins(**routing)


@given(
    st.lists(st.sampled_from([*"+-*/() .,e#\0'", "self", "joint", "1", "0", "999", "1e-300", "if", "1j"])).map("".join)
)
def test_any_text_is_a_rule_or_a_clear_refusal(text):
    try:
        assert all(source in ("self", "joint") and math.isfinite(weight) for source, weight in parse_rule(text))
    except ValueError as error:
        assert str(error).endswith((".", "?"))


def test_a_learned_rule_is_bounded_by_its_worst_fixed_one():
    def growth(first, second):
        sources = ["previous_attention_1", "previous_language_1", "previous_language_2", "joint", "attention_2"]
        rules = {f"r{n}": source for n, source in enumerate(sources)}
        return wiring_of(twins(rules=rules, language={"channels": [first, second]})).cell_growth()

    fixed = [growth(f"r{a}", f"r{b}") for a, b in itertools.product(range(5), repeat=2)]
    assert growth("learned", "learned") == max(fixed) == 9


def test_a_learned_row_has_a_parameter_for_each_state_that_it_may_read():
    extra = count_parameters(twins(language={"cell": "learned"}), DataSizes(10, 4)) - count_parameters(
        twins(), DataSizes(10, 4)
    )
    assert extra == 2 * (5 + 2)


def candidates(space):
    found = {}
    for point in space.distinct.points():
        try:
            config = space.config(point)
            found[fingerprint(config)] = config
        except Impossible:
            continue
    return list(found.values())


@pytest.mark.parametrize("feedback", [True, False])
def test_constraints_leave_out_exactly_the_models_that_break_them(feedback):
    overrides = {
        "architecture.hidden_size": [64, 128],
        "architecture.feedback": feedback,
        "routing.language.cell": ["merged", "ring"],
    }
    every = candidates(load_space(EXAMPLE, overrides))
    kept = [
        c for c in every if wiring_of(c).cell_growth() <= 2 and count_parameters(c, DataSizes(2000, 384)) <= 1_200_000
    ]
    space = load_space(EXAMPLE, overrides | {"search.constraints": {"max_parameters": 1.2e6, "max_cell_growth": 2}})
    assert [fingerprint(config) for config in candidates(space.on_data(DataSizes(2000, 384)))] == list(
        map(fingerprint, kept)
    )
    count, bound = check(space, **SIZES), check(space)
    assert (count.models, count.exact, bound.exact) == (len(kept), True, False)
    assert 0 < len(kept) < bound.models < len(every)


def test_constraints_that_leave_nothing_say_so():
    with pytest.raises(InputError, match=r"larger than `search\.constraints\.max_parameters`"):
        check(load_space(EXAMPLE, {"search.constraints.max_parameters": 1000}), **SIZES)


@pytest.mark.parametrize("size", [True, "NTTUD-v1", 2_000_000])
def test_matching_gives_every_candidate_the_nearest_hidden_size(size):
    space = load_space(EXAMPLE, {"search.match_parameters": size}).on_data(DataSizes(2000, 384))
    preset = {True: "up_down", "NTTUD-v1": "nttud_v1"}.get(size)
    target = count_parameters(load_space(EXAMPLE).baseline(preset), DataSizes(2000, 384)) if preset else size
    for config in candidates(space)[::7]:
        hidden = config.architecture.hidden_size
        near = [load_config(config, {"architecture.hidden_size": hidden + step}) for step in (0, -1, 1)]
        assert min(near, key=lambda c: abs(count_parameters(c, DataSizes(2000, 384)) - target)) == config
    assert space.distinct.locate(space.baseline("nttud_v2")) is not None


def test_matching_cannot_go_with_a_choice_of_hidden_size():
    with pytest.raises(InputError, match="cannot be a choice"):
        load_space(EXAMPLE, {"search.match_parameters": True, "architecture.hidden_size": [8, 16]})


@pytest.mark.parametrize(("preset", "size"), [("nttud_v1", 1462), ("nttud_v2", 1608)])
def test_up_down_widened_to_each_twin(preset, size):
    target = count_parameters(load_config(preset), DataSizes(9488, 2048))
    widened = resized(load_config("up_down"), target, DataSizes(9488, 2048), embedding=True).architecture
    assert widened.hidden_size == widened.embedding_size == size


def test_a_space_of_a_billion_wirings_is_counted_exactly():
    rules = {f"r{n}": f"{n + 1} / 100 * self" for n in range(32)}
    both = {"hidden": list(rules), "cell": list(rules)}
    routing = {"rules": rules, "attention": both, "language": both, "joint": both}
    space = {"data": "demo", "architecture": {"joint_lstm": True}, "routing": routing}
    assert astuple(check(space))[:3] == (32**6, 32**6, True)


def test_the_diagram_has_an_arrow_for_each_coefficient_with_the_states_apart():
    config = twins(rules={"half": "self / 2"}, attention="merged", language={"hidden": "circular", "cell": "half"})
    hidden, cell = ElementTree.fromstring(describe(config, **SIZES).svg).findall("{*}g")
    assert [len(panel.findall("{*}path[@class='edge']")) for panel in (hidden, cell)] == [8, 8]
    assert [[text.text for text in panel.findall("{*}text")].count("0.5") for panel in (hidden, cell)] == [0, 2]


def test_latex_marks_each_state_with_its_step():
    latex = describe("nttud_v1", **SIZES).latex
    assert (
        r"(h^{L_{2}}_{t}, c^{L_{2}}_{t}) &= \operatorname{LSTM}_{L_{2}}(z_{2}, h^{J}_{t-1}, "
        r"\operatorname{clip}(G_{2} \odot c^{J}_{t-1})) \\"
    ) in latex
    assert latex.isascii()
    assert not re.search(r"'|_\w\w", latex)
