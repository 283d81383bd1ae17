"""Keeps forks by the words that they have read, so that a longer context reads only what is new."""

from collections import OrderedDict
from collections.abc import Callable

from foreword.engine.core.stream import Stream

Prefix = tuple[str, ...]


class PrefixCache:
    """The `size` forks that were used last."""

    def __init__(self, size: int) -> None:
        self._size, self._forks = size, OrderedDict[Prefix, Stream]()

    def __contains__(self, prefix: Prefix) -> bool:
        return prefix in self._forks

    def get(self, prefix: Prefix, make: Callable[[], Stream] | None = None) -> Stream:
        """Return the fork that has read `prefix`, calling `make` for it if there is none."""
        if make and prefix not in self._forks:
            self._forks[prefix] = make()
            if len(self._forks) > self._size:
                self._forks.popitem(last=False)[1].close()
        self._forks.move_to_end(prefix)
        return self._forks[prefix]

    def clear(self) -> None:
        while self._forks:
            self._forks.popitem()[1].close()
