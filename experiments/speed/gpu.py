"""All that a few minutes of a GPU can tell, on generated data: the `gpu` tests, throughput, memory and a profile.

With `--device cpu` and small numbers it shows only that it runs.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import torch
from shapes import SIZES, seconds_of
from stack import train, train_peer
from torch.profiler import profile

import nas_altcalc
from nas_altcalc.searching.policy import Progress
from nas_altcalc.tasks import open_task
from nas_altcalc.training.stacks import Stack
from nas_altcalc.training.trainer import Trainer

ROOT, SIZE = Path(__file__).parents[2], SIZES["search"]
PROFILED_STEPS = 5


def trainer_speeds(options: argparse.Namespace, data: Path) -> None:
    device, task = options.device, open_task(data)
    config = partial(SIZE.config, "up_down", epochs=1, batch_size=SIZE.images)
    for stacked in (False, True):  # what is paid once
        train([config(steps_per_epoch=2)], task, device, stacked=stacked)
    runs = {"alone": (1, partial(train, [config()], task, device, stacked=False))}
    for count in options.members:
        members = [config(seed=seed) for seed in range(count)]
        runs[f"a stack of {count}"] = count, partial(train, members, task, device, stacked=True)
    if options.peer:
        runs["the peer"] = 1, partial(train_peer, options.peer, SIZE, Trainer(config(), task, device), task)
    for name, (count, work) in runs.items():
        speed = 3600 * count / seconds_of(work)
        memory = f", at most {torch.cuda.max_memory_allocated() / 1e9:.1f} GB so far" if device.type == "cuda" else ""
        print(f"Up-Down, {name}: {speed:,.0f} epochs an hour{memory}", flush=True)

    brief = partial(config, steps_per_epoch=PROFILED_STEPS, validation_images=2, cuda_graphs=False)
    trainers = [Trainer(brief(seed=seed), task, device) for seed in range(options.members[-1])]
    stack = Stack(trainers[0], len(trainers))
    with profile() as profiler:
        stack.run_epoch(trainers)
    order = "self_device_time_total" if device.type == "cuda" else "self_cpu_time_total"
    print(profiler.key_averages().table(sort_by=order, row_limit=15), flush=True)


def search_speed(options: argparse.Namespace, data: Path) -> None:
    """Times the shipped space with nothing set, on data of Flickr8k's shape."""
    space, began, news = ROOT / "search_spaces" / "routing.yaml", time.perf_counter(), []

    def note_time(progress: Progress) -> None:
        if not news and progress.done:
            news.append(time.perf_counter() - began)

    out, overrides = data.with_name("run"), {"data": str(data)}
    run = nas_altcalc.search(space, out, time=options.search_time, overrides=overrides, progress=note_time)
    seconds, epochs = time.perf_counter() - began, nas_altcalc.results(run, epochs=True)
    if not news:
        sys.exit(f"No epoch ended within {options.search_time}. Raise --search-time.")
    members = Counter(epoch["seconds"] for epoch in epochs)  # those of a worker record equal shares of its time
    print(
        f"search: {3600 * len(epochs) / seconds:,.0f} epochs an hour over {seconds:.0f} s, of which "
        f"{sum(epoch['seconds'] for epoch in epochs):.0f} s were in epochs. "
        f"{sum(bool(epoch.get('graphed')) for epoch in epochs)} of {len(epochs)} epochs ran as graphs. "
        f"The first came after {news[0]:.0f} s, and the median one was among "
        f"{np.median([members[epoch['seconds']] for epoch in epochs]):.0f} at once."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, help="a copy of ImageCaptioning.pytorch")
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--members", nargs="+", type=int, default=[32, 128])
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--validation", type=int, default=1000, help="images")
    parser.add_argument("--search-time", default="90s")
    options = parser.parse_args()
    tests = subprocess.run([sys.executable, "-m", "pytest", "-qm", "gpu", "tests/training", "tests/nn"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder:
        data = SIZE.data_file(Path(folder), options.steps * SIZE.images, options.validation)
        search_speed(options, data)  # first, while this process holds none of the GPU
        trainer_speeds(options, data)
    sys.exit(tests.returncode)


if __name__ == "__main__":
    main()
