"""How often do the 95% intervals hold the truth after a search? Adds what is missing to coverage.csv.

    python -m experiments.pooled_search.coverage

Each search has `trials: 20` and a made-up table of its own, so the intervals are those of candidates that it chose.
"""

from pathlib import Path

import numpy as np

from experiments.pooled_search.made_up import KINDS, RECIPE, Kind
from experiments.pooled_search.records import Records
from experiments.pooled_search.tables import made_up_table
from nas_altcalc.commands.replay import METRIC
from nas_altcalc.executors import TableExecutor
from nas_altcalc.runs import Ledger, Loop, TrialLog
from nas_altcalc.searching import search_policy
from nas_altcalc.searching.pooled.assessment import Assessment, RunModel

FIRST_SEED, SEARCHES = 2000, 60
CASES = [(kind, "pooled") for kind in KINDS if kind != "late bloomers"] + [("typical", "tpe")]


def one_search(kind: Kind, sampler: str, seed: int, trials: int = 20) -> dict[str, float]:
    table, drawn = made_up_table(kind, seed, seeds=8)
    ledger = Ledger()
    log = TrialLog(ledger, METRIC, seeds=1)
    policy = search_policy(log, table, table.search.model_copy(update={"sampler": sampler, "trials": trials}))
    Loop(policy, ledger).run(TableExecutor(lambda request: table.epochs(request.candidate, request.seed), lambda: True))

    tried = log.trials()
    assessment = Assessment(RunModel(table, METRIC), tried)
    rows = [table.rows[trial.candidate.identity] for trial in tried]  # by number
    truth, estimates, pick = drawn.truth[rows], assessment.estimates, assessment.pick.number
    held = [estimates[number].low <= true <= estimates[number].high for number, true in enumerate(truth)]
    effects_held = []
    for choice, effects in enumerate(assessment.effects.values()):
        by_value = true_means(drawn.truth, kind, drawn.points[rows], choice)
        if kind.recipes and choice >= len(kind.values) - len(RECIPE):  # these are shown in order
            by_value = by_value[np.argsort([*RECIPE.values()][choice - len(kind.values)])]
        by_value = by_value - by_value[[effect.tried > 0 for effect in effects]].mean()
        pairs = ((effect, true) for effect, true in zip(effects, by_value, strict=True) if effect.tried)
        effects_held += [effect.low - 1e-12 <= true <= effect.high + 1e-12 for effect, true in pairs]
    luckiest = max((trial for trial in tried if trial.state == "COMPLETE"), key=lambda trial: trial.score)
    best = [tried[number].model for number in np.flatnonzero(truth == truth.max())]
    return {
        "candidates": np.mean(held),
        "pick": held[pick],
        "first": held[0],
        "effects": np.mean(effects_held),
        "pick_bias": estimates[pick].estimate - truth[pick],
        "luckiest_bias": luckiest.score - truth[luckiest.number],
        "said_chance_best": estimates[pick].chance_best,
        "was_best": best.count(tried[pick].model) / len(best),
    }


def true_means(truth: np.ndarray, kind: Kind, tried: np.ndarray, choice: int) -> np.ndarray:
    return np.moveaxis(truth.reshape(kind.values), choice, 0)[:, *np.delete(tried, choice, axis=1).T].mean(1)


def main() -> None:
    records = Records(Path(__file__).with_name("coverage.csv"))
    for kind, sampler in CASES:
        if not records.has(table=kind, sampler=sampler):
            found = [one_search(KINDS[kind], sampler, FIRST_SEED + search) for search in range(SEARCHES)]
            means = {name: np.mean([search[name] for search in found]) for name in found[0]}
            records.add(table=kind, sampler=sampler, searches=SEARCHES, **means)


if __name__ == "__main__":
    main()
