"""Searches space.yaml with the pooled sampler and with TPE at one cost, and retrains each pick on fresh seeds.

    OMP_NUM_THREADS=1 python -m experiments.real_search.run flickr8k.h5 WORK [--repeats 2]

It adds what is missing to searches.csv and retrained.csv. The runs in the folder WORK resume.
"""

import argparse
from itertools import product
from pathlib import Path

import nas_altcalc
from experiments.pooled_search.records import Records
from nas_altcalc.runs import Trial, open_run
from nas_altcalc.searching.ranking import Ranking
from nas_altcalc.space import Space

HERE = Path(__file__).parent
SAMPLERS, FRESH_SEEDS = ("tpe", "pooled"), 4


def epochs_of(trials: list[Trial]) -> int:
    return sum(len(history) for trial in trials for history in trial.histories.values())


def search(space: Space, folder: Path) -> tuple[list[Trial], Trial]:
    """The trials and the pick. TPE's pruner saves epochs, so it gets further trials until it has spent them."""
    run = open_run(nas_altcalc.search(space, folder))
    if space.search.sampler == "pooled":
        pick = Ranking(run).pick
        assert pick
        return run.trials(), pick
    epochs = run.trials()[0].candidate.epochs
    while (left := space.search.trials * epochs - epochs_of(run.trials())) > 0:
        run = open_run(nas_altcalc.search(space, folder, trials=len(run.trials()) + max(left // epochs, 1)))
    return run.trials(), run.trials()[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=SAMPLERS)
    arguments = parser.parse_args()
    searches, retrained = Records(HERE / "searches.csv"), Records(HERE / "retrained.csv")
    for repeat, sampler in product(range(arguments.repeats), arguments.samplers):
        which, first_seed = {"repeat": repeat, "sampler": sampler}, 100 * repeat
        fresh = range(first_seed + 50, first_seed + 50 + FRESH_SEEDS)
        if not (missing := [seed for seed in fresh if not retrained.has(**which, seed=seed)]):
            continue
        settings = {"search.sampler": sampler, "search.seed": repeat, "training.seed": first_seed}
        space = nas_altcalc.load_space(HERE / "space.yaml", settings | {"data": str(arguments.data.resolve())})
        trials, pick = search(space, folder := arguments.work / f"{sampler}-{repeat}")
        if not searches.has(**which):
            seconds = sum(e.cpu_seconds for trial in trials for history in trial.histories.values() for e in history)
            cost = {"begun": len(trials), "epochs": epochs_of(trials), "cpu_seconds": seconds}
            searches.add(**which, **cost, pick=pick.routing, parameters=pick.parameters, cider=pick.score)
        for seed in missing:
            last = nas_altcalc.train(pick.candidate.config, f"{folder}-{seed}", overrides={"training.seed": seed})
            retrained.add(**which, seed=seed, cider=last.epochs[-1].score, val_loss=last.epochs[-1].val_loss)


if __name__ == "__main__":
    main()
