"""Runs the count table in a second thread, while the first turns the next text into ids."""

import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from foreword.protocol.expert import Expert
from foreword.protocol.messages import Read, Request
from foreword.protocol.trees import Tree
from foreword.workers.host import LocalHost

LARGE = 4096
"""Ids in a read that is worth handing over. A server's are smaller, as are those for workers."""


class ThreadHost(LocalHost):
    """Answers large reads in a thread, in order. Call `catch_up` before using the table itself."""

    def __init__(self, expert: Expert, saved: Tree | None) -> None:
        super().__init__(expert, saved)
        self._thread, self._process = ThreadPoolExecutor(1, "foreword table"), os.getpid()
        self._jobs: deque[Future[None]] = deque()

    def submit(self, request: Request) -> None:
        while self._jobs and self._jobs[0].done():
            self.wait()
        if isinstance(request, Read) and len(request.ids) >= LARGE:
            if self._process != os.getpid():  # A fork leaves the thread behind.
                self._thread, self._process = ThreadPoolExecutor(1, "foreword table"), os.getpid()
            try:
                self._jobs.append(self._thread.submit(super().submit, request))
            except RuntimeError as error:  # There is no room for the thread's stack.
                raise MemoryError from error
        else:
            self.catch_up()
            super().submit(request)

    def wait(self) -> bool:
        """Wait for the oldest read given to the thread. Return False if there is none."""
        if not self._jobs:
            return False
        self._jobs[0].result()
        self._jobs.popleft()
        return True

    def catch_up(self) -> None:
        while self.wait():
            pass
