"""Paths as the public functions take them, and the files in a user's folder."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]


def as_paths(paths: Paths | None) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths or ()]


def files_under(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """At any depth, through links, and without the hidden files that file managers and notebooks leave."""
    files, visited = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        visited.add(Path(parent).resolve())
        folders[:] = [name for name in folders if name[0] != "." and Path(parent, name).resolve() not in visited]
        files += [Path(parent, name) for name in names if name[0] != "."]
    return sorted(file for file in files if file.suffix.lower() in suffixes)
