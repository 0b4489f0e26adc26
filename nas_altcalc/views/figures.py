"""The charts of a verdict and of a search."""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import accumulate, cycle
from statistics import fmean
from typing import Any, NamedTuple, Self

import numpy as np

from nas_altcalc.display import PrintedTable, value_text
from nas_altcalc.runs import Params, Trial
from nas_altcalc.searching.pick import chance_text, estimate_text, objective_names, pareto_front, settings_text
from nas_altcalc.searching.pooled.estimates import Effect
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.verdict.result import Verdict
from nas_altcalc.verdict.tables import main_table, on_test
from nas_altcalc.views.charts import Axis, Chart, Series
from nas_altcalc.views.rows import FRONT, Answer, on_validation

LEADERS = 15
_BLUE, _GREY, _INK, _GREEN, _RED = "#1f6feb", "#8c959f", "#1f2328", "#1a7f37", "#cf222e"
_BASELINES = ("#c4500a", "#8250df", "#1b7c83", "#bf3989", "#9a6700", "#57606a")
_STATES = {"COMPLETE": _BLUE, "RUNNING": _GREEN, "PRUNED": _BASELINES[0], "WAITING": _GREY, "FAIL": _RED}
_LABEL_WIDTH = 16  # characters, in the charts that stand three abreast
_CROWD = 100  # trials, beyond which their dots shrink
_LABEL_ROOM = 0.14, 0.07  # shares of the two axes that a point's label takes


class ShownVerdict(NamedTuple):
    verdict: Verdict
    table: PrintedTable
    chart: Chart

    @classmethod
    def of(cls, verdict: Verdict) -> Self:
        draw = _forest if verdict.data_sets else _ladder if verdict.ladder else _differences
        return cls(verdict, main_table(verdict), draw(verdict))


def shown_verdicts(looks: Looks, data: str) -> dict[str, ShownVerdict]:
    """By the names of their files. A look that none of the usual ones stands for is `look-N`."""
    verdicts = looks.verdicts(data)
    if "verdict" in verdicts:  # its ladder is shown apart
        verdicts["verdict"] = verdicts["verdict"].model_copy(update={"ladder": [], "trends": []})
    numbers = {verdict.look for verdict in verdicts.values() if not verdict.data_sets}
    for number, look in enumerate(looks.looks, start=1):
        if look.verdict and number not in numbers:
            verdicts[f"look-{number}"] = look.verdict.model_copy(update={"data": look.verdict.data or data})
    return {name: ShownVerdict.of(verdict) for name, verdict in verdicts.items()}


def _forest(verdict: Verdict) -> Chart:
    """In standard deviations between seeds, so that data sets of any scale can share an axis."""
    winner, series, names = verdict.winner.name, [], list[str]()
    for improvement, colour in zip(verdict.improvements, cycle((_BLUE, *_BASELINES))):
        for part in verdict.data_sets:
            control = next(control for control in part.comparisons if control.name == improvement.name)
            spread = float(np.sqrt(fmean(np.var(model.scores, ddof=1) for model in (part.winner, control))))
            unit = part.metric.sign * (spread or abs(control.difference) or 1)
            low, high = sorted(end / unit for end in control.interval)
            lead, row = [control.difference / unit], [len(names)]
            series.append(Series(f"against {control.name}", colour, lead, row, x_spans=[(low, high)]))
            names.append(_wrapped(part.data or "", 30))
    x_axis = Axis(f"lead of {winner}, in standard deviations between seeds\n(above 0, it is ahead)", marks_zero=True)
    return Chart(
        "The lead on each data set", on_test(verdict), x_axis, Axis(names=names), series, 150 + 36 * len(names)
    )


def _difference_axis(verdict: Verdict, width: int = 80) -> Axis:
    winner, metric = verdict.winner.name, verdict.metric
    side = "above" if metric.higher_is_better else "below"
    lines = f"test {metric.name}: {winner} minus the other", f"({side} 0, {winner} is ahead)"
    return Axis("\n".join(_wrapped(line, width) for line in lines), marks_zero=True)


def _ladder(verdict: Verdict) -> Chart:
    counted = all(rung.winner.operations for rung in verdict.ladder)  # a verdict of format 1 counted none
    ticks = [(rung.winner.operations or 0) / 1e9 if counted else n for n, rung in enumerate(verdict.ladder, start=1)]
    names, series = dict.fromkeys(control.name for rung in verdict.ladder for control in rung.comparisons), []
    for order, (name, colour) in enumerate(zip(names, cycle((_BLUE, *_BASELINES)))):
        rungs = zip(ticks, verdict.ladder, strict=True)
        found = [(x, rung.winner, control) for x, rung in rungs for control in rung.comparisons if control.name == name]
        apart = 1.02 ** (order - len(names) / 2)  # so that the bars of one rung do not hide each other
        x, y = [x * apart for x, _, _ in found], [control.difference for _, _, control in found]
        hovers = [f"{winner.parameters:,} parameters, {winner.epochs} epochs" for _, winner, _ in found]
        spans = [control.interval for _, _, control in found]
        series.append(Series(name, colour, x, y, line="straight", y_spans=spans, hovers=hovers))
    x_axis = Axis(f"GFLOP for one training of {verdict.winner.name}" if counted else "rung", log_ticks=ticks)
    return Chart("The lead at each scale", on_test(verdict), x_axis, _difference_axis(verdict, 40), series, 400)


def _differences(verdict: Verdict) -> Chart:
    outcomes = {
        "better": (f"{verdict.winner.name} is ahead", _GREEN),
        "worse": ("the other model is ahead", _RED),
        "no_clear_difference": ("no clear difference", _BASELINES[-1]),
    }
    series = [
        Series(*outcomes[control.verdict], [control.difference], [row], x_spans=[control.interval], weight=1.2)
        for row, control in enumerate(verdict.controls)
    ]
    names = Axis(names=[_wrapped(control.name, 30) for control in verdict.controls])
    title = f"{verdict.winner.name} against the others"
    return Chart(title, on_test(verdict), _difference_axis(verdict), names, series, 150 + 44 * len(series))


@dataclass(frozen=True)
class SearchCharts:
    """The answer's trial and the baselines keep a colour throughout."""

    ranking: Ranking
    answer: Answer

    @cached_property
    def leaders(self) -> list[Trial]:
        """Each model once, at its best recipe."""
        chosen = self.answer.trial
        models = (chosen if chosen and trial.model == chosen.model else trial for trial in self.ranking.models)
        complete = (trial for trial in models if trial.state == "COMPLETE")
        return [trial for rank, trial in enumerate(complete) if rank < LEADERS or self._stands_out(trial)]

    def leader_board(self) -> Chart:
        series = []
        for row, trial in enumerate(self.leaders):
            estimate = self.ranking.estimate(trial)
            kind = ("baselines", _BASELINES[0]) if self._stands_out(trial) else ("other models", _GREY)
            if trial is self.answer.trial:
                kind = "recommended" if self.answer.verdict else "the pick", _BLUE
            chance = chance_text(estimate.chance_best)
            hover = f"{self._hover(trial)}\nestimate {estimate_text(estimate)}\nbest with {chance}"
            span = None if estimate.low is None or estimate.high is None else (estimate.low, estimate.high)
            series.append(Series(*kind, [estimate.estimate], [row], weight=1.2, x_spans=[span], hovers=[hover]))
        scores, hovers = [trial.score for trial in self.leaders], [*map(self._hover, self.leaders)]
        series.append(Series("own score", _INK, scores, range(len(scores)), "cross", hovers=hovers))
        names = Axis(names=[_wrapped(self.ranking.name(trial), 30) for trial in self.leaders])
        caption = "A dot is the estimate of a model's mean over many seeds at its best recipe, with a 95% interval."
        return self._chart("Leader board", caption, self._score_axis, names, series, 110 + 28 * len(scores))

    def effects(self) -> dict[str, Chart]:
        """By choice. All have one scale, so that the choices can be compared."""
        effects = self.ranking.assessment.effects
        ends = (end for values in effects.values() for one in values for end in (one.effect, one.low, one.high) if end)
        reach = 1.1 * max(map(abs, ends), default=0)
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
            series = [_effect(row, effect) for row, effect in enumerate(values)]
            charts[key] = self._chart(key, caption, x_axis, Axis(names=names), series, height)._replace(is_small=True)
        return charts

    def scores_by_choice(self, params: dict[int, Params]) -> Chart:
        """A row for each value of each listed choice. `params` has the choices that apply to a trial, by its number."""
        listed = [key for key, choice in self.ranking.run.space.choices.items() if 0 < len(choice.values or ()) <= 12]
        rows: dict[tuple[str, Any], int] = {}
        for key in listed:
            taken = {params[trial.number][key] for trial in self.ranking.complete if key in params[trial.number]}
            for value in sorted(taken, key=lambda value: (type(value).__name__, value)):
                rows[key, value] = len(rows)
        series = []
        for name, colour, trials in self._groups():
            complete = [trial for trial in trials if trial.state == "COMPLETE"]
            dots = [(trial, rows[item]) for trial in complete for item in params[trial.number].items() if item in rows]
            x, y = [trial.score for trial, _ in dots], [row for _, row in dots]
            hovers = [f"trial {trial.number}" for trial, _ in dots]
            series.append(Series(name, colour, x, y, weight=0.6 if colour == _GREY else 0.9, hovers=hovers))
        names = Axis(names=[_wrapped(f"{key.partition('.')[2]}: {value_text(value)}", 36) for key, value in rows])
        return self._chart("Choices and scores", "", self._score_axis, names, series, 110 + 20 * len(rows))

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
            weight = 0.4 if colour == _GREY else 0.8
            series.append(Series(name, colour, epochs, values, line="straight", weight=weight, hovers=hovers))
        x_axis = Axis("epoch", integer_ticks=True)
        if of_loss:
            caption = (
                f"The loss on the validation split of {self.ranking.run.data_name}. A line is a trial of the search."
            )
            return Chart("Loss curves", caption, x_axis, Axis("validation loss"), series)
        return self._chart("Learning curves", "A line is a trial.", x_axis, self._score_axis, series)

    def timeline(self) -> Chart | None:
        """A bar for each epoch. None for a run that did not record when its epochs ran."""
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
        series = [Series("best so far", _INK, times, best, None, "steps", 0.7)]
        series += self._dots(lambda trial: spent[trial.number])
        x_axis = Axis(f"{unit} of training, summed over trials")
        return self._chart("Best so far", "A dot is a trial.", x_axis, self._score_axis, series)

    def against_size(self) -> Chart:
        series = list(self._dots(lambda trial: trial.parameters))
        return self._chart("Score against size", "A dot is a trial.", Axis("parameters"), self._score_axis, series)

    def fronts(self) -> dict[str, Chart]:
        """The score against each further objective, by that objective's key."""
        run, complete, charts = self.ranking.run, self.ranking.complete, dict[str, Chart]()
        front = pareto_front(run, complete)
        numbers = {trial.number for trial in front}
        groups = {
            ("beaten by another trial", _GREY): [one for one in complete if one.in_space and one.number not in numbers],
            ("outside the space", _BASELINES[0]): [trial for trial in complete if not trial.in_space],
            ("on the front", _GREEN): front,
        }
        for objective, name in zip(run.space.search.objectives[1:], objective_names(run)[1:], strict=True):
            series = [
                self._points(*kind, trials, [trial.values([objective])[0] for trial in trials])
                for kind, trials in groups.items()
                if trials
            ]
            if front:
                series[-1] = series[-1]._replace(labels=_uncrowded([*map(self.ranking.name, front)], series))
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
        return Chart(title, f"{on_validation(self.ranking.run)} {caption}", x, y, series, height)

    def _stands_out(self, trial: Trial) -> bool:
        return trial is self.answer.trial or trial.model in self.ranking.baselines

    def _groups(self) -> Iterator[tuple[str, str, list[Trial]]]:
        """The few that have a colour come last, or a large search would bury them."""
        marked = [trial for trial in self.leaders if self._stands_out(trial)]
        numbers = {trial.number for trial in marked}
        if others := [trial for trial in self._scored if trial.number not in numbers]:
            yield "other trials", _GREY, others
        for trial, colour in zip(sorted(marked, key=lambda trial: trial is self.answer.trial), cycle(_BASELINES)):
            yield self.ranking.name(trial), _BLUE if trial is self.answer.trial else colour, [trial]

    def _dots(self, x_of: Callable[[Trial], float]) -> Iterator[Series]:
        for name, colour, trials in self._groups():
            weight = 0.6 if len(trials) > _CROWD else 1
            if complete := [trial for trial in trials if trial.state == "COMPLETE"]:
                yield self._points(name, colour, complete, [*map(x_of, complete)])._replace(weight=weight)
            if stopped := [trial for trial in trials if trial.state != "COMPLETE"]:
                rings = self._points("not complete", colour, stopped, [*map(x_of, stopped)])
                yield rings._replace(marker="ring", weight=weight)

    def _points(self, name: str, colour: str, trials: list[Trial], x: list[float]) -> Series:
        return Series(name, colour, x, [trial.score for trial in trials], hovers=[*map(self._hover, trials)])

    def _hover(self, trial: Trial) -> str:
        outcome = f"{self.ranking.name(trial)}, {trial.state}: {trial.score:.4g}"
        lines = outcome, trial.routing, settings_text(trial.params), f"{trial.parameters:,} parameters"
        return "\n".join(filter(None, lines))


def regret_curves(compute: list[float], curves: dict[str, list[float]], blind: float) -> Chart:
    series = [Series("a blind pick", _GREY, [0, compute[-1]], [blind] * 2, None, "straight", 0.5)]
    for (name, regret), colour in zip(curves.items(), cycle((_BLUE, *_BASELINES))):
        series.append(Series(name, colour, [0, *compute], [blind, *regret], None, "straight"))
    y_axis = Axis("regret, on unseen seeds", marks_zero=True)
    return Chart("Regret", "", Axis("compute, in whole trainings"), y_axis, series, 480)


def _effect(row: int, effect: Effect) -> Series:
    if effect.low is None or effect.high is None:
        return Series("untried", _GREY, [effect.effect], [row], "ring", hovers=[f"a guess: {effect.effect:+.3g}"])
    hover = f"{effect.effect:+.3g} ({effect.low:+.3g} to {effect.high:+.3g})"
    kind = ("may be 0", _GREY) if effect.low <= 0 <= effect.high else ("clear of 0", _INK)
    return Series(*kind, [effect.effect], [row], x_spans=[(effect.low, effect.high)], hovers=[hover])


def _time_unit(seconds: float) -> tuple[str, int]:
    return ("hours", 3600) if seconds > 3 * 3600 else ("minutes", 60) if seconds > 180 else ("seconds", 1)


def _uncrowded(names: list[str], series: list[Series]) -> list[str]:
    """Labels for the last series. A point goes without its label where that would touch an earlier one."""
    points = np.array([point for one in reversed(series) for point in zip(one.x, one.y, strict=True)], float)
    room = np.ptp(points, axis=0) * _LABEL_ROOM
    labelled: list[int] = []
    for index in range(len(names)):
        if not (abs(points[labelled] - points[index]) <= room).all(1).any():
            labelled.append(index)
    return [name if index in labelled else "" for index, name in enumerate(names)]


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(text, width, max_lines=3, placeholder="…")
