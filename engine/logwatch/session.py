"""One run of `foreword watch` in this process: read the logs, judge them, and keep the state."""

import logging
import math
import os
import queue
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from foreword.engine.interrupts import Interrupts
from foreword.engine.logwatch import saved
from foreword.engine.logwatch.detector import Detector
from foreword.engine.logwatch.log_file import Chunk, Position, chunks, start_of
from foreword.engine.logwatch.reports import Settings
from foreword.engine.logwatch.view import View
from foreword.engine.logwatch.watcher import PAUSE, Watcher
from foreword.engine.storage.directory import Directory
from foreword.engine.storage.files import UNFINISHED
from foreword.engine.text.reader import STDIN

STATE_FILE = "watch"
SAVE_EVERY = 30.0  # Seconds.
LONGEST_WARM_UP = 60.0  # Seconds after which a live log's warm-up ends, however few lines came.
_PATIENCE = 1.0  # Seconds for which a live log's alert waits for its burst to be counted.

log = logging.getLogger("foreword")


@dataclass(frozen=True)
class Job:
    """What to watch, and how."""

    files: Sequence[str]
    baselines: Sequence[str]
    follow: bool
    state: Path | None
    encoding: str
    settings: Settings
    every_line: bool


def watch(job: Job, view: View) -> int:
    """Watch until the logs end or a signal comes, and return how many records were shown."""
    with ExitStack() as stack, Interrupts() as interrupts:
        if job.state:
            stack.enter_context(Directory(job.state))
            for path in job.state.glob(f"{STATE_FILE}.*{UNFINISHED}"):
                path.unlink()
        return _Session(job, view, interrupts).run()


class _Session:
    def __init__(self, job: Job, view: View, interrupts: Interrupts) -> None:
        self._job, self._interrupts = job, interrupts
        self._detector, progress = (
            saved.load(job.state / STATE_FILE, job.settings)
            if job.state
            else (Detector(job.settings), saved.Progress())
        )
        self._positions, self._outbox = progress.positions, view.outbox
        self._undelivered = progress.undelivered
        """The outbox as it was last saved."""
        self._outbox.waiting += progress.undelivered
        self._watcher = Watcher(self._detector, view.emit, job.every_line)
        self._saved_at, self._changed = time.monotonic(), False
        self._warming_since: float | None = None
        self._keys = {each: _key(each) for each in (*job.baselines, *job.files)}

    def run(self) -> int:
        job, detector = self._job, self._detector
        self._outbox.retry_all()
        try:
            if job.baselines:
                self._learn_baselines()
            elif detector.warm_up:
                log.info(f"warming up: the next {detector.warm_up} lines are learnt, and not shown")
                self._warming_since = math.inf
            self._note_starts()
            for group in [job.files] if job.follow else [[each] for each in job.files]:
                self._read(group, job.follow)
        except _ReadFailed as failure:
            self._finish()
            raise failure.args[0] from None
        self._finish()
        self._outbox.check(kept=bool(job.state))
        self._interrupts.check()
        if detector.warm_up:
            advice = "to judge a short log, give a good one as --baseline"
            log.warning(f"the input ended during the warm-up, so nothing was shown; {advice}")
        return self._watcher.shown

    def _learn_baselines(self) -> None:
        self._watcher.silent = True
        for path in self._job.baselines:
            self._read([path], follow=False)
        self._watcher.silent, self._detector.warm_up, self._changed = False, 0, True
        log.info(f"learnt {self._watcher.lines:,} lines of the baseline")

    def _position(self, path: str) -> Position | None:
        """Return how far a file, or the one it links to, was read. Return None for a pipe."""
        if not (key := self._keys[path]):
            return None
        if key not in self._positions:
            self._positions[key] = self._positions.get(os.path.realpath(key)) or start_of(path)
            self._changed = True
        return self._positions[key]

    def _note_starts(self) -> None:
        """Save which files the logs are, so that they are found after a crash and a rotation."""
        for path in self._job.files:
            self._position(path)
        self._save()

    def _read(self, paths: Sequence[str], follow: bool) -> None:
        is_live = follow or not all(self._keys[path] or _is_regular(path) for path in paths)
        for path, chunk in self._chunks(paths, follow, is_live):
            if chunk:
                self._changed = True
                if chunk.lines:
                    self._watcher.feed(_shown_name(path), chunk.lines, chunk.first)
                if key := self._keys[path]:
                    self._positions.pop(key, None)
                    self._positions[key] = chunk.position
            else:
                self._watcher.settle()
            self._note_warm_up(is_live)
            self._watcher.release((_PATIENCE if chunk else 0) if is_live else math.inf)
            if self._job.state and time.monotonic() - self._saved_at > SAVE_EVERY:
                self._watcher.settle()
                self._watcher.release(0)
                self._save()
            sys.stdout.flush()
            self._outbox.retry()
        self._watcher.settle()
        self._detector.open_bursts.clear()

    def _chunks(
        self, paths: Sequence[str], follow: bool, is_live: bool
    ) -> Iterator[tuple[str, Chunk | None]]:
        """Yield the logs' chunks as they come, and None at each pause in a live log."""
        arrived = queue.Queue[tuple[str, Chunk | Exception | None]](4)

        def read(path: str, position: Position | None) -> None:
            wait = bool(self._job.state) and not self._watcher.silent
            try:
                for chunk in chunks(path, self._job.encoding, position, follow, wait):
                    arrived.put((path, chunk))
                arrived.put((path, None))
            except Exception as error:
                arrived.put((path, error))

        for path in paths:
            threading.Thread(target=read, args=[path, self._position(path)], daemon=True).start()
        unfinished = len(paths)
        while unfinished and not (self._interrupts.signal or self._outbox.full):
            try:
                path, item = arrived.get(timeout=PAUSE)
            except queue.Empty:
                yield from [("", None)] * is_live
                continue
            if isinstance(item, Exception):
                raise _ReadFailed(item)
            if item:
                yield path, item
            else:
                unfinished -= 1

    def _note_warm_up(self, is_live: bool) -> None:
        detector, now = self._detector, time.monotonic()
        if self._warming_since is None or not detector.now:
            return
        self._warming_since = min(self._warming_since, now)
        if is_live and now - self._warming_since > LONGEST_WARM_UP:
            detector.warm_up, self._changed = 0, True
        if not detector.warm_up:
            self._warming_since = None
            self._saved_at = -math.inf if is_live else self._saved_at  # Or a crash would undo it.
            log.info("warmed up")

    def _finish(self) -> None:
        self._watcher.finish()
        self._note_warm_up(is_live=False)
        if not self._interrupts.signal:
            self._outbox.retry_all()
        self._save()

    def _save(self) -> None:
        """Flush the output and then save the state, so that a crash can lose no alert."""
        sys.stdout.flush()
        undelivered = [*self._outbox.waiting]
        if self._job.state and (self._changed or undelivered != self._undelivered):
            progress = saved.Progress(self._positions, undelivered)
            saved.save(self._job.state / STATE_FILE, self._detector, progress)
        self._saved_at, self._changed, self._undelivered = time.monotonic(), False, undelivered


class _ReadFailed(Exception):
    """Reading a log failed. What was learnt before the failure is sound, and is saved."""


def _is_regular(path: str) -> bool:
    return os.path.isfile(0 if path == STDIN else path)


def _key(path: str) -> bytes:
    """Return the absolute path under which a file's position is saved, or b"" for a pipe."""
    if path == STDIN or (os.path.exists(path) and not _is_regular(path)):
        return b""
    folder, name = os.path.split(path)  # A link that is pointed at each new file stays one log.
    return os.fsencode(os.path.join(os.path.realpath(folder), name))


def _shown_name(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")
