"""One statistical model of a run's trainings."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from optuna.distributions import BaseDistribution

from nas_altcalc.searching.pooled import hyperparameters
from nas_altcalc.searching.pooled.encoding import CandidateParams, Encoding
from nas_altcalc.searching.pooled.observations import Observations, ObservedTraining, Rows, stages_of
from nas_altcalc.searching.pooled.posterior import Data, Posterior
from nas_altcalc.searching.pooled.threads import one_thread

# The work grows with the cube of the rows, and finding hyperparameters repeats it many times.
MOST_ROWS, MOST_ROWS_FOR_HYPERPARAMETERS = 1400, 260
_ITERATIONS, _ITERATIONS_FROM_EARLIER = 30, 6
_GROWTH = 1.12  # of the rows, after which an earlier fit's hyperparameters are brought up to date
_DRAWS, _FEWEST_DRAWS = 48, 6


class Source(NamedTuple):
    """The trainings of another run or table. They show which choices are good, but their scores are not this run's."""

    trainings: Sequence[ObservedTraining]
    sign: int = 1


class PooledModel:
    def __init__(
        self, distributions: Mapping[str, BaseDistribution], sign: int = 1, sources: Sequence[Source] = ()
    ) -> None:
        """`sign` is -1 where a lower score is better."""
        self.encoding, self.sign = Encoding(distributions), sign
        self.sources: list[Posterior] = [
            PooledModel(distributions, source.sign).fit(source.trainings).posterior
            for source in sources
            if source.trainings
        ]
        self._latest: Fit | None = None

    def fit(self, trainings: Sequence[ObservedTraining]) -> "Fit":
        """The result depends on the trainings alone."""
        return Fit(self, trainings, earlier=None)

    def refit(self, trainings: Sequence[ObservedTraining]) -> "Fit":
        """Several times quicker as a search goes on, since it starts from the hyperparameters of its last call."""
        self._latest = Fit(self, trainings, self._latest)
        return self._latest


class Fit:
    def __init__(self, model: PooledModel, trainings: Sequence[ObservedTraining], earlier: "Fit | None") -> None:
        self.model, self.trainings = model, trainings
        self.observations = Observations(trainings, model.sign)
        self.points = model.encoding.points([training.candidate for training in trainings])
        self._rows = self.observations.rows(MOST_ROWS, drop_outputs=True)
        self._measured = int((~np.isnan(self.observations.table)).sum())
        self.mode: np.ndarray
        self._fitted_at: int = self._measured
        if earlier is None:
            self.mode = hyperparameters.most_probable(self._sample, None, _ITERATIONS)
        elif self._measured > earlier._fitted_at * _GROWTH:
            self.mode = hyperparameters.most_probable(self._sample, earlier.mode, _ITERATIONS_FROM_EARLIER)
        else:
            self.mode, self._fitted_at = earlier.mode, earlier._fitted_at

    @cached_property
    @one_thread()
    def posterior(self) -> Posterior:
        """At the most probable hyperparameters."""
        return Posterior(self._data(self._rows), self.mode)

    @cached_property
    def awaiting(self) -> Posterior:
        """The same, but as narrow as it will be when the trainings in flight have reported."""
        awaited = [
            (place, output)
            for place, training in enumerate(self.trainings)
            if training.in_flight
            for output in np.flatnonzero(self.observations.outputs.stage <= _last_stage(training))
            if np.isnan(self.observations.table[place, output:]).all()
        ]
        if not awaited:
            return self.posterior
        more = (*np.array(awaited).T, np.full(len(awaited), np.nan))
        return Posterior(self._data(Rows(*map(np.concatenate, zip(self._rows, more, strict=True)))), self.mode)

    @cached_property
    def draws(self) -> list[Posterior]:
        """At hyperparameters drawn from their posterior. Many rows leave less doubt about them, and get fewer draws."""
        if len(self._rows.value) < 2:
            return [self.posterior]
        share = min(MOST_ROWS_FOR_HYPERPARAMETERS / len(self._rows.value), 1) ** 2
        count = max(int(_DRAWS * share), _FEWEST_DRAWS)
        drawn = hyperparameters.draws(self._sample, self.mode, max(count, _DRAWS // 2))
        return [Posterior(self.posterior.data, each) for each in drawn[:: len(drawn) // count]]

    @cached_property
    def candidates(self) -> list[CandidateParams]:
        """Those with a training, in the order of their first."""
        return list({training.candidate.key: training.candidate for training in self.trainings}.values())

    @one_thread()
    def means(self, candidates: Sequence[CandidateParams]) -> np.ndarray:
        """Standardised estimates, of which higher is better in either direction."""
        return self.posterior.means(self.model.encoding.points(candidates)) - self.shortfalls(candidates)[1]

    def shortfalls(self, candidates: Sequence[CandidateParams]) -> np.ndarray:
        """[3, candidates]: by how much their very poor final scores were drawn in, at least, on average and at most."""
        result = np.zeros((3, len(candidates)))
        shortfall = self.observations.shortfall / (self.observations.scale or 1)
        if shortfall.any():
            ids, has_final = self.model.encoding.points(candidates).ids, ~np.isnan(self.observations.table[:, -1])
            for place in np.flatnonzero(np.isin(ids, self.points.ids[shortfall > 0])):
                own = shortfall[has_final & (self.points.ids == ids[place])]
                result[:, place] = own.min() if len(own) > 1 else 0, own.mean(), own.max()  # one may be bad luck
        return result

    def best(self, among: Sequence[CandidateParams]) -> CandidateParams:
        return among[int(self.means(among).argmax())]

    @cached_property
    def _sample(self) -> Data:
        return self._data(self.observations.rows(MOST_ROWS_FOR_HYPERPARAMETERS, drop_outputs=False))

    def _data(self, rows: Rows) -> Data:
        choice_of_feature = self.model.encoding.choice_of_feature
        return Data(rows, self.observations.outputs, self.points, choice_of_feature, self.model.sources)


def _last_stage(training: ObservedTraining) -> int:
    return stages_of(training.epochs)[min(training.running_until, training.epochs) - 1]
