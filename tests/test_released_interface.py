"""A program written against a release keeps working. `tests/surface.py` wrote the lists in `stored/releases/`."""

import pandas as pd
import pytest

from nas_altcalc import describe, load_space
from nas_altcalc.space.document import parse_assignment
from tests.surface import ROOT, surface

TABLES = ROOT / "experiments" / "routing_table"
# Since each release, these keys have got other defaults, which the changelog must name.
SINCE_0_2 = {"training.optimizer", "training.weight_decay", "search.tune"}
NEW_DEFAULTS = {
    "0.3.0": set(),
    "f785b41": SINCE_0_2,
    "ce89fde": {
        *("architecture.output_scale", "training.dropout", "training.learning_rate", "training.max_words"),
        *("training.output_dropout", "search.match_parameters", "search.objectives", "search.prune_on"),
        *("compare(tuning)", "compare --tuning", "training.cuda_graphs", *SINCE_0_2),
    },
}
# A release's results had these attributes, but its docs showed them only as keys of JSON, which stay.
UNDOCUMENTED = {"confirm(): .winner.cider", "confirm(): .comparisons.cider"}
UNDOCUMENTED |= {"export(): .trial.epochs.cider", "train(): .best.cider", "train(): .epochs.cider"}


def test_every_documented_argument_flag_key_and_field_is_still_there():
    now, changelog = surface(), (ROOT / "CHANGELOG.md").read_text()
    for release, changed in NEW_DEFAULTS.items():
        then = set((ROOT / f"tests/stored/releases/{release}.txt").read_text().splitlines())
        assert len(then) > 500
        assert {fact.partition(" is ")[0].removeprefix("space.") for fact in then - now - UNDOCUMENTED} <= changed
        assert all(f"`{key}" in changelog for key in changed)


@pytest.mark.parametrize(("space", "table"), [("table", "flickr8k"), ("no_output_dropout",) * 2, ("sizes",) * 2])
def test_the_tables_models_keep_their_fingerprints(space, table):
    loaded = load_space(TABLES / f"{space}.yaml")
    rows = pd.read_csv(TABLES / f"{table}.csv", dtype=str).drop_duplicates("fingerprint").to_dict("records")
    assert len(rows) >= 5
    for row in rows:
        if pd.isna(row[next(iter(loaded.choices))]):
            config = loaded.baseline(row["baseline"])
        else:
            config = loaded.config(dict(parse_assignment(f"{key}={row[key]}") for key in loaded.choices))
        described = describe(config, vocab_size=2273, feature_size=384)
        assert (described.fingerprint, described.parameters) == (row["fingerprint"], int(row["parameters"]))
