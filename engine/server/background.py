"""Threads for work that would hold up the request loop. Their results are taken in the loop."""

import socket
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any


class Background:
    """A thread pool whose completion callbacks run in the request loop."""

    def __init__(self, threads: int, name: str) -> None:
        self._threads = ThreadPoolExecutor(threads, name)
        self._running: dict[Future[Any], Callable[[Future[Any]], None]] = {}
        self.bell, self._bell_writer = socket.socketpair()
        """Becomes readable when there is something for `attend` to do."""
        self.bell.setblocking(False)

    def start(
        self, then: Callable[[Future[Any]], None], call: Callable[..., Any], *args: Any
    ) -> None:
        """Run `call(*args)` in a thread. A later `attend` passes its future to `then`."""
        try:
            future = self._threads.submit(call, *args)
        except RuntimeError as error:  # There is no room for a thread's stack.
            raise MemoryError from error
        self._running[future] = then
        future.add_done_callback(lambda _: self._bell_writer.send(b"!"))

    def attend(self) -> None:
        with suppress(BlockingIOError):
            self.bell.recv(4096)
        for future in [future for future in self._running if future.done()]:
            self._running.pop(future)(future)

    def close(self) -> None:
        """Wait for the calls that have begun, and drop the others."""
        self._threads.shutdown(cancel_futures=True)
        self.bell.close()
        self._bell_writer.close()
