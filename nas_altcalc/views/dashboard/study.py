"""The study that the dashboard shows. It is derived from the trials, with what a reader needs to see of them."""

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from html import escape
from statistics import pvariance
from typing import Any

import optuna_dashboard
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.exceptions import ExperimentalWarning
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState, create_trial
from pydantic import ValidationError

from nas_altcalc.display import duration
from nas_altcalc.routing import Config, Impossible, model_key
from nas_altcalc.routing.equations import equations
from nas_altcalc.runs import Run, Trial
from nas_altcalc.runs.candidates import distributions, params_of
from nas_altcalc.runs.study import DerivedStudy, directions
from nas_altcalc.runs.trials import mean_score
from nas_altcalc.searching.ranking import Ranking, chance_text, estimate_text, objective_names, outlook, pareto_front
from nas_altcalc.space import Range, Space
from nas_altcalc.space.overlay import with_value
from nas_altcalc.space.recipes import is_recipe
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.views.charts import Chart, plotly_figure
from nas_altcalc.views.figures import SearchCharts
from nas_altcalc.views.rows import Answer, trial_rows

_DECIMALS = 4
_HOW_TO = (
    "To compare two trials, open the list of trials, click one and Shift-click the other. "
    "The CSV of all trials is under Download CSV File, below the table of trials."
)


class EffectiveChoices:
    """Finds the choices that make a difference to a model, and caches them for each model."""

    def __init__(self, space: Space) -> None:
        self._space, self._defaults = space, space.values_of(Config())
        self._by_model: dict[str, dict[str, Any]] = {}

    def of(self, trial: Trial) -> dict[str, Any]:
        values = self._space.values_of(trial.candidate.config)
        training = {key: value for key, value in values.items() if is_recipe(key) or key.startswith("training.")}
        if trial.model not in self._by_model:
            wiring = {key: value for key, value in values.items() if key not in training}
            self._by_model[trial.model] = dict(self._effective(trial.candidate.config, wiring))
        return params_of(self._by_model[trial.model] | training)

    def _effective(self, config: Config, values: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        """Of values that give the same model, as `merged` and `per_channel` do in one channel, yield the default."""
        tree, model = config.model_dump(mode="json"), model_key(config)
        tree["routing"]["rules"] = self._space.settings.routing.rules | config.routing.rules  # a baseline lacks them
        for key, value in values.items():
            choice, default = self._space.choices[key], self._defaults.get(key)
            options = (choice.low, choice.high) if isinstance(choice, Range) else choice.values
            others = sorted((other for other in options if other != value), key=lambda other: other != default)
            equivalent, matters = [], False
            for other in others:
                with suppress(Impossible, ValidationError):
                    matters = model_key(Config.model_validate(with_value(tree, key, other))) != model
                    if matters:
                        break
                    equivalent.append(other)
            if matters or not equivalent:
                yield key, default if default in equivalent else value


class ShownStudy:
    """The run at one moment. The study's id is 0, and a trial's id is its number."""

    def __init__(self, run: Run, trials: list[Trial], looks: Looks, choices: EffectiveChoices) -> None:
        self.ranking = Ranking(run, trials)
        self.trials = {trial.number: trial for trial in trials}
        self.rows = trial_rows(run, self.ranking)
        self._run, self._answer = run, Answer.of(self.ranking, looks)
        self._effects = self.ranking.assessment.effects
        self._best_recipes = {trial.model: trial for trial in self.ranking.models}
        self._front = pareto_front(run, self.ranking.trials)
        self.best = self._front or ([self._answer.trial] if self._answer.trial else [])
        self.notes = {trial.number: self._note(trial) for trial in trials}
        self._params = {trial.number: choices.of(trial) for trial in trials}
        self._distributions = {
            key: _as_shown(distribution, [params[key] for params in self._params.values() if key in params])
            for key, distribution in distributions(run.space).items()
        }
        self.application = optuna_dashboard.wsgi(self._storage())

    def importances(self) -> list[dict[str, Any]]:
        """Return each choice's share of the effects' variance. Optuna's measure credits a range with noise."""
        variances = {key: pvariance(value.effect for value in values) for key, values in self._effects.items()}
        return [
            {"name": key, "importance": variance / (sum(variances.values()) or 1), "distribution": ""}
            for key, variance in sorted(variances.items(), key=lambda item: -item[1])
        ]

    def _storage(self) -> BaseStorage:
        run = self._run
        trials = [self.trials[number] for number in sorted(self.trials)]
        name = run.space.settings.name or "search"
        derived = DerivedStudy(directions(run.space.search, run.metric), self._shown, trials, name)
        study = derived.study()
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            study.set_metric_names(list(objective_names(run)))
        for topic, lines in self._summary().items():
            if lines:
                study.set_user_attr(topic, "\n".join(lines).replace("`", ""))
        optuna_dashboard.save_note(study, _HOW_TO)
        for name, chart in self._charts().items():
            title = {"text": f"<b>{escape(chart.title)}</b>", "x": 0, "y": 1, "yanchor": "top", "pad": {"t": 20}}
            figure = plotly_figure(chart).update_layout(height=max(chart.height + 70, 450), title=title, margin_t=80)
            optuna_dashboard.save_plotly_graph_object(study, figure, graph_object_id=name)
        return derived.storage

    def _summary(self) -> dict[str, list[str]]:
        summary = {"verdict" if self._answer.verdict else "pick": self._answer.lines}
        if self._front:
            numbers = ", ".join(str(trial.number) for trial in self._front)
            summary["best trials"] = [f"The Pareto front: {numbers}."]
        summary["more searching"] = outlook(self.ranking)
        return summary | {"this view": [f"It is read-only. {_HOW_TO}"]}

    def _charts(self) -> dict[str, Chart]:
        search = SearchCharts(self.ranking, self._answer)
        charts = {f"front-{key}": chart for key, chart in search.fronts().items()}
        timeline = search.timeline()
        if timeline:
            charts["timeline"] = timeline
        if self.ranking.complete:
            charts |= {"estimates": search.leader_board(), "choices": search.scores_by_choice(self._params)}
        return charts

    def _shown(self, trial: Trial) -> FrozenTrial:
        params = self._params[trial.number]
        values = [round(value, _DECIMALS) for value in trial.values(self._run.space.search.objectives)]
        shown = create_trial(
            state=TrialState[trial.state],
            # A stopped trial's score is of an earlier epoch, and would be drawn as if it were a final one.
            values=values if trial.state == "COMPLETE" else None,
            params=params,
            distributions={key: self._distributions[key] for key in params},
            intermediate_values={n: round(mean_score(seeds), _DECIMALS) for n, seeds in enumerate(trial.epochs, 1)},
            user_attrs=self._attributes(trial),
        )
        # These times are those of its epochs, without any wait for a worker.
        epochs = [epoch for history in trial.histories.values() for epoch in history]
        times = [datetime.fromtimestamp(time, UTC) for epoch in epochs for time in (epoch.started, epoch.ended) if time]
        shown.datetime_start = min(times, default=None)
        shown.datetime_complete = max(times, default=None) if trial.finished else None
        return shown

    def _attributes(self, trial: Trial) -> dict[str, Any]:
        best, estimate = self._best_recipes[trial.model], self.ranking.estimate(trial)
        attributes: dict[str, Any] = {"model": self.ranking.name(best), "routing": trial.routing}
        if "parameters" not in self._run.space.search.objectives:  # which have a column each
            attributes["parameters"] = trial.parameters
        attributes["best recipe"] = "yes" if best.number == trial.number else "no"
        if self._front:
            attributes["on the front"] = "yes" if any(other.number == trial.number for other in self._front) else "no"
        if estimate.estimate is not None:
            attributes["estimate"] = round(estimate.estimate, _DECIMALS)
            attributes["chance best"] = round(estimate.chance_best, 2)
        return attributes

    def _note(self, trial: Trial) -> str:
        """Return the text on a trial's page, in Markdown."""
        name = re.sub(r"[^\w\s]|\b_|_\b", r"\\\g<0>", trial.baseline or "")  # a file's name is no Markdown
        title = f"Baseline {name}" if name else f"Model {trial.fingerprint}"
        parts = [f"**{title}**, {trial.parameters:,} parameters", f"`{trial.routing}`"]
        progress = f"{len(trial.epochs)} of its {trial.candidate.epochs} epochs, in {duration(trial.seconds)}"
        is_paused = trial.state == "WAITING" and trial.epochs
        parts.append(f"**Paused** after {progress}. It can go on." if is_paused else f"It has trained {progress}.")
        estimate = self.ranking.estimate(trial)
        if self._answer.trial and self._answer.trial.number == trial.number:
            parts.append(_verbatim([line.replace("`", "") for line in self._answer.lines]))
        elif estimate.estimate is not None:
            chance = chance_text(estimate.chance_best)
            parts.append(f"Estimated {trial.metric.name}: {estimate_text(estimate)}. Chance of being best: {chance}.")
        if trial.failure:
            parts += ["**Failed**", _verbatim([trial.failure])]
        parts += [f"![The wiring](/wiring/{trial.number}.svg)", _verbatim(equations(trial.candidate.config))]
        if trial.details:
            lines = []
            for sample in trial.details.samples:
                lines += [sample["image"], f"  model:     {sample['caption']}", f"  reference: {sample['reference']}"]
            heading = f"**Its output for some validation {trial.metric.examples}, after the latest epoch**"
            parts += [heading, _verbatim(lines)]
        return "\n\n".join(parts)


def _verbatim(lines: list[str]) -> str:
    """Return an indented block, which no text from the data can close."""
    return "\n".join(f"    {part}" for line in lines for part in line.splitlines())


def _as_shown(distribution: BaseDistribution, taken: list[Any]) -> BaseDistribution:
    """Widen it to the baselines' values. Numbers get a numeric axis, since the dashboard would sort them as words."""
    is_listed, fields = isinstance(distribution, CategoricalDistribution), vars(distribution)
    values = [*(fields["choices"] if is_listed else (fields["low"], fields["high"])), *taken]
    if not all(type(value) in (int, float) for value in values):
        return CategoricalDistribution(list(dict.fromkeys(values)))
    low, high = min(values), max(values)
    log = low > 0 and (high >= 8 * low if is_listed else fields["log"])
    return (IntDistribution if all(type(value) is int for value in values) else FloatDistribution)(low, high, log=log)
