from datetime import timedelta

import pytest

from nas_altcalc import InputError, load_config, load_space
from nas_altcalc.routing import fingerprint
from nas_altcalc.space.settings import seconds_in
from tests.support import tiny

MINE = "architecture: {channels: 2, hidden_size: 512}\nrouting: {language: ring}\ntraining: {epochs: 30}\n"


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        ("2h", 7200),
        ("1h 30min", 5400),
        ("1.5 Hours", 5400),
        ("01:30:05", 5405),
        ("45s", 45),
        (timedelta(days=2), 172800),
    ],
)
def test_a_time_is_read_as_people_write_it(written, seconds):
    assert seconds_in(load_space(tiny(search={"time": written})).search.time) == seconds


@pytest.mark.parametrize("written", [120, "soon", "0s", "-2h", "2 months", "1:30", True])
def test_a_time_that_could_mean_two_things_or_none_is_refused(written):
    with pytest.raises(InputError, match=r"search\.time: .*(with its unit|above 0)"):
        load_space(tiny(search={"time": written}))


def test_a_time_replaces_only_the_default_of_trials():
    timed = load_space(load_space(tiny()), {"search.time": "1h"})
    assert timed.search.most_trials > 10**6
    assert load_space(timed, {"search.trials": 20}).search.most_trials == 20


def test_a_file_as_a_baseline_gives_its_wiring_and_is_needed_only_once(tmp_path):
    (mine := tmp_path / "My Model.yaml").write_text(MINE)
    (path := tmp_path / "space.yaml").write_text(
        "data: demo\narchitecture: {channels: [1, 2], hidden_size: 8}\nrouting: {language: [per_channel, ring]}\n"
        "search: {baselines: [Up-Down, My Model.yaml], tune: off}\n"
    )
    expected = fingerprint(load_config(mine, {"architecture.hidden_size": 8}))
    space = load_space(path)
    mine.unlink()
    for loaded in (space, load_space(space.resolved()), load_space(space, {"search.trials": 3})):
        assert loaded.search.baselines == ("up_down", "My Model.yaml")
        baseline = loaded.baseline("My Model.yaml")
        assert (fingerprint(baseline), baseline.training.epochs) == (expected, 3)
        assert loaded.distinct.locate(baseline) == {"architecture.channels": 2, "routing.language": "ring"}
    with pytest.raises(InputError, match=r"space\.yaml:4: search\.baselines: Cannot read .*My Model\.yaml"):
        load_space(path)


def test_a_space_is_no_baseline_of_itself(tmp_path):
    (path := tmp_path / "space.yaml").write_text(
        "data: demo\narchitecture: {channels: [1, 2]}\nsearch: {baselines: space.yaml}\n"
    )
    with pytest.raises(InputError, match="one value here, not a choice"):
        load_space(path)


def test_a_config_is_located_at_its_own_sizes_and_settings():
    space = load_space(
        tiny(
            architecture={"hidden_size": [8, 16]},
            routing={"merge": ["mean", "max"], "language": {"hidden": ["per_channel", "from_attention"]}},
            training={"dropout": {"low": 0.1, "high": 0.5}},
        )
    )
    config = load_config(tiny(architecture={"hidden_size": 16}, training={"dropout": 0.123}))
    assert space.distinct.locate(config) == {
        "architecture.hidden_size": 16,
        "routing.merge": "mean",
        "routing.language.hidden": "per_channel",
        "training.dropout": 0.123,
    }
    for outside in ({"training.dropout": 0.6}, {"architecture.hidden_size": 12}, {"training.batch_size": 5}):
        assert space.distinct.locate(load_config(config, outside)) is None
