"""How often do the 95% intervals hold the truth after a search? Adds what is missing to coverage.csv.

    python -m experiments.pooled_search.coverage

Each search has `trials: 20` and a made-up table of its own, so the intervals are those of candidates that it chose.
"""

from pathlib import Path

import numpy as np
import optuna
from optuna.storages import InMemoryStorage

from experiments.pooled_search.made_up import KINDS, RECIPE, Kind
from experiments.pooled_search.records import Records
from experiments.pooled_search.tables import made_up_table
from nas_altcalc.executors.table import TableExecutor
from nas_altcalc.runs import Ledger, Loop, Study
from nas_altcalc.runs.folder import quiet_optuna
from nas_altcalc.searching.policies import search_policy
from nas_altcalc.searching.pooled.assessment import RunModel
from nas_altcalc.training.task import Metric

METRIC = Metric("score", higher_is_better=True, examples="examples")
FIRST_SEED, SEARCHES = 2000, 60
CASES = [(kind, "pooled") for kind in KINDS if kind != "late bloomers"] + [("typical", "tpe")]


def one_search(kind: Kind, sampler: str, seed: int, trials: int = 20) -> dict[str, float]:
    (table, drawn), storage, ledger = made_up_table(kind, seed, seeds=8), InMemoryStorage(), Ledger()
    study = Study(storage, optuna.create_study(storage=storage, direction="maximize").study_name, ledger, 1, METRIC)
    policy = search_policy(study, table, table.search.model_copy(update={"sampler": sampler, "trials": trials}))
    Loop(policy, ledger).run(TableExecutor(lambda request: table.epochs(request.candidate, request.seed), lambda: True))

    assessment = RunModel(table, METRIC).assess(tried := study.trials())
    places = [table.place(trial.candidate) for trial in tried]  # by number
    truth, estimates, pick = drawn.truth[places], assessment.estimates, assessment.pick.number
    held = [estimates[number].low <= true <= estimates[number].high for number, true in enumerate(truth)]
    effects_held = []
    for choice, effects in enumerate(assessment.effects.values()):
        by_value = true_means(drawn.truth, kind, drawn.points[places], choice)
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
            with quiet_optuna():
                found = [one_search(KINDS[kind], sampler, FIRST_SEED + search) for search in range(SEARCHES)]
            means = {name: np.mean([one[name] for one in found]) for name in found[0]}
            records.add(table=kind, sampler=sampler, searches=SEARCHES, **means)


if __name__ == "__main__":
    main()
