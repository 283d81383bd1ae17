"""The echo: a cache of a stream's recent words, favouring those that fit the context.

Each word gets a weight that fades with its age, times a power of the ratio of the net's probability
for it to the unigram's.
"""

import numpy as np

from foreword.protocol.messages import Floats, Ids, Probs

POWER = 0.7
AGE = 50
"""Tokens after which a word has half its weight."""
PRIOR = 10.0
"""The weight of the net's own distribution, beside those of the recent words."""
NOTHING = -1


def fading(size: int) -> Floats:
    """Return the weight of each of `size` recent words by its age, latest first."""
    return (1 / (1 + np.arange(size) / AGE)).astype(np.float32)


def smoothed(hits: np.ndarray, total: np.ndarray, own: Probs) -> Probs:
    return np.asarray((hits + PRIOR * own) / (total + PRIOR))


def distribution(recent: Ids, own: Probs, logs: Floats, prior: Floats) -> Probs:
    """Return the echo over all slots, from the net's `own`, its `logs` and the unigram's."""
    held = recent != NOTHING
    slots = recent[held]
    lifts = np.maximum(logs[slots], -200).astype(np.float64) - prior[slots]
    weights = fading(len(recent))[::-1][held] * np.exp(POWER * lifts)
    return smoothed(np.bincount(slots, weights, len(own)), weights.sum(), own)
