"""`export`: a run's recommended model, or any of its trials, as a training config."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from nas_altcalc.display import Block, Displayed, Heading, Verbatim
from nas_altcalc.files import PathLike
from nas_altcalc.messages import InputError
from nas_altcalc.routing import Config
from nas_altcalc.routing.equations import routing_summary
from nas_altcalc.runs import Run, Trial, open_run
from nas_altcalc.searching.ranking import Ranking, chance_text, estimate_text, pareto_front
from nas_altcalc.space import Overrides, config_yaml, load_config
from nas_altcalc.space.overlay import writes
from nas_altcalc.verdict.looks import Looks, best_trials, chosen_trial, confirmed_winner, settled_config, stale_notes
from nas_altcalc.verdict.models import changed, moved_recipe, values_at
from nas_altcalc.verdict.result import ModelResult, Verdict
from nas_altcalc.verdict.upgrade import format_1_config


@dataclass(frozen=True)
class Exported(Displayed):
    """A config, with what is known of how good it is."""

    config: Config
    name: str  # such as `up_down` or `trial 3`
    trial: Trial | None  # the one that was asked for, tested or picked, even where the config is a control's
    confirmed: bool  # whether a verdict has tested it, whatever that found
    lines: list[str]  # the verdict, or else the search's estimate

    @property
    def routing(self) -> str:
        return routing_summary(self.config)

    @property
    def evidence(self) -> str:
        return "\n".join(self.lines)

    @property
    def yaml(self) -> str:
        header = [*self.lines, f"This is {self.name}: {self.routing}"]
        return "".join(f"# {' '.join(line.split())}\n" for line in header) + config_yaml(self.config)

    def blocks(self) -> Iterable[Block | None]:
        return [*self.lines, Heading(f"{self.name}: {self.routing}"), Verbatim(config_yaml(self.config))]


def export(
    run: PathLike,
    out: PathLike | None = None,
    *,
    trial: int | None = None,
    overrides: Overrides = None,
    force: bool = False,
) -> Exported:
    """Return the recommended model's config at the `final` settings, and write it to `out` if that is given.

    Without a verdict it is the search's pick, and with `trial` it is that trial. A folder that holds only comparisons
    gives the model that the last one recommends.
    """
    opened = open_run(run)
    opened.space.require_same_code(opened.path)
    looks, ranking = Looks.of(opened.path), Ranking(opened)
    last = looks.looks[-1].verdict if looks.looks else None
    if last and trial is None and not ranking.trials:
        exported = Exported(_tested_config(opened, last, last.favoured), last.favoured.name, None, True, last.lines)
    else:
        exported = _of_search(opened, ranking, looks, trial)
    # As a mapping, so that an override which has no effect on this model is refused.
    exported = replace(exported, config=load_config(exported.config.model_dump(mode="json"), overrides))
    if out is not None:
        opened.output(out, "export", force, content=exported.yaml).write(exported.yaml)
    return exported


def _of_search(run: Run, ranking: Ranking, looks: Looks, number: int | None) -> Exported:
    trial = chosen_trial(ranking, looks, number)
    verdict = looks.verdict if confirmed_winner(ranking, looks) else None
    if verdict is None or verdict.winner.number != trial.number:
        lines = _untested_lines(ranking, trial)
        if verdict:
            lines.append(f"The verdict: {verdict.lines[0]}")
        return Exported(_at_final(settled_config(trial), run), ranking.name(trial), trial, False, lines)
    model = verdict.favoured if number is None else verdict.winner
    lines = verdict.lines
    if not model.config and model.is_same_as(verdict.winner):
        config = settled_config(trial)
    else:
        config = _tested_config(run, verdict, model)
        if not model.config:
            lines.append(f"This verdict kept no configs, so {model.name} is written at the space's own sizes.")
    if not verdict.final and _at_final(config, run) != config:
        config = _at_final(config, run)
        lines.append("This config has the space's `final` settings, at which `confirm --final` would test it.")
    return Exported(config, model.name, trial, True, lines + stale_notes(ranking, looks))


def _tested_config(run: Run, verdict: Verdict, model: ModelResult) -> Config:
    if not model.config:
        return format_1_config(run, verdict, model)
    return Config.model_validate(model.config | {"name": run.space.settings.name, "data": run.space.settings.data})


def _at_final(config: Config, run: Run) -> Config:
    """Return the config at the `final` settings. A rate and a decay from the built-in ranges move with its scale."""
    scaled = load_config(config, run.space.final)
    if not run.space.final:
        return scaled
    recipe = values_at(scaled, (key for key in run.space.built_in_recipe if not writes(run.space.final, key)))
    return changed(scaled, moved_recipe(recipe, run.space.search.ranges.rate_factor(config, scaled), scaled))


def export_front(
    run: PathLike, folder: PathLike, *, overrides: Overrides = None, force: bool = False
) -> dict[Path, Exported]:
    """Write the config of each trial on the Pareto front into `folder`."""
    opened = open_run(run)
    if len(opened.space.search.objectives) == 1:
        raise InputError(
            f"{opened.path} has no Pareto front: the score was its only objective. See `search.objectives`."
        )
    best_trials(Ranking(opened))  # refuses a run with nothing to export
    front = {
        Path(folder, f"trial-{trial.number}.yaml"): export(run, trial=trial.number, overrides=overrides)
        for trial in pareto_front(opened, opened.trials())
    }
    # Every file is checked before the first is written.
    outputs = [opened.output(path, "export", force, content=exported.yaml) for path, exported in front.items()]
    for output, exported in zip(outputs, front.values(), strict=True):
        output.write(exported.yaml)
    return front


def _untested_lines(ranking: Ranking, trial: Trial) -> list[str]:
    estimate = ranking.estimate(trial)
    command = "confirm" if trial is ranking.pick else f"confirm --trial {trial.number}"
    lines = [f"Not confirmed: its score may be luck. `{command}` puts it to the test."]
    if estimate.low is not None:
        lines.append(
            f"Its validation {trial.metric.name} is estimated at {estimate_text(estimate)}, with a chance of "
            f"{chance_text(estimate.chance_best)} of being the best of those tried."
        )
    return lines
