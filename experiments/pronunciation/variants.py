"""Trains the variants of variants.yaml, and adds their dev scores to a table. Run it again to resume.

    python -m experiments.pronunciation.variants DATA WORK TABLE.csv

Variants that the table has are skipped, so name a new one to measure afresh. No test set is read.
"""

import argparse
from pathlib import Path

import pandas as pd
import yaml

import nas_altcalc
from experiments.pronunciation.run import prepared

VARIANTS = Path(__file__).with_name("variants.yaml")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("data", "work", "table"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()

    table, plan = arguments.table, yaml.safe_load(VARIANTS.read_text())
    done = pd.read_csv(table, index_col=["variant", "language"]).index if table.exists() else []
    for name, variant in plan["variants"].items():
        for language in variant["languages"]:
            if (name, language) in done:
                continue
            data, folder = prepared(arguments.data, language, arguments.work), arguments.work / f"{language}-{name}"
            trained = nas_altcalc.train(plan["base"], folder, data=data, overrides=variant.get("set"))
            row = {
                "variant": name,
                "language": language,
                "cpu_seconds": round(sum(e.cpu_seconds for e in trained.epochs)),
            }
            # The kept epoch was chosen on these very words, so the last three give the fairer figure.
            row["last_three_epochs"] = sum(epoch.score for epoch in trained.epochs[-3:]) / 3
            row |= nas_altcalc.evaluate(folder, split="val")
            pd.DataFrame([row]).round(4).to_csv(table, mode="a", header=not table.exists(), index=False)


if __name__ == "__main__":
    main()
