"""Starting or resuming a search."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nas_altcalc.data import Dataset, open_dataset
from nas_altcalc.files import PathLike, claiming
from nas_altcalc.space import Overrides, Space, SpaceSource, load_space
from nas_altcalc.space.settings import Resources
from nas_altcalc.training.validation import Validation
from nas_altcalc.tuning.embedded_ray import embedded_ray
from nas_altcalc.tuning.jobs import JobSource
from nas_altcalc.tuning.proposals import Proposer
from nas_altcalc.tuning.run_folder import Run, begin_run, refuse_foreign
from nas_altcalc.tuning.searching import Progress, StudyDriver


def search(
    space: SpaceSource,
    out: PathLike | None = None,
    *,
    trials: int | None = None,
    overrides: Overrides = None,
    progress: Callable[[Progress], None] | None = None,
) -> Path:
    """Search `space`, or resume the run in `out`, up to a total of `trials`. Gives the run folder."""
    space = load_space(space, {**(overrides or {}), **({} if trials is None else {"search.trials": trials})})
    proposer = Proposer(space)
    dataset = open_dataset(space.settings.data or "")
    Validation(dataset, None)  # what would fail every trial is better said before the first
    folder = default_folder(space) if out is None else Path(out)
    refuse_foreign(folder)
    with claiming(folder, "search"), _quiet_optuna():
        run = begin_run(folder, space, dataset)
        _drive(run, dataset, StudyDriver(run, proposer, progress or (lambda _: None)))
    return folder


def default_folder(space: Space) -> Path:
    return Path("runs", re.sub(r"[^\w.-]+", "-", space.settings.name or "").strip("-.") or "search")


def run_on_ray(
    source: JobSource,
    resources: Resources,
    dataset: Dataset,
    folder: Path,
    *,
    address: str | None = None,
    wait: bool = False,
) -> None:
    """Run all of `source`'s jobs, whose checkpoints lie under `folder`. Deleting those is up to `source`."""
    with embedded_ray():
        from nas_altcalc.tuning.scheduling import run_jobs  # imports Ray, which must see the guards first

        run_jobs(source, resources)


def _drive(run: Run, dataset: Dataset, driver: StudyDriver) -> None:
    if not driver.has_work():
        return
    try:
        run_on_ray(driver, run.space.resources, dataset, run.path)
    finally:
        driver.requeue_running()


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    logger = logging.getLogger("optuna")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)
