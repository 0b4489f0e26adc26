"""Beginning a search in a folder: a new run, or the next start of the run that is there, perhaps in a changed space."""

import hashlib
import json
import os
import platform
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from nas_altcalc.files.writing import read_json, write_json, write_text
from nas_altcalc.messages import InputError, note
from nas_altcalc.runs import own_classes
from nas_altcalc.runs.earlier_results import EarlierResults, results_in_table, results_of_trials
from nas_altcalc.runs.folder import EARLIER_RESULTS, FORMAT_VERSION, RECORD, SPACE, Run
from nas_altcalc.runs.opening import open_run
from nas_altcalc.runs.study import public_url
from nas_altcalc.space import Space, changed_settings, load_space
from nas_altcalc.space.overlay import value_at
from nas_altcalc.training.task import Task

_PACKAGES = ("nas-altcalc", "torch", "numpy", "optuna", "ray", "h5py")
# No trial depends on these keys. The data is known by its hash.
_FREE = ("name", "data", "search.trials", "search.time", "search.start_from", "search.storage", "resources", "final")
# These decide which trainings belong to the run, but not what any of them is.
_REVISABLE = ("search.seeds", "search.baselines", "search.constraints", "search.tune", "own_baselines")
_EXTENSIBLE = ("routing.rules", "source_hashes")  # an entry may be added or removed, but not changed


def refuse_foreign(path: Path) -> None:
    """Refuse a folder that holds other files than a run's."""
    if not (path / RECORD).exists() and any(file.name != EARLIER_RESULTS for file in path.glob("[!.]*")):
        raise InputError(f"{path} is not empty and holds no search. Choose another folder with --out.")


def begin_run(path: Path, space: Space, task: Task) -> Run:
    """Return the run in `path`, ready to be searched. Whatever is refused is refused before the run is changed."""
    space.resources.refuse_idle_gpus()
    previous = open_run(path) if (path / RECORD).exists() else None
    if previous:
        run = _next_start(previous, space, task)
    else:
        record = {"study": space.settings.name or "search", "pick": "estimate", "revision": "", "starts": []}
        run = Run(path.resolve(), _with_start(record, space, task))
    candidates = run.candidates  # this refuses a space that the data leaves empty
    _copy_earlier_results(run, previous.earlier_results if previous else {})
    if previous:
        previous.write_upgrade(space.search.storage)
    log = run.trial_log  # this refuses a damaged ledger
    _write_record(run)

    # A crash from here on loses nothing: until their locations are recorded, every reader works them out.
    if log.outdated():
        tried = {trial.candidate.identity for trial in log.trials()}
        for baseline in candidates.baselines:
            if baseline.identity not in tried:  # it runs even if the budget is spent
                tried.add(baseline.identity)
                log.add(baseline, candidates.attributes(baseline))
        log.record_locations()
        _note_change(run)
    return run


def _next_start(previous: Run, space: Space, task: Task) -> Run:
    if previous.record["data"]["digest"] != task.digest:
        raise InputError(
            f"{previous.path} holds another search: the data in {task.source} is not the data that was searched. "
            "Undo that, or choose another folder with --out."
        )
    kept = previous.kept_settings(space)
    if kept:
        space = load_space(space, kept)
    record = _with_start(previous.record, space, task)
    if "sampler" not in space.search.model_fields_set:
        record["space"]["search"]["sampler"] = previous.space.search.sampler
    run = replace(previous, record=record)
    if _is_revised(previous, run.space):
        record["revision"] = hashlib.sha256(json.dumps(record["space"]).encode()).hexdigest()[:12]
    return run


def _is_revised(previous: Run, space: Space) -> bool:
    """Return whether the change of space bears on the trials. Refuse a change that would make it another search."""
    before: dict[str, Any] = {"source_hashes": {}} | previous.space.resolved()
    after: dict[str, Any] = {"source_hashes": {}} | space.resolved()
    changes = {key: phrase for key, phrase in changed_settings(before, after).items() if not _is_under(key, _FREE)}
    choices = [*previous.space.choices, *space.choices]

    def is_allowed(key: str) -> bool:
        if _is_under(key, [*_REVISABLE, *choices]) or any(_is_under(choice, [key]) for choice in choices):
            return True
        return _is_under(key, _EXTENSIBLE) and not (_has(before, key) and _has(after, key))

    refused = [phrase for key, phrase in changes.items() if not is_allowed(key)]
    if refused:
        raise InputError(
            f"{previous.path} holds another search: {'; '.join(refused)}. Undo that, or list both values as a choice. "
            "Or choose another folder with --out, where `search.start_from` can learn from this run."
        )
    return bool(changes)


def _is_under(key: str, sections: Sequence[str]) -> bool:
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def _has(tree: dict[str, Any], key: str) -> bool:
    try:
        return value_at(tree, key) is not None
    except KeyError:
        return False


def _note_change(run: Run) -> None:
    visible = len(run.trials())
    hidden = len(run.ledger.trials) - visible
    text = f"The space has changed. The run goes on with {visible} of its trials."
    if hidden:
        text += f" {hidden} that it no longer holds {'is' if hidden == 1 else 'are'} hidden."
    note(text)


def _with_start(record: dict[str, Any], space: Space, task: Task) -> dict[str, Any]:
    """Return the content of run.json after this start."""
    resolved = space.resolved()
    resolved["search"]["trials"] = space.search.most_trials
    if space.search.storage:
        resolved["search"]["storage"] = public_url(space.search.storage)
    return record | {
        "format_version": FORMAT_VERSION,
        "space": resolved,
        "data": {"digest": task.digest, "examples": task.sizes} | task.dimensions._asdict(),
        "metric": task.metric._asdict(),
        "own_classes": own_classes.described(resolved),
        "starts": [*record["starts"], _environment()],
    }


def _environment() -> dict[str, Any]:
    import torch  # only a search pays for this import, and not a reader of the run

    try:
        gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    except RuntimeError:  # torch counts GPUs that it cannot open, as under a driver that is too old
        gpus = []
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "packages": {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES},
        "hardware": {
            "platform": platform.platform(),
            "cpus": os.cpu_count(),
            "cpu_features": torch.backends.cpu.get_cpu_capability(),
            "gpus": gpus,
        },
    }


def _write_record(run: Run) -> None:
    """Write run.json, and then a space file for whoever has only the folder. An edited space file is left alone."""

    def space_text(record: dict[str, Any]) -> str:
        heading = "# The space as it was last searched. `search` goes on with it, given this folder as --out.\n"
        return heading + yaml.safe_dump(record["space"], sort_keys=False, allow_unicode=True)

    record_file, space_file = run.path / RECORD, run.path / SPACE
    is_edited = space_file.exists()
    if is_edited and record_file.exists():
        is_edited = space_file.read_bytes() != space_text(read_json(record_file)).encode()
    write_json(record_file, run.record)
    if not is_edited:
        write_text(space_file, space_text(run.record))


def _copy_earlier_results(run: Run, copies: dict[str, EarlierResults]) -> None:
    """Copy what `search.start_from` names for the first time.

    If a copied path is gone and the space now names one with the same last part, it has moved with the project.
    """
    names = run.space.search.start_from
    moved = {Path(name).name: copy for name, copy in copies.items() if name not in names and not Path(name).exists()}
    new = {name: moved.get(Path(name).name) or _read_results(Path(name), run) for name in names if name not in copies}
    if new:
        write_json(run.path / EARLIER_RESULTS, {name: copy.model_dump() for name, copy in (copies | new).items()})


def _read_results(path: Path, run: Run) -> EarlierResults:
    if path == run.path:
        raise InputError(f"`search.start_from` names {path}, which is this run. Choose another folder with --out.")
    if path.is_dir():
        other = open_run(path)
        results = results_of_trials(other.trials(), other.metric.sign)
    else:
        results = results_in_table(path, run.space)
    if not results.compares_a_choice_of(run.space):
        raise InputError(
            f"{path} has no scores for two values of any choice in this space ({', '.join(run.space.choices)}), "
            "so there is nothing to learn from it. Take it out of `search.start_from`."
        )
    return results
