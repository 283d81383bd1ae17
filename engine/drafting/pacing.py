"""Measures what checking a draft costs, so that each draft has the length that pays best."""

import math
import time

import numpy as np

from foreword.engine.drafting.request import Request

MOST = 16
_NOISE, _DRIFT, _CHANGE = 0.1, 0.02, 0.003
"""Deviations of log time: of one step, and from step to step of all lengths and of each apart."""
_PLAIN_EVERY = 48
"""Steps with drafts after which one has none, to show what the others must beat."""
_CAUTION, _MOST_SAVED, _KEPT = 1.2, 1.0, 0.99
"""What a draft is charged for each step's time that drafts have lost lately, the most savings that
count against later losses, and the share of both that is still counted a step later.
"""
_OPTIMISM = 1.0
"""Deviations by which a length is taken to be cheaper than it seems, so that all get tried."""


class Pacer:
    """A Kalman filter of a step's log time at each length of draft.

    That time is no straight line: a CPU changes its kernels at two tokens, and a GPU checks many
    for nothing. All lengths drift together as the context grows or the machine gets busy.
    """

    def __init__(self) -> None:
        lengths = np.arange(MOST + 1)
        shorter = np.minimum.outer(lengths, lengths)
        self._apart = 0.4**2 * (shorter > 0) + 0.05**2 * shorter
        self._logs, self._covariance = np.log1p(0.04 * lengths), 10.0**2 + self._apart
        self._since_plain = _PLAIN_EVERY
        self._saved, self._length = 0.0, 0
        """Steps' time that drafts have saved lately, and the last one's length."""
        self._began: float | None = None

    def costs(self) -> list[float]:
        """Return a step's hoped-for time at each length, relative to that of one with no draft."""
        if self._since_plain >= _PLAIN_EVERY:
            return [1.0]
        spread = self._covariance.diagonal() - 2 * self._covariance[0] + self._covariance[0, 0]
        hoped = self._logs - self._logs[0] - _OPTIMISM * np.sqrt(spread.clip(0))
        charge = _CAUTION * max(-self._saved, 0)
        return [1.0, *(np.exp(hoped[1:].clip(0)) + charge).tolist()]

    def record(self, length: int, seconds: float) -> None:
        """Learn from one step's time. A stray one counts for little."""
        self._covariance += _DRIFT**2 + (_CHANGE / 0.05) ** 2 * self._apart
        variance = self._covariance[length, length] + _NOISE**2
        gain, limit = self._covariance[length] / variance, 2 * math.sqrt(variance)
        error = math.log(max(seconds, 1e-9)) - self._logs[length]
        self._logs += gain * min(max(error, -limit), limit)
        if abs(error) < limit:
            self._covariance -= np.outer(gain, gain) * variance
        self._since_plain = self._since_plain + 1 if length else 0

    def settle(self, gained: int) -> None:
        """Note how many ids the last step gave. So guesses that are too sure of themselves stop."""
        cost = math.exp(self._logs[self._length] - self._logs[0])
        saved = gained - cost if self._length else 0
        self._saved, self._length = min(_KEPT * self._saved + saved, _MOST_SAVED), 0

    def start_step(self, request: Request, most: int = MOST) -> list[int]:
        """Return a draft, and start the clock on its checking."""
        draft = request.draft(min(max(most, 0), MOST), self.costs())
        self._length, self._began = len(draft), time.perf_counter()
        return draft

    def end_step(self, timed: bool = True) -> None:
        """Stop the clock, if it runs. Unless it is `timed`, the step teaches nothing."""
        if self._began and timed:
            self.record(self._length, time.perf_counter() - self._began)
        self._began, self._length = None, self._length * timed
