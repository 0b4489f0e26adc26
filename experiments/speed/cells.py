"""Time a training step under each cell and merge, as a multiple of the preset's own."""

import argparse

import numpy as np
import torch
from shapes import SIZES, median_ratio, race
from training_step import our_step

from nas_altcalc import build_model, load_config

CHANGES = {
    "architecture.cell": ("gru", "layer_norm_lstm", "mogrifier", "slstm"),
    "routing.merge": ("max", "learned", "concat"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("--presets", nargs="+", default=["up_down", "nttud_v1"])
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()
    torch.set_num_threads(1)
    size, random = SIZES[options.size], np.random.default_rng(0)
    batches = [size.batch(random) for _ in range(options.steps + 1)]  # the first is a warm-up
    for preset in options.presets:
        configs = {preset: size.config(preset)}
        for key, values in CHANGES.items():
            if key != "routing.merge" or configs[preset].architecture.channels > 1:
                configs |= {value: load_config(configs[preset], {key: value}) for value in values}
        steps = {name: our_step(build_model(config, size.words, size.features)) for name, config in configs.items()}
        times = race(steps, batches)
        own = times.pop(preset)[1:]
        print(
            f"{preset}:", ", ".join(f"{name} {median_ratio(seconds[1:], own):.2f}" for name, seconds in times.items())
        )


if __name__ == "__main__":
    main()
