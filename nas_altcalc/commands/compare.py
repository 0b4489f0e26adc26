"""`compare`: a verdict on configs of one's own, with no search."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nas_altcalc.commands.data_sets import on_each, written
from nas_altcalc.commands.judging import Judging
from nas_altcalc.errors import InputError
from nas_altcalc.executors.ray.joining import refuse_job_copy
from nas_altcalc.files import PathLike, claiming
from nas_altcalc.routing import Config
from nas_altcalc.runs import Candidate, Run, open_run
from nas_altcalc.runs.beginning import begin_run, refuse_foreign
from nas_altcalc.runs.folder import RECORD, quiet_optuna
from nas_altcalc.space import ConfigSource, Overrides, load_config, load_space
from nas_altcalc.space.loading import keys_left_out
from nas_altcalc.tasks import open_task
from nas_altcalc.verdict.cost import Cost
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.verdict.outside import judge_tables
from nas_altcalc.verdict.questions import LEFT_TO_COMPARE, Effort, Question, comparison
from nas_altcalc.verdict.result import Verdict
from nas_altcalc.verdict.trainings import Trainings

_TABLES = (".csv", ".tsv", ".xlsx", ".parquet")


def compare(
    configs: Sequence[ConfigSource],
    out: PathLike | None = None,
    *,
    seeds: int | None = None,
    tuning: int | None = None,
    overrides: Overrides = None,
    dry_run: bool = False,
    data: PathLike | Sequence[PathLike] | None = None,
    higher_is_better: bool | None = None,
    force: bool = False,
    address: str | None = None,
    wait: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Verdict | Cost:
    """Test the first of `configs` against the others, each with `overrides`.

    `out` is a new folder, or any run on the same data, whose trainings and looks then count.
    What a config writes is obeyed. A hidden size that it leaves out is matched to the first config's parameters, and
    a recipe that it leaves out is chosen in `tuning` trainings. With `dry_run` it gives the cost instead.
    Several `data` give a verdict on each, in a folder of its own under `out`, and one over all.

    With `higher_is_better`, `configs` are tables of any systems' scores, and `out` gets the verdict's files.
    """
    if isinstance(configs, str | Path | Mapping) or len(configs) < 2:
        raise InputError("Give two configs or more: the one to be judged, then those to compare it with.")
    if higher_is_better is not None or any(Path(str(one)).suffix.lower() in _TABLES for one in configs):
        if higher_is_better is None:
            raise InputError("Say which way these scores are better, with --higher-is-better or --lower-is-better.")
        if any(given is not None for given in (seeds, tuning, data, address)) or overrides or dry_run:
            raise InputError("Tables of scores are judged as they are. Give no option but their direction and --out.")
        verdict = judge_tables(paths := [Path(str(table)) for table in configs], higher_is_better)
        return written(verdict, "verdict", Path(out), paths, force) if out else verdict
    if not (data is None or isinstance(data, str | os.PathLike)):
        options: dict[str, Any] = {"seeds": seeds, "tuning": tuning, "overrides": overrides, "address": address}
        on_one: Callable[..., Verdict | Cost] = partial(compare, configs, **options, wait=wait, progress=progress)
        if len(data) < 2:
            return on_one(out, data=next(iter(data), None), dry_run=dry_run)
        folder = default_folder(list(_named(configs, overrides))) if out is None else Path(out)
        return on_each(on_one, data, folder, dry_run, force, progress)
    effort = Effort(seeds, tuning)
    effort.check()
    named = _named(configs, overrides)
    left_out = [keys_left_out(config, overrides, LEFT_TO_COMPARE) for config in configs]
    folder = default_folder(list(named)) if out is None else Path(out)
    refuse_foreign(folder)
    refuse_job_copy(folder)
    source = str(data) if data else _common_data(named)
    with ExitStack() as stack:
        if (folder / RECORD).exists():
            run = open_run(folder)
        else:
            folder = Path(stack.enter_context(TemporaryDirectory())) if dry_run else folder
            run = _begin(folder, configs[0], {**(overrides or {}), "data": source}, named)

        def ask(trainings: Trainings, looks: Looks) -> Question:
            return comparison(run, looks, effort, named, left_out)

        moved = None if source == run.space.settings.data else source  # the word `demo` is no path to resolve
        return Judging(run, moved, address, wait, progress).answer(ask, dry_run)


def default_folder(names: list[str]) -> Path:
    return Path("runs", re.sub(r"[^\w.-]+", "-", "-vs-".join(names)).strip("-.")[:100])


def _named(sources: Sequence[ConfigSource], overrides: Overrides) -> dict[str, Config]:
    """By the file's name, or by its path where names repeat. Exports of one run all have that run's `name`."""
    configs = [load_config(source, overrides) for source in sources]
    places = [
        str(source) if isinstance(source, str | Path) else f"config {n}" for n, source in enumerate(sources, start=1)
    ]
    names = [
        Path(source).stem if isinstance(source, str | Path) else config.name or place
        for source, config, place in zip(sources, configs, places, strict=True)
    ]
    keys = [Candidate.of(config).key for config in configs]
    for index, key in enumerate(keys):
        if (first := keys.index(key)) < index:
            raise InputError(
                f"{places[first]} and {places[index]} are the same model with the same training settings. Give it once."
            )
    return dict(zip(names if len(set(names)) == len(names) else places, configs, strict=True))


def _common_data(configs: dict[str, Config]) -> str | None:
    sources = list({config.data: None for config in configs.values() if config.data})
    if len(sources) > 1 and len({open_task(source).digest for source in sources}) > 1:
        raise InputError(f"The configs name different data: {' and '.join(sources)}. Choose one for all with --data.")
    return sources[0] if sources else None


def _begin(folder: Path, first: ConfigSource, overrides: dict[str, Any], configs: dict[str, Config]) -> Run:
    """A run without trials. Its space is the first config, which may say what `resources` a training takes."""
    is_preset = isinstance(first, str) and not Path(first).is_file()
    space = load_space({"preset": first} if is_preset else first, overrides | {"search.baselines": []})
    task = open_task(space.settings.data or "")
    task.check(configs.values())
    with claiming(folder, "search"), quiet_optuna():
        return begin_run(folder, space, task)
