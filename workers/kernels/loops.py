"""The CPU kernels that LLVM vectorises by itself. `reference` says what each computes.

Those on the scoring path avoid `fastmath`, so that vector and remainder loops round alike.
"""

import numba
import numpy as np

from foreword.protocol.messages import Floats, Ids

_ONE = np.float32(1)
_STRETCH = 128
"""Terms summed in float32 before they join the float64 total."""


@numba.njit(cache=True, forceinline=True)
def _exp(x: np.float32) -> np.float32:
    """To 3e-6 of its value, for x up to 60. Stops at exp(-60), well clear of slow denormals."""
    f = np.float32
    x = max(x, f(-60))
    power = np.rint(x * f(1.4426950408889634))
    r = x - power * f(0.6931471805599453)
    series = f(1 / 6) + r * (f(1 / 24) + r * (f(1 / 120) + r * f(1 / 720)))
    series = _ONE + r * (_ONE + r * (f(0.5) + r * series))
    return f(series * np.int32((np.int32(power) + 127) << 23).view(np.float32))


@numba.njit(cache=True, error_model="numpy")
def softmax_summary(logits: Floats, bias: Floats, targets: Ids, out: Floats) -> None:
    """Here `logits` is (V, T), so that each token has a lane."""
    words, tokens = logits.shape
    top = np.full(tokens, -np.inf, np.float32)
    for w in range(words):
        row, shift = logits[w], bias[w]
        for t in range(tokens):
            top[t] = max(top[t], row[t] + shift)
    total, moment = np.zeros(tokens), np.zeros(tokens)
    part, part_moment = np.zeros(tokens, np.float32), np.zeros(tokens, np.float32)
    for start in range(0, words, _STRETCH):
        for w in range(start, min(start + _STRETCH, words)):
            row, shift = logits[w], bias[w]
            for t in range(tokens):
                x = row[t] + shift - top[t]
                term = _exp(x)
                part[t] += term
                part_moment[t] += term * x
        for t in range(tokens):
            total[t] += part[t]
            moment[t] += part_moment[t]
            part[t] = part_moment[t] = 0
    for t in range(tokens):
        log_total = np.log(total[t])
        out[t, 0] = logits[targets[t], t] + bias[targets[t]] - top[t] - log_total
        out[t, 1] = -log_total
        out[t, 2] = log_total - moment[t] / total[t]
        out[t, 3] = log_total + top[t]


@numba.njit(cache=True)
def echoes(
    logits: Floats,
    bias: Floats,
    log_totals: Floats,
    first: int,
    history: Ids,
    fading: Floats,
    power: np.float32,
    out: Floats,
) -> None:
    """Here `logits` is (V, T) and `out` is (2, tokens). Each token sums from its oldest word on."""
    size, tokens = len(fading), out.shape[1]
    for j, slot in enumerate(history[:-1]):
        start, stop = max(j + 1 - size, 0), min(j + 1, tokens)
        if slot < 0:
            continue
        row, shift = logits[slot, first + start :], bias[slot]
        fade, logs = fading[size + start - j - 1 :], log_totals[first + start :]
        targets, hits, totals = history[size + start :], out[0, start:], out[1, start:]
        for t in range(stop - start):
            weight = fade[t] * _exp(power * (row[t] + shift - logs[t]))
            hits[t] += weight if targets[t] == slot else np.float32(0)
            totals[t] += weight


@numba.njit(cache=True)
def fofe_scan(x: Floats, alphas: Floats, state: Floats, out: Floats) -> None:
    factors, width = len(alphas), x.shape[1]
    for t in range(len(x)):
        for k in range(factors + 1):
            for d in range(width):
                out[t, k, d] = state[k, d]
        for d in range(width):
            state[factors, d] = out[t, 0, d]
        for k in range(factors):
            alpha = alphas[k]
            for d in range(width):
                state[k, d] = alpha * out[t, k, d] + x[t, d]


@numba.njit(cache=True, error_model="numpy")
def rbm_filter(drive: Floats, link: Floats, state: Floats, out: Floats) -> None:
    units = len(state)
    total = np.empty(units, np.float32)
    for t in range(len(drive)):
        for j in range(units):
            out[t, j], total[j] = state[j], drive[t, j]
        for i in range(units):
            before = state[i]
            for j in range(units):
                total[j] += before * link[i, j]
        for j in range(units):
            state[j] = _ONE / (_ONE + np.exp(-total[j]))


@numba.njit(cache=True, error_model="numpy", fastmath={"contract"})
def rbm_moments(
    on: Floats, gain: Floats, weights: Floats, by_token: Floats, by_word: Floats
) -> None:
    for t in range(len(on)):
        for w in range(len(gain)):
            weight = weights[t, w]
            for j in range(on.shape[1]):
                lift = on[t, j] * gain[w, j]
                share = weight * (on[t, j] + lift) / (_ONE + lift)
                by_token[t, j] += share
                by_word[w, j] += share


@numba.njit(cache=True)
def collect(table: Floats, index: Ids, shares: Floats, out: Floats) -> None:
    for t in range(len(index)):
        for k in range(len(shares)):
            for j in range(index.shape[1]):
                share, source = shares[k, j], index[t, j]
                if share:
                    for d in range(table.shape[1]):
                        out[t, k, d] += share * table[source, d]


@numba.njit(cache=True, fastmath={"contract"})
def spread(out: Floats, index: Ids, shares: Floats, rows: Floats) -> None:
    for t in range(len(index)):
        for k in range(len(shares)):
            for j in range(index.shape[1]):
                share, target = shares[k, j], index[t, j]
                if share:
                    for d in range(out.shape[1]):
                        out[target, d] += share * rows[t, k, d]


@numba.njit(cache=True, error_model="numpy", fastmath={"contract", "reassoc"})
def adagrad(
    table: Floats, energy: Floats, index: Ids, gradient: Floats, rate: float, decay: float
) -> None:
    width = table.shape[1]
    for i in range(len(index)):
        square, row = np.float32(0), index[i]
        for d in range(width):
            square += gradient[i, d] * gradient[i, d]
        if square < np.inf:
            energy[row] = decay * energy[row] + square / width
            step = np.float32(rate / np.sqrt(energy[row] + 1e-8))
            for d in range(width):
                table[row, d] -= step * gradient[i, d]
