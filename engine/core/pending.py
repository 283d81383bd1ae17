"""A result that the engine has yet to work out."""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Pending(Generic[T]):
    """The result of a call that has been queued. `finish` blocks until the queue is empty."""

    __slots__ = ("_finish", "_then", "_values")

    def __init__(self, finish: Callable[[], None]) -> None:
        self._finish = finish
        self._values: list[T] = []
        self._then: Callable[[T], object] = self._values.append

    def resolve(self, value: T) -> None:
        self._then(value)

    def then(self, done: Callable[[T], object]) -> None:
        """Pass the result to `done`, now or when it is ready. That must not call the engine."""
        self._then = done
        if self._values:
            done(self._values.pop())

    def result(self) -> T:
        """Wait for the result."""
        if not self._values:
            self._finish()
        return self._values[0]
