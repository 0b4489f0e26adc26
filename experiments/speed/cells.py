"""Time a training step under each cell and merge, and a matched Transformer's, as a multiple of the preset's own."""

import argparse

import numpy as np
import torch
from shapes import SIZES, Size, median_ratio, race
from training_step import our_step

from nas_altcalc import build_model, describe, load_config
from nas_altcalc.routing import Config

CHANGES = {
    "architecture.cell": ("gru", "layer_norm_lstm", "mogrifier", "slstm"),
    "routing.merge": ("max", "learned", "concat"),
}


def transformer_like(config: Config, size: Size) -> Config:
    """Of two layers, with the nearest number of parameters."""

    def parameters(model: Config) -> int:
        return describe(model, vocab_size=size.words, feature_size=size.features).parameters

    def transformer(width: int) -> Config:
        architecture = {"decoder": "transformer", "hidden_size": width, "embedding_size": width}
        return load_config({"architecture": architecture, "training": {"clip_norm": 5, "dropout": 0.1}})

    wanted = parameters(config)
    widths = range(size.hidden // 2, 2 * size.hidden, size.hidden // 128)
    return min(map(transformer, widths), key=lambda model: abs(parameters(model) - wanted))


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
        configs = {preset: size.config(preset), "transformer": transformer_like(size.config(preset), size)}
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
