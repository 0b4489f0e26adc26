"""The Gaussian process: its covariances, fitting their hyperparameters to trainings, and its posterior."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from optuna.distributions import BaseDistribution
from scipy.linalg import cho_solve, solve_triangular
from threadpoolctl import ThreadpoolController

from nas_altcalc.searching.pooled.encoding import Encoding, ModelInput, Points
from nas_altcalc.searching.pooled.observations import FINAL_SCORE, Observations, ObservedTraining

# The matrices are small and the trainings hold the cores, so BLAS's threads would only wait for one another.
one_thread = ThreadpoolController().wrap(limits=1, user_api="blas")

# The work grows with the cube of the number of values that a fit reads.
_MAX_VALUES = 1500
_MAX_VALUES_IN_A_SEARCH = 500
_MAX_VALUES_FOR_HYPERPARAMETERS = 200
_STEPS, _WARM_STEPS = 10, 2  # of Fisher scoring: from the prior, and from the previous fit
_GROWTH_TO_REFIT = 1.2  # of the number of values, before a search fits the hyperparameters again
_HYPERPARAMETER_DRAWS = 32

# By name, the mean and the deviation of each hyperparameter's prior. One more for each choice weighs that choice.
_PRIORS = {
    # The logarithms of variances.
    "signal": (0, 0.8),
    "wiring": (-0.5, 1.0),
    "recipe": (0.7, 1.2),
    "pairs": (-1.2, 1.2),
    "smooth": (-1.2, 1.2),
    "model": (-2.5, 1.2),
    "interaction": (-2.5, 1.0),  # of wiring and recipe
    "noise": (-1.4, 1.4),
    "loss_noise": (-2.5, 1.4),
    "early_noise": (0, 0.5),
    "early_signal": (0, 0.5),
    "loss_signal": (0, 0.5),
    # Correlations before tanh: of early with final values and of losses with scores, in the signal and in the noise.
    "early_signal_correlation": (1.2, 0.6),
    "loss_signal_correlation": (0.8, 0.7),
    "early_noise_correlation": (0.5, 0.4),
    "loss_noise_correlation": (0.3, 0.4),
}
_MIN_NOISE = 1e-4
_INDEPENDENT_VARIANCE = 4.0  # so wide that the other models hardly move an independent model's estimate
_LEVEL_VARIANCE = 25.0  # of each output's mean, which is as good as flat
_SOURCE_MEAN, _SOURCE_VARIANCE = 0.6, 0.25  # of the factor on a source's standardised predictions
_OUTLIER_DEVIATIONS = 2.5  # from what the other candidates predict, past which a candidate's scores are believed


class Covariance:
    """The covariances at a batch of hyperparameters, each in deviations of its prior. Results have that batch first."""

    def __init__(self, encoding: Encoding, hyperparameters: np.ndarray) -> None:
        named, choice_weights = np.split(hyperparameters.T, [len(_PRIORS)])
        values = {
            name: (mean + deviation * row)[:, None, None]
            for (name, (mean, deviation)), row in zip(_PRIORS.items(), named, strict=True)
        }
        self._variances = variances = {name: np.exp(value) for name, value in values.items()}
        self._weights = {}  # by group of choices, [batch, 1, features]
        for group, members in {"wiring": ~encoding.is_recipe, "recipe": encoding.is_recipe}.items():
            weights = np.exp(choice_weights.T) * members
            weights /= weights.sum(1, keepdims=True) + 1e-12
            self._weights[group] = weights[:, None, encoding.dimension_of_feature]

        is_early, is_loss = np.array([[1, 1, 0, 0], [1, 0, 1, 0]])  # by output

        def between_outputs(variance: np.ndarray, part: str) -> np.ndarray:
            across_time = np.tanh(values[f"early_{part}_correlation"]) ** (is_early[:, None] ^ is_early)
            across_measures = np.tanh(values[f"loss_{part}_correlation"]) ** (is_loss[:, None] ^ is_loss)
            return np.sqrt(variance * variance.swapaxes(1, 2)) * (across_time * across_measures)

        signal = variances["early_signal"] ** is_early * variances["loss_signal"] ** is_loss
        noise = np.where(is_loss, variances["loss_noise"], variances["noise"]) * variances["early_noise"] ** is_early
        self.signal = between_outputs(signal, "signal")  # [batch, 4, 4], which multiplies the kernel
        self.noise = between_outputs(noise, "noise") + _MIN_NOISE * np.eye(4)  # [batch, 4, 4], within one training

    def kernel(self, a: Points, b: Points | None) -> np.ndarray:
        """Return the final scores' covariances [batch, a, b], or without `b` their variances [batch, a, 1]."""
        variances, total, smooth_in_both = self._variances, np.zeros(1), np.ones(1)
        for group, weights in self._weights.items():
            if not weights.any():
                continue
            linear = norms = np.square(a.features) @ weights.swapaxes(1, 2)
            smooth = np.ones(1)
            if b is not None:
                linear = (a.features * weights) @ b.features.T
                smooth = np.exp(1.5 * (linear - (norms + weights @ np.square(b.features).T) / 2))
            total = total + variances[group] * (linear + variances["pairs"] * linear**2 + variances["smooth"] * smooth)
            smooth_in_both = smooth_in_both * smooth
        if b is None:
            same_model = same_key = np.ones((len(a.keys), 1))
        else:
            same_model, same_key = a.models[:, None] == b.models, a.keys[:, None] == b.keys
        total = total + variances["model"] * same_model + variances["interaction"] * (smooth_in_both + same_key / 2)
        return variances["signal"] * total + _INDEPENDENT_VARIANCE * same_model * a.independent[:, None]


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
        self._source_fits = [
            PooledModel(distributions, source.sign).fit(source.trainings) for source in sources if source.trainings
        ]
        self._previous: Fit | None = None

    def fit(self, trainings: Sequence[ObservedTraining]) -> "Fit":
        """Return a fit that depends on the trainings alone.

        Scores have no say in which values are read: the best of thousands are mostly lucky, and would bias the fit.
        """
        return Fit(self, trainings, _MAX_VALUES, keep_best=0, previous=None)

    def refit(self, trainings: Sequence[ObservedTraining]) -> "Fit":
        """Return a quicker fit, for a search. It starts from the last call's hyperparameters and reads fewer values.

        The best values are among those, since they show where to look.
        """
        self._previous = Fit(self, trainings, _MAX_VALUES_IN_A_SEARCH, _MAX_VALUES_IN_A_SEARCH // 16, self._previous)
        return self._previous

    def source_predictions(self, points: Points) -> np.ndarray:
        """Return [points, sources]: what each source predicts from the choices alone."""
        anonymous = points._replace(keys=np.zeros_like(points.keys), models=np.zeros_like(points.keys))
        predictions = [fit.posterior.means(anonymous) for fit in self._source_fits]
        return np.reshape(predictions, (len(predictions), len(points.keys))).T


class _Rows(NamedTuple):
    """The values that a fit reads, one in each row. Those of pending trainings come last, and have no residual."""

    points: Points  # each candidate once
    point: np.ndarray  # [rows], an index into `points`
    training: np.ndarray  # [rows]
    output: np.ndarray  # [rows]
    sources: np.ndarray  # [rows, sources], their predictions
    residual: np.ndarray  # [measured rows], from the prior mean


class Fit:
    @one_thread
    def __init__(
        self,
        model: PooledModel,
        trainings: Sequence[ObservedTraining],
        max_values: int,
        keep_best: int,
        previous: "Fit | None",
    ) -> None:
        self.model, self.trainings = model, trainings
        self.observations = Observations(trainings, model.sign)
        self.candidates = list({training.candidate.key: training.candidate for training in trainings}.values())
        self.points = model.encoding.points([training.candidate for training in trainings])

        count = int((~np.isnan(self.observations.table)).sum())
        self._mode: np.ndarray = previous._mode if previous else np.zeros(len(_PRIORS) + len(model.encoding.dimensions))
        self._precision = np.eye(len(self._mode))
        self._count_at_mode = count  # the number of values when the hyperparameters were last fitted
        if previous and count <= previous._count_at_mode * _GROWTH_TO_REFIT:
            self._count_at_mode = previous._count_at_mode
        elif count > 2:
            rows = self._select_rows(_MAX_VALUES_FOR_HYPERPARAMETERS, with_latest=False)
            self._find_mode(rows, _WARM_STEPS if previous else _STEPS)

        self.rows = self._select_rows(max_values, with_latest=True, keep_best=keep_best)
        scores = self.observations.table[:, FINAL_SCORE]
        self.unread: dict[int, list[float]] = defaultdict(list)  # by key, the final scores that are not among `rows`
        for training in np.setdiff1d(np.flatnonzero(~np.isnan(scores)), self.rows.training):
            self.unread[self.points.keys[training]].append(scores[training])
        self.posterior = Posterior(self, self._mode)

    @cached_property
    def sampled_posteriors(self) -> list["Posterior"]:
        """The posteriors at hyperparameters drawn from Laplace's approximation. Many values need fewer draws."""
        draws = _HYPERPARAMETER_DRAWS * _MAX_VALUES_FOR_HYPERPARAMETERS // (len(self.rows.point) + 1)
        pairs = max(min(_HYPERPARAMETER_DRAWS, draws) // 2, 2)
        normal = np.random.default_rng(0).normal(size=(len(self._mode), pairs))
        offsets = solve_triangular(np.linalg.cholesky(self._precision).T, normal).T
        return [Posterior(self, self._mode + offset) for offset in (*offsets, *-offsets)]

    @one_thread
    def means(self, candidates: Sequence[ModelInput]) -> np.ndarray:
        """Return the standardised posterior means, of which more is better."""
        return self.posterior.means(self.model.encoding.points(candidates))

    def matrix(self, rows: _Rows, covariance: Covariance) -> np.ndarray:
        """Return the rows' prior covariance, [batch, rows, rows]."""
        output_pairs = rows.output[:, None] * 4 + rows.output
        kernel = covariance.kernel(rows.points, rows.points)[:, rows.point][:, :, rows.point]
        same_training, same_output = rows.training[:, None] == rows.training, rows.output[:, None] == rows.output
        matrix = covariance.signal.reshape(-1, 16)[:, output_pairs] * kernel
        matrix += covariance.noise.reshape(-1, 16)[:, output_pairs] * same_training
        matrix += _LEVEL_VARIANCE * same_output + _SOURCE_VARIANCE * rows.sources @ rows.sources.T
        return matrix + np.diag(self.observations.rounding_variance * (rows.output == FINAL_SCORE))

    def _find_mode(self, rows: _Rows, steps: int) -> None:
        """Run Fisher scoring, which also gives the curvature. The matrix's derivatives are finite differences."""
        size = len(self._mode)
        for _ in range(steps):
            nudged = self._mode + 1e-5 * np.vstack([np.zeros(size), np.eye(size)])
            matrices = self.matrix(rows, Covariance(self.model.encoding, nudged))
            inverse, derivatives = np.linalg.inv(matrices[0]), (matrices[1:] - matrices[0]) / 1e-5
            weights, relative = inverse @ rows.residual, inverse @ derivatives
            gradient = (derivatives @ weights @ weights - relative.trace(0, 1, 2)) / 2 - self._mode
            information = relative.reshape(size, -1) @ relative.swapaxes(1, 2).reshape(size, -1).T / 2
            self._precision = np.eye(size) + information
            step = np.linalg.solve(self._precision, gradient)
            self._mode = np.clip(self._mode + 0.8 * step / max(abs(step).max(), 1), -5, 5)
            if abs(step).max() < 0.1:
                break

    def _select_rows(self, max_values: int, with_latest: bool, keep_best: int = 0) -> _Rows:
        """Select an even sample of the trainings, after the best. `with_latest` adds the latest and pending ones."""
        table = self.observations.table
        measured = ~np.isnan(table)
        pending = np.zeros_like(measured)
        # Multiples of the golden ratio are spread evenly, whatever their number. The lowest priority comes first.
        priority = np.arange(len(table)) * 0.6180339887 % 1
        priority[np.argsort(-table[:, FINAL_SCORE])[:keep_best]] = -1
        if with_latest:
            priority[-max_values // 16 :] = -1
            until = np.array([training.pending_until for training in self.trainings], int)
            epochs = np.array([training.epochs for training in self.trainings], int)
            will_report = np.column_stack([until > 0, until >= epochs]).repeat(2, axis=1)  # early, and final
            pending = will_report & ~measured & (measured.any(0) | (np.arange(4) == FINAL_SCORE))
        order = np.argsort(priority, kind="stable")
        dropped = order[(measured | pending)[order].sum(1).cumsum() > max_values]
        measured[dropped] = pending[dropped] = False

        training, output = np.hstack([np.nonzero(measured), np.nonzero(pending)])
        _, first, point = np.unique(self.points.keys[training], return_index=True, return_inverse=True)
        order = np.argsort(first)  # hashes differ between processes, and must not decide the order of a sum
        points, point = self.points.take(training[first[order]]), np.argsort(order)[point]
        sources = self.model.source_predictions(points)[point]
        residual = table[measured] - _SOURCE_MEAN * sources[: measured.sum()].sum(1)
        return _Rows(points, point, training, output, sources, residual)


class Posterior:
    """The posterior of the final score as expected over seeds, as narrow as it will be once pending trainings end."""

    def __init__(self, fit: Fit, hyperparameters: np.ndarray) -> None:
        rows, measured = fit.rows, len(fit.rows.residual)
        self._model, self._points, self._unread = fit.model, rows.points, fit.unread
        self._covariance = Covariance(fit.model.encoding, hyperparameters[None])
        # The variance of a final score over seeds.
        self.noise = float(self._covariance.noise[0, FINAL_SCORE, FINAL_SCORE] + fit.observations.rounding_variance)
        matrix = fit.matrix(rows, self._covariance)[0]
        self._cholesky = np.linalg.cholesky(matrix)
        of_point = rows.point[:, None] == np.arange(len(rows.points.keys))  # [rows, points]
        is_final = rows.output == FINAL_SCORE
        final_of_point = of_point & is_final[:, None]

        # Heavy tails: an outlier, which the other candidates predict badly, gets more variance and keeps its score.
        members = final_of_point[:measured]
        solved = cho_solve((self._cholesky[:measured, :measured], True), members) if measured else members
        precision = (solved * members).sum(0) + 1e-12
        self._outlier_variances = _outlier_variance(rows.residual @ solved / precision, 1 / precision, members.sum(0))
        if self._outlier_variances.any():
            same_point = rows.point[:, None] == rows.point
            matrix += same_point * np.outer(is_final, is_final * self._outlier_variances[rows.point])
            self._cholesky = np.linalg.cholesky(matrix)

        # A point's covariance with the rows is its `_basis` times these loadings, which have fewer columns than rows.
        signal = self._covariance.signal[0, FINAL_SCORE, rows.output, None]
        outliers = final_of_point[:, self._outlier_variances > 0]
        loadings = np.hstack([of_point * signal, outliers, is_final[:, None], rows.sources])
        whitened = self._whiten(np.column_stack([loadings, np.pad(rows.residual, (0, len(matrix) - measured))]))
        self._loadings = whitened[:, :-1]
        self._weights = whitened[:measured, -1] @ whitened[:measured, :-1]

    def means(self, points: Points) -> np.ndarray:
        """Return the means of `predict`, at a part of its cost."""
        means = self._basis(points, self._model.source_predictions(points))[1]
        with_unread = np.flatnonzero(self._unread_scores(points)[0])
        if len(with_unread):
            means[with_unread] = self.predict(points.take(with_unread))[0]
        return means

    def predict(self, points: Points, joint: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return the means, and the variances or the covariance matrix. An unread score moves only its point."""
        means, covariance = self._predict_from_rows(points, joint)
        counts, sums = self._unread_scores(points)
        if not counts.any():
            return means, covariance
        variances = covariance.diagonal() if joint else covariance
        noise = self.noise / np.maximum(counts, 1)
        errors = np.where(counts, sums / np.maximum(counts, 1) - means, 0)
        outlier_variances = _outlier_variance(errors, variances + noise, counts)
        weights = np.where(counts, noise / (variances + outlier_variances + noise), 1)  # of what the rows say
        added = weights**2 * outlier_variances + (1 - weights) ** 2 * noise
        means = means + (1 - weights) * errors
        if joint:
            return means, covariance * np.outer(weights, weights) + np.diag(added)
        return means, variances * weights**2 + added

    def _predict_from_rows(self, points: Points, joint: bool) -> tuple[np.ndarray, np.ndarray]:
        sources = self._model.source_predictions(points)
        basis, means = self._basis(points, sources)
        outlier_variances, explained = self._outlier_basis(points).sum(1), self._reduced_loadings @ basis.T
        if joint:
            prior = self._covariance.kernel(points, points)[0] + _SOURCE_VARIANCE * sources @ sources.T
            return means, prior + np.diag(outlier_variances) + _LEVEL_VARIANCE - explained.T @ explained
        prior = self._covariance.kernel(points, None)[0, :, 0] + _SOURCE_VARIANCE * np.square(sources).sum(1)
        return means, np.maximum(prior + outlier_variances + _LEVEL_VARIANCE - np.square(explained).sum(0), 1e-9)

    def _basis(self, points: Points, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return [points, columns of the loadings], and the means that follow from it."""
        kernel = self._covariance.kernel(points, self._points)[0]
        level = np.full((len(kernel), 1), _LEVEL_VARIANCE)
        basis = np.hstack([kernel, self._outlier_basis(points), level, _SOURCE_VARIANCE * sources])
        return basis, _SOURCE_MEAN * sources.sum(1) + basis @ self._weights

    def _outlier_basis(self, points: Points) -> np.ndarray:
        """Return [points, outliers]: an outlier's added variance where the point is that outlier, and 0 elsewhere."""
        is_outlier = self._outlier_variances > 0
        return (points.keys[:, None] == self._points.keys[is_outlier]) * self._outlier_variances[is_outlier]

    def _unread_scores(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """Return the number and the sum of each point's unread scores."""
        scores = [self._unread.get(key, ()) for key in points.keys.tolist()]
        return np.array([*map(len, scores)], int), np.array([*map(sum, scores)], float)

    @cached_property
    def _reduced_loadings(self) -> np.ndarray:
        """Loadings that give the same covariances, from no more rows than columns."""
        return np.asarray(np.linalg.qr(self._loadings, mode="r"))

    def _whiten(self, values: np.ndarray) -> np.ndarray:
        return solve_triangular(self._cholesky, values, lower=True, check_finite=False) if len(values) else values


def _outlier_variance(errors: np.ndarray, variances: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Return the variance to add, mostly 0, for mean scores that are `errors` above predictions of these variances."""
    squared_deviations = np.square(errors) / variances * ((errors < 0) | (seeds > 1))  # one good score may be luck
    return np.clip((squared_deviations / _OUTLIER_DEVIATIONS**2) ** 2 - 1, 0, 1e4) * variances
