"""Searches cells, merges and routings on one of two tasks, and tests the winner against its controls.

    python -m experiments.two_tasks.run captioning flickr8k.h5 WORK TABLES
    python -m experiments.two_tasks.run pronunciation english.h5 WORK TABLES

TABLES gets TASK.csv, which grows with each trial, then TASK-verdict.json, and then TASK-rematch.json, in which the
winner is tuned too. Run it again to resume: from WORK, or if that is gone from TABLES. To measure afresh,
name an empty TABLES. `findings.py` compares the two tasks.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import nas_altcalc
from experiments.routing_table.restore import restore
from nas_altcalc.files import read_json, write_json, write_text
from nas_altcalc.space import Space
from nas_altcalc.verdict.result import Verdict
from nas_altcalc.views.rows import to_csv

SPACE = Path(__file__).with_name("space.yaml")
TRAINING = {  # two passes over Flickr8k's images, and over the English words
    "captioning": {"training.steps_per_epoch": 200},
    "pronunciation": {"training.steps_per_epoch": 350, "training.batch_size": 64, "training.dropout": 0.15},
}
TUNING = 32  # half as many as the search's, for a reference with three settings to tune
say = partial(print, file=sys.stderr, flush=True)


def search(space: Space, data: str, run: Path, table: Path) -> None:
    """One trial at a time, so that the table is never more than one behind."""
    if table.exists() and not run.exists():
        restore(space, data, run, table)
    done = sum(trial["state"] in ("COMPLETE", "FAIL") for trial in nas_altcalc.results(run)) if run.exists() else 0
    for trials in range(min(done + 1, space.search.trials), space.search.trials + 1):
        nas_altcalc.search(space, run, trials=trials)
        write_text(table, to_csv(nas_altcalc.results(run, epochs=True)))
        say(f"{trials} of {space.search.trials} trials")


def rematch(run: Path, verdict: dict[str, Any]) -> Verdict:
    """The tuned control against the winner: as it is, tuned on as many trainings, and with the control's settings.

    The space's models have one size, so the control was not widened, and is the reference's trial with new settings.
    """
    tuned = next(each["settings"] for each in verdict["comparisons"] if each["role"] == "tuned")
    winner = verdict["winner"]["number"]
    reference = next(trial["number"] for trial in nas_altcalc.results(run) if trial["baseline"])
    models = {"tuned-up_down": (reference, tuned), "winner": (winner, {}), "winner-borrowing": (winner, tuned)}
    paths = [run.with_name(f"{run.name}-configs") / f"{name}.yaml" for name in models]
    for path, (number, settings) in zip(paths, models.values(), strict=True):
        nas_altcalc.export(run, path, trial=number, overrides=settings)
    out, overrides = run.with_name(f"{run.name}-rematch"), {"resources.executor": "in_process"}
    return nas_altcalc.compare(paths, out, tuning=TUNING, overrides=overrides, progress=say)  # tunes the second


def recorded(path: Path, judge: Callable[[], Verdict]) -> dict[str, Any]:
    if not path.exists():
        write_json(path, judge().model_dump(mode="json", exclude={"samples"}))  # the samples quote the data
    figures: dict[str, Any] = read_json(path)
    print(*figures["sentences"], sep="\n")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=TRAINING)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--search-only", action="store_true", help="leave the verdict, and the test split, for later")
    arguments = parser.parse_args()

    task, data, run = arguments.task, str(arguments.data.resolve()), arguments.work / arguments.task
    arguments.tables.mkdir(parents=True, exist_ok=True)
    search(nas_altcalc.load_space(SPACE, {"data": data} | TRAINING[task]), data, run, arguments.tables / f"{task}.csv")
    if not arguments.search_only:
        confirm = partial(nas_altcalc.confirm, run, tuning=TUNING, progress=say)
        verdict = recorded(arguments.tables / f"{task}-verdict.json", confirm)
        recorded(arguments.tables / f"{task}-rematch.json", partial(rematch, run, verdict))


if __name__ == "__main__":
    main()
