"""The verdict's statistics beside rliable's and deep-significance's.

pip install rliable "arch<8" "pandas<3" deepsig
"""

import json
import warnings
from pathlib import Path

import deepsig
import numpy as np
from rliable import library, metrics

from nas_altcalc.verdict.statistics import Difference, look_level

VERDICT = Path(__file__).parents[1] / "carry_over" / "verdict.json"
SEEDS, EXAMPLES, REPEATS = 5, 1000, 200


def probabilities_of_improvement() -> None:
    verdict = json.loads(VERDICT.read_bytes())
    for place, ours in enumerate(verdict["improvements"]):
        pairs = [(one["winner"]["scores"], one["comparisons"][place]["scores"]) for one in verdict["data_sets"]]
        winner, rival = -np.array(pairs).transpose(1, 2, 0)  # [seeds, data sets]; a lower error is better
        np.random.seed(0)
        value, interval = library.get_interval_estimates(
            {"": (winner, rival)}, metrics.probability_of_improvement, reps=2000
        )
        figures = [ours["probability"], *ours["interval"], value[""], *interval[""].ravel()]
        print("{}: ours {:.3f} ({:.3f} to {:.3f}), rliable {:.3f} ({:.3f} to {:.3f})".format(ours["name"], *figures))


def leads_found(lead: float, by_example: float) -> None:
    """Each model has its luck by seed, by example and by both. deep-significance takes each seed's mean score."""
    rng, found = np.random.default_rng(0), []
    for _ in range(REPEATS):
        first, second = (
            rng.normal(mean, 0.01, (SEEDS, 1))
            + rng.normal(0, by_example, EXAMPLES)
            + rng.normal(0, 0.2, (SEEDS, EXAMPLES))
            for mean in (lead, 0)
        )
        difference = Difference.between(first, second)
        ahead, behind = sorted((first.mean(1), second.mean(1)), key=np.mean, reverse=True)
        violation = deepsig.aso(ahead, behind, num_bootstrap_iterations=50, dt=0.05, show_progress=False, seed=0)
        by_bootstrap = deepsig.bootstrap_test(ahead, behind, num_samples=300, seed=0)
        found.append([difference.p_value < look_level(1), violation < 0.2, by_bootstrap < look_level(1) / 2])
    print(
        f"lead {lead}, by example {by_example}: "
        + "ours {:.0%}, ASO {:.0%}, bootstrap {:.0%}".format(*np.mean(found, 0))
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for case in [(0, 0), (0, 0.15), (0.03, 0)]:
        leads_found(*case)
    probabilities_of_improvement()
