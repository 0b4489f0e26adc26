"""Replays the pooled search and its rivals on real and made-up tables, and adds what is missing to compare.csv.

    python -m experiments.pooled_search.compare NAS_BENCH_MACRO.json

The JSON file is data/nas-bench-macro_cifar10.json of github.com/xiusu/NAS-Bench-Macro.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from joblib import parallel_config
from scipy import stats

from experiments.pooled_search.made_up import KINDS, made_up
from experiments.pooled_search.records import Records
from experiments.pooled_search.tables import nas_bench_macro, table_of
from nas_altcalc.commands.replay import Gap, Replay, Strategy, compare, real_search
from nas_altcalc.searching.table import Table, read_table

FLICKR8K = Path(__file__).parents[1] / "routing_table"
FIRST_SEED = 1000  # of the made-up tables; the settings were chosen on seeds below 30
STRATEGIES: dict[str, Strategy] = {"pooled": real_search, "TPE with halving": partial(real_search, sampler="tpe")}
# By table and compute. The second table has 25 models, so 9 trainings are to it about what 20 are to the first.
REPEATS = {
    ("flickr8k", 20): 36,
    ("no_output_dropout", 9): 36,
    ("NAS-Bench-Macro, no identity", 60): 18,
    ("typical", 20): 24,
    ("misleading loss", 20): 24,
}


def tables_of(name: str, macro: Path, repeats: int) -> list[Table]:
    """One real table, or many made-up ones of a kind, each of which is searched from each of its three seeds."""
    if name in KINDS:
        drawn = {seed: made_up(KINDS[name], seed) for seed in range(FIRST_SEED, FIRST_SEED + repeats, 3)}
        return [table_of(drawing.points, drawing.score, drawing.loss, seed) for seed, drawing in drawn.items()]
    if name.startswith("NAS-Bench-Macro"):
        return [nas_bench_macro(macro, identities=name.endswith("all"))]
    space = FLICKR8K / ("table.yaml" if name == "flickr8k" else f"{name}.yaml")
    return [read_table(FLICKR8K / f"{name}.csv", space, {"search.sampler": "pooled", "search.pruner": "asha"})]


def figures(replays: list[Replay], index: int) -> dict[str, object]:
    """Gains over a blind pick, and leads over plain TPE's final pick with half the width of their 95% intervals."""
    outcomes = [replayed.outcomes[index] for replayed in replays]
    blind = np.mean([replayed.blind_regret for replayed in replays])
    third, _, end = blind - np.mean([outcome.regret for outcome in outcomes], axis=0)
    result = {"begun": np.mean([outcome.trials for outcome in outcomes]), "gain_third": third, "gain_end": end}
    for when, gaps in {"third": [o.at_a_third for o in outcomes], "end": [o.at_the_end for o in outcomes]}.items():
        gap = over_tables(gaps)
        result |= {f"lead_{when}": 0 - gap.difference, f"margin_{when}": (gap.high - gap.low) / 2}
    return result | {"sampling_margin": outcomes[0].sampling_margin if len(outcomes) == 1 else ""}


def over_tables(gaps: list[Gap]) -> Gap:
    if len(gaps) == 1:
        return gaps[0]
    differences = [gap.difference for gap in gaps]
    margin = stats.t.ppf(0.975, len(gaps) - 1) * stats.sem(differences)
    mean = np.mean(differences)
    return Gap(mean, mean - margin, mean + margin)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("macro", type=Path)
    arguments, records = parser.parse_args(), Records(Path(__file__).with_name("compare.csv"))
    for (benchmark, trials), repeats in REPEATS.items():
        if records.has(table=benchmark, trials=trials):
            continue
        tables = tables_of(benchmark, arguments.macro, repeats)
        with parallel_config("sequential"):
            replays = [compare(table, STRATEGIES, trials, repeats // len(tables), points=3) for table in tables]
        for index, outcome in enumerate(replays[0].outcomes):  # plain TPE and random search come with them
            records.add(
                table=benchmark, strategy=outcome.name, trials=trials, repeats=repeats, **figures(replays, index)
            )


if __name__ == "__main__":
    main()
