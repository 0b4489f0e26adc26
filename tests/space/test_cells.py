"""Cells, merges and residual outputs in a space: identity, counts, growth, sizes and equations."""

import itertools
import json
import math
from contextlib import suppress
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nas_altcalc import InputError, check, describe, load_config, load_space
from nas_altcalc.routing import DataSizes, Impossible, count_parameters, fingerprint, wiring_of
from nas_altcalc.space import config_yaml
from tests.routing.test_wiring import rules, some
from tests.support import AS_WRITTEN, run_command

SIZES = {"vocab_size": 50, "feature_size": 10}
MERGES = ["sum", "mean", "max", "learned", "concat"]


def model(preset="up_down", **keys):
    """`routing__merge` stands for `routing.merge`."""
    sizes = {"architecture.hidden_size": 8, "architecture.embedding_size": 4}
    return load_config(
        {"preset": preset, "format_version": 1} | sizes | {key.replace("__", "."): value for key, value in keys.items()}
    )


def test_each_cell_merge_and_residual_is_a_model_of_its_own():
    architecture = {"cell": ["lstm", "GRU", "layer-norm-lstm", "mogrifier", "slstm"], "residual": [False, True]}
    space = load_space(
        {"data": "demo", "architecture": architecture | {"channels": 2}, "routing": {"merge": MERGES}} | AS_WRITTEN
    )
    assert len({fingerprint(space.config(point)) for point in space.distinct.points()}) == check(space).models == 50


def test_what_changes_nothing_makes_no_new_model():
    assert {fingerprint(model(routing__merge=merge)) for merge in MERGES} == {fingerprint(model())}
    unread = {"architecture__channels": 2, "architecture__feedback": False, "routing__language": "ring"}
    assert len({fingerprint(model(routing__merge=merge, **unread)) for merge in MERGES}) == 1
    gru = {"architecture__cell": "gru", "architecture__channels": 2}
    cell_rules = ["per_channel", "merged", "circular", "learned"]
    assert len({fingerprint(model(routing__language__cell=rule, **gru)) for rule in cell_rules}) == 1
    assert fingerprint(model(routing__language__hidden="merged", **gru)) != fingerprint(model(**gru))


@settings(max_examples=25)
@given(
    st.fixed_dictionaries(
        {
            "channels": some(2, 1, 3),
            "cell": some("lstm", "gru"),
            "joint_lstm": some(False, True),
            "feedback": st.sampled_from([False, [False, True]]),
        }
    ),
    st.fixed_dictionaries(
        {
            "attention": rules("merged", "per_channel", "learned"),
            "language": rules("per_channel", "merged", "from_attention"),
            "merge": st.lists(st.sampled_from(MERGES[::-1]), min_size=1, max_size=4, unique=True),
        }
    ),
    st.sampled_from([{}, {"max_cell_growth": 2}, {"max_parameters": 4500}]),
)
def test_counting_and_listing_agree_with_trying_every_combination(architecture, routing, constraints):
    def models(space, points):
        found = set()
        for point in points:
            with suppress(Impossible):
                found.add(fingerprint(space.config(point)))
        return found

    # The first of these choices is within either constraint, so that some model is always left.
    architecture |= {"hidden_size": 8, "embedding_size": 4, "channels": [1, *architecture["channels"]]}
    architecture["joint_lstm"] = [False, *architecture["joint_lstm"]]
    search = {"constraints": constraints} | AS_WRITTEN["search"]
    tree = {"format_version": 1, "data": "demo", "architecture": architecture, "routing": routing, "search": search}
    space = load_space(tree | {"architecture": architecture | {"attention_size": 2}}).on_data(DataSizes(50, 10))
    combinations = itertools.product(*(choice.values for choice in space.choices.values()))
    every = models(space, (dict(zip(space.choices, values, strict=True)) for values in combinations))
    count = space.distinct.count()
    assert (count.models, count.exact) == (len(every), True)
    assert models(space, space.distinct.points()) == every


@pytest.mark.parametrize(
    ("preset", "keys", "factor"),
    [
        ("nttud_v1", {"architecture__cell": "slstm"}, 9),
        ("nttud_v1", {"routing__merge": "max"}, 6),  # the joint gate of 3 on the larger language gate of 2
        ("nttud_v2", {"routing__merge": "learned", "routing__gates": "scaled"}, 1),
        ("nttud_v2", {"routing__merge": "concat"}, math.inf),
        ("ntt", {"routing__merge": "concat"}, 1),  # no merged cell comes back to a channel
        ("nttud_v2", {"architecture__cell": "gru", "routing__language__cell": "per_channel"}, 6),
        ("nttud_v2", {"routing__language__cell": "per_channel"}, 3),
    ],
)
def test_the_growth_bound(preset, keys, factor):
    assert wiring_of(model(preset, **keys)).cell_growth() == factor


def test_size_matching_weighs_the_cell_and_the_merge():
    architecture = {"channels": 2, "cell": ["gru", "mogrifier", "lstm"]}
    tree = {"architecture": architecture, "routing": {"merge": ["sum", "concat"]}, "search": {"match_parameters": 2e6}}
    space = load_space(tree | {"data": "demo"}).on_data(data := DataSizes(50, 10))
    configs = [space.config(point) for point in space.distinct.points()]
    assert len({config.architecture.hidden_size for config in configs}) == 6
    assert all(abs(count_parameters(config, data) / 2e6 - 1) < 0.01 for config in configs)
    assert space.baseline("up_down").architecture.cell == "lstm"


def test_too_many_sizes_to_build_give_an_upper_bound():
    sizes = {"hidden_size": {"low": 1, "high": 200}, "embedding_size": {"low": 1, "high": 200}}
    tree = {"data": "demo", "search": {"constraints": {"max_parameters": 1e5}}}
    counts = [check(tree | {"architecture": sizes | {"cell": cell}}, **SIZES) for cell in ("lstm", "gru")]
    assert [(count.exact, count.models == 200 * 200) for count in counts] == [(True, False), (False, True)]


def test_describe_writes_and_draws_them():
    keys = {"architecture__cell": "gru", "architecture__residual": True, "routing__merge": "max"}
    described = describe(model("nttud_v1", **keys), **SIZES)
    lines = {" ".join(line.split()) for line in described.equations}
    assert lines > {
        "hA2 = Cell_A2(u, clip(M(hA')))",
        "GJ = G2 + σ(W_AJ (M(hL)))",
        "hJ = Cell_J([M(a); M(hA)], clip(GJ ⊙ M(hL)))",
        "MH = Drop_0.5(Drop_0.3(hL1 + hA1) + Drop_0.7(hL2 + hA2) + Drop_0.8(hJ + M(hA)))",
    }
    assert described.routing == "2ch+joint gru residual A:merged L:circular J:from_language max cascaded"
    assert r"\operatorname{M}(h^{A}_{t-1})" in described.latex
    drawn = [element.get("class") for element in ElementTree.fromstring(described.svg).iter()]
    assert (drawn.count("edge"), "cell" in drawn) == (4 + 2 + 2, False)


def test_the_command_says_when_no_bound_is_known(tmp_path):
    (path := tmp_path / "model.yaml").write_text(
        config_yaml(model("nttud_v2", architecture__cell="slstm", routing__merge="concat"))
    )
    arguments = ("describe", path, "--vocab-size", 50, "--feature-size", 10)
    printed = run_command(*arguments).stdout
    assert all(text in printed for text in ("no bound is known", "sL3')", "Cell is `slstm`", "M is the merge `concat`"))
    assert json.loads(run_command(*arguments, "--json").stdout)["cell_growth"] is None


def test_a_misspelt_name_is_fixed():
    with pytest.raises(InputError, match=r"(?s)Did you mean `mogrifier`.*Did you mean `concat`"):
        model(architecture__cell="mogrify", routing__merge="concatenate")
