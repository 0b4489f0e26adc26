"""The charts of a search and of a verdict."""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, cycle
from statistics import fmean

import numpy as np

from nas_altcalc.display.charts import Axis, Chart, Panel, Series
from nas_altcalc.display.tables import value_text
from nas_altcalc.runs import Run, Trial
from nas_altcalc.searching.pooled.estimates import Effect
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.verdict.result import Verdict
from nas_altcalc.verdict.tables import on_test
from nas_altcalc.views.pareto import objective_names, pareto_front
from nas_altcalc.views.pick import chance_text, estimate_text, settings_text
from nas_altcalc.views.tables import on_validation

LEADERS = 15
_BLUE, _GREY, _INK, _GREEN, _RED = "#1f6feb", "#8c959f", "#1f2328", "#1a7f37", "#cf222e"
_BASELINES = ("#c4500a", "#8250df", "#1b7c83", "#bf3989", "#9a6700", "#57606a")
_LABEL_WIDTH = 16  # characters, in the charts that stand three abreast
_CROWD = 100  # trials, beyond which their dots shrink
_LABEL_ROOM = 0.14, 0.07  # shares of the two axes that a point's label takes


def of_verdict(name: str, verdict: Verdict) -> Chart:
    """`name` is one of `Looks.verdicts`."""
    return (_forest if verdict.data_sets else _ladder if name == "ladder" else _differences)(verdict)


def _forest(verdict: Verdict) -> Chart:
    """In standard deviations between seeds, so that data sets of any scale can share an axis."""
    winner, series, names = verdict.winner.name, [], list[str]()
    for improvement, colour in zip(verdict.improvements, cycle((_BLUE, *_BASELINES))):
        for own in verdict.data_sets:
            control = next(control for control in own.comparisons if control.name == improvement.name)
            spread = float(np.sqrt(fmean(np.var(model.scores, ddof=1) for model in (own.winner, control))))
            unit = own.metric.sign * (spread or abs(control.difference) or 1)
            low, high = sorted(end / unit for end in control.interval)
            lead, place = [control.difference / unit], [len(names)]
            series.append(Series(f"against {control.name}", colour, lead, place, x_spans=[(low, high)]))
            names.append(_wrapped(own.data or "", 30))
    x_axis = Axis(f"lead of {winner}, in standard deviations between seeds\n(above 0, it is ahead)", marks_zero=True)
    panel = Panel(x_axis, Axis(names=names), series)
    return Chart("The lead on each data set", on_test(verdict), [panel], 150 + 36 * len(names))


def _difference_axis(verdict: Verdict) -> Axis:
    winner, metric = verdict.winner.name, verdict.metric
    side = "above" if metric.higher_is_better else "below"
    return Axis(f"test {metric.title}: {winner} minus the other\n({side} 0, {winner} is ahead)", marks_zero=True)


def _ladder(verdict: Verdict) -> Chart:
    counted = all(rung.winner.operations for rung in verdict.ladder)  # a verdict of format 1 counted none
    places = [(rung.winner.operations or 0) / 1e9 if counted else n for n, rung in enumerate(verdict.ladder, start=1)]
    names, series = dict.fromkeys(control.name for rung in verdict.ladder for control in rung.comparisons), []
    for order, (name, colour) in enumerate(zip(names, cycle((_BLUE, *_BASELINES)))):
        rungs = zip(places, verdict.ladder, strict=True)
        found = [(x, rung.winner, control) for x, rung in rungs for control in rung.comparisons if control.name == name]
        apart = 1.02 ** (order - len(names) / 2)  # so that the bars of one rung do not hide each other
        x, y = [x * apart for x, _, _ in found], [control.difference for _, _, control in found]
        hovers = [f"{winner.parameters:,} parameters, {winner.epochs} epochs" for _, winner, _ in found]
        spans = [control.interval for _, _, control in found]
        series.append(Series(name, colour, x, y, line="straight", y_spans=spans, hovers=hovers))
    x_axis = Axis(f"GFLOP for one training of {verdict.winner.name}" if counted else "rung", log_ticks=places)
    return Chart("The lead at each scale", on_test(verdict), [Panel(x_axis, _difference_axis(verdict), series)], 400)


def _differences(verdict: Verdict) -> Chart:
    outcomes = {
        "better": (f"{verdict.winner.name} is ahead", _GREEN),
        "worse": ("the other model is ahead", _RED),
        "no_clear_difference": ("no clear difference", _BASELINES[-1]),
    }
    series = [
        Series(*outcomes[control.verdict], [control.difference], [place], x_spans=[control.interval], weight=1.2)
        for place, control in enumerate(verdict.controls)
    ]
    panel = Panel(_difference_axis(verdict), Axis(names=[_wrapped(one.name, 30) for one in verdict.controls]), series)
    return Chart(f"{verdict.winner.name} against the others", on_test(verdict), [panel], 150 + 44 * len(series))


@dataclass(frozen=True)
class SearchCharts:
    """`winner` and the baselines keep a colour throughout."""

    run: Run
    ranking: Ranking
    winner: Trial

    @cached_property
    def leaders(self) -> list[Trial]:
        """Each model once, at its best recipe."""
        models = (self.winner if trial.model == self.winner.model else trial for trial in self.ranking.models)
        complete = (trial for trial in models if trial.state == "COMPLETE")
        return [trial for rank, trial in enumerate(complete) if rank < LEADERS or self._stands_out(trial)]

    def leader_board(self) -> Chart:
        series = []
        for place, trial in enumerate(self.leaders):
            own = self.ranking.estimate(trial)
            kind = ("the pick", _BLUE) if trial is self.winner else ("other models", _GREY)
            kind = ("baselines", _BASELINES[0]) if trial is not self.winner and self._stands_out(trial) else kind
            hover = f"{self._hover(trial)}\nestimate {estimate_text(own)}\nbest with {chance_text(own.chance_best)}"
            span = None if own.low is None or own.high is None else (own.low, own.high)
            series.append(Series(*kind, [own.estimate], [place], weight=1.2, x_spans=[span], hovers=[hover]))
        scores, hovers = [trial.score for trial in self.leaders], [*map(self._hover, self.leaders)]
        series.append(Series("own score", _INK, scores, range(len(scores)), "cross", hovers=hovers))
        names = Axis(names=[_wrapped(self.ranking.name(trial), 30) for trial in self.leaders])
        caption = "A dot is the estimate of a model's mean over many seeds at its best recipe, with a 95% interval."
        return self._chart("Leader board", caption, [Panel(self._score_axis, names, series)], 110 + 28 * len(scores))

    def effects(self) -> dict[str, Chart]:
        """By choice. All have one scale, so that the choices can be compared."""
        effects = self.ranking.assessment.effects
        ends = (end for own in effects.values() for one in own for end in (one.effect, one.low, one.high) if end)
        reach = 1.1 * max(map(abs, ends), default=0)
        x_axis = Axis(f"effect on {self.run.metric.title}", limits=(-reach, reach), marks_zero=True)
        caption = (
            "A value's effect is how far it moves the final score from the mean over its choice's tried values, "
            "among the tried candidates to which the choice makes a difference. A bar is a 95% interval."
        )
        charts = {}
        for key, own in effects.items():
            names = [
                _wrapped(value_text(effect.value) + " (untried)" * (not effect.tried), _LABEL_WIDTH) for effect in own
            ]
            height = 130 + (28 + 16 * max(name.count("\n") for name in names)) * len(names)
            panel = Panel(x_axis, Axis(names=names), [_effect(place, effect) for place, effect in enumerate(own)])
            charts[key] = self._chart(key, caption, [panel], height)._replace(is_small=True)
        return charts

    def learning_curves(self) -> Chart:
        def panel(measure: str, y_axis: Axis) -> Panel:
            series = []
            for name, colour, trials in self._groups():
                # One series for a whole group, broken between trials: a series each would make a large search crawl.
                points = [point for trial in trials for point in (*self._curve(trial, measure), (None, None, ""))]
                epochs, values, hovers = zip(*points, strict=True)
                weight = 0.4 if colour == _GREY else 0.8
                series.append(Series(name, colour, epochs, values, line="straight", weight=weight, hovers=hovers))
            return Panel(Axis("epoch", counts=True), y_axis, series)

        panels = [panel("score", self._score_axis), panel("val_loss", Axis("validation loss"))]
        return self._chart("Learning curves", "A line is a trial.", panels, 380)

    def best_so_far(self) -> Chart:
        trials = sorted(self._scored, key=lambda trial: trial.number)
        total = sum(trial.seconds for trial in trials)
        unit, length = ("hours", 3600) if total > 3 * 3600 else ("minutes", 60) if total > 180 else ("seconds", 1)
        times = list(accumulate(trial.seconds / length for trial in trials))
        spent = dict(zip((trial.number for trial in trials), times, strict=True))
        scores = np.array([trial.score if trial.state == "COMPLETE" else None for trial in trials], float)
        best = (np.fmax if self.run.metric.higher_is_better else np.fmin).accumulate(scores).tolist()
        series = [Series("best so far", _INK, times, best, None, "steps", 0.7)]
        series += self._dots(lambda trial: spent[trial.number])
        panel = Panel(Axis(f"{unit} of training, summed over trials"), self._score_axis, series)
        return self._chart("Best so far", "A dot is a trial.", [panel])

    def against_size(self) -> Chart:
        panel = Panel(Axis("parameters"), self._score_axis, list(self._dots(lambda trial: trial.parameters)))
        return self._chart("Score against size", "A dot is a trial.", [panel])

    def fronts(self) -> dict[str, Chart]:
        """The score against each further objective, by that objective's key."""
        front, charts = pareto_front(self.run, self.ranking.trials), dict[str, Chart]()
        numbers = {trial.number for trial in front}
        beaten = [trial for trial in self.ranking.complete if trial.in_space and trial.number not in numbers]
        for objective, name in list(zip(self.run.space.search.objectives, objective_names(self.run), strict=True))[1:]:
            others, best = (
                self._points(kind, colour, trials, [trial.values([objective])[0] for trial in trials])
                for kind, colour, trials in (
                    ("beaten by another trial", _GREY, beaten),
                    ("on the front", _GREEN, front),
                )
            )
            best = best._replace(labels=_uncrowded([*map(self.ranking.name, front)], best, others))
            caption = "No other trial beats those on the front in every objective."
            panel = Panel(Axis(name), self._score_axis, [others, best] if beaten else [best])
            charts[objective] = self._chart(f"The Pareto front against {name}", caption, [panel])
        return charts if front else {}

    @cached_property
    def _scored(self) -> list[Trial]:
        return [trial for trial in self.ranking.trials if trial.score is not None]

    @property
    def _score_axis(self) -> Axis:
        return Axis(f"validation {self.run.metric.title}")

    def _chart(self, title: str, caption: str, panels: list[Panel], height: int = 340) -> Chart:
        return Chart(title, f"{on_validation(self.run)} {caption}", panels, height)

    def _stands_out(self, trial: Trial) -> bool:
        return trial is self.winner or trial.model in self.ranking.baselines

    def _groups(self) -> Iterator[tuple[str, str, list[Trial]]]:
        """The few that have a colour come last, or a large search would bury them."""
        marked = [trial for trial in self.leaders if self._stands_out(trial)]
        numbers = {trial.number for trial in marked}
        if others := [trial for trial in self._scored if trial.number not in numbers]:
            yield "other trials", _GREY, others
        for trial, colour in zip(sorted(marked, key=lambda trial: trial is self.winner), cycle(_BASELINES)):
            yield self.ranking.name(trial), _BLUE if trial is self.winner else colour, [trial]

    def _dots(self, place: Callable[[Trial], float]) -> Iterator[Series]:
        for name, colour, trials in self._groups():
            weight = 0.6 if len(trials) > _CROWD else 1
            if complete := [trial for trial in trials if trial.state == "COMPLETE"]:
                yield self._points(name, colour, complete, [*map(place, complete)])._replace(weight=weight)
            if stopped := [trial for trial in trials if trial.state != "COMPLETE"]:
                rings = self._points("not complete", colour, stopped, [*map(place, stopped)])
                yield rings._replace(marker="ring", weight=weight)

    def _points(self, name: str, colour: str, trials: list[Trial], x: list[float]) -> Series:
        return Series(name, colour, x, [trial.score for trial in trials], hovers=[*map(self._hover, trials)])

    def _curve(self, trial: Trial, measure: str) -> Iterator[tuple[int, float, str]]:
        for seeds in trial.epochs:
            yield seeds[0].epoch, fmean(getattr(seed, measure) for seed in seeds), self._hover(trial)

    def _hover(self, trial: Trial) -> str:
        outcome = f"{self.ranking.name(trial)}, {trial.state}: {trial.score:.3f}"
        lines = outcome, trial.routing, settings_text(trial.params), f"{trial.parameters:,} parameters"
        return "\n".join(filter(None, lines))


def regret_curves(compute: list[float], curves: dict[str, list[float]], blind: float) -> Chart:
    series = [Series("a blind pick", _GREY, [0, compute[-1]], [blind] * 2, None, "straight", 0.5)]
    for (name, regret), colour in zip(curves.items(), cycle((_BLUE, *_BASELINES))):
        series.append(Series(name, colour, [0, *compute], [blind, *regret], None, "straight"))
    panel = Panel(Axis("compute, in whole trainings"), Axis("regret, on unseen seeds", marks_zero=True), series)
    return Chart("Regret", "", [panel], 480)


def _effect(place: int, effect: Effect) -> Series:
    if effect.low is None or effect.high is None:
        return Series("untried", _GREY, [effect.effect], [place], "ring", hovers=[f"a guess: {effect.effect:+.3f}"])
    hover = f"{effect.effect:+.3f} ({effect.low:+.3f} to {effect.high:+.3f})"
    kind = ("may be 0", _GREY) if effect.low <= 0 <= effect.high else ("clear of 0", _INK)
    return Series(*kind, [effect.effect], [place], x_spans=[(effect.low, effect.high)], hovers=[hover])


def _uncrowded(names: list[str], own: Series, others: Series) -> list[str]:
    """A point goes without its label where that would touch an earlier one."""
    points = np.array([[*own.x, *others.x], [*own.y, *others.y]], float).T
    room = np.ptp(points, axis=0) * _LABEL_ROOM if names else 0
    labelled: list[int] = []
    for place in range(len(names)):
        if not (abs(points[labelled] - points[place]) <= room).all(1).any():
            labelled.append(place)
    return [name if place in labelled else "" for place, name in enumerate(names)]


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(text, width, max_lines=3, placeholder="…")
