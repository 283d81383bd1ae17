"""What each kernel computes, in plain numpy and float64. The kernels share no code with this.

Shapes: T tokens, V words, D embedding width, H hidden units, K forgetting factors.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Running = tuple[Array, Array, Array]
"""`(states, rows, edges)`: tokens `edges[i]:edges[i + 1]` are a run, with state `rows[i]`."""


def _each(runs: Running) -> list[tuple[Array, slice]]:
    states, rows, edges = runs
    return [(states[row], slice(*ends)) for row, ends in zip(rows, pairwise(edges), strict=True)]


def product(a: Array, b: Array) -> Array:
    """Multiply matrices: (M, K), (K, N) -> (M, N)."""
    return np.asarray(a @ b.astype(float))


matmul = product


def dot_logits(hidden: Array, table: Array) -> Array:
    """Return each token's dot product with each word's vector: (T, D), (V, D) -> (T, V)."""
    return product(hidden, table.T)


def rbm_logits(on: Array, gain: Array, direct: Array | None = None) -> Array:
    """Return minus the free energy, less a term that all words share: (T, H), (V, H) -> (T, V).

    `on` is sigmoid(a) for the context's input a, and `gain` is exp(B) - 1 for the word's input B.
    A centred RBM gives `on - c` and `gain / (1 + c * gain)`, where c is `on` at rest.
    """
    logits: Array = np.log1p(on[:, None, :].astype(float) * gain).sum(axis=2)
    return logits if direct is None else logits + direct


def rbm_logits_of_one(on: Array, gain: Array) -> Array:
    """Return `rbm_logits` for one token: (H,), (V, H) -> (V,)."""
    return np.asarray(rbm_logits(on[None], gain)[0])


def rbm_moments(on: Array, gain: Array, weights: Array) -> tuple[Array, Array]:
    """Sum P(h | context, word) times `weights` (T, V) over words (T, H) and over tokens (V, H)."""
    a, b = _inputs(on, gain)
    weighted = weights[:, :, None] / (1 + np.exp(-(a + b)))
    return weighted.sum(axis=1), weighted.sum(axis=0)


def _inputs(on: Array, gain: Array) -> tuple[Array, Array]:
    on, gain = on.astype(float), gain.astype(float)
    return np.log(on / (1 - on))[:, None, :], np.log1p(gain)[None, :, :]


def rbm_filter(drive: Array, link: Array, runs: Running) -> Array:
    """Return the RBM's hidden state before each token, applying `_filter` to each run in turn."""
    return np.concatenate([_filter(drive[part], link, state) for state, part in _each(runs)])


def _filter(drive: Array, link: Array, state: Array) -> Array:
    """Return the state before each token: (T, H), (H, H), (H,) -> (T, H). Advances `state`."""
    states = [state.astype(float)]
    for row in drive:
        states.append(1 / (1 + np.exp(-(row + states[-1] @ link))))
    state[:] = states[-1]
    return np.array(states)[:-1]


def cell_scan(drive: Array, link: Array, runs: Running) -> Array:
    """Advance gated cells: (T, 3H), (H, 3H), states of (2H,) -> each token's trace (T, 7H).

    A state is the outputs and the cells. A trace is the state after the token, the state before it,
    and the gates that say what to keep, what comes in, and what to show.
    """
    rows = []
    for state, part in _each(runs):
        for row in drive[part]:
            outputs, cells = np.split(before := state.astype(float), 2)
            keep, new, show = np.split(gates := 1 / (1 + np.exp(-row - outputs @ link)), 3)
            cells = keep * cells + (1 - keep) * (4 * new - 2)
            state[:] = np.append(cells * show, cells)
            rows.append(np.concatenate([state, before, gates]))
    return np.array(rows).reshape(len(drive), 7 * len(link))


def cell_slopes(trace: Array, link: Array, d_outputs: Array, steps: int) -> Array:
    """Turn the gradient of `cell_scan`'s outputs (T, H) into that of its `drive` (T, 3H).

    It flows back to the row above if a row began with that one's cells, but not from a row whose
    number is a multiple of `steps`.
    """
    _, cells, _, before, keep, new, show = np.split(trace.astype(float), 7, axis=1)
    gates = np.hstack([keep, new, show])
    slopes, (d_output, d_cell) = gates * (1 - gates), np.zeros((2, len(link)))
    for t in reversed(range(len(trace))):
        d_output = d_output + d_outputs[t]
        d_cell = d_cell + d_output * show[t]
        by_gate = d_cell * (before[t] - 4 * new[t] + 2), 4 * d_cell * (1 - keep[t])
        slopes[t] *= np.concatenate([*by_gate, d_output * cells[t]])
        follows = t % steps and np.array_equal(before[t], cells[t - 1])
        d_output, d_cell = bool(follows) * (link @ slopes[t]), bool(follows) * d_cell * keep[t]
    return np.asarray(slopes)


def fofe_scan(x: Array, alphas: Array, runs: Running) -> Array:
    """Return the FOFE codes before each token, applying `_scan` to each run in turn."""
    return np.concatenate([_scan(x[part], alphas, state) for state, part in _each(runs)])


def _scan(x: Array, alphas: Array, state: Array) -> Array:
    """Return the codes before each token: (T, D), (K,), (K + 1, D) -> (T, K + 1, D).

    Row k is the sum of `alphas[k] ** age * x`, and row K is row 0 one token earlier. Leaves the
    last codes in `state`.
    """
    t = np.arange(len(x) + 1)
    age = t[:, None] - 1 - t[:-1]
    codes = [
        np.where(age >= 0, alpha ** np.abs(age), 0) @ x + alpha ** t[:, None] * start
        for alpha, start in zip(alphas.astype(float), state[:-1], strict=True)
    ]
    history = np.stack([*codes, np.vstack([state[-1], codes[0][:-1]])], axis=1)
    state[:] = history[-1]
    return history[:-1]


def softmax_summary(logits: Array, bias: Array, targets: Array) -> Array:
    """Summarise each token's softmax in four numbers: (T, V), (V,), (T,) -> (T, 4).

    They are the target's log probability, the highest one, the entropy, and the log normaliser.
    """
    scores = logits.astype(float) + bias
    log_totals = np.logaddexp.reduce(scores, axis=1)
    logs = scores - log_totals[:, None]
    entropy = -(np.exp(logs) * logs).sum(axis=1)
    of_targets = logs[np.arange(len(logs)), targets]
    return np.stack([of_targets, logs.max(axis=1), entropy, log_totals], axis=1)


def echoes(
    logits: Array,
    bias: Array,
    log_totals: Array,
    history: Array,
    places: Array,
    fading: Array,
    power: float,
) -> Array:
    """Sum the weights of recent words: (T, V), (V,), (T,), (any,), (T,), (N,) -> (T, 2).

    Token t is `history[places[t]]`, where a negative slot is no word. Each of the N words before
    it weighs `fading[age] * exp(power * (logit + bias - log_total))`. The results are the sums over
    those that equal the token, and over all.
    """
    rows = []
    for t, place in enumerate(places):
        past = history[place - len(fading) : place][::-1]
        logs = logits[t, past].astype(float) + bias[past] - log_totals[t]
        weights = fading * np.exp(power * logs) * (past >= 0)
        rows.append([weights[past == history[place]].sum(), weights.sum()])
    return np.array(rows).reshape(-1, 2)


def contrast(of_data: Array, of_noise: Array, offsets: Array, loss: int) -> tuple[Array, Array]:
    """Return a loss's gradients for the logits of the tokens (T, 1) and noise words (T, N).

    `offsets` (T + N, 1) are added to those. Loss 0, NCE, tells the token from the noise one word at
    a time. Loss 1, a sampled softmax, picks it out from among them all. Loss 2 is NCE once each
    context's normaliser, as the noise words estimate it, has been taken off its logits.
    """
    tokens = len(of_data)
    logits = np.hstack([of_data + offsets[:tokens], of_noise + offsets[tokens:].T]).astype(float)
    if loss == 2:
        logits -= np.logaddexp.reduce(logits[:, 1:], axis=1)[:, None]
    others = np.logaddexp.reduce(logits, axis=1)[:, None] if loss == 1 else np.logaddexp(0, logits)
    slopes = np.exp(logits - others)
    slopes[:, 0] -= 1
    if loss == 2:
        slopes[:, 1:] -= slopes.sum(axis=1, keepdims=True) * np.exp(logits[:, 1:])
    return slopes[:, :1], slopes[:, 1:]


def collect(table: Array, index: Array, shares: Array) -> Array:
    """Return weighted sums of each token's `table` rows: (V, D), (T, J), (K, J) -> (T, K, D)."""
    return np.asarray(shares.astype(float) @ table[index])


def spread(out: Array, index: Array, shares: Array, rows: Array) -> None:
    """Add the sum over k of `shares[k, j] * rows[t, k]` to `out[index[t, j]]`, for all t and j."""
    np.add.at(out, index, np.einsum("kj,tkd->tjd", shares.astype(float), rows))


def adagrad(
    table: Array, energy: Array, index: Array, gradient: Array, rate: float, decay: float
) -> None:
    """Step the distinct rows `index` of `table` downhill, with one accumulator per row.

    A row whose gradient is zero or not finite stays as it is.
    """
    good = np.isfinite(gradient).all(axis=1) & gradient.any(axis=1)
    index, gradient = index[good], gradient[good].astype(float)
    energy[index] = decay * energy[index] + (gradient**2).mean(axis=1)
    table[index] -= rate * gradient / np.sqrt(energy[index] + 1e-8)[:, None]
