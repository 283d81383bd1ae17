"""Saves a running learner to disk. Threads wait for the disk, so the server keeps serving."""

import logging
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from foreword.engine.core.learner import Learner
from foreword.engine.server.background import Background
from foreword.engine.storage.directory import Directory
from foreword.engine.storage.log import Record
from foreword.protocol.errors import Refused, StorageError
from foreword.protocol.trees import Tree

DUTY = 20
"""A snapshot is not due until this many times as long as the last one took has passed."""
_RETRY_SECONDS = 30.0
_GROUP_SECONDS = 0.05

log = logging.getLogger("foreword")


class Persistence:
    """Appends records to the log, syncs it in the background, and takes snapshots."""

    def __init__(self, directory: Directory, learner: Learner, snapshot: int, every: int) -> None:
        self._directory, self._learner, self._every = directory, learner, every
        self.snapshot, self.failure = snapshot, ""
        """The newest snapshot's number, and why the log cannot be written, if it cannot."""
        self.snapshotting = self.copying = False
        """While `copying`, the learner must be asked for nothing but predictions."""
        self._durable = self._written = learner.totals.records
        self._waiting: deque[tuple[int, Callable[[], None]]] = deque()
        self._syncing, self._synced_at, self._not_before = False, 0.0, 0.0
        # After a crash, one is due at once. Or a log could grow for ever from start to start.
        self._saved_size = self._size() if snapshot == self._written else -every
        self.before_snapshot: Callable[[], None] = lambda: None
        """Saves whatever else relies on the log, which a start no longer reads after a snapshot."""
        self._background = Background(2, "foreword storage")
        self.bell, self.close = self._background.bell, self._background.close

    @property
    def idle(self) -> bool:
        return self._durable == self._written and not self.snapshotting

    @property
    def snapshot_due(self) -> bool:
        grown = self._size() - self._saved_size >= self._every
        return grown and not self.snapshotting and time.monotonic() >= self._not_before

    def _size(self) -> int:
        return self._learner.totals.tokens + self._learner.totals.records

    def append(self, record: Record) -> None:
        try:
            self._directory.append(record)
        except StorageError as error:
            if not self.failure:
                log.warning(f"{error}; refusing text until there is room")
            self.failure = str(error)
            raise Refused("disk_full", str(error)) from None
        if self.failure:
            log.info("the log can be written again")
        self._written += 1
        self.failure = ""

    def when_durable(self, then: Callable[[], None]) -> None:
        """Call `then` once all appended records are on disk. Callbacks run in order."""
        self._waiting.append((self._written, then))

    def attend(self, queued: int = 0) -> None:
        """Run the callbacks that are due, and sync the log.

        While more requests are `queued` than await a sync, that is put off a little. Their replies
        then leave together, which costs the server and its clients much less for each.
        """
        self._background.attend()
        while self._waiting and self._waiting[0][0] <= self._durable:
            self._waiting.popleft()[1]()
        now = time.monotonic()
        gathering = len(self._waiting) < queued and now < self._synced_at + _GROUP_SECONDS
        if self._durable < self._written and not (self._syncing or gathering):
            self._syncing, self._synced_at, covered = True, now, self._written

            def synced(future: Future[None]) -> None:
                future.result()
                self._syncing, self._durable = False, covered

            self._background.start(synced, self._directory.sync)

    def take_snapshot(self, answer: Callable[[dict[str, Any] | Refused], None]) -> None:
        """Start a snapshot. Call it between records, and not while `snapshotting`."""
        self.before_snapshot()
        number, size, started = self._written, self._size(), time.monotonic()
        tokens, trees = self._learner.totals.tokens, list[Tree]()
        spent: float | None = None
        # If the budget has no room for a copy of the table, learning waits for the disk.
        engine = self._learner.engine
        room = engine.settings.budget.rows(len(engine.alphabet) - engine.alphabet.fixed)
        lend = 2 * len(engine.experts.table or ()) > room

        def fail(error: StorageError) -> None:
            log.warning(f"{error}; the log still holds all that was accepted")
            self._not_before = time.monotonic() + _RETRY_SECONDS
            answer(Refused("disk_full", str(error)))

        def finish(future: Future[None]) -> None:
            self.snapshotting = self.copying = False
            now = time.monotonic()
            try:
                future.result()
            except StorageError as error:
                return fail(error)
            self.snapshot, self._saved_size = number, size
            self._not_before = now + DUTY * (now - started)
            answer({"snapshot": number, "tokens": tokens})

        def copied(future: Future[None]) -> None:
            nonlocal spent
            future.result()
            self.copying, spent = lend, time.monotonic() - started
            write()

        def write(*tree: Tree) -> None:
            """Start writing once both this process's state and the workers' have been copied."""
            nonlocal started
            trees.extend(tree)
            if trees and spent is not None:
                started = time.monotonic() - spent  # Waiting for a worker does not count.
                self._background.start(finish, self._directory.write_snapshot, number, trees.pop())

        try:
            self._directory.start_log(number)
        except StorageError as error:
            return fail(error)
        self.snapshotting = self.copying = True
        self._background.start(copied, self._learner.save(write, lend))
