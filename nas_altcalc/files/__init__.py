"""Reading files as people save them, and writing files so that none is lost. Nothing here knows of any task.

text, reading, records    from a user's file to text, to a table's rows, and to records with named fields
writing, outputs          atomic writes and locks, and the rule for which files a command may replace
hdf5                      guards for the HDF5 files that hold data
"""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]


def as_paths(paths: Paths | None) -> list[Path]:
    """Return one path, several or none as a list."""
    if isinstance(paths, str | os.PathLike):
        return [Path(paths)]
    return [Path(path) for path in paths or ()]


def files_under(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """List the files with these suffixes at any depth. It follows links, and skips hidden files and folders."""
    files, visited = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        visited.add(Path(parent).resolve())
        folders[:] = [name for name in folders if name[0] != "." and Path(parent, name).resolve() not in visited]
        files += [Path(parent, name) for name in names if name[0] != "."]
    return sorted(file for file in files if file.suffix.lower() in suffixes)
