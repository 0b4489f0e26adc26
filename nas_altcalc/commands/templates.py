"""`init`, and the files that come with the package for a user to start from."""

from pathlib import Path

from nas_altcalc.files import PathLike
from nas_altcalc.files.outputs import check_output
from nas_altcalc.files.writing import write_text
from nas_altcalc.messages import InputError, did_you_mean
from nas_altcalc.space import config_yaml, load_config
from nas_altcalc.space.presets import PRESETS

_PACKAGE = Path(__file__).parents[1]
_SHIPPED = _PACKAGE / "templates"
_FOLDERS = ("search_spaces", "recipes", "cluster")


def templates() -> dict[str, str]:
    """Return the text of each template, by its name."""
    root = _SHIPPED if (_SHIPPED / _FOLDERS[0]).is_dir() else _PACKAGE.parent  # a wheel, or else a checkout
    shipped = {
        f"{folder}/{file.name}": file.read_text(encoding="utf-8")
        for folder in _FOLDERS
        for file in sorted((root / folder).iterdir())
        if file.is_file()
    }
    presets = {
        f"presets/{name}.yaml": f"# `preset: {name}`, with its settings written out.\n{config_yaml(load_config(name))}"
        for name in PRESETS
    }
    return shipped | presets


def init(folder: PathLike = ".", *, template: str | None = None, force: bool = False) -> Path:
    """Write a commented `space.yaml` into `folder`, or else a copy of `template`. Return the file's path."""
    if template is None:
        name, text = "space.yaml", (_SHIPPED / "space.yaml").read_text(encoding="utf-8")
    else:
        name, text = _find_template(template)
    output = check_output(Path(folder, name), "init", [], force=force, content=text)
    write_text(output.path, text)  # with no receipt, since it is there to be edited
    return output.path


def _find_template(wanted: str) -> tuple[str, str]:
    """Return a template's file name and text. It may be named without its folder or its suffix."""
    known = templates()
    found = [path for path in known if wanted in (path, path.rpartition(".")[0], Path(path).name, Path(path).stem)]
    if len(found) > 1:
        raise InputError(f"`{wanted}` could be {' or '.join(found)}. Name one of them.")
    if not found:
        raise InputError(f"`{wanted}` is not a template. {did_you_mean(wanted, known)}")
    return Path(found[0]).name, known[found[0]]
