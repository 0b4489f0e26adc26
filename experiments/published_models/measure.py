"""Train each part at a small size on real data, and add its scores to results.csv.

    python experiments/published_models/measure.py DATA WORK [STUDY ...]

DATA/flickr8k holds Flickr8k's captions, split lists and features. DATA/coco holds Neural Baby Talk's
coco_class_name.txt and split_robust_coco.json, and coco.jsonl, which has the captions and boxes of Karpathy's
validation and test images and of 8,228 training images. WORK takes the data files and the models.

Run it again to go on after an interruption; rows that results.csv already has are not measured again.
At the end it prints each score's mean and standard deviation over the seeds.
"""

import argparse
import csv
from collections.abc import Callable
from functools import partial
from pathlib import Path
from shutil import copytree
from typing import Any

import clips
import pandas as pd
import torch

import nas_altcalc

RESULTS = Path(__file__).with_name("results.csv")
COLUMNS = ("study", "model", "seed", "score", "value")
SEEDS = (0, 1, 2)

GROUNDED = {
    "nbt": {"architecture": {"head": "grounded", "feedback": False}},
    "ntt": {
        "architecture": {"head": "grounded", "feedback": False, "channels": 2, "joint_lstm": True},
        "routing": {"language": "from_attention"},
    },
}
ON_COCO = {
    "architecture.hidden_size": 64,
    "architecture.embedding_size": 64,
    "architecture.attention_size": 32,
    "training.epochs": 1,
    "training.steps_per_epoch": 600,
    "training.learning_rate": 8e-3,
    "training.max_words": 20,
    "training.validation_images": 500,
}


class Bench:
    def __init__(self, data: Path, work: Path, study: str) -> None:
        self.data, self.work, self.study = data, work, study

    def prepared(self, name: str, *captions: Path, **options: Any) -> Path:
        out = self.work / f"{name}.h5"
        if not out.exists():
            nas_altcalc.prepare(captions, out, **options)
        return out

    def coco(self, name: str, split: str | Path | None = None) -> Path:
        boxes, classes = self.data / "coco" / "coco.jsonl", self.data / "coco" / "coco_class_name.txt"
        return self.prepared(name, boxes, boxes=boxes, classes=classes, split=split)

    def flickr8k(self) -> Path:
        folder = self.data / "flickr8k"
        names = {"train": "train", "val": "dev", "test": "test"}
        lists = {f"{split}_list": folder / f"Flickr_8k.{name}Images.txt" for split, name in names.items()}
        return self.prepared("flickr8k", folder / "Flickr8k.token.txt", features=folder / "features.npz", **lists)

    def folder(self, model: str, seed: int) -> Path:
        return self.work / self.study / f"{model}-{seed}"

    def train(self, model: str, seed: int, config: dict[str, Any], data: Path, overrides: dict[str, Any]) -> Path:
        overrides = overrides | {"training.seed": seed}
        return nas_altcalc.train(config, self.folder(model, seed), data=data, overrides=overrides).folder

    def record(
        self, model: str, seed: int | str, trained: Callable[[], Any], with_curve: bool = False, **options: Any
    ) -> None:
        """Evaluate what `trained` gives, unless that has been done."""
        key = (self.study, model, str(seed))
        with RESULTS.open("a+", newline="") as file:
            file.seek(0)
            rows = list(csv.reader(file))
        if key in {tuple(row[:3]) for row in rows}:
            return
        folder = trained()
        scores = nas_altcalc.evaluate(folder, **options)
        if with_curve:
            epochs = csv.DictReader((folder / "epochs.csv").read_text().splitlines())
            scores |= {f"validation CIDEr, epoch {row['epoch']}": float(row["cider"]) for row in epochs}
        new = [(*key, name, round(value, 4)) for name, value in scores.items() if not isinstance(value, str)]
        with RESULTS.open("a", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(new if rows else [COLUMNS, *new])
        print(*key, f"CIDEr {scores['CIDEr']:.3f}", flush=True)


def grounding(bench: Bench) -> None:
    data = bench.coco("coco")
    for seed in SEEDS:
        for model, config in (GROUNDED | {"up_down": {}}).items():
            bench.record(model, seed, partial(bench.train, model, seed, config, data, ON_COCO), metrics="cider")


def novel(bench: Bench) -> None:
    data = bench.coco("coco-novel", "novel")
    for seed in SEEDS:
        for model, config in GROUNDED.items():
            trained = partial(bench.train, model, seed, config, data, ON_COCO)
            bench.record(model, seed, trained, metrics="cider")
            bench.record(f"{model}, constrained", seed, trained, metrics="cider", constrain="novel")


def robust(bench: Bench) -> None:
    data = bench.coco("coco-robust", bench.data / "coco" / "split_robust_coco.json")
    for seed in SEEDS[:1]:
        for model, config in (GROUNDED | {"up_down": {}}).items():
            bench.record(model, seed, partial(bench.train, model, seed, config, data, ON_COCO), metrics="cider")


def self_critical(bench: Bench) -> None:
    def first_stage(seed: int) -> Path:
        return bench.train("up_down", seed, {}, bench.flickr8k(), {})

    def second_stage(baseline: str, seed: int) -> Path:
        if not bench.folder(baseline, seed).exists():
            copytree(first_stage(seed), bench.folder(baseline, seed))
        stage = {"baseline": baseline, "learning_rate": 1e-3, "epochs": 4}
        return bench.train(baseline, seed, {"training": {"self_critical": stage}}, bench.flickr8k(), {})

    for seed in SEEDS:
        bench.record("cross-entropy", seed, partial(first_stage, seed), with_curve=True)
        bench.record("mean baseline", seed, partial(second_stage, "mean", seed), with_curve=True)
    bench.record("ensemble", "all", lambda: list(map(first_stage, SEEDS)))
    bench.record("greedy baseline", 0, partial(second_stage, "greedy", 0), with_curve=True)


def video(bench: Bench) -> None:
    captions, features = clips.write(bench.work / "clips")
    data = bench.prepared("clips", captions, features=features)
    for seed in SEEDS:
        for refiner in ("none", "bilstm"):
            config = clips.config(refiner)
            bench.record(f"refiner {refiner}", seed, partial(bench.train, refiner, seed, config, data, {}), beam=1)


STUDIES = {part.__name__: part for part in (grounding, novel, robust, self_critical, video)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("studies", nargs="*", help=f"by default all: {', '.join(STUDIES)}")
    arguments = parser.parse_args()
    unknown = set(arguments.studies) - set(STUDIES)
    if unknown:
        parser.error(f"there is no study {min(unknown)}")
    torch.set_num_threads(1)
    for study in arguments.studies or STUDIES:
        STUDIES[study](Bench(arguments.data, arguments.work, study))
    scores = pd.read_csv(RESULTS).groupby(["study", "model", "score"], sort=False).value
    print(scores.agg(["mean", "std", "count"]).round(3).to_string())


if __name__ == "__main__":
    main()
