"""A program written against a release keeps working. `tests/surface.py` wrote the lists in `stored/releases/`."""

from pathlib import Path

import pandas as pd
import pytest

from nas_altcalc import describe, load_space
from nas_altcalc.space.document import parse_assignment
from tests.surface import ROOT, surface

TABLES = ROOT / "experiments" / "routing_table"
# These defaults are None, for the data file's tokeniser. That is `builtin` in every file that the release could write.
FOLLOW_THE_DATA = {
    f"{command}{option} is builtin" for command in ("evaluate", "score") for option in ("(tokenizer)", " --tokenizer")
}
# A run keeps the defaults that it began with.
FOR_NEW_RUNS = {
    "space.search.sampler is tpe",
    "space.search.match_parameters is None",
    "space.training.output_dropout is paper",
    "space.training.max_words is 16",
    "space.final.training.output_dropout is paper",
}


def test_every_released_argument_flag_key_and_field_is_still_there():
    now = surface()
    for release in Path(__file__).parent.glob("stored/releases/*.txt"):
        then = set(release.read_text().splitlines())
        assert len(then) > 500
        assert not then - now - FOLLOW_THE_DATA - FOR_NEW_RUNS, release.stem
    assert {line.replace("builtin", "None") for line in FOLLOW_THE_DATA} <= now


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
