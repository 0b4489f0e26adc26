"""The live leaderboard of a search. It is apart from the commands because importing it loads Optuna."""

import math
import time

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from nas_altcalc.cli.common import err, say, terminal_table
from nas_altcalc.display import duration
from nas_altcalc.runs import Trial
from nas_altcalc.searching.policy import Progress
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.space.settings import NO_LIMIT
from nas_altcalc.views.rows import trial_row, trial_table

LEADERS = 5
_MAX_RANKING_SHARE = 0.1  # of the driver's time


def leaders(ranking: Ranking) -> list[Trial]:
    """Return the best models, and the baselines wherever they stand."""
    complete = [trial for trial in ranking.models if trial.state == "COMPLETE"]
    return [trial for rank, trial in enumerate(complete) if rank < LEADERS or trial.model in ranking.baselines]


class LiveBoard:
    """Shows a search's progress: as a table that is redrawn on a terminal, or else as a line for each epoch."""

    def __init__(self) -> None:
        self.progress: Progress | None = None
        self._first: tuple[float, float] | None = None  # when the first trial started, and the work done before
        self._finish = math.inf  # the expected time of the end
        self._ranking: Ranking | None = None
        self._pick: Trial | None = None
        self._ranked_work = 0, 0  # the finished trials and the epochs at the last ranking
        self._next_ranking = 0.0  # the earliest time for another
        self._logged: dict[int, tuple[bool, int]] = {}  # for each trial, whether it had finished, and its epochs
        self._live = Live(console=err, get_renderable=self._render, transient=True, refresh_per_second=2)

    def __enter__(self) -> "LiveBoard":
        if err.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if err.is_terminal:
            self._live.stop()

    def __call__(self, progress: Progress) -> None:
        now = time.monotonic()
        before, self.progress = self.progress, progress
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
        """Update the ranking if there is news and time for it. `_render` cannot, since another thread calls it."""
        assert progress.ranking
        trainings = (history for trial in progress.trials for history in trial.histories.values())
        work = sum(trial.finished for trial in progress.trials), sum(map(len, trainings))
        if self._ranking is None or (work != self._ranked_work and now >= self._next_ranking):
            start = time.thread_time()
            if err.is_terminal and progress.trials:  # a log shows only the pick, which costs far less than intervals
                progress.ranking.estimate(progress.trials[0])
            self._pick = progress.ranking.pick
            self._ranking = progress.ranking
            self._ranked_work = work
            self._next_ranking = now + (time.thread_time() - start) / _MAX_RANKING_SHARE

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
        end = min(self._finish, self.progress.deadline)
        if end < math.inf:
            parts.append(f"about {duration(max(end - time.monotonic(), 0))} left")
        return ", ".join(parts)

    def _render(self) -> RenderableType:
        progress, ranking = self.progress, self._ranking
        if progress is None or ranking is None:
            return "Starting…"
        share = progress.done / progress.budget
        if self._first and progress.deadline < math.inf:
            share = max(share, (time.monotonic() - self._first[0]) / max(progress.deadline - self._first[0], 1e-9))
        bar = Table.grid(padding=(0, 2))
        bar.add_row(ProgressBar(1, share, width=30), self._status())
        running = [trial for trial in progress.trials if trial.number in progress.started]
        rows = [trial_row(trial, ranking) for trial in leaders(ranking) + running]  # the ranking may be a little old
        return Group(bar, "", terminal_table(trial_table(ranking.run, rows)) if rows else "Starting workers…")
