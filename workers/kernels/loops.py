"""The CPU kernels that LLVM vectorises by itself. `reference` says what each computes.

Those on the scoring path avoid `fastmath`, so that vector and remainder loops round alike. A helper
must say so, or numba gives it the setting of the first kernel that happens to be compiled with it.
"""

import numba
import numpy as np

from foreword.protocol.messages import Floats, Ids
from foreword.workers.compiling import CACHE

_ONE = np.float32(1)


@numba.njit(cache=CACHE, forceinline=True, fastmath=False)
def _exp(x: np.float32) -> np.float32:
    """Return exp(x) to a relative 3e-6, for x up to 60. Stops at exp(-60) to avoid denormals."""
    f = np.float32
    x = max(x, f(-60))
    power = np.rint(x * f(1.4426950408889634))
    r = x - power * f(0.6931471805599453)
    series = f(1 / 6) + r * (f(1 / 24) + r * (f(1 / 120) + r * f(1 / 720)))
    series = _ONE + r * (_ONE + r * (f(0.5) + r * series))
    return f(series * np.int32((np.int32(power) + 127) << 23).view(np.float32))


@numba.njit(cache=CACHE, forceinline=True, fastmath=False)
def _ordered(x: np.float32) -> np.int32:
    """Return an integer that sorts as `x` does. LLVM vectorises a maximum of ints, not floats."""
    bits = np.float32(x).view(np.int32)
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF))


@numba.njit(cache=CACHE)
def echoes(
    logits: Floats,
    bias: Floats,
    log_totals: Floats,
    history: Ids,
    places: Ids,
    fading: Floats,
    power: np.float32,
    out: Floats,
) -> None:
    """Sum recent words' weights, oldest word first. `logits` is (V, T), `out` is (2, T)."""
    size, first = len(fading), 0
    for end in range(1, len(places) + 1):
        if end < len(places) and places[end] == places[end - 1] + 1:
            continue
        heard, tokens = history[places[first] - size :], end - first
        for j in range(size + tokens - 1):
            slot, start, stop = heard[j], max(j + 1 - size, 0), min(j + 1, tokens)
            if slot < 0:
                continue
            row, shift = logits[slot, first + start :], bias[slot]
            fade, logs = fading[size + start - j - 1 :], log_totals[first + start :]
            targets, hits, totals = (
                heard[size + start :],
                out[0, first + start :],
                out[1, first + start :],
            )
            for t in range(stop - start):
                weight = fade[t] * _exp(power * (row[t] + shift - logs[t]))
                hits[t] += weight if targets[t] == slot else np.float32(0)
                totals[t] += weight
        first = end


@numba.njit(cache=CACHE, error_model="numpy", fastmath={"contract", "reassoc"})
def contrast(
    of_data: Floats,
    of_noise: Floats,
    offsets: Floats,
    loss: int,
    d_data: Floats,
    d_noise: Floats,
) -> None:
    """Compute the loss's gradients, free of denormals. `of_data`, `offsets`, `d_data` are 1-D."""
    shifts, least = offsets[len(of_data) :], np.float32(-30)
    for t in range(len(of_data)):
        own, row, out = of_data[t] + offsets[t], of_noise[t], d_noise[t]
        if not loss:
            for n in range(len(row)):
                out[n] = _ONE / (_ONE + _exp(-max(row[n] + shifts[n], least)))
            d_data[t] = -_ONE / (_ONE + _exp(min(own, -least)))
            continue
        top, total = _ordered(own if loss == 1 else row[0] + shifts[0]), np.float32(0)
        for n in range(len(row)):
            top = max(top, _ordered(row[n] + shifts[n]))
        highest = np.int32(top ^ (top >> 31 & 0x7FFFFFFF)).view(np.float32)
        for n in range(len(row)):
            odds = _exp(max(row[n] + shifts[n] - highest, least))
            out[n], total = odds, total + odds
        if loss == 2:
            each, summed = _ONE / total, np.float32(0)
            d_data[t] = -_ONE / (_ONE + each * _exp(min(own - highest, -least)))
            for n in range(len(row)):
                summed += out[n] / (out[n] + total)
            through_total = (summed + d_data[t]) * each
            for n in range(len(row)):
                out[n] *= _ONE / (out[n] + total) - through_total
            continue
        each = _ONE / (total + _exp(own - highest))
        for n in range(len(row)):
            out[n] *= each
        d_data[t] = -total * each


@numba.njit(cache=CACHE)
def _owners(rows: Ids, edges: Ids) -> Ids:
    """Return, for each token, the row that holds its stream's state."""
    owners = np.empty(edges[-1], np.int32)
    for run in range(len(rows)):
        for t in range(edges[run], edges[run + 1]):
            owners[t] = rows[run]
    return owners


@numba.njit(cache=CACHE)
def fofe_scan(
    x: Floats, alphas: Floats, states: Floats, rows: Ids, edges: Ids, out: Floats
) -> None:
    factors, width = len(alphas), x.shape[1]
    for t, row in enumerate(_owners(rows, edges)):
        state = states[row]
        for k in range(factors + 1):
            for d in range(width):
                out[t, k, d] = state[k, d]
        for d in range(width):
            state[factors, d] = out[t, 0, d]
        for k in range(factors):
            alpha = alphas[k]
            for d in range(width):
                state[k, d] = alpha * out[t, k, d] + x[t, d]


@numba.njit(cache=CACHE, error_model="numpy")
def rbm_filter(
    drive: Floats, link: Floats, states: Floats, rows: Ids, edges: Ids, out: Floats
) -> None:
    units = len(link)
    total = np.empty(units, np.float32)
    for t, row in enumerate(_owners(rows, edges)):
        state = states[row]
        for j in range(units):
            out[t, j], total[j] = state[j], drive[t, j]
        for i in range(units):
            before = state[i]
            for j in range(units):
                total[j] += before * link[i, j]
        for j in range(units):
            state[j] = _ONE / (_ONE + _exp(min(-total[j], np.float32(60))))


@numba.njit(cache=CACHE, fastmath={"contract"})
def _add_rows(weights: Floats, matrix: Floats, total: Floats) -> None:
    """Add `weights @ matrix` to `total`, four rows at a time to spare its loads and stores."""
    whole = len(matrix) - len(matrix) % 4
    for i in range(0, whole, 4):
        a, b, c, d = weights[i], weights[i + 1], weights[i + 2], weights[i + 3]
        w, x, y, z = matrix[i], matrix[i + 1], matrix[i + 2], matrix[i + 3]
        for j in range(len(total)):
            total[j] = total[j] + a * w[j] + b * x[j] + c * y[j] + d * z[j]
    for i in range(whole, len(matrix)):
        for j in range(len(total)):
            total[j] += weights[i] * matrix[i, j]


@numba.njit(cache=CACHE, error_model="numpy")
def cell_scan(
    drive: Floats, link: Floats, states: Floats, rows: Ids, edges: Ids, out: Floats
) -> None:
    n = len(link)
    for t, row in enumerate(_owners(rows, edges)):
        state = states[row]
        outputs, cells = state[:n], state[n:]
        after, before, gates = out[t, : 2 * n], out[t, 2 * n : 4 * n], out[t, 4 * n :]
        for j in range(2 * n):
            before[j] = state[j]
        for j in range(3 * n):
            gates[j] = drive[t, j]
        _add_rows(outputs, link, gates)
        for j in range(3 * n):
            gates[j] = _ONE / (_ONE + _exp(min(-gates[j], np.float32(30))))
        keep, new, show = gates[:n], gates[n : 2 * n], gates[2 * n :]
        for j in range(n):
            value = np.float32(4) * new[j] - np.float32(2)
            cells[j] = keep[j] * cells[j] + (_ONE - keep[j]) * value
        for j in range(n):
            outputs[j] = cells[j] * show[j]
        for j in range(2 * n):
            after[j] = state[j]


@numba.njit(cache=CACHE, fastmath={"contract"})
def cell_slopes(trace: Floats, back: Floats, d_outputs: Floats, steps: int, out: Floats) -> None:
    """Backpropagate through `cell_scan`. `back` is its `link` matrix, transposed."""
    n = d_outputs.shape[1]
    d_output, d_cell = np.zeros(n, np.float32), np.zeros(n, np.float32)
    for t in range(len(trace) - 1, -1, -1):
        cells, before, gates = trace[t, n : 2 * n], trace[t, 3 * n : 4 * n], trace[t, 4 * n :]
        keep, new, show, slopes = gates[:n], gates[n : 2 * n], gates[2 * n :], out[t]
        d_keep, d_new, d_show = slopes[:n], slopes[n : 2 * n], slopes[2 * n :]
        for j in range(n):
            d_output[j] += d_outputs[t, j]
            d_cell[j] += d_output[j] * show[j]
        for j in range(n):
            d_show[j] = d_output[j] * cells[j]
        for j in range(n):
            d_keep[j] = d_cell[j] * (before[j] - np.float32(4) * new[j] + np.float32(2))
        for j in range(n):
            d_new[j] = d_cell[j] * np.float32(4) * (_ONE - keep[j])
        for j in range(3 * n):
            slopes[j] *= gates[j] * (_ONE - gates[j])
        follows, earlier = t % steps != 0, trace[max(t - 1, 0), n : 2 * n]
        for j in range(n):
            follows &= before[j] == earlier[j]
        for j in range(n):
            d_output[j], d_cell[j] = 0, d_cell[j] * keep[j] if follows else np.float32(0)
        if follows:
            _add_rows(slopes, back, d_output)


@numba.njit(cache=CACHE)
def collect(table: Floats, index: Ids, shares: Floats, out: Floats) -> None:
    for t in range(len(index)):
        for k in range(len(shares)):
            for j in range(index.shape[1]):
                share, source = shares[k, j], index[t, j]
                if share:
                    for d in range(table.shape[1]):
                        out[t, k, d] += share * table[source, d]


@numba.njit(cache=CACHE, fastmath={"contract"})
def spread(out: Floats, index: Ids, shares: Floats, rows: Floats) -> None:
    for t in range(len(index)):
        for k in range(len(shares)):
            for j in range(index.shape[1]):
                share, target = shares[k, j], index[t, j]
                if share:
                    for d in range(out.shape[1]):
                        out[target, d] += share * rows[t, k, d]


@numba.njit(cache=CACHE, error_model="numpy", fastmath={"contract", "reassoc"})
def adagrad(
    table: Floats, energy: Floats, index: Ids, gradient: Floats, rate: float, decay: float
) -> None:
    width = table.shape[1]
    for i in range(len(index)):
        square, row = np.float32(0), index[i]
        for d in range(width):
            square += gradient[i, d] * gradient[i, d]
        if 0 < square < np.inf:
            energy[row] = decay * energy[row] + square / width
            step = np.float32(rate / np.sqrt(energy[row] + 1e-8))
            for d in range(width):
                table[row, d] -= step * gradient[i, d]


@numba.njit(cache=CACHE, fastmath=True)
def row_dots(table: Floats, vector: Floats) -> Floats:
    """Return `table @ vector`."""
    out = np.empty(len(table), np.float32)
    for n in range(len(table)):
        total = np.float32(0)
        for k in range(len(vector)):
            total += table[n, k] * vector[k]
        out[n] = total
    return out


@numba.njit(cache=CACHE, fastmath=True)
def rbm_products(on: tuple[float, ...], gain: Floats) -> Floats:
    """Return each word's product of 1 + on * gain. Given a tuple, the inner loop is unrolled."""
    out, flat = np.empty(len(gain), np.float32), gain.reshape(-1)
    for n in range(len(gain)):
        product = _ONE
        for k in range(len(on)):
            product *= _ONE + on[k] * flat[np.uint64(n * len(on) + k)]
        out[n] = product
    return out
