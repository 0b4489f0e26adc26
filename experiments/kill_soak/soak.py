"""Kill one search at 20 seeded moments, resume it each time, and count the kills that did harm.

    python -m experiments.kill_soak.soak > experiments/kill_soak/results.json

A quarter of the kills fall in the first seconds of a start, and the rest just after a start has gained an epoch.
A kill does harm if it loses or changes an epoch or a finished trial, or leaves a process or a traceback.
"""

import argparse
import json
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

import yaml

from nas_altcalc.runs import Trial
from tests.executors.live import PATIENCE, LiveSearch, trials_in, wait_for
from tests.support import tiny

SPACE = tiny(training={"epochs": 4, "dropout": {"low": 0, "high": 0.5}}, resources={"gpus_per_trial": 0})


def epochs_in(trials: dict[int, Trial]) -> int:
    return sum(len(trial.epochs) for trial in trials.values())


def losses(before: dict[int, Trial], after: dict[int, Trial]) -> list[str]:
    def kept(old: Trial, new: Trial | None) -> bool:
        return new == old if old.finished else bool(new and new.epochs[: len(old.epochs)] == old.epochs)

    return [f"trial {number} changed" for number, old in before.items() if not kept(old, after.get(number))]


def kill_once(space: Path, run: Path, chance: random.Random) -> dict[str, object]:
    how = chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
    early = chance.random() < 0.25
    delay = chance.uniform(1, 20) if early else chance.uniform(0, 3)
    at_start = trials_in(run)
    with LiveSearch(space, "--out", run, "--trials", 10**6, "--address", "local") as search:
        if not early:
            search.until(lambda: epochs_in(trials_in(run)) > epochs_in(at_start))
        time.sleep(delay)
        at_kill = trials_in(run)
        search.send(how)
        search.process.wait(PATIENCE)
        harm = losses(at_start, at_kill) + losses(at_kill, trials_in(run))
        try:
            wait_for(lambda: not search.processes())
        except AssertionError:
            harm.append(f"left {[process.name() for process in search.processes()]}")
        if "Traceback" in search.output:
            harm.append("traceback")
            print(search.output, file=sys.stderr)
    kill = {"signal": how.name, "after": "start" if early else "an epoch", "delay": round(delay, 2), "harm": harm}
    print(kill, file=sys.stderr)
    return kill


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as folder:
        space, run = Path(folder, "space.yaml"), Path(folder, "run")
        space.write_text(yaml.safe_dump(SPACE))
        kills = [kill_once(space, run, chance) for _ in range(options.kills)]
        before = trials_in(run)
        budget = len(before) + 2
        with LiveSearch(space, "--out", run, "--trials", budget, "--address", "local") as search:
            search.ends()
        trials = trials_in(run)
    states = [trial.state for trial in trials.values()]
    summary = {
        "harmless_kills": sum(not kill["harm"] for kill in kills),
        "budget": budget,
        "states": {state: states.count(state) for state in sorted(set(states))},
        "distinct_candidates": len({json.dumps(trial.params) for trial in trials.values()}),
        "lost_in_the_last_resume": losses(before, trials),
        "kills": kills,
    }
    print(json.dumps(summary, indent=2))


if __name__ == "__main__":
    main()
