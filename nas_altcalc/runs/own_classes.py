"""The user's classes that a run names: which file each came from, and what stands in for one that is not there.

The file's path is for messages alone. Nothing is ever imported because a run names it.
"""

import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nas_altcalc.messages import InputError
from nas_altcalc.routing.registry import TASK_PREFIX, Kind, Registered, is_built_in, lookup

Record = dict[str, Any]  # the content of run.json
IMPORTED = "imported_"  # begins the name of a module that `--import` has run
_KEYS: dict[Kind, tuple[str, str]] = {
    "cell": ("architecture", "cell"),
    "merge": ("routing", "merge"),
    "decoder": ("architecture", "decoder"),
}


@dataclass(frozen=True)
class StandIn(Registered):
    """Enough of a class to work out its models' wirings and identities. It cannot be built."""

    source_hash: str = ""


def named_in(space: dict[str, Any]) -> list[tuple[Kind, str]]:
    """Return the user's cells, merges and decoders in a resolved space and in its baselines."""
    named = []
    for wiring in (space, *space.get("own_baselines", ())):
        for kind, (section, key) in _KEYS.items():
            values = wiring.get(section, {}).get(key, [])
            named += [(kind, name) for name in ([values] if isinstance(values, str) else values)]
    return [(kind, name) for kind, name in dict.fromkeys(named) if not is_built_in(kind, name)]


def described(space: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return what run.json keeps under `own_classes`."""
    descriptions = {}
    for kind, name in named_in(space) + tasks_in(space):
        module = lookup(kind, name).module
        file = getattr(sys.modules.get(module.__module__), "__file__", None)  # a notebook has none
        by_option = module.__module__.startswith(IMPORTED)
        descriptions[f"{kind}_{name}"] = {
            "file": file,
            "by_option": by_option,
            "states": getattr(module, "states", None),
        }
    return descriptions


def import_options(record: Record) -> list[str]:
    """Return the `--import` options that the run was searched with, for a command that is suggested to the user."""
    files = (entry["file"] for entry in record.get("own_classes", {}).values() if entry["by_option"])
    return [f"--import={file}" for file in dict.fromkeys(files)]


def tasks_in(space: dict[str, Any]) -> list[tuple[Kind, str]]:
    source = space["data"]
    return [("task", source.removeprefix(TASK_PREFIX))] if source.startswith(TASK_PREFIX) else []


def require(record: Record, run: Path, classes: list[tuple[Kind, str]]) -> None:
    """Refuse if this process lacks one of `classes`, and name its file where the run has recorded that."""
    for kind, name in classes:
        try:
            lookup(kind, name)
        except InputError as error:
            file = _recorded(record, kind, name).get("file")
            if file is None:
                raise InputError(f"This needs the {kind} that {run} was made with, but {error}") from error
            raise InputError(
                f"This needs the {kind} `{name}`, which came from {file} when {run} was searched. Begin the command "
                f"with `nas-altcalc --import {shlex.quote(file)}`, or register the class in Python."
            ) from error


def stand_ins(record: Record) -> list[StandIn]:
    """Return a stand-in for each class that this process lacks, or has in an edited form."""
    hashes, entries = record["space"].get("source_hashes", {}), []
    for kind, name in named_in(record["space"]):
        source_hash = hashes.get(f"{kind}_{name}", "")  # a baseline's class has none
        if not _is_available(kind, name, source_hash):
            states = _recorded(record, kind, name).get("states") or 2
            # With no gain and no parameters, it breaks none of the constraints that the real class kept to.
            members = {"kind": kind, "states": states, "gain": 0, "count_parameters": staticmethod(lambda *_: 0)}
            entries.append(StandIn(name, type(name, (), members), source_hash))
    return entries


def _recorded(record: Record, kind: Kind, name: str) -> dict[str, Any]:
    return record.get("own_classes", {}).get(f"{kind}_{name}", {})


def _is_available(kind: Kind, name: str, source_hash: str) -> bool:
    try:
        return source_hash in ("", lookup(kind, name).source_hash)
    except InputError:
        return False
