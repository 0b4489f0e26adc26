"""The hyperparameters' most probable values, which decisions use, and draws from their posterior, for intervals."""

import numpy as np
from scipy.optimize import minimize

from nas_altcalc.searching.pooled.posterior import Data, Posterior
from nas_altcalc.searching.pooled.threads import one_thread

_BOUND = 5.0  # prior deviations
_LEAPFROG_STEPS, _FIRST_STEP_SIZE, _WARM_UP = 5, 0.35, 8


@one_thread()
def most_probable(data: Data, start: np.ndarray | None, iterations: int) -> np.ndarray:
    start = np.zeros(data.size) if start is None else start
    if len(data.rows.value) < 3:
        return start
    bounds = [(-_BOUND, _BOUND)] * len(data.free)
    options = {"maxiter": iterations, "maxfun": 2 * iterations, "ftol": 1e-4, "gtol": 0.05}
    result = minimize(_energy, start[data.free], (data,), "L-BFGS-B", jac=True, bounds=bounds, options=options)
    return _whole(result.x, data)


def draws(data: Data, mode: np.ndarray, count: int) -> list[np.ndarray]:
    """By Hamiltonian Monte Carlo, in coordinates that the curvature at the mode makes round."""
    rng, position = np.random.default_rng(0), mode[data.free]
    energy, gradient = _energy(position, data)
    curvature = np.array([_energy(position + step, data)[1] - gradient for step in 0.01 * np.eye(len(position))]) / 0.01
    stiffness, axes = np.linalg.eigh((curvature + curvature.T) / 2)
    axes = axes / np.sqrt(np.maximum(stiffness, 1))
    step_size, drawn = _FIRST_STEP_SIZE, []
    for turn in range(_WARM_UP + count):
        momentum = rng.normal(size=len(position))
        total, step = energy + momentum @ momentum / 2, step_size * rng.uniform(0.6, 1.2)
        moved, new_gradient = position, gradient
        for _ in range(_LEAPFROG_STEPS):
            momentum = momentum - step / 2 * new_gradient @ axes
            moved = moved + step * axes @ momentum
            if abs(moved).max() > 2 * _BOUND:
                new_energy = np.inf
                break
            new_energy, new_gradient = _energy(moved, data)
            momentum = momentum - step / 2 * new_gradient @ axes
        if accepted := np.log(rng.random()) < total - new_energy - momentum @ momentum / 2:
            position, energy, gradient = moved, new_energy, new_gradient
        # The step size settles where three moves in four are accepted.
        step_size *= np.exp((accepted - 0.75) / np.sqrt(turn + 4))
        drawn.append(_whole(position, data))
    return drawn[_WARM_UP:]


def _energy(free: np.ndarray, data: Data) -> tuple[float, np.ndarray]:
    with np.errstate(all="ignore"):  # far from the mode, the covariance may be singular
        posterior = Posterior(data, _whole(free, data), with_gradient=True)
        energy, gradient = posterior.energy(), posterior.gradient()
    return (energy, gradient) if np.isfinite(energy + gradient.sum()) else (1e12, free)


def _whole(free: np.ndarray, data: Data) -> np.ndarray:
    whole = np.zeros(data.size)
    whole[data.free] = free
    return whole
