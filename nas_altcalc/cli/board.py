"""The leader board: live during a search, and as a table after it."""

import math
import time
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from types import TracebackType

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from nas_altcalc.cli.common import err, print_table, say, table
from nas_altcalc.display.tables import Row, duration, value_text
from nas_altcalc.runs import Run, Trial
from nas_altcalc.runs.trials import ranked
from nas_altcalc.searching.policies.search import Progress
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.space.settings import NO_LIMIT
from nas_altcalc.training.task import Metric
from nas_altcalc.verdict.looks import Looks
from nas_altcalc.views.pareto import pareto_front
from nas_altcalc.views.pick import Recommendation, chance_text, estimate_text, is_setting, outlook

LEADERS = 5
_SHARE_FOR_RANKING = 0.1  # of the driver's time, at most


def trial_table(trials: Iterable[Trial], ranking: Ranking) -> Table:
    trials = list(trials)
    settings = [key for key in {key: None for trial in trials for key in trial.params} if is_setting(key)]
    measures = "estimate (95%)", "best?", trials[0].metric.name if trials else "score", "seeds", "epochs"
    names = [key.partition(".")[2] for key in settings]
    result = table("trial", "state", *measures, "parameters", "time", *names, "routing", left=("routing",))
    for trial in trials:
        label = f" ({trial.baseline}{'' if trial.in_space else ', outside the space'})" if trial.baseline else ""
        estimate = ranking.estimate(trial)
        result.add_row(
            str(trial.number),
            trial.state,
            estimate_text(estimate),
            "-" if estimate.estimate is None else chance_text(estimate.chance_best),
            "-" if trial.score is None else f"{trial.score:.3f}",
            str(trial.seeds),
            str(len(trial.epochs)),
            f"{trial.parameters:,}",
            duration(trial.seconds),
            *(value_text(trial.params.get(key, "-")) for key in settings),
            trial.routing + label,
            style=None if trial.state in ("COMPLETE", "RUNNING") else "dim",
        )
    return result


def print_pick(run: Run, ranking: Ranking) -> None:
    if recommended := Recommendation.of(ranking, Looks.of(run.path)):
        print(f"\n{recommended.reason}", *filter(None, [outlook(ranking)]), sep="\n")


def print_effects(rows: list[Row], metric: Metric) -> None:
    if not rows:
        say("No effect is known before two trials have scores that differ.")
        return
    result = table("choice", "value", f"effect on {metric.name}", "95% interval", left=("choice", "value"))
    for choice, own in groupby(rows, itemgetter("choice")):
        for place, row in enumerate(own):
            figures = f"{row['effect']:+.4f}", f"{row['low']:+.4f} to {row['high']:+.4f}"
            style = "dim" if row["low"] <= 0 <= row["high"] else None
            result.add_row("" if place else choice, value_text(row["value"]), *figures, style=style)
    print_table(result)


def print_front(run: Run) -> None:
    if front := pareto_front(run, run.trials()):
        rows = table("trial", run.metric.name, "parameters", "decoding", "routing", left=("routing",))
        for trial in front:
            measures = f"{trial.score:.3f}", f"{trial.parameters:,}", f"{trial.decoding_ms:.3g} ms"
            rows.add_row(str(trial.number), *measures, trial.routing)
        print(f"\nThe Pareto front of {', '.join([run.metric.key, *run.space.search.objectives[1:]])}:")
        print_table(rows)


def leaders(best_first: Iterable[Trial]) -> list[Trial]:
    """The best complete trials, and the baselines wherever they stand."""
    complete = [trial for trial in best_first if trial.state == "COMPLETE"]
    return [trial for rank, trial in enumerate(complete) if rank < LEADERS or trial.baseline]


class LiveBoard:
    """Redrawn on a terminal. In a log, a line for each epoch instead."""

    def __init__(self) -> None:
        self.progress: Progress | None = None
        self._first: tuple[float, float] | None = None  # when the first trial started, and the work done before
        self._finish = math.inf  # the expected time of the end
        self._ranking: Ranking | None = None
        self._pick: Trial | None = None
        self._ranked, self._next_ranking = (0, 0), 0.0  # the work that it has seen, and when another is affordable
        self._logged: dict[int, tuple[bool, int]] = {}
        self._live = Live(console=err, get_renderable=self._render, transient=True, refresh_per_second=2)

    def __enter__(self) -> "LiveBoard":
        if err.is_terminal:
            self._live.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if err.is_terminal:
            self._live.stop()

    def __call__(self, progress: Progress) -> None:
        now, before, self.progress = time.monotonic(), self.progress, progress
        if self._first is None and progress.started:
            self._first = now, progress.done
        elif self._first and before and progress.done > before.done:
            pace = (now - self._first[0]) / max(progress.done - self._first[1], 1e-9)
            self._finish = now + pace * (progress.budget - progress.done)
        self._rank(progress, now)
        for trial in progress.trials:
            status = trial.finished, len(trial.epochs)
            if self._logged.setdefault(trial.number, status) != status:
                self._logged[trial.number] = status
                self._log(trial)

    def _rank(self, progress: Progress, now: float) -> None:
        """Here and not in `_render`, which another thread calls."""
        assert progress.ranking
        trainings = (history for trial in progress.trials for history in trial.histories.values())
        work = sum(trial.finished for trial in progress.trials), sum(map(len, trainings))
        if self._ranking is None or (work != self._ranked and now >= self._next_ranking):
            start = time.thread_time()
            if err.is_terminal and progress.trials:  # a log shows only the pick, which costs far less than intervals
                progress.ranking.estimate(progress.trials[0])
            self._pick, self._ranking, self._ranked = progress.ranking.pick, progress.ranking, work
            self._next_ranking = now + (time.thread_time() - start) / _SHARE_FOR_RANKING

    def _log(self, trial: Trial) -> None:
        if trial.failure:
            say(f"Trial {trial.number} failed: {trial.failure}")
        elif trial.score is not None and not err.is_terminal:
            outcome = trial.state.lower() if trial.finished else "running"
            say(
                f"[{self._status()}] trial {trial.number} {outcome}, epoch {len(trial.epochs)}: "
                f"{trial.metric.name} {trial.score:.3f}  {trial.routing}"
            )

    def _status(self) -> str:
        assert self.progress
        finished = [trial for trial in self.progress.trials if trial.finished]
        budget = f"/{self.progress.budget}" if self.progress.budget < NO_LIMIT else ""
        parts = [f"{len(finished)}{budget} trials"]
        if self._pick:
            parts.append(f"trial {self._pick.number} leads")
        if (end := min(self._finish, self.progress.deadline)) < math.inf:
            parts.append(f"about {duration(max(end - time.monotonic(), 0))} left")
        return ", ".join(parts)

    def _render(self) -> RenderableType:
        if (progress := self.progress) is None or (ranking := self._ranking) is None:
            return "Starting…"
        share = progress.done / progress.budget
        if self._first and progress.deadline < math.inf:
            share = max(share, (time.monotonic() - self._first[0]) / max(progress.deadline - self._first[0], 1e-9))
        bar = Table.grid(padding=(0, 2))
        bar.add_row(ProgressBar(1, share, width=30), self._status())
        running = [trial for trial in progress.trials if trial.number in progress.started]
        shown = leaders(ranked(progress.trials, ranking.trials)) + running  # the ranking may be some epochs old
        return Group(bar, "", trial_table(shown, ranking) if shown else "Starting workers…")
