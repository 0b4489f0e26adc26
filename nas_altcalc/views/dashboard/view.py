"""The study that the dashboard is given: a copy in memory, with what a reader needs in place of what a search does."""

import warnings
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import optuna
import optuna_dashboard
from optuna.exceptions import ExperimentalWarning
from optuna.storages import InMemoryStorage
from optuna.trial import FrozenTrial, TrialState, create_trial

from nas_altcalc.runs import Run, Trial
from nas_altcalc.runs.folder import quiet_optuna
from nas_altcalc.runs.trials import mean_score
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.verdict.finalists import stale_note
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.views.dashboard.notes import note
from nas_altcalc.views.pareto import objective_names, pareto_front
from nas_altcalc.views.pick import Recommendation, outlook
from nas_altcalc.views.report import figures

_DECIMALS = 4


class View:
    """Of one moment. Its study's id is 0, and a trial's id is its number."""

    def __init__(self, run: Run, trials: list[Trial], looks: Looks) -> None:
        self.ranking = Ranking.of(run, trials)
        self._effects = self.ranking.assessment.effects
        self._objectives = run.space.search.objectives
        self.trials = {trial.number: trial for trial in trials}
        self._recommended = Recommendation.of(self.ranking, looks)
        self._stale = stale_note(run, self.ranking, looks)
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
        for stored in run.stored_trials():
            storage.create_new_trial(0, self._shown(stored))
        for topic, text in self._summary(looks):
            study.set_user_attr(topic, text)
        self._plot_estimates(study)
        self.application = optuna_dashboard.wsgi(storage)

    def importances(self) -> list[dict[str, Any]]:
        """Each choice's share of the effects' variance. Optuna's own measure credits a range with the seeds' noise."""
        variances = {key: fmean(each.effect**2 for each in own) for key, own in self._effects.items()}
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
            params=stored.params,
            distributions=stored.distributions,
            intermediate_values={n: round(mean_score(seeds), _DECIMALS) for n, seeds in enumerate(trial.epochs, 1)},
            user_attrs=self._attributes(trial),
        )
        shown.datetime_start, shown.datetime_complete = stored.datetime_start, stored.datetime_complete
        return shown

    def _attributes(self, trial: Trial) -> dict[str, Any]:
        estimate = self.ranking.estimate(trial)
        attributes = {"routing": trial.routing, "parameters": trial.parameters, "baseline": trial.baseline}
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
        if gain := outlook(self.ranking):
            yield "more searching", gain
        yield "this view", "It is read-only: only a search writes to a run."

    def _plot_estimates(self, study: optuna.Study) -> None:
        if recommended := self._recommended:
            board = figures.leader_board(figures.Highlights(self.ranking.complete, recommended.trial), self.ranking)
            names = [name.partition(":")[0] for name in board.data[0].y]  # half a page has no room for the routings
            board.update_traces(y=names, selector={"showlegend": False})
            board.update_layout(height=None, title={"text": "<b>Estimates</b>", "x": 0, "y": 0.95}, margin_t=80)
            optuna_dashboard.save_plotly_graph_object(study, board, graph_object_id="estimates")
