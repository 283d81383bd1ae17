"""Chooses how much of a guess to have checked."""

import numba
import numpy as np

from foreword.protocol.messages import Probs
from foreword.workers.compiling import CACHE

_TAIL = 0.3
"""The chance that an answer which has followed a whole guess would need a step more."""


@numba.njit(cache=CACHE)
def best_length(chances: Probs, costs: Probs) -> int:
    """Return how many guessed ids to check, given a step's cost at each length.

    The answer leaves the guess at some place, whatever is checked. This finds the steps that get
    there at the least expected cost. Each step gives one id unguessed, so a draft tends to end
    just before a doubtful id, and to leave the sure ones after that for the next step.
    """
    size = len(chances)
    reach, ahead, best = np.ones(size + 1), np.zeros(size + 2), 0
    for i in range(size):
        reach[i + 1] = chances[i]
    ahead[-1] = _TAIL * reach[size] * costs[0]
    for start in range(size, -1, -1):  # `ahead` is the cost from there, times the chance of that.
        ahead[start] = np.inf
        for length in range(min(len(costs), size + 1 - start)):
            total = reach[start] * costs[length] + ahead[start + length + 1]
            if total < ahead[start]:
                ahead[start], best = total, length
    return best
