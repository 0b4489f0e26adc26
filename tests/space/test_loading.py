from pathlib import Path

import pytest

from nas_altcalc import InputError, check, load_config, load_space
from nas_altcalc.space import Options, Range, config_yaml
from nas_altcalc.space.document import parse_assignment

SHIPPED = sorted(Path(__file__).parents[2].glob("search_spaces/*.yaml"))
CLEAN = """\
data: demo  # café
architecture:
  channels: [1, 2]
  joint_lstm: true
routing:
  attention: [per_channel, merged]
  language: [per_channel, merged]
  gates: none
training:
  learning_rate: 0.0001
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8", **overrides):
        (tmp_path / "space.yaml").write_bytes(text.encode(encoding))
        return load_space(tmp_path / "space.yaml", overrides)

    return load


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
def test_shipped_spaces_load_and_survive_being_stored(path):
    space = load_space(path)
    assert check(path).models >= 1
    assert load_space(space.resolved()).resolved() == space.resolved()


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("0.0001", "1e-4"),
        ("0.0001", '"1E-4"'),
        ("0.0001", "[1e-4]"),
        ("0.0001", "{low: 1e-4, high: 1e-4}"),
        ("true", "yes"),
        ("true", "On"),
        ("true", "True"),
        ("gates: none", "gates: off"),
        ("gates: none", "<<: {gates: None}"),
        ("per_channel", "Per-Channel"),
        ("joint_lstm", "Joint-LSTM"),
        ("[1, 2]", "[1, 2, 1, 2.0]"),
        ("[1, 2]", "\n    - 1\n    - 2"),
        ("\n", "\r\n"),
        (" ", "\xa0"),
        ("data:", "---\nsearch:\ndata:"),
        (
            "[per_channel, merged]\n  language: [per_channel, merged]",
            "&rules [per_channel, merged]\n  language: *rules",
        ),
    ],
)
def test_a_file_as_people_type_it_reads_like_a_clean_one(load, clean, typed):
    assert load(CLEAN.replace(clean, typed)).resolved() == load(CLEAN).resolved()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, encoding):
    assert load(CLEAN + "name: café\n", encoding).resolved() == load(CLEAN, name="café").resolved()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("training:\n  epochs: 1\n  epochs: 2", r":4: training.epochs: .*repeated.*line 3"),
        ("architecture:\n  chanels: 2", r":3: architecture.chanels: unknown key. Did you mean `channels`"),
        ("trainig:\n  epochs: 2", r":2: trainig: unknown key. Did you mean `training`"),
        ("routing:\n  epochs: 2", r":3: routing.epochs: .*Move it under `training`"),
        ("routing:\n  language:\n    - merged\n    - circlar", r":5: .*Did you mean `circular`"),
        ("routing:\n  language:\n    hiden: ring", r":4: .*Did you mean `hidden`"),
        ("routing:\n  attention: from_attention", r":3: .*attention layer does not take `from_attention`"),
        ("routing:\n  joint: merged", r":3: .*joint layer does not take `merged`"),
        ("routing:\n  merge: summ", r":3: .*Did you mean `sum`"),
        ("routing:\n  merge: []", r":3: .*empty"),
        ("routing:\n  merge: {low: 1, high: 2}", r":3: routing.merge"),
        ("training:\n  dropout: {low: 0.5, high: 0.1}", r":3: .*reversed"),
        ("training:\n  dropout: {low: 0, high: 0.1, log: true}", r":3: .*above 0"),
        ("training:\n  dropout: {low: 0}", r":3: training.dropout.high: .*missing"),
        ("training:\n  epochs: true", r":3: .*write a number"),
        ("training:\n  epochs: 2.5", r":3: .*integer"),
        ("training:\n  epochs:", r":3: .*missing"),
        ("training:\n  learning_rate: nan", r":3: .*finite"),
        ("training:\n\tepochs: 2", r":3: .*not tabs"),
        ("```", r":2: .*backticks"),
        ("training: 3", r":2: .*Write keys under it"),
        ("search:\n  trials: [1, 2]", r":3: .*only under architecture, routing and training"),
        ("search:\n  baselines: [updown]", r":3: .*Did you mean `up_down`"),
        ("final:\n  architecture:\n    channels: 2", r":4: final.architecture.channels: unknown key"),
        ("resources:\n  gpus_per_trial: 1.5", r":3: .*a whole number"),
        ("preset: nttud_v3", r":2: .*Did you mean `nttud_v"),
        ("format_version: 3", r"Upgrade"),
        ("architecture:\n  channels: 17", r":3: .*16"),
        ("architecture:\n  hidden_size: 1e9", r":3: .*16384"),
        ("name: " + "[" * 5000, r":2: nested deeper"),
        ("name: &a [*a]", r"nested deeper"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)),
            r"aliases",
        ),
        ("#" * 300_000, r"256 KiB"),
        ("name: \0", r"not a text file"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_is_named_with_its_line_and_fix(load, text, message):
    with pytest.raises(InputError, match=rf"space\.yaml.*{message}"):
        load("data: demo\n" + text)


def test_all_mistakes_are_reported_together_in_order(load):
    with pytest.raises(InputError) as raised:
        load("search:\n  trails: 3\nrouting:\n  gates: [a, none]\n  merge: []\n")
    places = [line.split(": ")[0].rpartition("space.yaml")[2] for line in str(raised.value).splitlines()]
    assert places == ["", ":2", ":4", ":5"]  # the first is the missing `data`


@pytest.mark.parametrize("text", ["search: {}", "search:\n  storage:{}", "search:\n  storage:\n    url: {}", "{}: 1"])
def test_a_misplaced_database_url_is_not_repeated(load, text):
    with pytest.raises(InputError) as raised:
        load("data: demo\n" + text.format("postgresql://me:hunter2@host/db"))
    assert "hunter2" not in str(raised.value)


def test_ranges_know_whole_numbers_from_real_ones(load):
    space = load(
        "data: demo\narchitecture:\n  hidden_size: {low: 32, high: 100, step: 32}\n"
        "training:\n  dropout: {low: 0, high: 0.3, step: 0.1}\n  clip_norm: {low: 1, high: 5}\n  seed: [1, 2]"
    )
    assert space.choices["architecture.hidden_size"].values == [32, 64, 96]
    assert space.choices["training.dropout"].values == [0, 0.1, 0.2, 0.3]
    assert space.choices["training.clip_norm"] == Range(1.0, 5.0, False, None)
    assert space.choices["training.seed"] == Options((1, 2))


def test_keys_beside_a_preset_win_at_every_depth():
    training = {"scheduled_sampling": {"limit": 0.5}, "clip_norm": 1}
    config = load_config({"preset": "nttud_v1", "routing": {"language": {"cell": "ring"}}, "training": training})
    assert (config.routing.language.hidden, config.routing.language.cell) == ("circular", "ring")
    assert config.training.scheduled_sampling.model_dump() == {"increase": 0.05, "every": 5, "limit": 0.5}
    assert (config.training.clip_norm, config.training.clip_value, config.training.epochs) == (1, None, 30)


def test_set_overrides_a_key_or_a_choice(load):
    overrides = dict(map(parse_assignment, ["training.epochs=30", "routing.language.cell=[ring, merged]"]))
    space = load(CLEAN, **overrides)
    assert space.settings.training.epochs == 30
    assert space.choices["routing.language.hidden"].values == ("per_channel", "merged")
    assert space.choices["routing.language.cell"].values == ("ring", "merged")
    with pytest.raises(InputError, match=r"--set: training\.epoch: unknown key"):
        load(CLEAN, **{"training.epoch": 3})


def test_data_is_relative_to_the_file(load, tmp_path):
    assert load("data: ../d é/x.h5").settings.data == str(tmp_path.parent / "d é/x.h5")


@pytest.mark.parametrize("name", ["1e5", "yes", "null", "a: b # c", "010"])
def test_a_written_config_reads_back_the_same(name, tmp_path):
    config = load_config({"preset": "nttud_v1", "name": name, "training": {"learning_rate": 1e-5}})
    (tmp_path / "config.yaml").write_text(config_yaml(config))
    assert load_config(tmp_path / "config.yaml") == config


def test_a_config_holds_no_choice():
    with pytest.raises(InputError, match=r"architecture\.channels: .*not a choice"):
        load_config({"architecture": {"channels": [1, 2]}})


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        *(("010", 10), ("1e5", 1e5), ("TRUE", True), ("~", None), ("%YAML 1.1\n---\n010", 10)),
        *((text, text) for text in ("no", "2024-01-31", "2024_01", "0x1f", "12:30", "9" * 5000)),
        ("{rates:[0.5], 007: !!int x}", {"rates": [0.5], "007": "x"}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_values_are_read_as_people_mean_them(typed, value):
    assert repr(parse_assignment(f"key={typed}")[1]) == repr(value)


def test_a_written_number_is_one_to_older_yaml_readers_too():
    assert "learning_rate: 1.0e-05\n" in config_yaml(load_config({"training.learning_rate": 1e-5}))
