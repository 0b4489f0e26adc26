"""Time a whole training step (forward, backward, clipping, Adam) beside a plain loop and the peer."""

import argparse
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peer import Peer
from plain import PlainDecoder
from shapes import SIZES, Size, median_ratio, seconds_of
from torch.utils._python_dispatch import TorchDispatchMode

from nas_altcalc import build_model
from nas_altcalc.nn.tuned.products import onednn_is_better
from nas_altcalc.seq2seq.batches import SequenceBatch
from nas_altcalc.seq2seq.model import Seq2Seq
from nas_altcalc.training.runtime import flushing_denormals
from nas_altcalc.training.update import Updater

RATE = 5e-4


class ProductClock(TorchDispatchMode):
    """Adds up the CPU time spent inside matrix products."""

    seconds = 0.0

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        start = time.process_time()
        result = function(*arguments, **(options or {}))
        if function.overloadpacket.__name__.rstrip("_").endswith(("mm", "mv")):
            self.seconds += time.process_time() - start
        return result


def usual_step(model: torch.nn.Module) -> Callable[[SequenceBatch], None]:
    optimizer = torch.optim.Adam(model.parameters(), RATE)

    def step(batch: SequenceBatch) -> None:
        optimizer.zero_grad()
        model(batch.features, batch.outputs.to(batch.features.device)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5)
        optimizer.step()

    return step


def with_onednn(step: Callable[[SequenceBatch], None]) -> Callable[[SequenceBatch], None]:
    """The one line that sends all of a program's products to oneDNN."""

    def changed(batch: SequenceBatch) -> None:
        torch.backends.mkldnn.matmul.fp32_precision = "bf16"
        step(batch)
        torch.backends.mkldnn.matmul.fp32_precision = "none"

    return changed


def our_step(model: Seq2Seq) -> Callable[[SequenceBatch], None]:
    update = Updater(model)

    def step(batch: SequenceBatch) -> None:
        with flushing_denormals():
            update(batch, RATE)

    return step


def measure(size: Size, preset: str, options: argparse.Namespace) -> str:
    device = torch.device(options.device)
    config = size.config(preset)
    runners = {
        "ours": our_step(build_model(config, size.words, size.features).to(device)),
        "plain": usual_step(PlainDecoder(config, size.words, size.features).to(device)),
    }
    if options.backends:
        model = build_model(config, size.words, size.features)
        model.core.compiles = False
        runners["the back end without Numba"] = our_step(model.to(device))
        model = build_model(size.config(preset, backend="plain"), size.words, size.features)
        runners["the plain back end"] = our_step(model.to(device))
    if options.peer and preset == "up_down":
        runners["peer"] = usual_step(Peer(options.peer, size).to(device))
        if device.type == "cpu" and onednn_is_better():
            runners["peer with oneDNN"] = with_onednn(runners["peer"])
    random = np.random.default_rng(0)
    batches = [size.batch(random) for _ in range(options.warm_up + options.steps)]
    batches = [batch._replace(features=batch.features.to(device)) for batch in batches]
    times: dict[str, list[float]] = defaultdict(list)
    for number, batch in enumerate(batches):
        # The runners take turns, so that a drift in the machine's speed hits all alike. Each is timed on its
        # second step in a row, when the caches and the heap are its own, as they are in a real training.
        for name, run in runners.items():
            run(batches[number - 1])
            times[name].append(seconds_of(run, batch))
            if name == "ours" and device.type == "cpu":
                with ProductClock() as clock:
                    run(batch)
                times["products"].append(clock.seconds)

    ours = times.pop("ours")[options.warm_up :]
    cells = [f"{median_ratio(other[options.warm_up :], ours):.2f} for {name}" for name, other in times.items()]
    return f"{1000 * statistics.median(ours):.0f} ms; as multiples of that, {', '.join(cells)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("--presets", nargs="+", default=["up_down", "nttud_v1", "nttud_v2"])
    parser.add_argument("--peer", type=Path, help="a copy of ImageCaptioning.pytorch")
    parser.add_argument("--backends", action="store_true", help="also time the other back ends")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--warm-up", type=int, default=1, help="CUDA graphs need about 30")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for preset in options.presets:
        print(f"{options.size} {preset}: {measure(SIZES[options.size], preset, options)}", flush=True)


if __name__ == "__main__":
    main()
