"""The charts of a verdict and of a search, as data."""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, partial
from itertools import accumulate, cycle
from statistics import fmean
from typing import Any

import numpy as np

from nas_altcalc.display import value_text
from nas_altcalc.runs import Params, Trial
from nas_altcalc.searching.pooled.estimates import Effect
from nas_altcalc.searching.ranking import (
    Ranking,
    chance_text,
    estimate_text,
    objective_names,
    pareto_front,
    settings_text,
)
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.verdict.result import Verdict
from nas_altcalc.verdict.tables import verdict_caption
from nas_altcalc.views.charts import GREY, INK, Axis, Chart, Series
from nas_altcalc.views.rows import FRONT, Answer, search_caption

_LEADERS = 15
_BLUE, _GREEN, _RED = "#1f6feb", "#1a7f37", "#cf222e"
_PALETTE = ("#c4500a", "#8250df", "#1b7c83", "#bf3989", "#9a6700", "#57606a")
_STATES = {"COMPLETE": _BLUE, "RUNNING": _GREEN, "PRUNED": _PALETTE[0], "WAITING": GREY, "FAIL": _RED}
_LABEL_WIDTH = 16  # characters, in the charts that stand three abreast
_MANY_TRIALS = 100  # trials, beyond which their dots shrink
_LABEL_ROOM = 0.14, 0.07  # shares of the two axes that a point's label takes


def named_verdicts(looks: Looks, data: str) -> dict[str, Verdict]:
    """Return the verdicts that a report or a paper shows, by the names of their sections and files.

    These are the `verdict` that stands, the latest `ladder` and `ablation`, each `comparison-N`, and each other
    `look-N`. `data` names the data set, for a verdict that was stored without that name.
    """
    standing = looks.verdict
    named = {"verdict": standing.model_copy(update={"ladder": [], "trends": []})} if standing else {}
    taken = {number: look.verdict for number, look in enumerate(looks.looks, start=1) if look.verdict}
    for number, verdict in taken.items():
        if verdict.command == "compare":
            named[f"comparison-{number}"] = verdict
        elif verdict.command == "ablate":
            named["ablation"] = verdict.model_copy(update={"follows": standing})
        elif verdict.ladder:
            named["ladder"] = verdict
    shown = {verdict.look for verdict in named.values() if not verdict.data_sets}
    named |= {f"look-{number}": verdict for number, verdict in taken.items() if number not in shown}
    return {name: verdict.model_copy(update={"data": verdict.data or data}) for name, verdict in named.items()}


def verdict_chart(verdict: Verdict) -> Chart:
    """Draw each difference with its interval, on every data set or rung if there are several."""
    if verdict.data_sets:
        return _forest_plot(verdict)
    return _ladder_plot(verdict) if verdict.ladder else _difference_plot(verdict)


def _forest_plot(verdict: Verdict) -> Chart:
    """Leads are in standard deviations between seeds, so that data sets of any scale can share an axis."""
    series: list[Series] = []
    names: list[str] = []
    for improvement, colour in zip(verdict.improvements, cycle((_BLUE, *_PALETTE))):
        for part in verdict.data_sets:
            control = next(control for control in part.comparisons if control.name == improvement.name)
            deviation = float(np.sqrt(fmean(np.var(model.scores, ddof=1) for model in (part.winner, control))))
            unit = part.metric.sign * (deviation or abs(control.difference) or 1)
            low, high = sorted(end / unit for end in control.interval)
            lead, position = control.difference / unit, len(names)
            series.append(Series(f"against {control.name}", colour, [lead], [position], x_spans=[(low, high)]))
            names.append(_wrapped(part.data or "", 30))
    title = f"lead of {verdict.winner.name}, in standard deviations between seeds\n(above 0, it is ahead)"
    x_axis, y_axis = Axis(title, marks_zero=True), Axis(names=names)
    return Chart("The lead on each data set", verdict_caption(verdict), x_axis, y_axis, series, 150 + 36 * len(names))


def _ladder_plot(verdict: Verdict) -> Chart:
    ticks = [(rung.winner.operations or 0) / 1e9 for rung in verdict.ladder]
    x_axis = Axis(f"GFLOP for one training of {verdict.winner.name}", log_ticks=ticks)
    if not all(ticks):  # the operations were not recorded
        x_axis = Axis("rung", log_ticks=list(range(1, len(ticks) + 1)))
    names = dict.fromkeys(control.name for rung in verdict.ladder for control in rung.comparisons)
    series = []
    for index, (name, colour) in enumerate(zip(names, cycle((_BLUE, *_PALETTE)))):
        shift = 1.02 ** (index - len(names) / 2)  # so that the bars of one rung do not hide each other
        x, y, spans, hovers = [], [], [], []
        for tick, rung in zip(x_axis.log_ticks, verdict.ladder, strict=True):
            for control in rung.comparisons:
                if control.name == name:
                    x.append(tick * shift)
                    y.append(control.difference)
                    spans.append(control.interval)
                    hovers.append(f"{rung.winner.parameters:,} parameters, {rung.winner.epochs} epochs")
        series.append(Series(name, colour, x, y, line="straight", y_spans=spans, hovers=hovers))
    return Chart("The lead at each scale", verdict_caption(verdict), x_axis, _difference_axis(verdict, 40), series, 400)


def _difference_plot(verdict: Verdict) -> Chart:
    outcomes = {
        "better": (f"{verdict.winner.name} is ahead", _GREEN),
        "worse": ("the other model is ahead", _RED),
        "no_clear_difference": ("no clear difference", _PALETTE[-1]),
    }
    series = [
        Series(*outcomes[control.verdict], [control.difference], [position], x_spans=[control.interval], weight=1.2)
        for position, control in enumerate(verdict.controls)
    ]
    names = Axis(names=[_wrapped(control.name, 30) for control in verdict.controls])
    title = f"{verdict.winner.name} against the others"
    return Chart(title, verdict_caption(verdict), _difference_axis(verdict, 80), names, series, 150 + 44 * len(series))


def _difference_axis(verdict: Verdict, width: int) -> Axis:
    winner, metric = verdict.winner.name, verdict.metric
    side = "above" if metric.higher_is_better else "below"
    lines = f"test {metric.name}: {winner} minus the other", f"({side} 0, {winner} is ahead)"
    return Axis("\n".join(_wrapped(line, width) for line in lines), marks_zero=True)


@dataclass(frozen=True)
class SearchCharts:
    """The charts of a search. The recommended trial and the baselines are highlighted, each always in one colour."""

    ranking: Ranking
    answer: Answer

    @cached_property
    def leaders(self) -> list[Trial]:
        """The best models and the baselines, each at its best recipe."""
        chosen = self.answer.trial
        models = (chosen if chosen and trial.model == chosen.model else trial for trial in self.ranking.models)
        complete = (trial for trial in models if trial.state == "COMPLETE")
        return [trial for rank, trial in enumerate(complete) if rank < _LEADERS or self._is_highlighted(trial)]

    def leader_board(self) -> Chart:
        series = []
        for position, trial in enumerate(self.leaders):
            estimate = self.ranking.estimate(trial)
            kind = ("baselines", _PALETTE[0]) if self._is_highlighted(trial) else ("other models", GREY)
            if trial is self.answer.trial:
                kind = "recommended" if self.answer.verdict else "the pick", _BLUE
            chance = chance_text(estimate.chance_best)
            hover = f"{self._hover(trial)}\nestimate {estimate_text(estimate)}\nbest with {chance}"
            span = None if estimate.low is None or estimate.high is None else (estimate.low, estimate.high)
            series.append(Series(*kind, [estimate.estimate], [position], weight=1.2, x_spans=[span], hovers=[hover]))
        scores = [trial.score for trial in self.leaders]
        hovers = [self._hover(trial) for trial in self.leaders]
        series.append(Series("own score", INK, scores, range(len(scores)), "cross", hovers=hovers))
        names = Axis(names=[_wrapped(self.ranking.name(trial), 30) for trial in self.leaders])
        caption = "A dot is the estimate of a model's mean over many seeds at its best recipe, with a 95% interval."
        return self._chart("Leader board", caption, self._score_axis, names, series, 110 + 28 * len(scores))

    def effects(self) -> dict[str, Chart]:
        """Return a chart for each choice, by its key. All have one scale, so that the choices can be compared."""
        effects = self.ranking.assessment.effects
        every_effect = [effect for values in effects.values() for effect in values]
        ends = [abs(end) for effect in every_effect for end in (effect.effect, effect.low, effect.high) if end]
        reach = 1.1 * max(ends, default=0)
        x_axis = Axis(f"effect on {self.ranking.run.metric.title}", limits=(-reach, reach), marks_zero=True)
        caption = (
            "A value's effect is how far it moves the final score from the mean over its choice's tried values, "
            "among the tried candidates to which the choice makes a difference. A bar is a 95% interval."
        )
        charts = {}
        for key, values in effects.items():
            labels = (value_text(effect.value) + ("" if effect.tried else " (untried)") for effect in values)
            names = [_wrapped(label, _LABEL_WIDTH) for label in labels]
            height = 130 + (28 + 16 * max(name.count("\n") for name in names)) * len(names)
            series = [_effect_series(position, effect) for position, effect in enumerate(values)]
            charts[key] = self._chart(key, caption, x_axis, Axis(names=names), series, height)._replace(is_small=True)
        return charts

    def scores_by_choice(self, params: dict[int, Params]) -> Chart:
        """Draw a line of dots for each value of each choice. `params` has the choices that apply, by trial number."""
        listed = [key for key, choice in self.ranking.run.space.choices.items() if 0 < len(choice.values or ()) <= 12]
        positions: dict[tuple[str, Any], int] = {}  # by key and value
        for key in listed:
            taken = {params[trial.number][key] for trial in self.ranking.complete if key in params[trial.number]}
            for value in sorted(taken, key=lambda value: (type(value).__name__, value)):
                positions[key, value] = len(positions)
        series = []
        for name, colour, trials in self._groups():
            x, y, hovers = [], [], []
            for trial in trials:
                for setting in params[trial.number].items() if trial.state == "COMPLETE" else ():
                    if setting in positions:
                        x.append(trial.score)
                        y.append(positions[setting])
                        hovers.append(f"trial {trial.number}")
            series.append(Series(name, colour, x, y, weight=0.6 if colour == GREY else 0.9, hovers=hovers))
        names = Axis(names=[_wrapped(f"{key.partition('.')[2]}: {value_text(value)}", 36) for key, value in positions])
        return self._chart("Choices and scores", "", self._score_axis, names, series, 110 + 20 * len(positions))

    def curves(self, of_loss: bool = False) -> Chart:
        series = []
        for name, colour, trials in self._groups():
            points: list[tuple[int | None, float | None, str]] = []
            for trial in trials:  # one series for the group, since a series each would make a large search crawl
                for seeds in trial.epochs:
                    value = fmean(seed.val_loss if of_loss else seed.score for seed in seeds)
                    points.append((seeds[0].epoch, value, self._hover(trial)))
                points.append((None, None, ""))
            epochs, values, hovers = zip(*points, strict=True)
            weight = 0.4 if colour == GREY else 0.8
            series.append(Series(name, colour, epochs, values, line="straight", weight=weight, hovers=hovers))
        x_axis = Axis("epoch", integer_ticks=True)
        if of_loss:
            caption = (
                f"The loss on the validation split of {self.ranking.run.data_name}. A line is a trial of the search."
            )
            return Chart("Loss curves", caption, x_axis, Axis("validation loss"), series)
        return self._chart("Learning curves", "A line is a trial.", x_axis, self._score_axis, series)

    def timeline(self) -> Chart | None:
        """Draw a bar for each epoch. Return None for a run that did not record when its epochs ran."""
        spans = [
            (trial, epoch.started, epoch.ended)
            for trial in self.ranking.trials
            for history in trial.histories.values()
            for epoch in history
            if epoch.started and epoch.ended
        ]
        if not spans:
            return None
        first, last = min(start for _, start, _ in spans), max(end for _, _, end in spans)
        unit, length = _time_unit(last - first)
        pixel = (last - first) / 400  # a shorter bar would not show
        weight, series = min(max(100 / len(self.ranking.trials), 0.4), 4), []
        for state, colour in _STATES.items():
            bars = [span for span in spans if span[0].state == state]
            x, y = list[float | None](), list[float | None]()
            for trial, start, end in bars:
                x += (start - first) / length, (max(end, start + pixel) - first) / length, None
                y += trial.number, trial.number, None
            if bars:
                series.append(Series(state.lower(), colour, x, y, None, "straight", weight))
        x_axis = Axis(f"{unit} since {datetime.fromtimestamp(first, UTC):%Y-%m-%d %H:%M:%S} UTC")
        return Chart("Timeline", "", x_axis, Axis("trial", integer_ticks=True), series)

    def best_so_far(self) -> Chart:
        trials = sorted(self._scored, key=lambda trial: trial.number)
        unit, length = _time_unit(sum(trial.seconds for trial in trials))
        times = list(accumulate(trial.seconds / length for trial in trials))
        spent = dict(zip((trial.number for trial in trials), times, strict=True))
        scores = np.array([trial.score if trial.state == "COMPLETE" else None for trial in trials], float)
        best = (np.fmax if self.ranking.run.metric.higher_is_better else np.fmin).accumulate(scores).tolist()
        series = [Series("best so far", INK, times, best, None, "steps", 0.7)]
        series += self._dots(lambda trial: spent[trial.number])
        x_axis = Axis(f"{unit} of training, summed over trials")
        return self._chart("Best so far", "A dot is a trial.", x_axis, self._score_axis, series)

    def against_size(self) -> Chart:
        series = list(self._dots(lambda trial: trial.parameters))
        return self._chart("Score against size", "A dot is a trial.", Axis("parameters"), self._score_axis, series)

    def fronts(self) -> dict[str, Chart]:
        """Return a chart of the score against each further objective, by that objective's key."""
        run, complete = self.ranking.run, self.ranking.complete
        front = pareto_front(run, complete)
        if not front:
            return {}
        numbers = {trial.number for trial in front}
        beaten = [trial for trial in complete if trial.in_space and trial.number not in numbers]
        groups = {
            ("beaten by another trial", GREY): beaten,
            ("outside the space", _PALETTE[0]): [trial for trial in complete if not trial.in_space],
            ("on the front", _GREEN): front,
        }
        charts: dict[str, Chart] = {}
        for objective, name in zip(run.space.search.objectives[1:], objective_names(run)[1:], strict=True):
            x_of = partial(_objective_value, objective)
            series = [self._points(*kind, trials, x_of) for kind, trials in groups.items() if trials]
            labels = _without_overlaps([self.ranking.name(trial) for trial in front], series)
            series[-1] = series[-1]._replace(labels=labels)
            title = f"The Pareto front against {name}"
            charts[objective] = self._chart(title, FRONT, Axis(name), self._score_axis, series)
        return charts

    @cached_property
    def _scored(self) -> list[Trial]:
        return [trial for trial in self.ranking.trials if trial.score is not None]

    @property
    def _score_axis(self) -> Axis:
        return Axis(f"validation {self.ranking.run.metric.title}")

    def _chart(self, title: str, caption: str, x: Axis, y: Axis, series: list[Series], height: int = 340) -> Chart:
        return Chart(title, f"{search_caption(self.ranking.run)} {caption}", x, y, series, height)

    def _is_highlighted(self, trial: Trial) -> bool:
        return trial is self.answer.trial or trial.model in self.ranking.baselines

    def _groups(self) -> Iterator[tuple[str, str, list[Trial]]]:
        """Yield each series' name, colour and trials. Highlighted trials come last, so that they are drawn on top."""
        highlighted = [trial for trial in self.leaders if self._is_highlighted(trial)]
        highlighted.sort(key=lambda trial: trial is self.answer.trial)
        numbers = {trial.number for trial in highlighted}
        others = [trial for trial in self._scored if trial.number not in numbers]
        if others:
            yield "other trials", GREY, others
        for trial, colour in zip(highlighted, cycle(_PALETTE)):
            yield self.ranking.name(trial), _BLUE if trial is self.answer.trial else colour, [trial]

    def _dots(self, x_of: Callable[[Trial], float]) -> Iterator[Series]:
        for name, colour, trials in self._groups():
            weight = 0.6 if len(trials) > _MANY_TRIALS else 1
            complete = [trial for trial in trials if trial.state == "COMPLETE"]
            stopped = [trial for trial in trials if trial.state != "COMPLETE"]
            if complete:
                yield self._points(name, colour, complete, x_of)._replace(weight=weight)
            if stopped:
                yield self._points("not complete", colour, stopped, x_of)._replace(marker="ring", weight=weight)

    def _points(self, name: str, colour: str, trials: list[Trial], x_of: Callable[[Trial], float]) -> Series:
        x, y = [x_of(trial) for trial in trials], [trial.score for trial in trials]
        return Series(name, colour, x, y, hovers=[self._hover(trial) for trial in trials])

    def _hover(self, trial: Trial) -> str:
        outcome = f"{self.ranking.name(trial)}, {trial.state}: {trial.score:.4g}"
        lines = outcome, trial.routing, settings_text(trial.params), f"{trial.parameters:,} parameters"
        return "\n".join(filter(None, lines))


def regret_curves(compute: list[float], curves: dict[str, list[float]], blind: float) -> Chart:
    series = [Series("a blind pick", GREY, [0, compute[-1]], [blind] * 2, None, "straight", 0.5)]
    for (name, regret), colour in zip(curves.items(), cycle((_BLUE, *_PALETTE))):
        series.append(Series(name, colour, [0, *compute], [blind, *regret], None, "straight"))
    y_axis = Axis("regret, on unseen seeds", marks_zero=True)
    return Chart("Regret", "", Axis("compute, in whole trainings"), y_axis, series, 480)


def _effect_series(position: int, effect: Effect) -> Series:
    if effect.low is None or effect.high is None:
        return Series("untried", GREY, [effect.effect], [position], "ring", hovers=[f"a guess: {effect.effect:+.3g}"])
    hover = f"{effect.effect:+.3g} ({effect.low:+.3g} to {effect.high:+.3g})"
    kind = ("may be 0", GREY) if effect.low <= 0 <= effect.high else ("clear of 0", INK)
    return Series(*kind, [effect.effect], [position], x_spans=[(effect.low, effect.high)], hovers=[hover])


def _objective_value(objective: Any, trial: Trial) -> float:
    return trial.values([objective])[0]


def _time_unit(seconds: float) -> tuple[str, int]:
    """Return the unit that suits this span of time, and its length in seconds."""
    if seconds > 3 * 3600:
        return "hours", 3600
    return ("minutes", 60) if seconds > 180 else ("seconds", 1)


def _without_overlaps(names: list[str], series: list[Series]) -> list[str]:
    """Return the labels of the last series, with an empty one wherever a label would touch an earlier one."""
    points = np.array([point for group in reversed(series) for point in zip(group.x, group.y, strict=True)], float)
    room = np.ptp(points, axis=0) * _LABEL_ROOM
    labelled: list[int] = []
    for index in range(len(names)):
        if not (abs(points[labelled] - points[index]) <= room).all(1).any():
            labelled.append(index)
    return [name if index in labelled else "" for index, name in enumerate(names)]


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(text, width, max_lines=3, placeholder="…")
