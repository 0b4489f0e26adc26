"""What a program may rely on, as a set of facts. Run in a release's checkout, it prints those that its manual shows."""

import dataclasses
import inspect
import json
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
import typer.main
from pydantic import BaseModel
from typer.testing import CliRunner

import nas_altcalc
from nas_altcalc.cli import app

ROOT = Path(__file__).parents[1]


def signatures():
    for name in nas_altcalc.__all__:
        if inspect.isfunction(function := getattr(nas_altcalc, name)):
            yield from _parameters(name, function)
    yield from _parameters("model.loss", nas_altcalc.build_model({}, 5, 1).loss)


def _parameters(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        default = "a function" if callable(parameter.default) else parameter.default
        position = f" at {place}" if parameter.kind == parameter.POSITIONAL_OR_KEYWORD else ""
        yield f"{name}({parameter.name}) is {'required' if parameter.default is parameter.empty else default}{position}"


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        for place, parameter in enumerate(command.params):
            spellings = parameter.opts if parameter.param_type_name == "option" else [f"argument {place}"]
            yield from (f"{name} {spelling} is {parameter.default}" for spelling in spellings)


def space_keys():
    space = nas_altcalc.load_space({"data": "demo", "training": {"self_critical": True, "scheduled_sampling": True}})

    def leaves(tree, path):
        if isinstance(tree, dict) and tree:
            return [leaf for key, value in tree.items() for leaf in leaves(value, f"{path}.{key}")]
        return [f"{path} is {tree}"]

    return leaves(space.resolved(), "space")


def outputs(work):
    """The JSON keys of the commands, and the fields of what the functions return."""
    stored = shutil.copytree(ROOT / "tests/stored/format-1", work / "stored")
    run, model, config, data = (stored / name for name in ("run", "model", "config.yaml", "data.h5"))
    table, names = ROOT / "experiments/routing_table/flickr8k.csv", [f"{number}.jpg" for number in range(30)]
    (captions := work / "captions.txt").write_text("".join(f"{name}#0\ta dog runs\n" for name in names))
    np.savez(features := work / "features.npz", **{name: np.full((2, 4), n, "f") for n, name in enumerate(names)})
    width = json.loads((model / "model.json").read_text())["feature_size"]
    np.savez(unseen := work / "unseen.npz", one=np.ones((2, width), "f"))
    (results := work / "results.json").write_text(
        json.dumps([{"image_id": f"{n}.jpg", "caption": "a"} for n in (6, 7)])
    )
    commands = {
        "check": [stored / "space.yaml"],
        "describe": [config],
        "prepare": ["--captions", captions, "--features", features, "-o", work / "data.h5"],
        "results": [run],
        "results --epochs": [run],
        "confirm": [run],
        "replay": [table, "--trials", 1, "--repeats", 1, "-o", work / "replay.html"],
        "evaluate": [model, "--split", "val", "--beam", 1],
        "caption": [model, "--features", unseen],
        "score": [results, data, "--split", "test"],
    }
    for command, arguments in commands.items():
        done = CliRunner().invoke(app, [*command.split(), *map(str, arguments), "--json"], catch_exceptions=False)
        yield from _fields(json.loads(done.stdout), f"{command} --json: ")
    returned = {
        "check": nas_altcalc.check(stored / "space.yaml"),
        "describe": nas_altcalc.describe(config),
        "prepare": nas_altcalc.prepare(captions, work / "again.h5", features=features),
        "confirm": nas_altcalc.confirm(run),
        "export": (exported := nas_altcalc.export(run)),
        "replay": nas_altcalc.replay(table, trials=1, repeats=1),
        "train": nas_altcalc.train(config, model),
    }
    for name, result in returned.items():
        yield from _fields(result, f"{name}(): ")
    for name, value in {"load_space(): ": nas_altcalc.load_space(config), "load_config(): ": exported.config}.items():
        yield from (name + field for field in dir(value) if not field.startswith("_") and not hasattr(BaseModel, field))


def _fields(value, path):
    if isinstance(value, list):
        return [field for item in value for field in _fields(item, path)]
    if isinstance(value, dict):
        children = value if "--json" in path else {}
    elif (dataclasses.is_dataclass(value) or isinstance(value, BaseModel | tuple)) and not path.endswith(".config"):
        names = [name for name in dir(value) if not name.startswith("_") and not hasattr(BaseModel, name)]
        children = {name: child for name in names if not callable(child := getattr(value, name))}
    else:
        children = {}
    return [
        field for name, child in children.items() for field in (f"{path}.{name}", *_fields(child, f"{path}.{name}"))
    ]


def surface():
    with tempfile.TemporaryDirectory() as work:
        return {*signatures(), *flags(), *space_keys(), *outputs(Path(work))}


def documented(facts):
    """Arguments, flags and keys are all in the references. A field counts if the manual's code has its names."""
    pages = [ROOT / "README.md", *(page for page in ROOT.glob("docs/*.md") if page.name != "architecture.md")]
    code = re.findall(r"```.*?```|`[^`]+`", "".join(page.read_text() for page in pages), re.DOTALL)
    words = set(re.findall(r"\w+", " ".join(code)))
    return {fact for fact in facts if words >= set(re.findall(r"\w+", fact.partition(": ")[2]))}


if __name__ == "__main__":
    print(*sorted(documented(surface())), sep="\n")
