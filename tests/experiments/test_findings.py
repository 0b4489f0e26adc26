"""The statistics behind docs/findings.md, on tables whose truth is known."""

import numpy as np
import pandas as pd
import pytest

from experiments.routing_table import findings
from nas_altcalc import load_space
from nas_altcalc.routing import DataSizes, count_parameters, fingerprint
from nas_altcalc.runs.candidates import params_of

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
        rows.setdefault(name, [model | row for row in scores])
    path = tmp_path_factory.mktemp("findings") / "table.csv"
    pd.DataFrame([row for model in rows.values() for row in model]).to_csv(path, index=False)
    return findings.Table.read(path)


def test_spreads_and_signals_are_found(table, monkeypatch):
    monkeypatch.setattr(findings, "RESAMPLES", 200)
    models, seeds, _ = findings.spreads(table).values()
    assert seeds.low < NOISE < seeds.high and models.value == pytest.approx(0.016, abs=0.001)
    cider, loss = findings.signals(table, None).values()
    assert cider.low > 0.8 and loss.low < 0 < loss.high


def test_a_gain_is_found_for_each_architecture(table):
    noise = np.random.RandomState(1).normal(0, NOISE, len(table.rows))
    gains = findings.gains(table, findings.Table(table.rows.assign(cider=table.rows.cider + 0.02 + noise)))
    assert len(gains) == 3 and all(0.015 < gain.low < gain.value < gain.high < 0.025 for gain in gains.values())
