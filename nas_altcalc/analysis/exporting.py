"""A run's best routing as a training config."""

from dataclasses import dataclass
from pathlib import Path

from nas_altcalc.errors import InputError
from nas_altcalc.files import PathLike, write_text
from nas_altcalc.space import Config, Overrides, config_yaml, load_config
from nas_altcalc.tuning import Run, Trial, open_run


@dataclass(frozen=True)
class Exported:
    config: Config
    trial: Trial
    yaml: str


def export(
    run: PathLike, out: PathLike | None = None, *, trial: int | None = None, overrides: Overrides = None
) -> Exported:
    """The best trial's config, or trial number `trial`'s, with the space's `final` block applied."""
    opened = open_run(run)
    chosen = best_trial(opened) if trial is None else _numbered(opened, trial)
    config = load_config(load_config(opened.config(chosen), opened.space.final), overrides)
    score = "" if chosen.cider is None else f", validation CIDEr {chosen.cider:.3f}"
    text = f"# Trial {chosen.number} ({chosen.state}{score}): {chosen.routing}\n{config_yaml(config)}"
    if out is not None:
        write_text(Path(out), text)
    return Exported(config, chosen, text)


def best_trial(run: Run) -> Trial:
    """Stopped trials cannot win, and nor can a baseline that lies outside the space."""
    complete = [trial for trial in run.trials() if trial.state == "COMPLETE"]
    if not complete:
        raise InputError(f"{run.path} has no finished trial to export. Run `search` on it again to go on.")
    if not any(trial.in_space for trial in complete):
        raise InputError(
            f"Only baselines from outside the space have finished in {run.path}. "
            f"Search on with a larger --trials, or ask for one with --trial {complete[0].number}."
        )
    return next(trial for trial in complete if trial.in_space)


def _numbered(run: Run, number: int) -> Trial:
    trials = {trial.number: trial for trial in run.trials()}
    if number not in trials:
        raise InputError(f"{run.path} has no trial {number}. `results` lists its {len(trials)} trials.")
    return trials[number]
