"""`init`, the files that come with the package, and the examples in --help."""

import json
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from nas_altcalc import InputError, check, describe, init
from nas_altcalc.cli import app
from nas_altcalc.commands.templates import templates

ROOT = Path(__file__).parents[2]
SIZES = ["--vocab-size", "100", "--feature-size", "8"]


def test_the_starter_space_is_valid_and_an_edited_one_is_never_replaced(tmp_path):
    path = init(tmp_path / "new folder")
    assert check(path).models > 8 and init(path.parent) == path
    path.write_text("data: mine.h5")
    with pytest.raises(InputError, match=r"exists and .* --force"):
        init(path.parent)
    assert path.read_text() == "data: mine.h5"


def test_templates_are_listed_and_copied_by_any_name_that_tells_them_apart(tmp_path):
    listed = CliRunner().invoke(app, ["init", "--list"]).stdout
    assert all(name in listed for name in ("cluster/search.sbatch", "recipes/ntt.yaml", "presets/ntt.yaml"))
    assert init(tmp_path, template="search.sbatch").read_text() == (ROOT / "cluster/search.sbatch").read_text()
    sizes = {"vocab_size": 100, "feature_size": 8}
    assert describe(init(tmp_path, template="presets/ntt"), **sizes).svg == describe("ntt", **sizes).svg
    with pytest.raises(InputError, match=r"could be recipes/ntt\.yaml or presets/ntt\.yaml"):
        init(tmp_path, template="ntt")
    with pytest.raises(InputError, match="not a template"):
        init(tmp_path, template="../space.yaml")


def test_the_wheel_holds_every_template(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path)
    code = "from nas_altcalc.commands import templates as t; t.init(); print(json.dumps([t.__file__, t.templates()]))"
    path, found = json.loads(subprocess.check_output([sys.executable, "-c", f"import json; {code}"], cwd=tmp_path))
    assert Path(path).is_relative_to(tmp_path.resolve()) and found == templates()


def test_the_help_leads_with_the_usual_steps():
    text = CliRunner().invoke(app, ["--help"]).stdout
    listed = re.findall(r"^│ (\w+) ", text, re.MULTILINE)
    assert listed[:7] == ["init", "prepare", "search", "dashboard", "confirm", "export", "train"]
    assert sorted(listed) == sorted(get_command(app).commands)


def test_every_help_ends_with_an_example_that_parses():
    assert "Example: nas-altcalc init" in CliRunner().invoke(app, ["--help"]).stdout
    for name, command in get_command(app).commands.items():
        first, *arguments = shlex.split(command.epilog.removeprefix("Example: nas-altcalc "))
        assert first == name and any(command.make_context(name, arguments).params.values())
        assert f"nas-altcalc {name} " in CliRunner().invoke(app, [name, "--help"]).stdout.partition("Example:")[2]


@pytest.mark.parametrize("arguments", [["--help"], ["check", "space.yaml"], ["describe", "up_down", *SIZES]])
def test_the_quick_commands_import_no_large_library(arguments, tmp_path):
    init(tmp_path)
    command = [sys.executable, "-X", "importtime", "-m", "nas_altcalc", *arguments]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in modules and not modules & {"torch", "ray", "optuna", "pandas"}
