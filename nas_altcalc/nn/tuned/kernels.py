"""The cell, two kinds of attention and the softmax as fused loops, for float32 on a CPU. Numba compiles them.

At search sizes torch spends more on calling its many small operations than on running them. Each inner loop
writes one array, so that the compiler can vectorise it.
"""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

F = np.float32
Array = np.ndarray

# NaN must still spread, so that a diverged training is noticed: hence not all of `fastmath`.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy"}
_scalar = numba.njit(forceinline=True, fastmath={"contract"}, error_model="numpy")
_vector = numba.njit(forceinline=True, **_OPTIONS)
_kernel = numba.njit(cache=True, **_OPTIONS)


@intrinsic
def _from_bits(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(numba.float32))

    return numba.float32(numba.int32), generate


@_scalar
def _exp(x: F) -> F:
    """2^n exp(r) with a small r, by Taylor's series. Unlike a call to the C library, this vectorises."""
    x = F(-80) if x < F(-80) else F(80) if x > F(80) else x
    n = np.floor(x * F(1.442695041) + F(0.5))
    r = x - n * F(0.693359375) + n * F(2.12194440e-4)  # ln 2 in two parts, the first of them exact
    series = F(1 / 24) + r * (F(1 / 120) + r * F(1 / 720))
    series = F(1) + r * (F(1) + r * (F(1 / 2) + r * (F(1 / 6) + r * series)))
    bits = np.int32((np.int32(n) + np.int32(127)) << np.int32(23))
    return series * _from_bits(bits)  # type: ignore[call-arg]  # Numba supplies the first argument


@_scalar
def _sigmoid(x: F) -> F:
    return F(1) / (F(1) + _exp(-x))


@_scalar
def _tanh(x: F) -> F:
    return F(2) * _sigmoid(F(2) * x) - F(1)


@_vector
def _dot(x: Array, y: Array) -> F:
    total = F(0)
    for j in range(len(x)):
        total += x[j] * y[j]
    return total


@_vector
def _add_scaled(out: Array, factor: F, x: Array) -> None:
    for j in range(len(out)):
        out[j] += factor * x[j]


@_kernel
def exponentiate(logits: Array) -> Array:
    """Works in place. Returns each row's sum as [rows, 1], taken while the row is still in the cache."""
    totals = np.zeros((len(logits), 1), F)
    for row in range(len(logits)):
        x, total = np.ascontiguousarray(logits[row]), F(0)  # a view: only the rows are spaced apart
        for j in range(len(x)):
            x[j] = _exp(x[j])
        for j in range(len(x)):
            total += x[j]
        totals[row, 0] = total
    return totals


@_kernel
def cell_forward(gates: Array, cell: Array) -> tuple[Array, Array, Array]:
    """Activates `gates` [channels, rows, 4d] in place. Returns the hidden state, the cell and its tanh."""
    channels, rows, d = gates.shape[0], gates.shape[1], cell.shape[2]
    hidden = np.empty((channels, rows, d), F)
    new_cell, squashed = np.empty_like(hidden), np.empty_like(hidden)
    for k in range(channels):
        for row in range(rows):
            sigmoids, g = gates[k, row, : 3 * d], gates[k, row, 3 * d :]
            for j in range(3 * d):
                sigmoids[j] = _sigmoid(sigmoids[j])
            for j in range(d):
                g[j] = _tanh(g[j])
            i, f, o, c = sigmoids[:d], sigmoids[d : 2 * d], sigmoids[2 * d :], cell[k % len(cell), row]
            for j in range(d):
                new_cell[k, row, j] = f[j] * c[j] + i[j] * g[j]
            for j in range(d):
                squashed[k, row, j] = _tanh(new_cell[k, row, j])
            for j in range(d):
                hidden[k, row, j] = o[j] * squashed[k, row, j]
    return hidden, new_cell, squashed


@_kernel
def cell_backward(
    gates: Array, cell: Array, squashed: Array, d_hidden: Array, d_new_cell: Array
) -> tuple[Array, Array]:
    """Returns the gradients of the gates before their activation, and of the entering cell."""
    channels, rows, d = squashed.shape
    d_gates, d_cell = np.empty_like(gates), np.empty_like(squashed)
    for k in range(channels):
        for row in range(rows):
            a, out = gates[k, row], d_gates[k, row]
            i, f, o, g = a[:d], a[d : 2 * d], a[2 * d : 3 * d], a[3 * d :]
            d_i, d_f, d_o, d_g = out[:d], out[d : 2 * d], out[2 * d : 3 * d], out[3 * d :]
            c, s, d_h, d_c = cell[k % len(cell), row], squashed[k, row], d_hidden[k, row], d_cell[k, row]
            for j in range(d):
                d_c[j] = d_new_cell[k, row, j] + d_h[j] * o[j] * (F(1) - s[j] * s[j])
            for j in range(d):
                d_i[j] = d_c[j] * g[j] * i[j] * (F(1) - i[j])
            for j in range(d):
                d_f[j] = d_c[j] * c[j] * f[j] * (F(1) - f[j])
            for j in range(d):
                d_o[j] = d_h[j] * s[j] * o[j] * (F(1) - o[j])
            for j in range(d):
                d_g[j] = d_c[j] * i[j] * (F(1) - g[j] * g[j])
            for j in range(d):
                d_c[j] *= f[j]
    return d_gates, d_cell


@_kernel
def attend_forward(
    queries: Array, keys: Array, values: Array, valid: Array, score: Array, images: Array
) -> tuple[Array, Array, Array]:
    """Row i reads the regions of `images[i]`. Returns what is attended, the scores' tanh, and the weights."""
    channels, rows, a = queries.shape
    _, regions, d = values.shape
    attended = np.zeros((channels, rows, d), F)
    mixed, weights = np.empty((rows, channels, regions, a), F), np.zeros((rows, channels, regions), F)
    for row in range(rows):
        image = images[row]
        for k in range(channels):
            w, query, out = weights[row, k], queries[k, row], attended[k, row]
            best, total = F(-np.inf), F(0)
            for r in range(regions):
                if valid[image, r]:
                    m, key = mixed[row, k, r], keys[image, r]
                    for j in range(a):
                        m[j] = _tanh(key[j] + query[j])
                    w[r] = _dot(m, score)
                    best = max(best, w[r])
            for r in range(regions):
                if valid[image, r]:
                    w[r] = _exp(w[r] - best)
                    total += w[r]
            for r in range(regions):
                if valid[image, r]:
                    w[r] /= total
                    _add_scaled(out, w[r], values[image, r])
    return attended, mixed, weights


@_kernel
def attend_backward(
    d_attended: Array,
    mixed: Array,
    weights: Array,
    values: Array,
    score: Array,
    images: Array,
    d_keys: Array,
    d_values: Array,
    d_score: Array,
) -> Array:
    """Adds to the last three arguments, and returns the gradient of the queries."""
    rows, channels, regions, a = mixed.shape
    d_queries, d_weights, d_mixed = np.zeros((channels, rows, a), F), np.empty(regions, F), np.empty(a, F)
    for row in range(rows):
        image = images[row]
        for k in range(channels):
            w, d_out = weights[row, k], d_attended[k, row]
            for r in range(regions):
                d_weights[r] = _dot(d_out, values[image, r]) if w[r] else F(0)
            expected = _dot(w, d_weights)
            for r in range(regions):
                if w[r]:
                    m, d_beta = mixed[row, k, r], w[r] * (d_weights[r] - expected)
                    for j in range(a):
                        d_mixed[j] = score[j] * (F(1) - m[j] * m[j])
                    _add_scaled(d_values[image, r], w[r], d_out)
                    _add_scaled(d_score, d_beta, m)
                    _add_scaled(d_keys[image, r], d_beta, d_mixed)
                    _add_scaled(d_queries[k, row], d_beta, d_mixed)
    return d_queries


@_kernel
def heads_forward(queries: Array, keys_values: Array, visible: Array) -> tuple[Array, Array]:
    """Multi-head attention of [tokens, heads, width] to the rows of [rows, 2, heads, width] that `visible` lists.

    `visible` is [tokens, keys], with -1 for none. Returns what is attended, and the weights [tokens, keys, heads].
    """
    tokens, heads, width = queries.shape
    keys, scale = visible.shape[1], F(width**-0.5)
    attended, weights = np.zeros_like(queries), np.zeros((tokens, keys, heads), F)
    best, total, flat = np.empty(heads, F), np.empty(heads, F), weights.reshape(tokens, keys * heads)
    for t in range(tokens):
        best[:], total[:] = -np.inf, 0
        for j in range(keys):
            if visible[t, j] >= 0:
                for h in range(heads):
                    score = F(0)
                    for u in range(width):
                        score += queries[t, h, u] * keys_values[np.uint64(visible[t, j]), 0, h, u]
                    weights[t, j, h] = scale * score
                    best[h] = max(best[h], scale * score)
        for j in range(keys):
            for h in range(heads):
                weights[t, j, h] -= best[h]
        for i in range(keys * heads):
            flat[t, i] = _exp(flat[t, i])
        for j in range(keys):
            if visible[t, j] >= 0:
                for h in range(heads):
                    total[h] += weights[t, j, h]
        for j in range(keys):
            if visible[t, j] >= 0:
                row = np.uint64(visible[t, j])
                for h in range(heads):
                    weight = weights[t, j, h] = weights[t, j, h] / total[h]
                    for u in range(width):
                        attended[t, h, u] += weight * keys_values[row, 1, h, u]
    return attended, weights


@_kernel
def heads_backward(
    d_attended: Array, attended: Array, weights: Array, queries: Array, keys_values: Array, visible: Array
) -> tuple[Array, Array]:
    """Returns the gradients of the queries, and of the keys and values."""
    tokens, heads, width = queries.shape
    d_queries, d_keys_values, expected = np.zeros_like(queries), np.zeros_like(keys_values), np.empty(heads, F)
    scale = F(width**-0.5)
    for t in range(tokens):
        for h in range(heads):
            expected[h] = _dot(d_attended[t, h], attended[t, h])  # the mean of the weights' gradients under them
        for j in range(visible.shape[1]):
            if visible[t, j] >= 0:
                row = np.uint64(visible[t, j])
                for h in range(heads):
                    weight, d_weight = weights[t, j, h], F(0)
                    for u in range(width):
                        d_weight += d_attended[t, h, u] * keys_values[row, 1, h, u]
                    d_score = scale * weight * (d_weight - expected[h])
                    for u in range(width):
                        d_keys_values[row, 1, h, u] += weight * d_attended[t, h, u]
                    for u in range(width):
                        d_keys_values[row, 0, h, u] += d_score * queries[t, h, u]
                    for u in range(width):
                        d_queries[t, h, u] += d_score * keys_values[row, 0, h, u]
    return d_queries, d_keys_values
