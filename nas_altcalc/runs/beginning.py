"""Beginning a search in a folder: a new run, or the next start of the one that is there."""

import os
import platform
import shutil
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import optuna
import yaml
from optuna.study import StudyDirection

from nas_altcalc import migrations
from nas_altcalc.files import read_json, replacing, write_json, write_text
from nas_altcalc.messages import InputError, note
from nas_altcalc.runs import format_1, own_classes
from nas_altcalc.runs.candidates import SpaceCandidates
from nas_altcalc.runs.database import open_database, public_url
from nas_altcalc.runs.folder import FORMAT_VERSION, JOURNAL, RECORD, SOURCES, SPACE, Run, open_run
from nas_altcalc.runs.journal import Journal, length_file
from nas_altcalc.runs.revision import needs_revision, revised_trials
from nas_altcalc.runs.sources import EarlierResults, results_in_table, results_of_trials
from nas_altcalc.runs.study import HIDDEN
from nas_altcalc.space import Space, load_space
from nas_altcalc.training.task import Task

_PACKAGES = ("nas-altcalc", "torch", "numpy", "optuna", "ray", "h5py")


def refuse_foreign(path: Path) -> None:
    """A search must not write among files that are not its own."""
    if not (path / RECORD).exists() and any(file.name != SOURCES for file in path.glob("[!.]*")):
        raise InputError(f"{path} is not empty and holds no search. Choose another folder with --out.")


def begin_run(path: Path, space: Space, task: Task) -> Run:
    """Whatever is refused is refused before anything is written."""
    space.resources.refuse_idle_gpus()
    earlier = open_run(path) if (path / RECORD).exists() else None
    if earlier and (former := migrations.former_defaults(earlier.record, space.left_out, space.resolved()["training"])):
        space = load_space(space, former)
    run = Run(path.resolve(), _record(space, task, earlier))
    if earlier and earlier.record["data"]["digest"] != task.digest:
        raise InputError(
            f"{run.path} holds another search: the data in {task.source} is not the data that was searched. "
            "Undo that, or choose another folder with --out."
        )
    revised = earlier is not None and needs_revision(earlier.space, run.space, run.path)
    _copy_sources(run, earlier.earlier_results if earlier else {})

    if earlier and migrations.has_study_in_a_database(earlier.record):
        _fetch_study(earlier, space.search.storage)
    if earlier and run.has_study:
        lacking = earlier.lacks_epochs(earlier.study.trials())
        if revised or lacking:
            run = _revise(earlier, run, reopen=lacking or earlier.space.search.seeds != run.space.search.seeds)
            note(_going_on(run, "The space has changed." if revised else "The ledger has lost epochs."))
    stored = read_json(path / RECORD) if earlier else None  # without what migrations add, as its copy was written
    write_json(path / RECORD, run.record)  # first, since a folder that has files and no record is someone else's
    _copy_space(run, stored)
    _ensure_study(run)
    if earlier and earlier.record["study"] != run.record["study"]:
        optuna.delete_study(study_name=earlier.record["study"], storage=run.storage)
    run.checkpoints.take_in(format_1.trial_checkpoints(run.path, run.trials()))
    return run


def _record(space: Space, task: Task, earlier: Run | None) -> dict[str, Any]:
    resolved, name = space.resolved(), space.settings.name or "search"
    resolved["search"]["trials"] = space.search.most_trials
    if space.search.storage:
        resolved["search"]["storage"] = public_url(space.search.storage)
    if earlier and "sampler" not in space.search.model_fields_set:  # a run keeps the sampler that it began with
        resolved["search"]["sampler"] = earlier.space.search.sampler
    record: dict[str, Any] = (
        earlier.record if earlier else {"study": name, "pick": "estimate", "defaults": "fair", "starts": []}
    )
    return record | {
        "format_version": FORMAT_VERSION,
        "space": resolved,
        "data": {"digest": task.digest, "examples": task.sizes} | task.dimensions._asdict(),
        "metric": task.metric._asdict(),
        "own_classes": own_classes.described(resolved),
        "starts": [*record["starts"], _circumstances()],
    }


def _copy_space(run: Run, stored: dict[str, Any] | None) -> None:
    """For whoever has the folder alone. A copy that was edited since is left as it is."""

    def text(record: dict[str, Any]) -> str:
        heading = "# The space as it was last searched. `search` goes on with it, given this folder as --out.\n"
        return heading + yaml.safe_dump(record["space"], sort_keys=False, allow_unicode=True)

    if not (path := run.path / SPACE).exists() or (stored and path.read_bytes() == text(stored).encode()):
        write_text(path, text(run.record))


def _copy_sources(run: Run, copies: dict[str, EarlierResults]) -> None:
    """A source whose path is gone has moved with the project, if the space now names one of the same name."""
    names = run.space.search.start_from
    moved = {Path(name).name: copy for name, copy in copies.items() if name not in names and not Path(name).exists()}
    new = {name: moved.get(Path(name).name) or _read_source(Path(name), run) for name in names if name not in copies}
    if new:
        write_json(run.path / SOURCES, {name: copy.model_dump() for name, copy in (copies | new).items()})


def _read_source(path: Path, run: Run) -> EarlierResults:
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


def _revise(earlier: Run, run: Run, *, reopen: bool) -> Run:
    """Writes the new study beside the old one. Until the record names it, a crash leaves the run as it was."""
    name = f"{run.record['study'].partition(' #')[0]} #{len(run.record['starts'])}"
    stored, run = run.stored_trials(), Run(run.path, run.record | {"study": name})
    if run.has_study:
        optuna.delete_study(study_name=name, storage=run.storage)
    _ensure_study(run)
    study = run.storage.get_study_id_from_name(name)
    for trial in revised_trials(stored, earlier.candidate_of, run.space, reopen):
        run.storage.create_new_trial(study, trial)

    candidates, tried = SpaceCandidates(run.space), {trial.proposal.identity for trial in run.trials()}
    for identity, baseline in reversed(
        {baseline.identity: baseline for baseline in reversed(candidates.baselines)}.items()
    ):
        if identity not in tried:  # it runs even if the budget is spent
            run.study.add(baseline, candidates)
    return run


def _going_on(run: Run, cause: str) -> str:
    hidden = sum(HIDDEN in trial.system_attrs for trial in run.stored_trials())
    outside = f" {hidden} that it no longer holds {'is' if hidden == 1 else 'are'} hidden." if hidden else ""
    return f"{cause} The run goes on with {len(run.trials())} of its trials.{outside}"


def _fetch_study(earlier: Run, url: str | None) -> None:
    """The database's study is only read, since copies of the folder may name it too."""
    name, journal = earlier.record["study"], earlier.path / JOURNAL
    if url and name in optuna.get_all_study_names(database := open_database(url)):
        with TemporaryDirectory() as scratch, replacing(journal) as replacement:
            fetched = Path(scratch, JOURNAL)
            optuna.copy_study(from_study_name=name, from_storage=database, to_storage=Journal(fetched).as_storage())
            shutil.copyfile(fetched, replacement)
            length_file(journal).unlink(missing_ok=True)
    earlier.trials()  # which refuses if neither has the study


def _ensure_study(run: Run) -> None:
    if run.has_study:
        return
    costs = [StudyDirection.MINIMIZE] * (len(run.space.search.objectives) - 1)  # the score comes first
    directions = [StudyDirection.MAXIMIZE if run.metric.higher_is_better else StudyDirection.MINIMIZE, *costs]
    optuna.create_study(study_name=run.record["study"], storage=run.storage, directions=directions)


def _circumstances() -> dict[str, Any]:
    import torch  # only a search pays for it, not a reader of one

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
