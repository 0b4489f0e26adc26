"""Trains the variants of variants.yaml, and adds their dev scores to a table. Run it again to resume.

    python -m experiments.pronunciation.variants DATA WORK TABLE.csv

Variants that the table has are skipped, so name a new one to measure afresh. No test set is read.
"""

import argparse
from pathlib import Path

import yaml

import nas_altcalc
from experiments.pooled_search.records import Records
from experiments.pronunciation.run import prepared

VARIANTS = Path(__file__).with_name("variants.yaml")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("data", "work", "table"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()

    records, plan = Records(arguments.table), yaml.safe_load(VARIANTS.read_text())
    for name, variant in plan["variants"].items():
        for language in variant["languages"]:
            if records.has(variant=name, language=language):
                continue
            data, folder = prepared(arguments.data, language, arguments.work), arguments.work / f"{language}-{name}"
            trained = nas_altcalc.train(plan["base"], folder, data=data, overrides=variant.get("set"))
            seconds = round(sum(epoch.cpu_seconds for epoch in trained.epochs))
            # The kept epoch was chosen on these very words, so the last three give the fairer figure.
            scores = {"last_three_epochs": sum(epoch.score for epoch in trained.epochs[-3:]) / 3}
            scores |= nas_altcalc.evaluate(folder, split="val")
            rounded = {key: round(score, 4) for key, score in scores.items()}
            records.add(variant=name, language=language, cpu_seconds=seconds, **rounded)


if __name__ == "__main__":
    main()
