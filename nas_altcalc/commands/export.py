"""A run's best routing as a training config."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from nas_altcalc.display.notebook import Block, Displayed, Heading, Verbatim
from nas_altcalc.files import PathLike
from nas_altcalc.messages import InputError
from nas_altcalc.routing import Config
from nas_altcalc.routing.equations import routing_summary
from nas_altcalc.runs import Run, Trial, open_run
from nas_altcalc.searching.pick import chance_text, estimate_text, pareto_front
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.space import Overrides, config_yaml, load_config
from nas_altcalc.space.overlay import writes
from nas_altcalc.space.recipes import DECAY, RATE, least_decay
from nas_altcalc.verdict.finalists import best_trials, chosen_trial, confirmed_winner, settled_config, stale_note
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.verdict.models import changed, reference_config
from nas_altcalc.verdict.result import ModelResult, Verdict


@dataclass(frozen=True)
class Exported(Displayed):
    config: Config
    name: str  # such as `up_down` or `trial 3`
    trial: Trial | None  # that was asked for, tested or picked, even where the config is a control's
    confirmed: bool  # whether a verdict has tested it, whatever that found
    lines: list[str]  # what is known of it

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
    """The config of `trial`, else of the model that the verdict recommends, else of the pick, at the `final` settings.

    A folder that holds comparisons alone gives the model that the last one recommends.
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
    trial = chosen_trial(run, ranking, looks, number)
    verdict = looks.verdict if confirmed_winner(ranking, looks) else None
    if verdict is None or verdict.winner.number != trial.number:
        lines = _untested(ranking, trial) + ([f"The verdict: {verdict.lines[0]}"] if verdict else [])
        return Exported(_at_final(settled_config(trial), run), ranking.name(trial), trial, False, lines)
    model = verdict.favoured if number is None else verdict.winner
    is_the_trial = model.is_same_as(verdict.winner) and not model.config
    config = settled_config(trial) if is_the_trial else _tested_config(run, verdict, model)
    lines = verdict.lines
    if not (model.config or is_the_trial):
        lines.append(f"This verdict kept no configs, so {model.name} is written at the space's own sizes.")
    if not verdict.final and _at_final(config, run) != config:
        config = _at_final(config, run)
        lines.append("This config has the space's `final` settings, at which `confirm --final` would test it.")
    return Exported(config, model.name, trial, True, [*lines, *filter(None, [stale_note(run, ranking, looks)])])


def _tested_config(run: Run, verdict: Verdict, model: ModelResult) -> Config:
    if model.config:
        return Config.model_validate(model.config | {"name": run.space.settings.name, "data": run.space.settings.data})
    wiring = reference_config(run.space, model.name if model.role == "baseline" else verdict.against)  # of format 1
    return load_config(changed(wiring, model.settings), verdict.final)


def _at_final(config: Config, run: Run) -> Config:
    """The config at the `final` settings. A rate and a decay from the built-in ranges move with its scale."""
    scaled = load_config(config, run.space.final)
    moved = {
        RATE: run.space.search.ranges.rate_factor(config, scaled) * config.training.learning_rate,
        DECAY: max(config.training.weight_decay, least_decay(scaled)),
    }
    keys = [key for key in moved if key in run.space.built_in_recipe and not writes(run.space.final, key)]
    return changed(scaled, {key: moved[key] for key in keys}) if run.space.final else scaled


def export_front(
    run: PathLike, folder: PathLike, *, overrides: Overrides = None, force: bool = False
) -> dict[Path, Exported]:
    """Write the config of each trial on the Pareto front into `folder`."""
    opened = open_run(run)
    if len(opened.space.search.objectives) == 1:
        raise InputError(
            f"{opened.path} has no Pareto front: the score was its only objective. See `search.objectives`."
        )
    best_trials(opened, Ranking(opened))  # refuses a run with nothing to export
    paths = {
        Path(folder, f"trial-{trial.number}.yaml"): trial.number for trial in pareto_front(opened, opened.trials())
    }
    front = {path: export(run, trial=number, overrides=overrides) for path, number in paths.items()}
    outputs = {opened.output(path, "export", force, content=one.yaml): one.yaml for path, one in front.items()}
    for output, text in outputs.items():
        output.write(text)
    return front


def _untested(ranking: Ranking, trial: Trial) -> list[str]:
    estimate = ranking.estimate(trial)
    command = "confirm" if trial is ranking.pick else f"confirm --trial {trial.number}"
    lines = [f"Not confirmed: its score may be luck. `{command}` puts it to the test."]
    if estimate.low is not None:
        lines.append(
            f"Its validation {trial.metric.name} is estimated at {estimate_text(estimate)}, with a chance of "
            f"{chance_text(estimate.chance_best)} of being the best of those tried."
        )
    return lines
