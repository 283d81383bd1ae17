"""Thresholds that set themselves: each rises for as long as its report would come too often."""

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Iterable, Sequence

from foreword.engine.logwatch.reports import FLOOD, NEW, ORDER, VALUE

LOWEST = 7.0
WINDOW = 2000
"""Records over which a report's frequency is judged."""
MOST = {NEW: 400, VALUE: 10, ORDER: 5, FLOOD: 10}
"""How many of each report a window may have before only the stronger ones are shown."""


class Threshold:
    """The score that one type of report must reach: `LOWEST`, raised while too many reach it."""

    def __init__(self, report: str, sensitivity: float, recent: Iterable[Sequence[float]] = ()):
        self.lowest, self._most = LOWEST / sensitivity, max(round(MOST[report] * sensitivity**2), 1)
        self.recent = deque((when, score) for when, score in recent)
        """The time and score of each record in the window that reached `lowest`."""
        self._scores = sorted(score for _, score in self.recent)

    @property
    def level(self) -> float:
        raised = self._scores[-self._most] if len(self._scores) >= self._most else 0
        return max(self.lowest, raised)

    def passes(self, score: float, now: int) -> bool:
        """Say whether a score is high enough to be shown, and then learn from it."""
        if score < self.lowest:
            return False
        while self.recent and self.recent[0][0] <= now - WINDOW:
            del self._scores[bisect_left(self._scores, self.recent.popleft()[1])]
        passes = len(self._scores) < self._most or score > self.level
        self.recent.append((now, score))
        insort(self._scores, score)
        return passes
