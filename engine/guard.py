"""A lock that shields an embedded engine from its program's threads, signals and forks."""

import _signal  # type: ignore[import-not-found]  # `signal` wraps this, at ten times the cost.
import os
import signal
import threading
import weakref
from collections.abc import Callable

from foreword.protocol.errors import OutOfMemory

_SIGNALS = [int(getattr(signal, n)) for n in ("SIGINT", "SIGTERM", "SIGALRM") if hasattr(signal, n)]
"""The signals whose handlers are apt to raise an exception."""

_guards: "weakref.WeakSet[Guard]" = weakref.WeakSet()
_guards_lock = threading.Lock()
_forking: "list[Guard]" = []


class Guard:
    """Lets one thread at a time use an engine, and keeps a change from being left half made.

    The experts trust one another's sizes, and compiled code checks no bounds. So Ctrl-C waits for
    the end of the block, and so does a `fork` by another thread, which then calls `settle`.
    """

    def __init__(self, settle: Callable[[], None] = lambda: None) -> None:
        self._lock, self._settle, self._exhausted = threading.Lock(), settle, False
        self._handlers: dict[int, Callable[[int, None], object]] = {}
        self._received: dict[int, None] = {}
        with _guards_lock:
            _guards.add(self)

    def __enter__(self) -> None:
        try:
            if threading.current_thread() is threading.main_thread():
                for number in _SIGNALS:
                    if callable(handler := _signal.getsignal(number)):
                        self._handlers[number] = handler
                        _signal.signal(number, self._note)
        except BaseException:
            self._let_signals_in()
            raise
        self._lock.acquire()
        if self._exhausted:
            self.__exit__(None)
            raise OutOfMemory("this model ran out of memory earlier: open its saved state")

    def _note(self, number: int, _: object) -> None:
        self._received[number] = None

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        exhausted = bool(kind and issubclass(kind, MemoryError))
        self._exhausted |= exhausted
        self._lock.release()
        if self._handlers and threading.current_thread() is threading.main_thread():
            self._let_signals_in()
        if exhausted:
            raise OutOfMemory(
                "out of memory: what was saved still opens, and a 'memory' limit bounds a model"
            ) from None

    def _let_signals_in(self) -> None:
        """Give the signals their handlers back, and call those of any that came meanwhile."""
        handlers, received, self._handlers = self._handlers, self._received, {}
        for number, handler in handlers.items():
            _signal.signal(number, handler)
        self._received = {}
        for number in received:
            handlers[number](number, None)


def _before_fork() -> None:
    _guards_lock.acquire()
    for guard in _guards:
        guard._lock.acquire()
        _forking.append(guard)
        if not guard._exhausted:
            guard._settle()


def _after_fork() -> None:
    while _forking:
        _forking.pop()._lock.release()
    _guards_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
