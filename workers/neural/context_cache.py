"""The echo: a cache of a stream's recent words, favouring those that fit the context.

Each word gets a weight that fades with its age, times a power of the ratio of the net's probability
for it to the unigram's.
"""

from functools import cache

import numba
import numpy as np

from foreword.protocol.messages import Floats, Ids, Probs
from foreword.workers.compiling import CACHE

POWER = 0.7
AGE = 50
"""Tokens after which a word has half its weight."""
PRIOR = 10.0
"""The weight of the net's own distribution, beside those of the recent words."""
NOTHING = -1


@cache
def fading(size: int) -> Floats:
    """Return the weight of each of `size` recent words by its age, latest first."""
    return (1 / (1 + np.arange(size) / AGE)).astype(np.float32)


def smoothed(hits: np.ndarray, total: np.ndarray, own: Probs) -> Probs:
    return np.asarray((hits + PRIOR * own) / (total + PRIOR))


@numba.njit(cache=CACHE)
def distribution(
    recent: Ids, by_age: Floats, own: Probs, log_total: float, logits: Floats, prior: Floats
) -> tuple[Probs, float]:
    """Return the echo over all slots and its words' summed weight, given the unigram's logs."""
    probs, total = PRIOR * own, 0.0
    for age, slot in enumerate(recent[::-1]):
        if slot != NOTHING:
            lift = max(logits[slot] - log_total, -200) - prior[slot]
            weight = by_age[age] * np.exp(POWER * lift)
            probs[slot], total = probs[slot] + weight, total + weight
    probs *= 1 / (total + PRIOR)
    return probs, total
