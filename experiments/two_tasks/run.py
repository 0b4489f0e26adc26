"""Trains the same cells, merges and routings on one of two tasks.

    python -m experiments.two_tasks.run captioning flickr8k.h5 WORK TABLES
    python -m experiments.two_tasks.run pronunciation english.h5 WORK TABLES

TABLES gets TASK.csv, which grows with each trial. Run it again to resume: from WORK, or if that is gone from TABLES.
To measure afresh, name an empty TABLES. `findings.py` compares the two tasks.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import nas_altcalc
from experiments.routing_table.restore import restore
from nas_altcalc.files import write_text
from nas_altcalc.space import Space
from nas_altcalc.views.rows import to_csv

SPACE = Path(__file__).with_name("space.yaml")
TRAINING = {  # two passes over Flickr8k's images, and over the English words
    "captioning": {"training.steps_per_epoch": 200},
    "pronunciation": {"training.steps_per_epoch": 350, "training.batch_size": 64, "training.dropout": 0.15},
}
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=TRAINING)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("tables", type=Path)
    arguments = parser.parse_args()

    task, data, run = arguments.task, str(arguments.data.resolve()), arguments.work / arguments.task
    arguments.tables.mkdir(parents=True, exist_ok=True)
    search(nas_altcalc.load_space(SPACE, {"data": data} | TRAINING[task]), data, run, arguments.tables / f"{task}.csv")


if __name__ == "__main__":
    main()
