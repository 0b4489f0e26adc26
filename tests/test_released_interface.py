"""A program written against a release keeps working. `tests/surface.py` wrote the lists in `stored/releases/`."""

import pandas as pd
import pytest

from nas_altcalc import describe, load_space
from nas_altcalc.space.document import parse_assignment
from tests.surface import ROOT, surface

TABLES = ROOT / "experiments" / "routing_table"
# These keys have other defaults, which the changelog must name.
NEW_DEFAULTS = {
    *("architecture.output_scale", "training.dropout", "training.learning_rate", "training.max_words"),
    *("training.output_dropout", "search.match_parameters", "search.objectives", "search.prune_on"),
    *("compare(tuning)", "compare --tuning", "training.cuda_graphs", "training.optimizer", "training.weight_decay"),
}


def test_every_documented_argument_flag_key_and_field_is_still_there():
    then, now = set((ROOT / "tests/stored/releases/ce89fde.txt").read_text().splitlines()), surface()
    assert len(then) > 500
    assert {fact.partition(" is ")[0].removeprefix("space.") for fact in then - now} <= NEW_DEFAULTS
    assert set((ROOT / "tests/stored/releases/f785b41.txt").read_text().splitlines()) - now == set()
    assert all(f"`{key}" in (ROOT / "CHANGELOG.md").read_text() for key in NEW_DEFAULTS)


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
