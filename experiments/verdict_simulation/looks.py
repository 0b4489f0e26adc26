"""How often equal models raise any false alarm, over the looks of `confirm`, `ablate`, a ladder and `compare`.

python experiments/verdict_simulation/looks.py > experiments/verdict_simulation/looks.csv
"""

import csv
import sys
from collections.abc import Sequence

import numpy as np
from simulate import LUCK, MEAN_CIDER, WORLDS, World, skewed

from nas_altcalc.training.records import Metric
from nas_altcalc.verdict.judge import Scored, judge
from nas_altcalc.verdict.result import PRIMARY, Command, ModelResult, Plan, Role, Verdict

REPEATS = 2000
SEEDS = 5
RUNGS = 3
CONTROLS: tuple[Role, ...] = ("baseline", "baseline", "equal_time")
VARIANTS = 4  # of an ablation, and the configs that a comparison's first one meets


def model(rng: np.random.Generator, world: World, ease: np.ndarray, unsteady: bool = False) -> np.ndarray:
    """Test scores [rungs, seeds, images]. Rungs share half of the variance of a seed's quality, as branches do."""
    deviation = world.by_seed[0 if unsteady else 1] / np.sqrt(2)
    quality = rng.normal(0, deviation, (1, SEEDS, 1)) + rng.normal(0, deviation, (RUNGS, SEEDS, 1))
    suits = skewed(rng, world.by_image, world.images)
    luck = skewed(rng, LUCK, (RUNGS * SEEDS, world.images)).reshape(RUNGS, SEEDS, -1)
    return ease * suits * luck * np.linspace(1, 1.3, RUNGS)[:, None, None] + quality


def tested(role: Role, index: int, scores: np.ndarray) -> Scored:
    identity = {"name": f"{role} {index}", "role": role, "candidate": str(index), "parameters": 1, "epochs": 1}
    by_seed = {"scores": scores.mean(1).tolist(), "seeds": list(range(SEEDS)), "validation": [], "captions": []}
    settings = {"settings": {"training.dropout": 0.3}, "output_dropout": [0]}
    return Scored(ModelResult(**identity, **by_seed, **settings, score=scores.mean(), failed=0), scores)


def verdict(command: Command, look: int, models: Sequence[tuple[Role, np.ndarray]], rungs: int = 1) -> Verdict:
    ladder = [
        [tested(role, index, scores[rung]) for index, (role, scores) in enumerate(models)] for rung in range(rungs)
    ]
    return judge(Plan(command=command, against="", seeds=SEEDS), ladder, look, Metric("CIDEr", True, "images"))


def raises_alarm(result: Verdict) -> bool:
    """Any clear difference in a primary comparison, on any rung, or any change of a lead with scale."""
    comparisons = [row for rung in result.ladder or [result] for row in rung.comparisons if row.role in PRIMARY]
    differs = any(row.verdict != "no_clear_difference" for row in comparisons)
    return differs or any(trend.lead in ("grows", "fades") for trend in result.trends)


def simulate(rng: np.random.Generator, world: World) -> dict[str, bool]:
    ease = rng.gamma(2, MEAN_CIDER / 2, world.images)
    winner: tuple[Role, np.ndarray] = ("winner", model(rng, world, ease, unsteady=True))
    reference: tuple[Role, np.ndarray] = ("reference", model(rng, world, ease))
    others = [model(rng, world, ease) for _ in range(2 * VARIANTS - 1)]
    confirmed = [winner, reference, *zip(CONTROLS, others, strict=False)]
    ablated = [winner, *(("ablation", other) for other in others[-VARIANTS:])]
    compared = [winner, reference, *(("rival", other) for other in others[: VARIANTS - 1])]
    looks = {
        "confirm": ("confirm", confirmed, 1),
        "ablate": ("ablate", ablated, 1),
        "ladder": ("confirm", confirmed, RUNGS),
        "compare": ("compare", compared, 1),
    }
    first = {name: verdict(command, 1, models, rungs) for name, (command, models, rungs) in looks.items()}
    later = [verdict(command, look, *rest) for look, (command, *rest) in enumerate(looks.values(), 1) if look > 1]
    alarms = {name: raises_alarm(result) for name, result in first.items()}
    return alarms | {
        "all four in turn": alarms["confirm"] or any(map(raises_alarm, later)),
        "a further control": any(row.verdict != "no_clear_difference" for row in first["confirm"].comparisons[1:]),
    }


if __name__ == "__main__":
    rows = []
    for seed, world in enumerate(WORLDS):
        rng = np.random.default_rng([seed, 1])
        runs = [simulate(rng, world) for _ in range(REPEATS)]
        rates = {f"% alarms, {name}": f"{100 * np.mean([run[name] for run in runs]):.1f}" for name in runs[0]}
        rows.append({"world": world.name} | rates)
    writer = csv.DictWriter(sys.stdout, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
