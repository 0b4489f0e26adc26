"""The files that come with the package, for a user to start from."""

from pathlib import Path

from nas_altcalc.files import PathLike, write_text
from nas_altcalc.files.outputs import check_output
from nas_altcalc.messages import InputError, suggest
from nas_altcalc.space import config_yaml, load_config
from nas_altcalc.space.presets import PRESETS

_PACKAGE = Path(__file__).parents[1]
_SHIPPED = _PACKAGE / "templates"
_FOLDERS = ("search_spaces", "recipes", "cluster")


def templates() -> dict[str, str]:
    """The text of each, by its name."""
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
    """Write a commented `space.yaml` into `folder`, or else a copy of `template`. Gives the file's path."""
    name, text = "space.yaml", (_SHIPPED / "space.yaml").read_text(encoding="utf-8")
    if template is not None:
        known = templates()
        found = [
            path for path in known if template in (path, path.rpartition(".")[0], Path(path).name, Path(path).stem)
        ]
        if len(found) > 1:
            raise InputError(f"`{template}` could be {' or '.join(found)}. Name one of them.")
        if not found:
            raise InputError(f"`{template}` is not a template. {suggest(template, known)}")
        name, text = Path(found[0]).name, known[found[0]]
    output = check_output(Path(folder, name), "init", [], force=force, content=text)
    write_text(output.path, text)  # with no receipt, since it is there to be edited
    return output.path
