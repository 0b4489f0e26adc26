"""Choosing the next candidate: never an impossible one, and never one that has been tried.

Samplers are asked directly rather than through `study.ask`, which would store every rejected draw as a trial.
"""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import partial
from itertools import chain
from random import Random
from typing import Any, Self

import numpy as np
import optuna
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import TrialState, create_trial

from nas_altcalc.errors import InputError
from nas_altcalc.space import Distinct, Point, Space
from nas_altcalc.space.settings import Search
from nas_altcalc.tuning.distributions import distributions, point_of

STARTUP_TRIALS = 10  # random ones, before TPE has a say
# TPE mostly repeats itself when asked again. So where its point is tried or impossible, the points near it are drawn.
REDRAWN_CHOICES = (0,) + (1,) * 10 + (2,) * 10 + (3,) * 10
RANDOM_DRAWS = 50  # after those; then the space is nearly used up, and is gone through in order


class Proposer:
    def __init__(self, space: Space) -> None:
        endless = [key for key, choice in space.choices.items() if choice.values is None]
        if space.search.sampler == "grid" and endless:
            raise InputError(
                f"`sampler: grid` cannot list the real-valued range of `{endless[0]}`. "
                "Give it a `step` or a list, or use `sampler: tpe`."
            )
        self.space, self._search = space, space.search
        self.distinct = Distinct(space)
        self.most_candidates = self.distinct.most_candidates()  # refuses a space that the data's sizes leave empty
        self._distributions = distributions(space)
        self._in_order = self.distinct.points()

    def anew(self, search: Search) -> Self:
        """For another search of the same space, without counting it again."""
        other = copy(self)
        other._search, other._in_order = search, self.distinct.points()
        return other

    def propose(self, study: optuna.Study, is_new: Callable[[Point], bool], draw: int) -> Point | None:
        """None once the space is used up. `draw` must differ from call to call, and across resumes."""
        return next(filter(is_new, chain(self._sampled(study, draw), self._in_order)), None)

    def _sampled(self, study: optuna.Study, draw: int) -> Iterator[Point]:
        search, choices = self._search, self._distributions
        if search.sampler == "grid":
            return
        tpe_seed, random_seed, keys_seed = map(int, np.random.SeedSequence([search.seed, draw]).generate_state(3))
        blank, sampler = create_trial(state=TrialState.RUNNING), RandomSampler(random_seed)

        def at_random(keys: Iterable[str]) -> dict[str, Any]:
            return {key: sampler.sample_independent(study, blank, key, choices[key]) for key in keys}

        if search.sampler == "tpe":
            # The constant liar keeps parallel trials apart, which refusing repeats already does.
            tpe = TPESampler(seed=tpe_seed, n_startup_trials=STARTUP_TRIALS, constant_liar=False)
            if favoured := tpe.sample_relative(study, blank, choices):
                some_of = partial(Random(keys_seed).sample, list(choices))
                for count in REDRAWN_CHOICES:
                    yield point_of(self.space, favoured | at_random(some_of(min(count, len(choices)))))
        for _ in range(RANDOM_DRAWS):
            yield point_of(self.space, at_random(choices))
