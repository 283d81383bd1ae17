"""Which of each producer's numbered requests have been accepted, so that none counts twice."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence

from foreword.protocol.trees import Tree

MAX_PRODUCERS = 100_000
"""Producers that are remembered. The one that has been silent longest makes way."""


class Producers:
    """Each producer's last `seq` without a gap, and any later ones.

    There are gaps only in a cluster, whose servers accept one producer's requests side by side.
    """

    def __init__(self, last: Mapping[str, int], ahead: Mapping[str, Sequence[int]]) -> None:
        self._last = OrderedDict(last)
        self._ahead = {producer: set(each) for producer, each in ahead.items()}

    def has(self, producer: str, seq: int) -> bool:
        return seq <= self._last.get(producer, 0) or seq in self._ahead.get(producer, ())

    def next(self, producer: str) -> int:
        """Return the lowest `seq` that has not been accepted."""
        return self._last.get(producer, 0) + 1

    def add(self, producer: str, seq: int) -> None:
        last, ahead = self._last.pop(producer, 0), self._ahead.pop(producer, set())
        if seq > last:
            ahead.add(seq)
        while last + 1 in ahead:
            ahead.remove(last := last + 1)
        self._last[producer] = last
        if ahead:
            self._ahead[producer] = ahead
        if len(self._last) > MAX_PRODUCERS:
            self._ahead.pop(self._last.popitem(last=False)[0], None)

    def include(self, saved: Tree) -> None:
        """Add all that another table had accepted when it was saved."""
        for producer, last in saved["producers"].items():
            last = self._last[producer] = max(last, self._last.get(producer, 0))
            ahead = {*self._ahead.pop(producer, ()), *saved["ahead"].get(producer, ())}
            for seq in ahead:
                self.add(producer, seq)

    def save(self) -> Tree:
        ahead = {producer: sorted(each) for producer, each in self._ahead.items()}
        return {"producers": self._last.copy(), "ahead": ahead}
