"""A lock that shields an embedded engine from its program's threads, signals and forks."""

import os
import signal
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from foreword.protocol.errors import OutOfMemory

_SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGALRM") if hasattr(signal, n)]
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
        with _guards_lock:
            _guards.add(self)

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock, _signals_held():
            if self._exhausted:
                raise OutOfMemory("this model ran out of memory earlier: open its saved state")
            try:
                yield
            except MemoryError:
                self._exhausted = True
                raise OutOfMemory(
                    "out of memory: what was saved still opens, and a 'memory' limit bounds a model"
                ) from None


@contextmanager
def _signals_held() -> Iterator[None]:
    """Defer the Python handlers of `_SIGNALS` until the block ends."""
    received: list[int] = []
    handlers = {}
    try:
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if callable(handler := signal.getsignal(number)):
                    handlers[number] = handler
                    signal.signal(number, lambda number, _: received.append(number))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in dict.fromkeys(received):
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
