"""The points that TPE or chance proposes, in the order in which to try them until one is possible and new."""

from collections.abc import Iterable, Iterator
from functools import partial
from random import Random

import numpy as np
from optuna.distributions import BaseDistribution
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import TrialState, create_trial

from nas_altcalc.runs import Params, Study
from nas_altcalc.searching.pooled.encoding import Choice
from nas_altcalc.space.settings import Search

STARTUP_TRIALS = 10  # random ones, before TPE has a say
# TPE mostly repeats itself when asked again. So where its point is tried or impossible, the points near it are drawn.
REDRAWN_CHOICES = (0,) + (1,) * 10 + (2,) * 10 + (3,) * 10
RANDOM_DRAWS = 50  # after those; then the space is nearly used up, and is gone through in order


def best_guess(choices: dict[str, BaseDistribution]) -> Params:
    """The first value of a list, and the middle of a range."""
    return {key: (choice := Choice(distribution)).values[choice.first] for key, distribution in choices.items()}


def draws(study: Study, choices: dict[str, BaseDistribution], search: Search) -> Iterator[Params]:
    tpe_seed, random_seed, keys_seed = map(int, np.random.SeedSequence([search.seed, len(study)]).generate_state(3))
    history, blank, sampler = study.optuna(), create_trial(state=TrialState.RUNNING), RandomSampler(random_seed)

    def at_random(keys: Iterable[str]) -> Params:
        return {key: sampler.sample_independent(history, blank, key, choices[key]) for key in keys}

    if search.sampler != "random":
        # The constant liar keeps parallel trials apart, which refusing repeats already does.
        tpe = TPESampler(seed=tpe_seed, n_startup_trials=STARTUP_TRIALS, constant_liar=False)
        if favoured := tpe.sample_relative(history, blank, choices):
            some_of = partial(Random(keys_seed).sample, list(choices))
            for count in REDRAWN_CHOICES:
                yield favoured | at_random(some_of(min(count, len(choices))))
    for _ in range(RANDOM_DRAWS):
        yield at_random(choices)
