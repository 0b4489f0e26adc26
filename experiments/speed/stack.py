"""Trainings an hour, alone, in stacks and by the peer, on generated data.

A training here is one epoch with its start and its validation: the loss, and the CIDEr of greedy captions.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import torch
from peer import Peer
from shapes import SIZES, Size, seconds_of
from training_step import usual_step

from nas_altcalc.routing import Config
from nas_altcalc.seq2seq.batches import in_batches
from nas_altcalc.tasks import open_task
from nas_altcalc.training.stacks import Stack
from nas_altcalc.training.task import Task
from nas_altcalc.training.trainer import Trainer

DEMO = Size(32, 16, 64, 6, 48, 20)


def train(configs: list[Config], task: Task, device: torch.device, *, stacked: bool) -> None:
    trainers = [Trainer(config, task, device) for config in configs]
    for trainer in trainers:
        trainer.model.core.compiles = True  # as in a training of real length
    if stacked:
        Stack(trainers[0], len(trainers)).run_epoch(trainers)
    else:
        trainers[0].run_epoch()


def train_peer(folder: Path, size: Size, trainer: Trainer, task: Task) -> None:
    """`trainer` only lends its batches. The peer is spared its own loader and its scorer."""
    peer = Peer(folder, size).to(trainer.device)
    step = usual_step(peer)
    for batch in task.batches(trainer.model, trainer.next_examples()):
        step(batch._replace(features=batch.features.float()))
    with torch.no_grad():
        for batch in task.stacking.read("val", in_batches(trainer.validation, 50), trainer.model):
            peer.eval()(batch.features.float(), batch.outputs.to(trainer.device)).item()
            peer.beam_search(batch.features.float(), 1).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=["demo", *SIZES])
    parser.add_argument("--presets", nargs="+", default=["up_down", "nttud_v1"])
    parser.add_argument("--members", nargs="+", type=int, default=[1, 4, 16, 32, 64])
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--validation", type=int, default=1000, help="images")
    parser.add_argument("--peer", type=Path, help="a copy of ImageCaptioning.pytorch")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--no-graphs", action="store_true", help="switch off CUDA graphs")
    with tempfile.TemporaryDirectory() as folder:
        measure(parser.parse_args(), Path(folder))


def measure(options: argparse.Namespace, folder: Path) -> None:
    torch.set_num_threads(1)
    size = (SIZES | {"demo": DEMO})[options.size]
    task = open_task(size.data_file(folder, options.steps * size.images, options.validation))
    for preset in options.presets:
        config = partial(size.config, preset, epochs=1, batch_size=size.images, cuda_graphs=not options.no_graphs)
        runs = {"alone": (1, partial(train, [config()], task, options.device, stacked=False))}
        for count in options.members:
            members = [config(seed=seed) for seed in range(count)]
            runs[f"stack of {count}"] = count, partial(train, members, task, options.device, stacked=True)
        if options.peer and preset == "up_down":
            lender = Trainer(config(), task, options.device)
            runs["peer"] = 1, partial(train_peer, options.peer, size, lender, task)
        for stacked in (False, True):  # what is paid once: Numba, the libraries' start and the references' vectors
            train([config(steps_per_epoch=2)], task, options.device, stacked=stacked)
        for name, (count, work) in runs.items():
            print(f"{options.size} {preset}, {name}: {3600 * count / seconds_of(work):,.0f} an hour", flush=True)


if __name__ == "__main__":
    main()
