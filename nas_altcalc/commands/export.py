"""A run's best routing as a training config."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nas_altcalc.display.notebook import Block, Displayed, Heading, Verbatim
from nas_altcalc.errors import InputError
from nas_altcalc.files import PathLike
from nas_altcalc.routing import Config
from nas_altcalc.routing.equations import routing_summary
from nas_altcalc.runs import Run, Trial, open_run
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.space import Overrides, config_yaml, load_config
from nas_altcalc.space.overlay import writes
from nas_altcalc.space.recipes import RATE, has_built_in_rates, rate_factor
from nas_altcalc.verdict.finalists import best_trials, chosen_trial, confirmed_winner, settled_config, stale_note
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.verdict.models import changed
from nas_altcalc.verdict.result import Verdict
from nas_altcalc.verdict.words import failures
from nas_altcalc.views.pareto import pareto_front
from nas_altcalc.views.pick import chance_text, estimate_text


@dataclass(frozen=True)
class Exported(Displayed):
    config: Config
    name: str  # such as `trial 3`, or that of a control which is clearly ahead of it
    trial: Trial  # that was chosen, even where the config is a control's
    yaml: str
    confirmed: bool  # whether `confirm` chose it, whatever its verdict was
    evidence: str  # what is known of it, in a sentence

    @property
    def routing(self) -> str:
        return routing_summary(self.config)

    def blocks(self) -> Iterable[Block | None]:
        heading = Heading(f"{self.name.replace('trial ', 'Trial ', 1)}: {self.routing}")
        return [heading, self.evidence, Verbatim(config_yaml(self.config))]


def export(
    run: PathLike,
    out: PathLike | None = None,
    *,
    trial: int | None = None,
    overrides: Overrides = None,
    force: bool = False,
) -> Exported:
    """The config of `trial`, else of the model that the verdict favours, else of the pick, at the `final` settings."""
    opened = open_run(run)
    opened.space.require_same_code(opened.path)
    looks, ranking = Looks.of(opened.path), Ranking(opened)
    chosen = chosen_trial(opened, ranking, looks, trial)
    verdict = looks.verdict if confirmed_winner(ranking, looks) else None
    confirmed = verdict is not None and verdict.winner.number == chosen.number
    name, config, evidence = ranking.name(chosen), settled_config(chosen), _evidence(ranking, chosen, verdict)
    final = opened.space.final
    if verdict and confirmed:
        tested = verdict.favoured if trial is None else verdict.winner
        name = verdict.winner.name
        if tested.config:  # which a verdict of format 1 does not hold
            name, config = tested.name, Config.model_validate(config.model_dump(mode="json") | tested.config)
            final = {} if verdict.final else final
        if name != verdict.winner.name:
            favoured = f"The verdict favours it: it is clearly ahead of the search's winner, {verdict.winner.name}."
            evidence = " ".join([favoured, *failures(verdict)])
        evidence = f"{evidence} {stale_note(opened, ranking, looks)}".strip()
    config = load_config(_at_final(config, final, opened), overrides)
    score = "" if chosen.score is None else f", validation {opened.metric.name} {chosen.score:.3f}"
    is_control = confirmed and verdict and name != verdict.winner.name
    title = name if is_control else f"Trial {chosen.number} ({chosen.state}{score})"
    header = (f"{title}: {routing_summary(config)}", evidence)
    text = "".join(f"# {' '.join(line.split())}\n" for line in header) + config_yaml(config)
    if out is not None:
        opened.output(out, "export", force, content=text).write(text)
    return Exported(config, name, chosen, text, confirmed, evidence)


def _at_final(config: Config, final: dict[str, Any], run: Run) -> Config:
    """A learning rate from the built-in range suits one width, and moves with it."""
    scaled = load_config(config, final)
    if writes(final, RATE) or not has_built_in_rates(run.space.choices, run.space.settings.architecture):
        return scaled
    return changed(scaled, {RATE: rate_factor(config, scaled) * config.training.learning_rate})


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


def _evidence(ranking: Ranking, trial: Trial, verdict: Verdict | None) -> str:
    if verdict is None:
        estimate = ranking.estimate(trial)
        estimated = (
            f" It is estimated at {estimate_text(estimate)}, with a chance of {chance_text(estimate.chance_best)} "
            "of being the best of those tried."
        )
        return (
            f"Not confirmed: its score may be luck.{'' if estimate.low is None else estimated} "
            "`confirm` retrains the finalists and tests the winner."
        )
    if verdict.winner.number != trial.number:
        return f"Not confirmed: the confirmed winner is trial {verdict.winner.number}."
    reference = verdict.comparisons[0]
    outcome = f"against {reference.name}, at {verdict.scale}: {verdict.in_brief}"
    if reference.fingerprint == verdict.winner.fingerprint:
        outcome = f"is that the search found nothing better than {reference.name}"
    return f"The confirmed winner. The verdict {outcome}."
