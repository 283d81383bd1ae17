"""The losses that a model can learn by.

Each takes the logits of the tokens (T, 1) and of the noise words (T, N), with `Batch.offsets` in
them, and gives the slopes of its loss in both. It may use `of_noise` up.
"""

import numpy as np

from foreword.workers.device import Array
from foreword.workers.model import sigmoid


def nce(xp: Array, of_data: Array, of_noise: Array) -> tuple[Array, Array]:
    """Tell each token from the noise words, one word at a time."""
    return sigmoid(xp, of_data) - 1, sigmoid(xp, of_noise)


def sampled(xp: Array, of_data: Array, of_noise: Array) -> tuple[Array, Array]:
    """Pick each token out from among the noise words. With more of them this tends to `softmax`."""
    top = xp.maximum(of_data, of_noise.max(axis=1, keepdims=True))
    odds = _odds(xp, of_noise, top)
    odds /= xp.exp(of_data - top) + odds.sum(axis=1, keepdims=True)
    return -odds.sum(axis=1, keepdims=True), odds


def softmax(xp: Array, of_data: Array, of_all: Array) -> tuple[Array, Array]:
    """Minus the log likelihood."""
    odds = _odds(xp, of_all, of_all.max(axis=1, keepdims=True))
    odds /= odds.sum(axis=1, keepdims=True)
    return xp.full(of_data.shape, -1, np.float32), odds


def _odds(xp: Array, logits: Array, top: Array) -> Array:
    """In place, and kept well clear of slow denormals."""
    logits -= top
    return xp.exp(xp.maximum(logits, -30, out=logits), out=logits)
