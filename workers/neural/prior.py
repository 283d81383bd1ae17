"""The running unigram of a net's words: the fixed part of its bias, and its source of noise."""

import numba
import numpy as np

from foreword.protocol.messages import Floats, Ids, Probs
from foreword.workers.compiling import CACHE


class Prior:
    """The unigram over a net's word slots. It caches logs and powers, since few counts change."""

    def __init__(self, capacity: int, noise_power: float) -> None:
        self._power = noise_power
        self._known = np.zeros((3, capacity))  # Each slot's count, its log, and its power.
        self.counts: Probs = np.empty(0)
        self.logs: Floats = np.empty(0, np.float32)
        """Each slot's log probability."""

    @property
    def has_choice(self) -> bool:
        """Whether there is more than one slot. With only one, a gradient is mere rounding."""
        return len(self.logs) > 1

    def update(self, counts: Probs) -> None:
        self.counts, self._total = counts, counts.sum()
        self.logs, self._edges = np.empty(len(counts), np.float32), np.empty(len(counts))
        _update(counts, np.log(self._total), self._power, self._known, self.logs, self._edges)

    def tail(self, first: int) -> tuple[float, float]:
        """Return the log probability of all the slots from `first` on, and their entropy."""
        counts = self.counts[first:]
        total = counts.sum()
        moment = (counts * self._known[1, first : len(self.counts)]).sum()
        return np.log(total / self._total), np.log(total) - moment / total

    def noise(self, draws: int, start: float) -> Ids:
        """Draw evenly spaced slots, which vary less than independent draws of the same mean."""
        return _draw(self._edges, draws, start)

    def offsets(self, slots: Ids, draws: int) -> Probs:
        """Return each slot's log probability, less the log of its expected count in the noise."""
        logs = self._power * self._known[1].take(slots) + np.log(draws / self._edges[-1])
        return np.asarray(self.logs.take(slots) - logs)


@numba.njit(cache=CACHE)
def _draw(edges: Probs, draws: int, start: float) -> Ids:
    slots, slot = np.empty(draws, np.int32), 0
    for draw in range(draws):
        place = (draw + start) * edges[-1] / draws
        while slot < len(edges) - 1 and edges[np.uint32(slot)] < place:
            slot += 1
        slots[draw] = slot
    return slots


@numba.njit(cache=CACHE)
def _update(
    counts: Probs, log_total: float, power: float, known: Probs, logs: Floats, edges: Probs
) -> None:
    running = 0.0
    for slot in range(len(counts)):
        if counts[slot] != known[0, slot]:
            known[0, slot], known[1, slot] = counts[slot], np.log(counts[slot])
            known[2, slot] = np.exp(power * known[1, slot])
        running += known[2, slot]
        logs[slot], edges[slot] = known[1, slot] - log_total, running
