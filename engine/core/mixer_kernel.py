"""The mixer's compiled loop. Its hidden layer is two vectors, which stay in registers.

Each row of a matrix has an Adagrad accumulator. The table of words keeps it as a last column.
"""

from typing import Any, NamedTuple, Self

import numba
import numpy as np

from foreword.protocol.messages import Floats, Ids, Probs
from foreword.workers.compiling import CACHE
from foreword.workers.kernels.tiles import (
    WIDTH,
    add,
    div,
    exp,
    fma,
    full,
    larger,
    load,
    mul,
    repeat,
    result,
    store,
    sub,
    summed,
)

HIDDEN = 2 * WIDTH
BUCKETS = 1 << 14
"""The previous word biases the hidden layer, through a table that its id is folded into."""
MEMORIES = np.array([0.7, 0.97], np.float32)
"""Decays of the running averages of how much each column has been beating its weight."""
_GAINS = 2 * np.sqrt(1 - MEMORIES)  # These keep the averages near the size of the other inputs.
RATE, WORD_RATE, DECAY = np.float32(0.05), np.float32(0.1), np.float32(0.9999)
FLOOR = 1e-4
"""Weight that is shared out evenly, so that no expert is ever ruled out."""
_ROW = HIDDEN + 1
_BLOCK = 64
"""Rows that stay in the first-level cache while their columns are copied."""


@numba.njit(cache=CACHE, forceinline=True)
def _size(lanes: Any) -> Any:
    return larger(lanes, sub(full(0.0), lanes))


@numba.njit(cache=CACHE, forceinline=True)
def _mean_square(low: Any, high: Any) -> Any:
    return summed(fma(low, low, mul(high, high))) * np.float32(1 / HIDDEN)


@numba.njit(cache=CACHE, forceinline=True)
def _weighted_rows(matrix: Floats, weights: Floats, low: Any, high: Any) -> Any:
    """Add the weighted rows to `low` and `high`, in two sums that need not wait for each other."""
    odd_low = odd_high = full(0.0)
    for i in range(0, len(matrix), 2):
        weight = repeat(weights, i)
        low = fma(weight, load(matrix, i * HIDDEN), low)
        high = fma(weight, load(matrix, i * HIDDEN + WIDTH), high)
        if i + 1 < len(matrix):
            weight = repeat(weights, i + 1)
            odd_low = fma(weight, load(matrix, (i + 1) * HIDDEN), odd_low)
            odd_high = fma(weight, load(matrix, (i + 1) * HIDDEN + WIDTH), odd_high)
    return add(low, odd_low), add(high, odd_high)


@numba.njit(cache=CACHE, forceinline=True)
def _move(matrix: Floats, offset: int, step: Any, low: Any, high: Any) -> None:
    store(matrix, offset, fma(step, low, load(matrix, offset)))
    store(matrix, offset + WIDTH, fma(step, high, load(matrix, offset + WIDTH)))


@numba.njit(cache=CACHE, error_model="numpy", forceinline=True)
def _learn(
    matrix: Floats, energy: Floats, scales: Floats, steps: Floats, low: Any, high: Any
) -> None:
    """Move each row along its scale times one slope."""
    size = _mean_square(low, high)
    for i in range(len(energy)):
        energy[i] = DECAY * energy[i] + scales[i] * scales[i] * size
        steps[i] = RATE * scales[i] / np.sqrt(energy[i] + np.float32(1e-3))
    for i in range(len(matrix)):
        _move(matrix, i * HIDDEN, repeat(steps, i), low, high)


class Layer(NamedTuple):
    """Weights whose rows start on cache lines, and their accumulators, padded to whole vectors."""

    weights: Floats
    energy: Floats

    @classmethod
    def of(cls, stored: Floats) -> Self:
        """Make a layer from rows that end in their accumulators."""
        weights = result(len(stored), HIDDEN)
        weights[:] = stored[:, :HIDDEN]
        return cls(weights, np.pad(stored[:, HIDDEN], (0, -len(stored) % WIDTH)))

    def stored(self) -> Floats:
        return np.column_stack([self.weights, self.energy[: len(self.weights)]])


@numba.njit(cache=CACHE, error_model="numpy", nogil=True)
def weigh(
    mixer: Any,
    rows: Ids,
    ids: Ids,
    probs: Probs,
    signals: Floats,
    learn: bool,
    weights: Probs,
) -> None:
    """Fill in each token's weights, which depend only on what came before it.

    `mixer` is what `Mixer.arrays` gives, and `rows` has each token's row of `previous` and
    `credits`. A column whose bias is minus infinity gets no weight.
    """
    first, first_energy, second, second_energy, words, bias, previous, credits = mixer
    columns, given, present = len(second), 1 + signals.shape[1], np.zeros(len(second))
    for c in range(columns):
        present[c] = bias[c] > -np.inf
    floor = FLOOR / present.sum()
    x, steps = np.zeros_like(first_energy), np.zeros_like(first_energy)
    gate, errors = np.zeros_like(second_energy), np.zeros_like(second_energy)
    remembered, by_stream = x[given:], credits.reshape(len(credits), -1)
    x[0], one, zero = 1, full(1.0), full(0.0)
    for t in range(len(ids)):
        bucket, credit = previous[rows[t], 0] % BUCKETS, by_stream[rows[t]]
        for i in range(given - 1):
            x[1 + i] = signals[t, i]
        for i in range(len(credit)):
            remembered[i] = credit[i]
        row = bucket * _ROW
        low, high = _weighted_rows(first, x, load(words, row), load(words, row + WIDTH))
        low, high = div(low, add(one, _size(low))), div(high, add(one, _size(high)))
        top, total, mixture = np.float32(-np.inf), 0.0, 0.0
        for c in range(columns):
            terms = fma(low, load(second, c * HIDDEN), mul(high, load(second, c * HIDDEN + WIDTH)))
            gate[c] = summed(terms) + np.float32(bias[c])
            top = max(top, gate[c])
        for c in range(0, columns, WIDTH):
            store(gate, c, exp(sub(load(gate, c), full(top))))
        for c in range(columns):
            total += present[c] * gate[c]
        each = (1 - FLOOR) / total
        for c in range(columns):
            weights[t, c] = present[c] * (each * gate[c] + floor)
            mixture += weights[t, c] * probs[t, c]

        # From here on the token is known.
        previous[rows[t], 0], each = ids[t], 1 / mixture
        for c in range(columns):
            # The posterior less the prior: the slope of the log likelihood in the logit.
            errors[c] = weights[t, c] * (probs[t, c] * each - 1)
        for m in range(len(MEMORIES)):
            averages, memory, gain = credit[m * columns :], MEMORIES[m], _GAINS[m]
            for c in range(columns):
                averages[c] = memory * averages[c] + errors[c] * gain
        if learn:
            low_slope, high_slope = _weighted_rows(second, errors, zero, zero)
            _learn(second, second_energy, errors, steps, low, high)
            low, high = sub(one, _size(low)), sub(one, _size(high))
            low, high = mul(low_slope, mul(low, low)), mul(high_slope, mul(high, high))
            _learn(first, first_energy, x, steps, low, high)
            words[bucket, HIDDEN] = DECAY * words[bucket, HIDDEN] + _mean_square(low, high)
            step = WORD_RATE / np.sqrt(words[bucket, HIDDEN] + np.float32(1e-3))
            _move(words, row, full(step), low, high)


@numba.njit(cache=CACHE)
def weigh_next(mixer: Any, row: int, edges: Ids, signals: Floats) -> tuple[Probs, Probs]:
    """Return each column's weight and each expert's for a stream's next token. Change nothing."""
    own = mixer[:6] + (mixer[6][row : row + 1].copy(), mixer[7][row : row + 1].copy())  # noqa: RUF005
    none, probs, weights = np.zeros(1, np.int32), np.ones((1, edges[-1])), np.empty((1, edges[-1]))
    # A literal False for `learn` would have `weigh` compiled a second time.
    weigh(own, none, none, probs, signals.reshape(1, len(signals)), row < 0, weights)
    return weights[0], by_expert(weights, weights, edges)[2][0]


@numba.njit(cache=CACHE, error_model="numpy")
def by_expert(probs: Probs, weights: Probs, edges: Ids) -> tuple[Probs, Probs, Probs]:
    """Return the mixture, and each expert's probability and weight, given its columns' edges."""
    mixture, shape = np.empty(len(probs)), (len(probs), len(edges) - 1)
    own, shares = np.empty(shape), np.empty(shape)
    for t in range(len(probs)):
        total = 0.0
        for expert in range(len(edges) - 1):
            part = share = 0.0
            for c in range(np.uint32(edges[expert]), np.uint32(edges[expert + 1])):
                part, share = part + weights[t, c] * probs[t, c], share + weights[t, c]
            total, own[t, expert], shares[t, expert] = total + part, part / share, share
        mixture[t] = total
    return mixture, own, shares


def _copying(kind: Any) -> Any:
    return numba.void(numba.types.Array(kind, 2, "A", readonly=True), kind[:, ::1], numba.intp)


@numba.njit([_copying(numba.float32), _copying(numba.float64)], cache=CACHE)
def copy_columns(source: Floats, out: Floats, first: int) -> None:
    """Copy `source` into `out`, from column `first` on. One compiled form serves any layout."""
    assert len(source) == len(out)
    for start in range(0, len(source), _BLOCK):
        for column in range(source.shape[1]):
            place = np.uint64(first + column)  # Unsigned indexes need no checks.
            for row in range(np.uint64(start), np.uint64(min(start + _BLOCK, len(source)))):
                out[row, place] = source[row, column]


@numba.njit(cache=CACHE)
def add_columns(probs: Probs, weights: Probs, mixture: Probs) -> None:
    """Add the weighted columns to `mixture`. They must have a row for each of its words."""
    assert len(probs) >= len(mixture)
    for column, weight in enumerate(weights):
        for word in range(len(mixture)):
            mixture[word] += probs[word, column] * weight
