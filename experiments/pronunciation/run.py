"""Trains the pronunciation recipe on French, Dutch and Hungarian, and prints its scores as CSV. Run it again to resume.

    python -m experiments.pronunciation.run DATA WORK [--seeds N] [--test] [--recipe FILE]

DATA holds LANGUAGE_{train,dev,test}.tsv of SIGMORPHON 2021's first task. The test sets are scored only with --test.
With several seeds, their ensemble is scored too.
"""

import argparse
from pathlib import Path

import nas_altcalc

RECIPE = Path(__file__).parents[2] / "recipes" / "pronunciation.yaml"


def prepared(tables: Path, language: str, work: Path) -> Path:
    data = work / f"{language}.h5"
    if not data.exists():
        train, dev, test = (tables / f"{language}_{split}.tsv" for split in ("train", "dev", "test"))
        nas_altcalc.prepare_pairs(train, data, val_pairs=dev, test_pairs=test)
    return data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--languages", nargs="+", default=["dut", "fre", "hun"])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--recipe", type=Path, default=RECIPE)
    parser.add_argument("--test", action="store_true")
    arguments = parser.parse_args()

    print("language,seeds,cpu_seconds,split,word_error_rate,symbol_error_rate")
    for language in arguments.languages:
        data = prepared(arguments.data, language, arguments.work)
        models = {
            seed: nas_altcalc.train(
                arguments.recipe, arguments.work / f"{language}-{seed}", data=data, overrides={"training.seed": seed}
            )
            for seed in range(arguments.seeds)
        }
        groups = [[seed] for seed in models]
        if len(models) > 1:
            groups.append(list(models))  # their ensemble
        for seeds in groups:
            seconds = sum(epoch.cpu_seconds for seed in seeds for epoch in models[seed].epochs)
            for split in ("val", "test") if arguments.test else ("val",):
                scores = nas_altcalc.evaluate([models[seed].folder for seed in seeds], split=split)
                rates = [f"{rate:.4f}" for rate in scores.values()]
                print(language, "+".join(map(str, seeds)), round(seconds), split, *rates, sep=",", flush=True)


if __name__ == "__main__":
    main()
