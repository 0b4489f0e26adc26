"""The model's covariances, at a batch of hyperparameters whose priors are all standard normal."""

import numpy as np

from nas_altcalc.searching.pooled.encoding import Encoding, Points
from nas_altcalc.searching.pooled.observations import FINAL_SCORE

# By name, the mean and the deviation of each hyperparameter's prior. One more for each choice weighs that choice.
_PRIORS = {
    # The logarithms of variances.
    "signal": (0, 0.8),
    "studied": (-0.5, 1.0),
    "recipe": (0.7, 1.2),
    "pairs": (-1.2, 1.2),
    "smooth": (-1.2, 1.2),
    "model": (-2.5, 1.2),
    "both": (-2.5, 1.0),
    "noise": (-1.4, 1.4),
    "loss_noise": (-2.5, 1.4),
    "early_noise": (0, 0.5),
    "early_signal": (0, 0.5),
    "loss_signal": (0, 0.5),
    # Correlations, before tanh.
    "early": (1.2, 0.6),
    "loss": (0.8, 0.7),
    "early_luck": (0.5, 0.4),
    "loss_luck": (0.3, 0.4),
}
_APART_VARIANCE = 4.0  # so wide that the other models hardly move such a model's estimate
_LEAST_NOISE = 1e-4


class Covariance:
    """Every result has the batch as its first axis."""

    def __init__(self, encoding: Encoding, hyperparameters: np.ndarray) -> None:
        named, choices = np.split(hyperparameters.T, [len(_PRIORS)])
        at = {
            name: (mean + sd * row)[:, None, None]
            for (name, (mean, sd)), row in zip(_PRIORS.items(), named, strict=True)
        }
        self._variances = variances = {name: np.exp(value) for name, value in at.items()}
        self._weights = {}  # [batch, 1, features]
        for group, members in {"studied": ~encoding.is_recipe, "recipe": encoding.is_recipe}.items():
            weights = np.exp(choices.T) * members
            weights /= weights.sum(1, keepdims=True) + 1e-12
            self._weights[group] = weights[:, None, encoding.choice_of_feature]

        is_early, is_loss = np.array([[1, 1, 0, 0], [1, 0, 1, 0]])

        def among_outputs(variance: np.ndarray, early: str, loss: str) -> np.ndarray:
            correlation = np.tanh(at[early]) ** (is_early[:, None] ^ is_early) * np.tanh(at[loss]) ** (
                is_loss[:, None] ^ is_loss
            )
            return np.sqrt(variance * variance.swapaxes(1, 2)) * correlation

        signal = variances["early_signal"] ** is_early * variances["loss_signal"] ** is_loss
        noise = np.where(is_loss, variances["loss_noise"], variances["noise"]) * variances["early_noise"] ** is_early
        self.outputs = among_outputs(signal, "early", "loss")  # [batch, 4, 4], which multiplies the kernel
        self.luck = among_outputs(noise, "early_luck", "loss_luck") + _LEAST_NOISE * np.eye(4)  # within a training

    @staticmethod
    def size(encoding: Encoding) -> int:
        return len(_PRIORS) + len(encoding.choices)

    @property
    def noise(self) -> np.ndarray:
        return self.luck[:, FINAL_SCORE, FINAL_SCORE]

    def kernel(self, a: Points, b: Points | None) -> np.ndarray:
        """Of the final score as expected over seeds: [batch, a, b], or without `b` the variances [batch, a, 1]."""
        variances, total, near_in_both = self._variances, np.zeros(1), np.ones(1)
        for group, weights in self._weights.items():
            if weights.any():
                alike = norms = np.square(a.features) @ weights.swapaxes(1, 2)
                near = np.ones(1)
                if b is not None:
                    alike = (a.features * weights) @ b.features.T
                    near = np.exp(1.5 * (alike - (norms + weights @ np.square(b.features).T) / 2))
                total = total + variances[group] * (alike + variances["pairs"] * alike**2 + variances["smooth"] * near)
                near_in_both = near_in_both * near
        same_model = np.ones((len(a.keys), 1)) if b is None else a.models[:, None] == b.models
        same = same_model if b is None else a.keys[:, None] == b.keys
        total = total + variances["model"] * same_model + variances["both"] * (near_in_both + same / 2)
        return variances["signal"] * total + _APART_VARIANCE * same_model * a.apart[:, None]
