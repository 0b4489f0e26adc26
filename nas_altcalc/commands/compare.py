"""`compare`: a verdict on given configs, or on other programs' scores, with no search."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nas_altcalc.commands.judging import DataSets, answer, with_files
from nas_altcalc.executors.ray.joining import refuse_job_copy
from nas_altcalc.files import PathLike
from nas_altcalc.files.writing import claiming
from nas_altcalc.messages import InputError
from nas_altcalc.routing import Config, DataSizes
from nas_altcalc.routing.config import plain_word
from nas_altcalc.runs import Candidate, open_run
from nas_altcalc.runs.beginning import begin_run, refuse_foreign
from nas_altcalc.runs.folder import RECORD
from nas_altcalc.space import ConfigSource, Overrides, Space, load_config
from nas_altcalc.space.loading import keys_left_out, load_configs, read_space
from nas_altcalc.space.presets import PRESETS
from nas_altcalc.space.recipes import RATE, SCALE, BuiltInRanges
from nas_altcalc.tasks import open_task
from nas_altcalc.training.records import Metric
from nas_altcalc.verdict.cost import Cost
from nas_altcalc.verdict.judge import judge_systems
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.verdict.models import changed, sized_like
from nas_altcalc.verdict.questions import Effort, Question, compared_models, comparison
from nas_altcalc.verdict.result import Verdict
from nas_altcalc.verdict.score_tables import aligned, read_scores
from nas_altcalc.verdict.trainings import Trainings

_TABLES = {".csv", ".tsv", ".xlsx", ".parquet", ".jsonl", ".npy"}
_NO_BASELINES: dict[str, Any] = {"search.baselines": []}
_DIRECTION = "which way is better, with --higher-is-better or --lower-is-better"


def compare(
    configs: Sequence[Any] | Mapping[str, Any],
    out: PathLike | None = None,
    *,
    seeds: int | None = None,
    tuning: int | None = None,
    overrides: Overrides = None,
    dry_run: bool = False,
    data: PathLike | Sequence[PathLike] | None = None,
    higher_is_better: bool | None = None,
    seed_column: str | None = None,
    example_column: str | None = None,
    score_column: str | None = None,
    encoding: str | None = None,
    force: bool = False,
    address: str | None = None,
    wait: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Verdict | Cost:
    """Test the first of `configs` against the others, each with `overrides`.

    `out` is a new folder, or any run on the same data, whose trainings and looks then count.
    What a config writes is obeyed. A hidden size that it leaves out is matched to the first config's parameters, and
    a recipe that it leaves out is chosen in `tuning` trainings. A preset's name stands for its wiring alone.
    With `dry_run` it returns the cost instead.
    Several `data` give a verdict on each, in a folder of its own under `out`, and one over all.

    With `higher_is_better`, `configs` are any systems' scores: files, DataFrames or arrays [seeds, examples], in a
    list or by their names. `out` then gets the verdict's files.
    """
    if isinstance(configs, str | Path) or len(configs) < 2:
        raise InputError("Give two configs or more: the one to be judged, then those to compare it with.")
    reading = {
        "seed_column": seed_column,
        "example_column": example_column,
        "score_column": score_column,
        "encoding": encoding,
    }
    if higher_is_better is not None:
        if any(given is not None for given in (seeds, tuning, data, address)) or overrides or dry_run:
            raise InputError("Tables of scores are judged as they are, so give no option that is about training.")
        return _compare_scores(configs, higher_is_better, reading, out, force)
    if any(reading.values()) or any(map(_is_table, configs.values() if isinstance(configs, Mapping) else configs)):
        raise InputError(f"For a table of scores, say {_DIRECTION}.")
    if isinstance(configs, Mapping):
        raise InputError("Give two configs or more, in a list: the one to be judged, then those to compare it with.")
    named = _load_named(configs, overrides)
    folder = _default_folder(list(named)) if out is None else Path(out)
    if not (data is None or isinstance(data, str | os.PathLike)):
        options: dict[str, Any] = {"seeds": seeds, "tuning": tuning, "overrides": overrides, "address": address}
        compare_on: Callable[..., Verdict | Cost] = partial(compare, configs, **options, wait=wait, progress=progress)
        if len(data) < 2:
            return compare_on(out, data=next(iter(data), None), dry_run=dry_run)
        return DataSets.of(data).answer(compare_on, folder, dry_run, force, progress)

    effort = Effort(seeds, tuning)
    refuse_foreign(folder)
    refuse_job_copy(folder)
    run = open_run(folder) if (folder / RECORD).exists() else None
    source = str(data or "") or _common_data(named) or (run.space.settings.data if run else None)
    # This config's space becomes that of a new run, and may say what `resources` a training takes.
    base = _base_index(configs, named)
    space = read_space({} if base is None else configs[base], {**(overrides or {}), "data": source} | _NO_BASELINES)
    task = open_task(space.settings.data or "")
    ranges = (run.space if run else space).search.ranges
    resolved = _resolve_presets(configs, named, overrides, space, ranges, task.dimensions)
    left_out = [keys_left_out({} if _is_preset(config) else config, overrides) for config in configs]
    models = compared_models(resolved, left_out, ranges, task.dimensions)
    task.check(model.config for model in models)
    is_recipe_open = any(not keys.isdisjoint(ranges.keys) for keys in left_out[1:])

    def ask(trainings: Trainings, looks: Looks) -> Question:
        return comparison(trainings.run, looks, effort, models, is_recipe_open)

    with ExitStack() as stack:
        if run is None:
            if dry_run:
                folder = Path(stack.enter_context(TemporaryDirectory()))
            with claiming(folder, "search"):
                run = begin_run(folder, space, task)
        moved = None if source == run.space.settings.data else source  # the word `demo` is no path to resolve
        return answer(run, ask, dry_run, moved, address, wait, progress)


def _compare_scores(
    sources: Sequence[Any] | Mapping[str, Any],
    higher_is_better: bool,
    reading: dict[str, str | None],
    out: PathLike | None,
    force: bool,
) -> Verdict:
    if isinstance(sources, Mapping):
        names, given = [str(name) for name in sources], list(sources.values())
    else:
        names, given = _names(sources, "system", [None] * len(sources)), list(sources)
    if len(set(names)) < len(names):
        raise InputError("A table is given twice. Give each once.")
    labels = [None if _is_path(source) else name for name, source in zip(names, given, strict=True)]
    tables = aligned([read_scores(source, label, **reading) for source, label in zip(given, labels, strict=True)])
    systems = {}
    for name, table in zip(names, tables, strict=True):
        seeds = list(range(len(table.scores)))
        if table.seeds and all(seed.isdecimal() for seed in table.seeds):
            seeds = [int(seed) for seed in table.seeds]
        systems[name] = seeds, table.scores
    verdict = judge_systems(systems, Metric(tables[0].metric or "score", higher_is_better, "examples"))
    if out is None:
        return verdict
    # Files that were made from other scores are not replaced. A table in memory is known by its content.
    origins = [
        str(Path(source).resolve()) if _is_path(source) else hashlib.sha256(table.scores.tobytes()).hexdigest()
        for source, table in zip(given, tables, strict=True)
    ]
    return with_files(verdict, "verdict", Path(out), origins, force)


def _default_folder(names: list[str]) -> Path:
    return Path("runs", re.sub(r"[^\w.-]+", "-", "-vs-".join(names)).strip("-.")[:100])


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_table(source: Any) -> bool:
    if _is_path(source):
        return not _TABLES.isdisjoint(suffix.lower() for suffix in Path(source).suffixes[-2:])
    return hasattr(source, "shape")  # an array or a DataFrame


def _is_preset(source: ConfigSource) -> bool:
    return isinstance(source, str) and plain_word(source) in PRESETS and not Path(source).is_file()


def _names(sources: Sequence[Any], noun: str, written_names: Sequence[str | None]) -> list[str]:
    """Name each file by its stem, or by its path if stems repeat. Anything else goes by its `name`, or its number.

    A file's `name` is not used, since all the configs that are exported from one run have the same.
    """
    short, full = [], []
    for number, (source, written) in enumerate(zip(sources, written_names, strict=True), start=1):
        if _is_path(source):
            short.append(Path(source).stem)
            full.append(str(source))
        else:
            short.append(written or f"{noun} {number}")
            full.append(f"{noun} {number}")
    return short if len(set(short)) == len(short) else full


def _load_named(sources: Sequence[ConfigSource], overrides: Overrides) -> dict[str, Config]:
    try:
        configs = load_configs(sources, overrides)
    except InputError as error:
        files = [Path(str(source)) for source in sources if _is_path(source)]
        if any(file.is_file() and file.suffix.lower() not in (".yaml", ".yml") for file in files):
            raise InputError(f"{error}\nFor a table of scores, say {_DIRECTION}.") from error
        raise
    names = _names(sources, "config", [config.name for config in configs])
    if len(set(names)) < len(names):
        raise InputError("A config is given twice, and would be the same model. Give it once.")
    return dict(zip(names, configs, strict=True))


def _base_index(sources: Sequence[ConfigSource], named: Mapping[str, Config]) -> int | None:
    """Return the index of the config whose settings presets take: the first, or the widest if the first is a preset."""
    if not _is_preset(sources[0]):
        return 0
    widths = [(config.architecture.hidden_size, Candidate.of(config).key) for config in named.values()]
    written_out = [index for index, source in enumerate(sources) if not _is_preset(source)]
    return max(written_out, key=widths.__getitem__, default=None)


def _resolve_presets(
    sources: Sequence[ConfigSource],
    named: Mapping[str, Config],
    overrides: Overrides,
    space: Space,
    ranges: BuiltInRanges,
    data: DataSizes,
) -> dict[str, Config]:
    """Give each preset's wiring the base config's size and settings, or the defaults if all configs are presets."""
    index = _base_index(sources, named)
    base = load_config(load_config({}), overrides) if index is None else list(named.values())[index]
    base_space = read_space(base, {"data": space.settings.data} | _NO_BASELINES)
    configs = dict(named)
    for name, source in zip(named, sources, strict=True):
        if not _is_preset(source):
            continue
        config = base_space.baseline(plain_word(str(source)))
        if config.architecture.routed != base.architecture.routed:  # another kind of decoder needs another recipe
            config = changed(config, {key: ranges.of(key, config).typical for key in (RATE, SCALE)})
        if index is not None:
            config = sized_like(config, base, data)
        configs[name] = load_config(config, overrides)
    return configs


def _common_data(configs: dict[str, Config]) -> str | None:
    """Return the data that the configs name, if any does. Two paths may hold the same data."""
    sources = list(dict.fromkeys(config.data for config in configs.values() if config.data))
    if len(sources) > 1 and len({open_task(source).digest for source in sources}) > 1:
        raise InputError(f"The configs name different data: {' and '.join(sources)}. Choose one for all with --data.")
    return sources[0] if sources else None
