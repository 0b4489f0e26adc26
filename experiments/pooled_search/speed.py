"""The CPU seconds of a proposal and of an assessment after 1,000 trials, in a space of over a million candidates.

    OMP_NUM_THREADS=1 python -m experiments.pooled_search.speed

The trials are drawn at random and have made-up scores. A third have all three epochs. It adds to speed.csv.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import optuna
from optuna.storages import InMemoryStorage
from optuna.trial import create_trial

from experiments.pooled_search.coverage import METRIC
from experiments.pooled_search.records import Records
from nas_altcalc import PooledSampler, load_space
from nas_altcalc.runs import Ledger, Loop, Params, SpaceCandidates, Study
from nas_altcalc.runs.folder import quiet_optuna
from nas_altcalc.searching.policies.pooled import PooledPolicy
from nas_altcalc.searching.pooled.assessment import RunModel
from nas_altcalc.tasks import open_task
from nas_altcalc.training.epoch import Epoch

TRIALS, PROPOSALS = 1000, 20
SPACE = {
    "data": "demo",
    "architecture": {"channels": [1, 2, 3], "joint_lstm": [False, True]}
    | {size: [32, 48, 64, 96, 128] for size in ("hidden_size", "embedding_size", "attention_size")},
    "routing": {
        "attention": ["per_channel", "merged", "circular", "ring"],
        "language": ["per_channel", "merged", "circular", "ring", "from_attention"],
        "merge": ["sum", "mean"],
        "gates": ["cascaded", "scaled", "none"],
    },
    "training": {"dropout": [0, 0.1, 0.2, 0.3, 0.4], "learning_rate": [1e-3, 2e-3, 4e-3, 8e-3, 16e-3]},
    "search": {"trials": 2 * TRIALS, "baselines": []},
}
rng = np.random.default_rng(0)


def epochs(params: Params, count: int) -> list[Epoch]:
    worth = (
        params["architecture.hidden_size"] / 64 - 4 * params["training.dropout"] + (params["routing.merge"] == "sum")
    )
    return [
        Epoch(n, 0, rng.normal(-n - worth, 0.2), rng.normal(n + worth, 0.7), 0, 0, 1, 1) for n in range(1, count + 1)
    ]


def seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def main() -> None:
    space = load_space(SPACE).on_data(open_task("demo").dimensions)
    candidates, storage, ledger = SpaceCandidates(space), InMemoryStorage(), Ledger()
    study = Study(storage, optuna.create_study(storage=storage, direction="maximize").study_name, ledger, 1, METRIC)
    plain = optuna.create_study(direction="maximize", sampler=PooledSampler(0))
    while len(study) < TRIALS:
        params = {key: own.choices[rng.integers(len(own.choices))] for key, own in candidates.distributions.items()}
        if (proposal := candidates.at(params)) and not ledger.epochs(proposal.identity):
            ledger.record(proposal.identity, history := epochs(params, 1 if len(study) % 3 else 3))
            state = "COMPLETE" if len(history) == 3 else "PRUNED"
            study.finish(study.add(proposal, candidates).number, state, [history[-1].score])
            value = epochs(params, 3)[-1].score
            plain.add_trial(create_trial(params=params, distributions=candidates.distributions, value=value))

    policy = PooledPolicy(study, candidates, space.search)
    loop = Loop(policy, ledger)

    def in_a_search() -> None:
        loop.next_request()  # each stays in flight, which is the slower case

    def in_optuna() -> None:
        trial = plain.ask(candidates.distributions)
        plain.tell(trial, epochs(trial.params, 3)[-1].score)

    def assess(model: RunModel) -> object:
        return model.assess(study.trials()).estimates

    records = Records(Path(__file__).with_name("speed.csv"))
    for name, call, count in [
        ("proposal in a search", in_a_search, PROPOSALS),
        ("proposal by PooledSampler", in_optuna, PROPOSALS),
        ("estimates with intervals", partial(assess, RunModel(candidates, METRIC)), 2),
    ]:
        if not records.has(what=name):
            first, *later = (seconds(call) for _ in range(count + 1))
            timings = {"first": first, "later_median": np.median(later), "later_most": max(later)}
            records.add(what=name, trials=TRIALS, candidates=int(candidates.most), **timings)


if __name__ == "__main__":
    with quiet_optuna():
        main()
