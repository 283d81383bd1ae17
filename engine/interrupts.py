"""Defers Ctrl-C and SIGTERM until the program can stop cleanly."""

import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Self, TypeVar

Item = TypeVar("Item")


class Interrupts:
    """A context in which a first signal raises `KeyboardInterrupt` only in `check` or `allowed`.

    Compiled code can swallow the exception or turn it into another, and totals must not be left
    half updated. A second signal raises wherever the program is.
    """

    def __init__(self) -> None:
        self.signal = 0
        """The number of the last signal received, or 0 if there has been none."""
        self.forced = False
        """Whether a second signal came, which interrupts the program wherever it is."""
        self._allowed = False

    def __enter__(self) -> Self:
        numbers = signal.SIGINT, signal.SIGTERM
        self._old_handlers = {number: signal.signal(number, self._handle) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._old_handlers.items():
            signal.signal(number, handler)

    def _handle(self, number: int, _: object) -> None:
        self.forced = bool(self.signal)
        self.signal = number
        if self._allowed or self.forced:
            raise KeyboardInterrupt

    def check(self) -> None:
        if self.signal:
            raise KeyboardInterrupt

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """Let a signal interrupt the block at once. Use it around a wait that may never end."""
        self._allowed = True
        try:
            self.check()
            yield
        finally:
            self._allowed = False

    def awaited(self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield the items, letting a signal interrupt the wait for each."""
        iterator = iter(items)
        while True:
            with self.allowed():
                item = next(iterator, None)
            if item is None:
                return
            yield item
