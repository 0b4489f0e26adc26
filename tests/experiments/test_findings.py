"""The statistics behind docs/findings.md, on tables whose truth is known."""

import numpy as np
import pandas as pd
import pytest

from experiments.routing_table import findings
from nas_altcalc import load_space
from nas_altcalc.routing import DataSizes, count_parameters, fingerprint
from nas_altcalc.runs.distributions import params_of

NOISE = 0.004


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """The mean merge gains 0.03 and a joint LSTM loses 0.01. The loss is noise."""
    space, random, rows = load_space(findings.HERE / "table.yaml"), np.random.RandomState(0), {}
    presets = {fingerprint(space.baseline(name)): name for name in space.search.baselines}
    for point in space.distinct.points():
        config = space.config(point)
        name, sizes = fingerprint(config), config.architecture
        truth = 0.4 + 0.03 * (config.routing.merge == "mean" and sizes.channels > 1) - 0.01 * sizes.joint
        model = {"state": "COMPLETE", "fingerprint": name, "baseline": presets.get(name), "epoch": 1}
        model |= params_of(point) | {"routing": f"{sizes.channels}ch {name}"}
        model |= {"parameters": count_parameters(config, DataSizes(2273, 384))}
        scores = [{"seed": seed, "cider": random.normal(truth, NOISE), "val_loss": random.rand()} for seed in range(3)]
        rows.setdefault(name, [model | own for own in scores])
    path = tmp_path_factory.mktemp("findings") / "table.csv"
    pd.DataFrame([row for model in rows.values() for row in model]).to_csv(path, index=False)
    return findings.Table.read(path)


def test_effects_are_found_with_their_pairs(table):
    effects = {
        name.split("`")[1] + name[name.index(" (") :]: effect for name, effect in findings.effects(table).items()
    }
    truths = {
        "routing.merge (30 pairs)": 0.03,
        "architecture.joint_lstm (26 pairs)": -0.01,
        "routing.gates (32 pairs)": 0,
    }
    for name, truth in truths.items():
        assert truth - 0.004 < effects[name].low < truth < effects[name].high < truth + 0.004


def test_spreads_and_signals_are_found(table, monkeypatch):
    monkeypatch.setattr(findings, "RESAMPLES", 200)
    models, seeds, _ = findings.spreads(table).values()
    assert seeds.low < NOISE < seeds.high and models.value == pytest.approx(0.016, abs=0.001)
    cider, loss = findings.signals(table, None).values()
    assert cider.low > 0.8 and loss.low < 0 < loss.high


def test_a_lead_counts_from_an_up_down_of_the_same_size(table):
    gain = 0.1 * np.log(table.rows.parameters / table.rows.parameters.min())
    grown = findings.Table(table.rows.assign(cider=table.rows.cider + gain))
    leads = findings.against_own_size(grown, findings.Table(table.rows.assign(cider=0.4 + gain)))
    expected = findings.against_own_size(table, findings.Table(table.rows.assign(cider=0.4)))
    assert leads.lead.to_numpy() == pytest.approx(expected.lead.to_numpy())
    assert leads.clear[table.models["routing.merge"] == "mean"].all()


def test_gains_pair_each_model_with_itself(table):
    fewer = table.rows.query("`architecture.channels` != '3'")
    gain = 0.02 * (fewer["architecture.channels"] == "2") + np.random.RandomState(1).normal(0, NOISE, len(fewer))
    gains = findings.gains(table, findings.Table(fewer.assign(cider=fewer.cider + gain)))
    assert list(gains) == ["1ch (4 models)", "2ch (40 models)"]
    for (_, low, high), truth in zip(gains.values(), (0, 0.02), strict=True):
        assert truth - 0.005 < low < truth < high < truth + 0.005


def test_effects_leave_out_a_fixed_choice_and_a_baseline_outside_the_grid(table, tmp_path):
    rows = table.rows.query("`routing.attention` == 'merged'").drop(columns="routing.attention")
    rows = rows.query("`architecture.channels` != '3' or baseline == 'nttud_v2'")
    rows.loc[rows.baseline == "nttud_v2", rows.filter(regex=findings.CHOICES).columns] = None
    rows.to_csv(tmp_path / "table.csv", index=False)
    effects = findings.effects(findings.Table.read(tmp_path / "table.csv"))
    assert "`architecture.channels`: 1 to 2 (20 pairs)" in effects
    assert effects["`routing.merge`: sum to mean (10 pairs)"].value == pytest.approx(0.03, abs=0.003)
    assert not [name for name in effects if "attention" in name or "to 3" in name]
