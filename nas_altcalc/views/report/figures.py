"""The report's charts. Plotly reads tags in any text, so users' words go through `_text`."""

import html
import math
import textwrap
from dataclasses import dataclass
from itertools import accumulate, cycle
from statistics import fmean
from typing import Any

import numpy as np
from plotly.graph_objects import Figure
from plotly.subplots import make_subplots

from nas_altcalc.display.tables import value_text
from nas_altcalc.runs import Run, Trial
from nas_altcalc.searching.pooled.estimates import Effect
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.verdict.result import Verdict
from nas_altcalc.views.pareto import objective_names
from nas_altcalc.views.pick import chance_text, estimate_text, settings_text

LEADERS = 15
KEY = "key"  # marks a trace that has no points, and is there for the legend
_WINNER, _OTHER, _INK = "#1f6feb", "#8c959f", "#1f2328"
_BASELINES = ("#c4500a", "#8250df", "#1b7c83", "#bf3989", "#9a6700", "#57606a")
_OUTCOMES = {"better": "#1a7f37", "worse": "#cf222e", "no_clear_difference": "#57606a"}
_AXIS = {"automargin": True, "zeroline": False, "gridcolor": "#eaeef2", "linecolor": _OTHER, "ticks": "outside"}
_LABEL_WIDTH = 16  # characters, in the charts that stand three abreast
_CROWD = 100  # trials, beyond which their dots shrink


@dataclass(frozen=True)
class Highlights:
    """The trials that have a score, and the few that keep a colour and a name throughout the page."""

    trials: list[Trial]  # complete ones first, and the best first
    winner: Trial | None

    @property
    def score_title(self) -> str:
        return f"validation {self.trials[0].metric.name}"

    def stands_out(self, trial: Trial) -> bool:
        return trial is self.winner or trial.baseline is not None

    def colour(self, trial: Trial) -> str:
        if trial is self.winner:
            return _WINNER
        return _BASELINES[trial.number % len(_BASELINES)] if trial.baseline else _OTHER  # baselines run first

    def markers(self, trials: list[Trial], size: int = 9) -> dict[str, Any]:
        """A scatter's style: hollow unless the trial is complete."""
        symbols = ["circle" if trial.state == "COMPLETE" else "circle-open" for trial in trials]
        return {
            "mode": "markers",
            "marker": {"color": [self.colour(trial) for trial in trials], "symbol": symbols, "size": size},
            "hovertext": [_hover(trial) for trial in trials],
            "hoverinfo": "text",
            "showlegend": False,
        }

    def key(self, trials: list[Trial]) -> list[tuple[str, str, str]]:
        """For `markers`."""
        named = [(_name(trial), self.colour(trial), "circle") for trial in self.trials if self.stands_out(trial)]
        return named + [("not complete", _OTHER, "circle-open")] * any(each.state != "COMPLETE" for each in trials)


def of_verdict(name: str, verdict: Verdict) -> Figure:
    """`name` is one of `Looks.verdicts`."""
    return (ladder if name == "ladder" else differences)(verdict)


def ladder(verdict: Verdict) -> Figure:
    """The difference from each control, against the operations of one training of the winner."""
    metric, counted = verdict.metric, all(rung.winner.operations for rung in verdict.ladder)
    # A verdict of format 1 counted no operations.
    places = [(rung.winner.operations or 0) / 1e9 if counted else n for n, rung in enumerate(verdict.ladder, start=1)]
    figure = _figure(380, x="GFLOP for one training of the winner" if counted else "rung")
    figure.update_xaxes(type="log", tickvals=places, ticktext=[f"{float(f'{place:.3g}'):,g}" for place in places])
    figure.update_yaxes(title_text=_text(f"test {metric.name} of {verdict.winner.name} minus each model's"))
    names = dict.fromkeys(each.name for rung in verdict.ladder for each in rung.comparisons)
    for place, (name, colour) in enumerate(zip(names, cycle((_WINNER, *_BASELINES)))):
        rungs = zip(places, verdict.ladder, strict=True)
        points = [(x, rung.winner, each) for x, rung in rungs for each in rung.comparisons if each.name == name]
        apart = 1.02 ** (place - len(names) / 2)  # so that the bars of one rung do not hide each other
        figure.add_scatter(
            x=[x * apart for x, _, _ in points],
            y=[each.difference for _, _, each in points],
            error_y={"array": [each.interval[1] - each.difference for _, _, each in points], "thickness": 1},
            hovertext=[f"{winner.parameters:,} parameters, {winner.epochs} epochs" for _, winner, _ in points],
            name=_text(name),
            mode="lines+markers",
            line_color=colour,
        )
    return figure.add_hline(0, line={"color": _INK, "width": 1}).update_layout(legend_traceorder="normal")


def differences(verdict: Verdict) -> Figure:
    metric = verdict.metric.name
    figure = _figure(
        130 + 44 * len(verdict.comparisons), x=f"test {metric} of {verdict.winner.name} minus each model's"
    )
    for each in verdict.comparisons:
        figure.add_scatter(
            x=[each.difference],
            y=[_text(each.name)],
            error_x={"array": [each.interval[1] - each.difference], "thickness": 2, "width": 6},
            marker={"color": _OUTCOMES[each.verdict], "size": 11},
            hovertemplate="%{x:+.3f}<extra></extra>",
            showlegend=False,
        )
    figure.add_vline(0, line={"color": _INK, "width": 1})
    outcomes = dict.fromkeys(each.verdict for each in verdict.comparisons)
    _add_key(figure, [(outcome.replace("_", " "), _OUTCOMES[outcome], "circle") for outcome in outcomes])
    return figure.update_xaxes(rangemode="tozero").update_yaxes(autorange="reversed", type="category")


def leaders(highlights: Highlights, ranking: Ranking) -> list[Trial]:
    return [trial for rank, trial in enumerate(ranking.complete) if rank < LEADERS or highlights.stands_out(trial)]


def leader_board(highlights: Highlights, ranking: Ranking) -> Figure:
    trials = leaders(highlights, ranking)
    figure = _figure(110 + 28 * len(trials), x=highlights.score_title)
    names, estimates = [f"{_name(t)}: {_text(t.routing)}" for t in trials], list(map(ranking.estimate, trials))
    hovers = [
        f"{_hover(trial)}<br>estimate {estimate_text(own)}<br>best with {_text(chance_text(own.chance_best))}"
        for trial, own in zip(trials, estimates, strict=True)
    ]
    figure.add_scatter(
        x=[each.estimate for each in estimates],
        y=names,
        error_x=_bars([(each.low, each.estimate, each.high) for each in estimates]),
        **highlights.markers(trials, size=11) | {"hovertext": hovers},
    )
    own_scores = highlights.markers(trials) | {"marker": {"symbol": "x-thin-open", "color": _INK, "size": 7}}
    figure.add_scatter(x=[trial.score for trial in trials], y=names, **own_scores)
    _add_key(figure, [("estimate, with its 95% interval", _OTHER, "circle"), ("own score", _INK, "x-thin-open")])
    return figure.update_yaxes(autorange="reversed", type="category", dtick=1, showgrid=True)


def choice_effects(effects: dict[str, list[Effect]], metric: str) -> list[Figure]:
    """All on one scale, so that the choices can be compared."""
    reach = 1.1 * max((max(-each.low, each.high) for own in effects.values() for each in own), default=0)
    return [_choice_effect(key, own, metric).update_xaxes(range=[-reach, reach]) for key, own in effects.items()]


def _choice_effect(key: str, effects: list[Effect], metric: str) -> Figure:
    labels = [textwrap.wrap(value_text(each.value), _LABEL_WIDTH) for each in effects]
    figure = _figure(max(160, 90 + (12 + 16 * max(map(len, labels))) * len(labels)), x=f"effect on {metric}")
    figure.add_scatter(
        x=[each.effect for each in effects],
        y=list(range(len(effects))),
        error_x=_bars([(each.low, each.effect, each.high) for each in effects]),
        mode="markers",
        marker={"size": 9, "color": [_OTHER if each.low <= 0 <= each.high else _INK for each in effects]},
        hovertext=[f"{each.effect:+.3f} ({each.low:+.3f} to {each.high:+.3f})" for each in effects],
        hoverinfo="text",
    )
    ticks = ["<br>".join(map(_text, lines)) for lines in labels]
    figure.update_yaxes(tickvals=list(range(len(effects))), ticktext=ticks, range=[len(effects) - 0.5, -0.5])
    figure.update_xaxes(zeroline=True, zerolinecolor=_OTHER, nticks=5)
    return figure.update_layout(title={"text": _text(key), "font": {"size": 13}}, margin={"t": 34, "l": 105})


def _bars(intervals: list[tuple[Any, Any, Any]]) -> dict[str, Any]:
    """From each point's low end, middle and high end. The ends may be None."""
    low, middle, high = np.array(intervals, float).T
    return {"array": (high - middle).tolist(), "arrayminus": (middle - low).tolist(), "color": _OTHER, "thickness": 1.5}


def learning_curves(highlights: Highlights) -> Figure:
    figure = _styled(make_subplots(cols=2, horizontal_spacing=0.09), 380)
    others = [trial for trial in highlights.trials if not highlights.stands_out(trial)]
    groups = [("other trials", others)] if others else []
    groups += [(_name(trial), [trial]) for trial in reversed(highlights.trials) if highlights.stands_out(trial)]
    for column, (measure, title) in enumerate(
        {"score": highlights.score_title, "val_loss": "validation loss"}.items(), start=1
    ):
        for name, trials in groups:
            # One trace for a whole group, broken between trials: a trace each would make a large search crawl.
            points = [point for trial in trials for point in (*_curve(trial, measure), (None, None, None))]
            epochs, values, hovers = zip(*points, strict=True)
            weight = 2.5 if highlights.stands_out(trials[0]) else 1
            figure.add_scatter(
                x=epochs,
                y=values,
                hovertext=hovers,
                hoverinfo="text+y",
                mode="lines+markers",
                line={"color": highlights.colour(trials[0]), "width": weight},
                marker_size=3 + weight,
                name=name,
                legendgroup=name,
                showlegend=column == 1,
                row=1,
                col=column,
            )
        figure.update_yaxes(title_text=title, col=column)
    return figure.update_xaxes(title_text="epoch", dtick=math.ceil(max(len(t.epochs) for t in highlights.trials) / 10))


def _curve(trial: Trial, measure: str) -> list[tuple[int, float, str]]:
    return [(seeds[0].epoch, fmean(getattr(seed, measure) for seed in seeds), _hover(trial)) for seeds in trial.epochs]


def best_so_far(highlights: Highlights) -> Figure:
    trials = sorted(highlights.trials, key=lambda trial: trial.number)
    total = sum(trial.seconds for trial in trials)
    unit, length = ("hours", 3600) if total > 3 * 3600 else ("minutes", 60) if total > 180 else ("seconds", 1)
    spent = list(accumulate(trial.seconds / length for trial in trials))
    scores = [trial.score if trial.state == "COMPLETE" else None for trial in trials]
    best = (np.fmax if trials[0].metric.higher_is_better else np.fmin).accumulate(np.array(scores, float))
    figure = _figure(340, x=f"{unit} of training, summed over trials", y=highlights.score_title).update_xaxes(
        rangemode="tozero"
    )
    line = {"color": _INK, "shape": "hv", "width": 1.5}
    figure.add_scatter(x=spent, y=best.tolist(), mode="lines", line=line, showlegend=False)
    return _add_trials(figure, highlights, list(zip(trials, spent, strict=True)))


def against_size(highlights: Highlights) -> Figure:
    figure = _figure(340, x="parameters", y=highlights.score_title).update_xaxes(tickformat="~s")
    return _add_trials(figure, highlights, [(trial, trial.parameters) for trial in highlights.trials])


def _add_trials(figure: Figure, highlights: Highlights, placed: list[tuple[Trial, float]]) -> Figure:
    """Each one's score at its x. The few that have a colour are drawn last, or a large search would bury them."""
    for stand_out, size in ((False, 9 if len(placed) <= _CROWD else 5), (True, 10)):
        if group := [(trial, x) for trial, x in placed if highlights.stands_out(trial) == stand_out]:
            trials = [trial for trial, _ in group]
            figure.add_scatter(x=[x for _, x in group], y=[t.score for t in trials], **highlights.markers(trials, size))
    return _add_key(figure, highlights.key(highlights.trials))


def fronts(run: Run, highlights: Highlights, front: list[Trial]) -> dict[str, Figure]:
    """The score against each further objective, by that objective's key."""
    numbers = {trial.number for trial in front}
    beaten = [t for t in highlights.trials if t.state == "COMPLETE" and t.in_space and t.number not in numbers]
    figures: dict[str, Figure] = {}
    green = _OUTCOMES["better"]
    for objective, name in list(zip(run.space.search.objectives, objective_names(run), strict=True))[1:]:
        figure = _figure(340, x=name, y=highlights.score_title)
        for trials, colour in ((beaten, _OTHER), (front, green)):
            style = highlights.markers(trials) | {"marker": {"color": colour, "size": 9}}
            figure.add_scatter(x=[t.values([objective])[0] for t in trials], y=[t.score for t in trials], **style)
        labels = [trial.number for trial in front]
        figure.data[-1].update(mode="markers+text", text=labels, textposition="top center", cliponaxis=False)
        key = [("beaten by another trial", _OTHER, "circle"), ("on the front", green, "circle")]
        figures[objective] = _add_key(figure, key)
    return figures


def regret_curves(compute: list[float], curves: dict[str, list[float]], blind: float) -> Figure:
    figure = _figure(480, x="compute, in whole trainings", y="regret, on unseen seeds")
    for (name, regret), colour in zip(curves.items(), (_WINNER, *_BASELINES), strict=False):
        figure.add_scatter(x=[0, *compute], y=[blind, *regret], name=name, mode="lines", line_color=colour)
    figure.add_hline(blind, line={"color": _OTHER, "dash": "dot", "width": 1}, annotation_text="a blind pick")
    return figure.update_yaxes(rangemode="tozero", showgrid=True).update_layout(legend_traceorder="normal")


def _add_key(figure: Figure, entries: list[tuple[str, str, str]]) -> Figure:
    """From a name, a colour and a symbol each. It is inside the figure, so that a saved one has it."""
    for name, colour, symbol in entries:
        marker = {"color": colour, "symbol": symbol, "size": 9}
        figure.add_scatter(x=[None], y=[None], name=name, mode="markers", marker=marker, meta=KEY, showlegend=True)
    return figure.update_layout(showlegend=True, legend={"traceorder": "normal", "itemclick": False})


def _figure(height: int, x: str = "", y: str = "") -> Figure:
    return _styled(Figure(), height).update_layout(xaxis_title=_text(x), yaxis_title=y)


def _styled(figure: Figure, height: int) -> Figure:
    figure.update_xaxes(showgrid=False, **_AXIS).update_yaxes(**_AXIS)
    return figure.update_layout(
        template="none",
        height=height,
        margin={"l": 60, "r": 16, "t": 12, "b": 44},
        font={"family": "system-ui, sans-serif", "size": 12, "color": _INK},
        hovermode="closest",
        legend={"orientation": "h", "yanchor": "bottom", "y": 1.02, "traceorder": "reversed"},
    )


def _name(trial: Trial) -> str:
    return f"trial {trial.number}" + (f" ({_text(trial.baseline)})" if trial.baseline else "")


def _hover(trial: Trial) -> str:
    outcome = f"{_name(trial)}, {trial.state}: {trial.score:.3f}"
    lines = outcome, _text(trial.routing), _text(settings_text(trial.params)), f"{trial.parameters:,} parameters"
    return "<br>".join(filter(None, lines))


def _text(words: str) -> str:
    return html.escape(words, quote=False)
