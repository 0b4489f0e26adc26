"""The study that the dashboard is given: a copy in memory, with what a reader needs in place of what a search does."""

import warnings
from collections.abc import Iterator
from datetime import timedelta
from html import escape
from statistics import pvariance
from typing import Any

import optuna
import optuna_dashboard
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.exceptions import ExperimentalWarning
from optuna.storages import InMemoryStorage
from optuna.trial import FrozenTrial, TrialState, create_trial
from plotly.graph_objects import Figure, Parcats

from nas_altcalc.display.tables import value_text
from nas_altcalc.runs import Params, Run, Trial
from nas_altcalc.runs.distributions import distributions, params_of
from nas_altcalc.runs.folder import quiet_optuna
from nas_altcalc.runs.trials import mean_score
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.space import Options
from nas_altcalc.verdict.finalists import stale_note
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.views import figures
from nas_altcalc.views.dashboard.notes import note
from nas_altcalc.views.interactive import plotly_figure
from nas_altcalc.views.pareto import objective_names, pareto_front
from nas_altcalc.views.pick import Recommendation, advice

_DECIMALS = 4
_HOW_TO = (
    "To compare two trials, open the list of trials, click one and Shift-click the other. "
    "The CSV of all trials is under Download CSV File, below the table of trials."
)


class View:
    """Of one moment. Its study's id is 0, and a trial's id is its number."""

    def __init__(self, run: Run, trials: list[Trial], looks: Looks) -> None:
        self.ranking = Ranking(run, trials)
        self._effects = self.ranking.assessment.effects
        self._objectives = run.space.search.objectives
        self.trials = {trial.number: trial for trial in trials}
        self._recommended = Recommendation.of(self.ranking, looks)
        self._best = {trial.model: trial for trial in self.ranking.models}
        self._stale = stale_note(run, self.ranking, looks)
        self._advice = advice(run, self.ranking, looks)
        self._front = pareto_front(run, self.ranking.trials)
        self.best = self._front or ([self._recommended.trial] if self._recommended else [])
        self.notes = {
            trial.number: note(trial, f"/wiring/{trial.number}.svg", self.ranking, self._recommended)
            for trial in trials
        }
        storage = InMemoryStorage()
        with quiet_optuna(), warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            directions, name = run.study.optuna().directions, run.space.settings.name or "search"
            study = optuna.create_study(storage=storage, study_name=name, directions=directions)
            study.set_metric_names(list(objective_names(run)))
        self._params = {trial.number: _every_param(run, trial) for trial in trials}
        self._distributions = {
            key: _as_shown(distribution, [params[key] for params in self._params.values()])
            for key, distribution in distributions(run.space).items()
        }
        for stored in run.stored_trials():
            storage.create_new_trial(0, self._shown(stored))
        for topic, text in self._summary(looks):
            study.set_user_attr(topic, text)
        optuna_dashboard.save_note(study, _HOW_TO)
        for name, title, figure in self._figures(run):
            figure.update_layout(height=None, title={"text": f"<b>{escape(title)}</b>", "x": 0, "y": 0.95}, margin_t=80)
            optuna_dashboard.save_plotly_graph_object(study, figure, graph_object_id=name)
        self.application = optuna_dashboard.wsgi(storage)

    def importances(self) -> list[dict[str, Any]]:
        """Each choice's share of the effects' variance. Optuna's own measure credits a range with the seeds' noise."""
        variances = {key: pvariance(value.effect for value in own) for key, own in self._effects.items()}
        return [
            {"name": key, "importance": variance / (sum(variances.values()) or 1), "distribution": ""}
            for key, variance in sorted(variances.items(), key=lambda item: -item[1])
        ]

    def _shown(self, stored: FrozenTrial) -> FrozenTrial:
        if (trial := self.trials.get(stored.number)) is None:  # it only holds the number of one that is not shown
            return create_trial(state=TrialState.FAIL)
        state, is_complete = TrialState[trial.state], trial.state == "COMPLETE"
        shown = create_trial(
            state=state,
            # A stopped trial's score is of an earlier epoch, and would be drawn as if it were a final one.
            values=[round(value, _DECIMALS) for value in stored.values] if is_complete else None,
            params=self._params[trial.number],
            distributions=self._distributions,
            intermediate_values={n: round(mean_score(seeds), _DECIMALS) for n, seeds in enumerate(trial.epochs, 1)},
            user_attrs=self._attributes(trial),
        )
        shown.datetime_start, shown.datetime_complete = stored.datetime_start, stored.datetime_complete
        if stored.datetime_complete:  # Optuna's clock starts anew whenever a paused trial goes on
            shown.datetime_start = stored.datetime_complete - timedelta(seconds=trial.seconds)
        return shown

    def _attributes(self, trial: Trial) -> dict[str, Any]:
        estimate = self.ranking.estimate(trial)
        best = self._best[trial.model]
        attributes: dict[str, Any] = {"model": self.ranking.name(best), "routing": trial.routing}
        attributes |= {"parameters": trial.parameters, "best recipe": "yes" if best.number == trial.number else "no"}
        if self._front:
            attributes["on the front"] = "yes" if any(one.number == trial.number for one in self._front) else "no"
        if "parameters" in self._objectives:  # which have a column of their own
            del attributes["parameters"]
        if estimate.estimate is not None:
            attributes |= {
                "estimate": round(estimate.estimate, _DECIMALS),
                "chance best": round(estimate.chance_best, 2),
            }
        return {name: value for name, value in attributes.items() if value is not None}

    def _summary(self, looks: Looks) -> Iterator[tuple[str, str]]:
        if recommended := self._recommended:
            if recommended.confirmed and (verdict := looks.verdict):
                brief = f"Against {verdict.comparisons[0].name}: {verdict.in_brief}."
                yield "verdict", f"{brief} {verdict.sentences[0]} {self._stale}".strip()
            yield "pick" if self._front else "best trial", recommended.reason
        else:
            yield "best trial", "No trial in the space is complete yet."
        if self._front:
            numbers = ", ".join(str(trial.number) for trial in self._front)
            yield "best trials", f"The Pareto front, which no other trial beats on every objective: {numbers}."
        if further := " ".join(self._advice[1:]):
            yield "more searching", further
        yield "this view", f"It is read-only: only a search writes to a run. {_HOW_TO}"

    def _figures(self, run: Run) -> Iterator[tuple[str, str, Figure]]:
        if not self._recommended:
            return
        search = figures.SearchCharts(run, self.ranking, self._recommended.trial)
        charts = {"estimates": search.leader_board()} | {f"front-{key}": one for key, one in search.fronts().items()}
        yield from ((name, chart.title, plotly_figure(chart)) for name, chart in charts.items())
        if listed := [key for key, choice in run.space.choices.items() if isinstance(choice, Options)]:
            yield "paths", "Choices and scores", self._paths(listed, run.metric.title)

    def _paths(self, keys: list[str], score: str) -> Figure:
        """Parallel coordinates that need no WebGL, without which Optuna's stay empty."""
        trials, dimensions = self.ranking.complete, []
        for key in keys:
            values = [escape(value_text(self._params[trial.number][key])) for trial in trials]
            dimensions.append({"label": key.partition(".")[2], "values": values})
        bar = {"title": {"text": escape(score), "side": "right"}}
        line = {"color": [trial.score for trial in trials], "colorscale": "Viridis", "showscale": True, "colorbar": bar}
        return Figure(Parcats(dimensions=dimensions, line=line), {"template": "none"})


def _every_param(run: Run, trial: Trial) -> Params:
    """The parallel coordinates leave out a choice that any trial lacks, as a baseline outside the space does."""
    taken = params_of(run.space.values_of(trial.candidate.config)) | trial.params
    return {key: taken.get(key, "n/a") for key in run.space.choices}


def _as_shown(distribution: BaseDistribution, taken: list[Any]) -> BaseDistribution:
    """Wide enough for the baselines. Numbers get a numeric axis, since the dashboard would sort them as words."""
    is_listed, fields = isinstance(distribution, CategoricalDistribution), vars(distribution)
    values = [*(fields["choices"] if is_listed else (fields["low"], fields["high"])), *taken]
    if not all(type(value) in (int, float) for value in values):
        return CategoricalDistribution(list(dict.fromkeys(values)))
    low, high = min(values), max(values)
    log = low > 0 and (high >= 8 * low if is_listed else fields["log"])
    return (IntDistribution if all(type(value) is int for value in values) else FloatDistribution)(low, high, log=log)
