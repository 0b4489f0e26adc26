"""Memory over many steps, and time and memory against the number of images, streamed and mapped."""

import argparse
import multiprocessing
import os
import tempfile
from pathlib import Path

import numpy as np
import psutil
import torch
from shapes import SIZES

import nas_altcalc
from nas_altcalc.commands.models import build_model
from nas_altcalc.tasks import open_task
from nas_altcalc.training.trainer import Trainer
from nas_altcalc.training.update import Updater

MEGABYTE = 2**20


def over_steps(steps: int) -> None:
    size, random = SIZES["search"], np.random.default_rng(0)
    update = Updater(build_model(size.config("up_down"), size.words, size.features))
    for step in range(1, steps + 1):
        update(size.batch(random), 5e-4)
        if step % (steps // 10) == 0:
            print(f"step {step}: {psutil.Process().memory_info().rss / MEGABYTE:.0f} MB resident", flush=True)


def generated_file(folder: Path, images: int) -> Path:
    """COCO's feature shape, with captions of random words."""
    random, names = np.random.default_rng(0), [f"{index}.jpg" for index in range(images)]
    features = np.empty((images, 36, 2048), np.float16)
    features[:] = random.standard_normal((36, 2048))
    features[:, 0, :2] = np.stack(np.divmod(range(images), 1000), 1)  # copies would all share one split
    np.savez(folder / "features.npz", ids=names, features=features)
    lines = (
        f"{name}#{k}\t{' '.join(f'w{n}' for n in random.integers(100, size=10))}\n" for name in names for k in range(5)
    )
    (folder / "captions.txt").write_text("".join(lines))
    nas_altcalc.prepare(folder / "captions.txt", folder / f"{images}.h5", features=folder / "features.npz")
    return folder / f"{images}.h5"


def one_epoch(path: Path, reading: str) -> str:
    os.environ["NAS_ALTCALC_FEATURES"] = reading
    torch.set_num_threads(1)
    config = nas_altcalc.load_config({"architecture": {"hidden_size": 32, "embedding_size": 32, "attention_size": 16}})
    process, resident, private = psutil.Process(), [], []

    def watch() -> None:
        memory = process.memory_info()
        resident.append(memory.rss / MEGABYTE)
        private.append((memory.rss - memory.shared) / MEGABYTE)

    trainer = Trainer(config, open_task(path), torch.device("cpu"))
    trainer.model.core.compiles = False  # else only the longer training would load Numba
    epoch = trainer.run_epoch(watch)
    return f"{epoch.cpu_seconds:.1f} s, peak {max(resident):.0f} MB resident, of which {max(private):.0f} MB private"


def over_images(images: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for count in (images, 10 * images):
            path = generated_file(Path(folder), count)
            for reading in ("stream", "map"):
                with multiprocessing.get_context("spawn").Pool(1) as fresh:
                    outcome = fresh.apply(one_epoch, (path, reading))
                print(f"{count} images ({path.stat().st_size / MEGABYTE:.0f} MB), {reading}: {outcome}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("against", choices=["steps", "images"])
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--images", type=int, default=600)
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.against == "steps":
        over_steps(options.steps)
    else:
        over_images(options.images)


if __name__ == "__main__":
    main()
