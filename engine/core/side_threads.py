"""Threads that work on large reads, one stage each, while the engine's own encodes the next."""

import os
from collections import deque
from collections.abc import Callable
from concurrent import futures
from typing import Any

from foreword.protocol.messages import Read, Request

Then = Callable[[Any], None] | None

LARGE = 1024
"""Ids in a read that is worth handing to another thread."""


def is_large(request: Request) -> bool:
    return isinstance(request, Read) and len(request.ids) >= LARGE


def cores() -> int:
    """Return how many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class SideThread:
    """Makes calls in order, in a thread that starts with the first. It calls `wake` after each.

    Its methods are for the engine's thread, and so that is where results and errors arrive.
    After an error, whatever the calls work on may be half changed, so it makes no more.
    """

    def __init__(self, name: str, wake: Callable[[], None] | None) -> None:
        self._name, self._wake, self._process = f"foreword {name}", wake, 0
        self._executor: futures.Executor | None = None
        self.calls: deque[tuple[futures.Future[Any], Then]] = deque()
        """Those whose results have not been passed on yet."""

    def start(self, then: Then, call: Callable[[], Any]) -> None:
        """Queue a call. A later `attend` or `catch_up` passes its result to `then`."""
        if self._process != os.getpid():  # A fork leaves the thread behind.
            self._executor, self._process = futures.ThreadPoolExecutor(1, self._name), os.getpid()
        if self._executor:
            try:
                future = self._executor.submit(_after, self.latest, call)
            except RuntimeError:  # There is no room for a thread, or Python is exiting.
                self._executor = None
            else:
                self.calls.append((future, then))
                if wake := self._wake:
                    future.add_done_callback(lambda _: wake())
                return
        self.catch_up()
        result = call()
        if then:
            then(result)

    @property
    def latest(self) -> futures.Future[Any] | None:
        """The last of `calls`. Its `result` waits for them all, and raises any error of theirs."""
        return self.calls[-1][0] if self.calls else None

    def attend(self) -> None:
        """Pass on the results that are ready."""
        while self.calls and self.calls[0][0].done():
            self._pass_on()

    def catch_up(self) -> None:
        """Wait for all the results, and pass them on."""
        while self.calls:
            self._pass_on()

    def _pass_on(self) -> None:
        result = self.calls[0][0].result()  # A call that failed stays, to be raised each time.
        if then := self.calls.popleft()[1]:
            then(result)


def _after(earlier: futures.Future[Any] | None, call: Callable[[], Any]) -> Any:
    if earlier:
        earlier.result()
    return call()


class SideThreads:
    """All of an engine's threads. It has none unless a core is left after its own and `workers`."""

    def __init__(self, workers: int, wake: Callable[[], None] | None) -> None:
        self._allowed, self._wake = cores() > 1 + workers, wake
        self._threads: list[SideThread] = []

    def new(self, name: str) -> SideThread | None:
        if not self._allowed:
            return None
        self._threads.append(SideThread(name, self._wake))
        return self._threads[-1]

    def attend(self) -> None:
        for thread in self._threads:
            if thread.calls:
                thread.attend()

    def catch_up(self) -> None:
        for thread in self._threads:
            thread.catch_up()

    def wait(self) -> None:
        """Block until one of them has a result, unless none has any work."""
        oldest = [each.calls[0][0] for each in self._threads if each.calls]
        futures.wait(oldest, return_when=futures.FIRST_COMPLETED)
