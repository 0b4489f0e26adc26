"""Fitting the Gaussian process to trainings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from optuna.distributions import BaseDistribution
from scipy.linalg import cho_solve, solve_triangular
from threadpoolctl import ThreadpoolController

from nas_altcalc.searching.pooled.covariance import Covariance
from nas_altcalc.searching.pooled.encoding import CandidateParams, Encoding, Points
from nas_altcalc.searching.pooled.observations import FINAL_SCORE, Observations, ObservedTraining

# The matrices are small and the trainings hold the cores, so BLAS's threads would only wait for one another.
one_thread = ThreadpoolController().wrap(limits=1, user_api="blas")

# The work grows with the cube of the values that are read.
_MOST_VALUES, _MOST_IN_A_SEARCH, _MOST_FOR_HYPERPARAMETERS = 1500, 500, 200
_STEPS, _STEPS_FROM_EARLIER, _GROWTH = 10, 2, 1.2
_DRAWS = 32  # of the hyperparameters
_LEVEL_VARIANCE = 25.0  # as good as flat
_RELEVANCE_MEAN, _RELEVANCE_VARIANCE = 0.6, 0.25  # of the factor on a source's standardised estimates
_ODD = 2.5  # deviations from what the other candidates predict, past which a candidate is believed instead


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
        self._sources = [PooledModel(distributions, one.sign).fit(one.trainings) for one in sources if one.trainings]
        self._latest: Fit | None = None

    def fit(self, trainings: Sequence[ObservedTraining]) -> "Fit":
        """The result depends on the trainings alone.

        Scores have no say in which are read: the best of thousands are mostly lucky, and would lift all their like.
        """
        return Fit(self, trainings, _MOST_VALUES, best=0, earlier=None)

    def refit(self, trainings: Sequence[ObservedTraining]) -> "Fit":
        """Quicker, for a search: it reads fewer values, and starts from the hyperparameters of its last call.

        The best are among them, since they show where to look.
        """
        self._latest = Fit(self, trainings, _MOST_IN_A_SEARCH, _MOST_IN_A_SEARCH // 16, self._latest)
        return self._latest

    def hints(self, points: Points) -> np.ndarray:
        """[points, sources]: what each source makes of these choices."""
        anonymous = points._replace(keys=points.keys * 0, models=points.keys * 0)
        hints = [source.posterior.means(anonymous) for source in self._sources]
        return np.reshape(hints, (len(hints), len(points.keys))).T


class _Rows(NamedTuple):
    """Those of trainings in flight come last, and have no value."""

    points: Points
    point: np.ndarray  # each row's place among `points`
    training: np.ndarray
    output: np.ndarray
    hints: np.ndarray
    residual: np.ndarray  # from the prior mean


class Fit:
    @one_thread
    def __init__(
        self, model: PooledModel, trainings: Sequence[ObservedTraining], most: int, best: int, earlier: "Fit | None"
    ) -> None:
        self.model, self.trainings, self.observations = model, trainings, Observations(trainings, model.sign)
        self.candidates = list({training.candidate.key: training.candidate for training in trainings}.values())
        self.points = model.encoding.points([training.candidate for training in trainings])
        self._fitted_at = count = int((~np.isnan(self.observations.table)).sum())
        self._mode: np.ndarray = earlier._mode if earlier else np.zeros(Covariance.size(model.encoding))
        self._precision = np.eye(len(self._mode))
        if earlier and count <= earlier._fitted_at * _GROWTH:
            self._fitted_at = earlier._fitted_at
        elif count > 2:
            self._find_mode(self._rows(_MOST_FOR_HYPERPARAMETERS, False), _STEPS_FROM_EARLIER if earlier else _STEPS)
        self.rows = self._rows(most, whole=True, best=best)
        scores = self.observations.table[:, FINAL_SCORE]
        self.unread: dict[int, list[float]] = defaultdict(list)  # by key, the final scores that are not among `rows`
        for training in np.setdiff1d(np.flatnonzero(~np.isnan(scores)), self.rows.training):
            self.unread[self.points.keys[training]].append(scores[training])
        self.posterior = Posterior(self, self._mode)

    @cached_property
    def draws(self) -> list["Posterior"]:
        """At hyperparameters from Laplace's approximation. Many values leave less doubt, and get fewer draws."""
        count = max(min(_DRAWS, _DRAWS * _MOST_FOR_HYPERPARAMETERS // (len(self.rows.point) + 1)) // 2, 2)
        normal = np.random.default_rng(0).normal(size=(len(self._mode), count))
        offsets = solve_triangular(np.linalg.cholesky(self._precision).T, normal).T
        return [Posterior(self, self._mode + offset) for offset in (*offsets, *-offsets)]

    @one_thread
    def means(self, candidates: Sequence[CandidateParams]) -> np.ndarray:
        """Standardised, so more is better."""
        return self.posterior.means(self.model.encoding.points(candidates))

    def matrix(self, rows: _Rows, covariance: Covariance) -> np.ndarray:
        """[batch, rows, rows]"""
        outputs = rows.output[:, None] * 4 + rows.output
        signal = covariance.kernel(rows.points, rows.points)[:, rows.point][:, :, rows.point]
        matrix = covariance.outputs.reshape(-1, 16)[:, outputs] * signal
        matrix += covariance.luck.reshape(-1, 16)[:, outputs] * (rows.training[:, None] == rows.training)
        matrix += (
            _LEVEL_VARIANCE * (rows.output[:, None] == rows.output) + _RELEVANCE_VARIANCE * rows.hints @ rows.hints.T
        )
        return matrix + np.diag(self.observations.rounding * (rows.output == FINAL_SCORE))

    def _find_mode(self, rows: _Rows, steps: int) -> None:
        """Fisher scoring, which also gives the curvature. The matrix's derivatives are finite differences."""
        identity = np.eye(len(self._mode))
        for _ in range(steps):
            nudged = self._mode + 1e-5 * np.vstack([np.zeros(len(identity)), identity])
            matrices = self.matrix(rows, Covariance(self.model.encoding, nudged))
            inverse, slopes = np.linalg.inv(matrices[0]), (matrices[1:] - matrices[0]) / 1e-5
            weights, relative = inverse @ rows.residual, inverse @ slopes
            gradient = (slopes @ weights @ weights - relative.trace(0, 1, 2)) / 2 - self._mode
            flat, transposed = (part.reshape(len(identity), -1) for part in (relative, relative.swapaxes(1, 2)))
            self._precision = identity + flat @ transposed.T / 2
            step = np.linalg.solve(self._precision, gradient)
            self._mode = np.clip(self._mode + 0.8 * step / max(abs(step).max(), 1), -5, 5)
            if abs(step).max() < 0.1:
                break

    def _rows(self, most: int, whole: bool, best: int = 0) -> _Rows:
        """Past `most` values, the `best` trainings and an even sample. `whole` adds the latest and the running ones."""
        table = self.observations.table
        seen = ~np.isnan(table)
        running = np.array([[one.running_until > 0, one.running_until >= one.epochs] for one in self.trainings], bool)
        awaited = (
            running.reshape(-1, 2).repeat(2, axis=1) & ~seen & (seen.any(0) | (np.arange(4) == FINAL_SCORE)) & whole
        )
        # Multiples of the golden ratio are spread evenly, whatever their number.
        priority = np.arange(len(table)) * 0.6180339887 % 1
        if whole:
            priority[-most // 16 :] = -1
        priority[np.argsort(-table[:, FINAL_SCORE])[:best]] = -1
        order = np.argsort(priority, kind="stable")
        dropped = order[(seen | awaited)[order].sum(1).cumsum() > most]
        seen[dropped] = awaited[dropped] = False
        training, output = np.hstack([np.nonzero(seen), np.nonzero(awaited)])
        _, first, point = np.unique(self.points.keys[training], return_index=True, return_inverse=True)
        order = np.argsort(first)  # hashes differ between processes, and must not decide the order of a sum
        points, point = self.points.take(training[first[order]]), np.argsort(order)[point]
        hints = self.model.hints(points)[point]
        return _Rows(points, point, training, output, hints, table[seen] - _RELEVANCE_MEAN * hints[: seen.sum()].sum(1))


class Posterior:
    """Of the final score as expected over seeds, and as narrow as it will be once the running trainings report."""

    def __init__(self, fit: Fit, hyperparameters: np.ndarray) -> None:
        self._model, self._rows, self._unread = fit.model, (rows := fit.rows), fit.unread
        self._covariance = Covariance(fit.model.encoding, hyperparameters[None])
        self.noise = float(self._covariance.noise[0] + fit.observations.rounding)  # the variance over seeds
        matrix, known = fit.matrix(rows, self._covariance)[0], len(rows.residual)
        self._factor = np.linalg.cholesky(matrix)
        # Heavy tails: a candidate that the others predict badly gets a variance of its own, and keeps its score.
        members = rows.point[:known, None] == np.arange(len(rows.points.keys))
        members &= rows.output[:known, None] == FINAL_SCORE
        solved = cho_solve((self._factor[:known, :known], True), members) if known else members
        precision = (solved * members).sum(0) + 1e-12
        excess = rows.residual @ solved
        self._extra = _own_variance(excess / precision, 1 / precision, members.sum(0))
        if self._extra.any():
            final = rows.output == FINAL_SCORE
            matrix += (rows.point[:, None] == rows.point) * np.outer(final, final * self._extra[rows.point])
            self._factor = np.linalg.cholesky(matrix)
        # A point's covariance with the rows is `_basis` times these loadings, which have fewer columns than rows.
        own, final = rows.point[:, None] == np.arange(len(self._extra)), rows.output[:, None] == FINAL_SCORE
        outputs = self._covariance.outputs[0, FINAL_SCORE, rows.output, None]
        loadings = np.hstack([own * outputs, (own * final)[:, self._extra > 0], final, rows.hints])
        whitened = self._whiten(np.column_stack([loadings, np.pad(rows.residual, (0, len(matrix) - known))]))
        self._loadings, self._weights = whitened[:, :-1], whitened[:known, -1] @ whitened[:known, :-1]

    def means(self, points: Points) -> np.ndarray:
        """Those of `predict`, at a part of its cost."""
        means = self._basis(points, self._model.hints(points))[1]
        if len(unread := np.flatnonzero(self._unread_of(points)[0])):
            means[unread] = self.predict(points.take(unread))[0]
        return means

    def predict(self, points: Points, joint: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The means, and the variances or the covariance matrix. A score that was not read moves its own point."""
        (means, spread), (counts, sums) = self._from_rows(points, joint), self._unread_of(points)
        if not counts.any():
            return means, spread
        variances, noise = spread.diagonal() if joint else spread, self.noise / np.maximum(counts, 1)
        excess = np.where(counts, sums / np.maximum(counts, 1) - means, 0)
        extra = _own_variance(excess, variances + noise, counts)
        kept = np.where(counts, noise / (variances + extra + noise), 1)  # the weight of what the rows say
        own = kept**2 * extra + (1 - kept) ** 2 * noise
        spread = spread * np.outer(kept, kept) + np.diag(own) if joint else spread * kept**2 + own
        return means + (1 - kept) * excess, spread

    def _from_rows(self, points: Points, joint: bool) -> tuple[np.ndarray, np.ndarray]:
        hints = self._model.hints(points)
        basis, means = self._basis(points, hints)
        extra, explained = self._extra_of(points).sum(1), self._square_loadings @ basis.T
        if joint:
            prior = self._covariance.kernel(points, points)[0] + _RELEVANCE_VARIANCE * hints @ hints.T + np.diag(extra)
            return means, prior + _LEVEL_VARIANCE - explained.T @ explained
        prior = self._covariance.kernel(points, None)[0, :, 0] + _RELEVANCE_VARIANCE * np.square(hints).sum(1) + extra
        return means, np.maximum(prior + _LEVEL_VARIANCE - np.square(explained).sum(0), 1e-9)

    def _basis(self, points: Points, hints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[points, columns of the loadings], and the means that follow from it."""
        kernel = self._covariance.kernel(points, self._rows.points)[0]
        level = np.full((len(kernel), 1), _LEVEL_VARIANCE)
        basis = np.hstack([kernel, self._extra_of(points), level, _RELEVANCE_VARIANCE * hints])
        return basis, _RELEVANCE_MEAN * hints.sum(1) + basis @ self._weights

    def _unread_of(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """The number and the sum of each point's unread scores."""
        scores = [self._unread.get(key, ()) for key in points.keys.tolist()]
        return np.array([*map(len, scores)], int), np.array([*map(sum, scores)], float)

    def _extra_of(self, points: Points) -> np.ndarray:
        """[points, candidates that have a variance of their own]"""
        odd = self._extra > 0
        return (points.keys[:, None] == self._rows.points.keys[odd]) * self._extra[odd]

    @cached_property
    def _square_loadings(self) -> np.ndarray:
        """They give the same covariances, from no more rows than they have columns."""
        return np.asarray(np.linalg.qr(self._loadings, mode="r"))

    def _whiten(self, values: np.ndarray) -> np.ndarray:
        return solve_triangular(self._factor, values, lower=True, check_finite=False) if len(values) else values


def _own_variance(excess: np.ndarray, variance: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """For candidates whose mean score is `excess` above a prediction that has this `variance`. Mostly it is 0."""
    surprise = np.square(excess) / variance * ((excess < 0) | (seeds > 1))  # one good score may be luck
    return np.clip((surprise / _ODD**2) ** 2 - 1, 0, 1e4) * variance
