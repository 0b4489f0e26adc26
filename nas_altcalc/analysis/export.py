"""A run's best routing as a training config."""

from dataclasses import dataclass
from pathlib import Path

from nas_altcalc.analysis.pareto import pareto_front
from nas_altcalc.analysis.pick import MOVED_ON, chance_text, estimate_text
from nas_altcalc.display.notebook import Heading, Verbatim, as_html
from nas_altcalc.errors import InputError
from nas_altcalc.files import PathLike
from nas_altcalc.routing import Config
from nas_altcalc.searching.run import Run, Trial, open_run
from nas_altcalc.searching.run.finalists import best_trials, confirmed_winner, has_moved_on, settled_config
from nas_altcalc.searching.run.ranking import Ranking
from nas_altcalc.searching.run.verdicts import Looks
from nas_altcalc.space import Overrides, config_yaml, load_config


@dataclass(frozen=True)
class Exported:
    config: Config
    trial: Trial
    yaml: str
    confirmed: bool  # whether `confirm` chose it, whatever its verdict was
    evidence: str  # what is known of it, in a sentence

    def _repr_html_(self) -> str:
        heading = Heading(f"Trial {self.trial.number}: {self.trial.routing}")
        return as_html(heading, self.evidence, Verbatim(config_yaml(self.config)))


def export(
    run: PathLike,
    out: PathLike | None = None,
    *,
    trial: int | None = None,
    overrides: Overrides = None,
    force: bool = False,
) -> Exported:
    """The config of `trial`, else of the confirmed winner, else of the pick, with the space's `final` block."""
    opened = open_run(run)
    opened.space.require_same_code(opened.path)
    looks = Looks.of(opened.path)
    ranking = opened.ranking()
    winner = confirmed_winner(ranking, looks)
    chosen = (winner or ranking.pick or best_trials(opened, 1)[0]) if trial is None else _numbered(opened, trial)
    config = load_config(load_config(settled_config(chosen), opened.space.final), overrides)
    score = "" if chosen.score is None else f", validation {opened.metric.name} {chosen.score:.3f}"
    evidence = _evidence(ranking, chosen, looks)
    text = f"# Trial {chosen.number} ({chosen.state}{score}): {chosen.routing}\n# {evidence}\n{config_yaml(config)}"
    if out is not None:
        opened.output(out, "export", force, content=text).write(text)
    return Exported(config, chosen, text, winner is not None and winner.number == chosen.number, evidence)


def export_front(
    run: PathLike, folder: PathLike, *, overrides: Overrides = None, force: bool = False
) -> dict[Path, Exported]:
    """Write the config of each trial on the Pareto front into `folder`."""
    opened = open_run(run)
    if len(opened.space.search.objectives) == 1:
        raise InputError(
            f"{opened.path} has no Pareto front: the score was its only objective. See `search.objectives`."
        )
    best_trials(opened, 1)  # refuses a run with nothing to export
    paths = {Path(folder, f"trial-{each.number}.yaml"): each.number for each in pareto_front(opened, opened.trials())}
    front = {path: export(run, trial=number, overrides=overrides) for path, number in paths.items()}
    outputs = {opened.output(path, "export", force, content=one.yaml): one.yaml for path, one in front.items()}
    for output, text in outputs.items():
        output.write(text)
    return front


def _evidence(ranking: Ranking, trial: Trial, looks: Looks) -> str:
    if (verdict := looks.verdict) is None or not confirmed_winner(ranking, looks):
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
    since = f" {MOVED_ON}" * has_moved_on(ranking, looks)
    return f"The confirmed winner. The verdict {outcome}.{since}"


def _numbered(run: Run, number: int) -> Trial:
    trials = {trial.number: trial for trial in run.trials()}
    if number not in trials:
        raise InputError(f"{run.path} has no trial {number}. `results` lists its {len(trials)} trials.")
    return trials[number]
