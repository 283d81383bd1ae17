"""Threads that work on large reads, one stage each, while the engine's own encodes the next."""

import os
from collections import deque
from collections.abc import Callable
from concurrent import futures
from typing import Any

from foreword.protocol.messages import Read, Request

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

    def __init__(self, name: str, wake: Callable[[], None] | None = None) -> None:
        self._name, self._wake, self._process = f"foreword {name}", wake, 0
        self._executor: futures.Executor | None = None
        self.calls: deque[tuple[futures.Future[Any], Callable[[Any], None]]] = deque()
        """Those whose results have not been passed on yet."""

    def start(self, then: Callable[[Any], None], call: Callable[..., Any], *args: Any) -> None:
        """Queue `call(*args)`. A later `attend` or `catch_up` passes its result to `then`."""
        if self._process != os.getpid():  # A fork leaves the thread behind.
            self._executor, self._process = futures.ThreadPoolExecutor(1, self._name), os.getpid()
        if self._executor:
            before = self.calls[-1][0] if self.calls else None
            try:
                future = self._executor.submit(_unless_failed, before, call, *args)
            except RuntimeError:  # There is no room for a thread, or Python is exiting.
                self._executor = None
            else:
                self.calls.append((future, then))
                if wake := self._wake:
                    future.add_done_callback(lambda _: wake())
                return
        self.catch_up()
        then(call(*args))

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
        self.calls.popleft()[1](result)


def _unless_failed(
    before: "futures.Future[Any] | None", call: Callable[..., Any], *args: Any
) -> Any:
    if before:
        before.result()
    return call(*args)


def wait_for_any(threads: list[SideThread]) -> None:
    """Block until one of the threads has a result, unless none has any work."""
    oldest = [each.calls[0][0] for each in threads if each.calls]
    futures.wait(oldest, return_when=futures.FIRST_COMPLETED)
