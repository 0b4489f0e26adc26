import inspect
from unittest.mock import create_autospec

import pytest
import typer.main
from typer.testing import CliRunner

import nas_altcalc
from nas_altcalc import InputError, prepare_pairs
from nas_altcalc.cli import app


def run(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False)


@pytest.mark.parametrize(("name", "command"), typer.main.get_command(app).commands.items())
def test_no_command_drops_a_repeated_option(name, command):
    for option in command.params:
        if option.param_type_name == "option" and not (option.is_flag or option.multiple):
            with pytest.raises(InputError, match=f"^{option.opts[0]} is given 2 times"):
                run(name, option.opts[-1], "1", f"{option.opts[0]}=2")


@pytest.mark.parametrize(
    "line",
    [
        "search space.yaml --set training.batch_size=1 --set Training.batch-size=2",
        "search space.yaml --set training.epochs=1 --set training={}",
        "search space.yaml --trials 1 --set search.trials=2",
        "search space.yaml --time 1h --set search.time=2h",
        "plan space.yaml --trials 1 --set search.trials=2",
        "train up_down -o model --data a.h5 --set data=b.h5",
        "compare up_down ntt --data a.h5 --set data=b.h5",
        "prepare --captions a.json -o a.h5 --hold-out zebra=horse --hold-out zebra=cow",
    ],
)
def test_a_setting_is_given_once(line):
    with pytest.raises(InputError, match=r"Keep one|Give it first"):
        run(*line.split())


@pytest.mark.parametrize("url", ["postgresql://me:s3cret@127.0.0.1/db", "postgresql://me@127.0.0.1/db?password=s3cret"])
@pytest.mark.parametrize(
    "typed",
    [
        "--set search.storage:{}",
        "--set search.storage {}",
        "--set search.storge={}",
        "--set data={}",
        "--set {}",
        "--trials {}",
        "--storage={}",
        "search.storage={}",
    ],
)
def test_a_misplaced_password_is_not_repeated(typed, url):
    with pytest.raises(InputError, match="holds a password") as refusal:
        run("search", "space.yaml", *typed.format(url).split())
    assert "s3cret" not in str(refusal.value)


def test_a_password_in_its_place_is_taken():
    with pytest.raises(InputError, match=r"Cannot read missing\.yaml"):
        run("search", "missing.yaml", "--set", "search.storage=postgresql://me:s3cret@127.0.0.1/db")


class Called(Exception):
    pass


@pytest.mark.parametrize(
    "function", ["prepare", "prepare_pairs", "confirm", "compare", "ablate", "replay", "evaluate", "caption", "score"]
)
def test_every_option_reaches_the_python_function(function, monkeypatch):
    """These commands pass their options on by name, which no type checker sees."""
    name = function.removesuffix("_pairs")
    parameters = typer.main.get_command(app).commands[name].params
    if name == "prepare":
        accepted = inspect.signature(getattr(nas_altcalc, function)).parameters
        either = {*inspect.signature(nas_altcalc.prepare).parameters, *inspect.signature(prepare_pairs).parameters}
        assert {parameter.name for parameter in parameters} - either == {"as_json"}
        parameters = [parameter for parameter in parameters if parameter.name in accepted]
    stand_in = create_autospec(getattr(nas_altcalc, function), side_effect=Called)
    monkeypatch.setattr(nas_altcalc, function, stand_in)
    words, expected = [], {}
    for number, parameter in enumerate(parameters, start=100):
        if parameter.name in ("as_json", "assignments", "hold_out", "paths", "higher", "lower"):
            words += ["model"] if parameter.name == "paths" else []
        elif getattr(parameter, "is_flag", False):
            words.append(parameter.opts[0])
            expected[parameter.name] = "True"
        else:
            words += [parameter.opts[0], str(number)] if parameter.param_type_name == "option" else [str(number)]
            expected[parameter.name] = str(number)
    with pytest.raises(Called):
        run(name, *words)
    assert len(expected) > 5
    for key, value in expected.items():
        assert value in str(stand_in.call_args.kwargs[key])


@pytest.mark.parametrize("name", ["search", "plan"])
def test_trials_sets_the_key_of_the_space(name, tmp_path, monkeypatch):
    stand_in = create_autospec(getattr(nas_altcalc, name), side_effect=Called)
    monkeypatch.setattr(nas_altcalc, name, stand_in)
    with pytest.raises(Called):
        run(name, str(nas_altcalc.init(tmp_path)), "--trials", "37")
    assert stand_in.call_args.args[0].search.trials == 37
