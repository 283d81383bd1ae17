"""One run of `foreword watch` in this process: read the logs, judge them, and keep the state."""

import logging
import math
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from foreword.engine.interrupts import Interrupts
from foreword.engine.logwatch import saved
from foreword.engine.logwatch.alerts import Event
from foreword.engine.logwatch.detector import Detector
from foreword.engine.logwatch.log_file import Chunk, Position, chunks
from foreword.engine.logwatch.reports import Settings
from foreword.engine.logwatch.watcher import PAUSE, Watcher
from foreword.engine.storage.directory import Directory
from foreword.engine.storage.files import UNFINISHED
from foreword.engine.text.reader import STDIN

STATE_FILE = "watch"
SAVE_EVERY, LONGEST_WARM_UP, _PATIENCE = 30.0, 60.0, 1.0
"""Seconds: between saves; of a live log's warm-up; and for which its alert awaits a count."""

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


def watch(job: Job, emit: Callable[[Event], None], flush: Callable[[], None]) -> int:
    """Watch until the logs end or a signal comes, and return how many records were shown."""
    with ExitStack() as stack, Interrupts() as interrupts:
        if job.state:
            stack.enter_context(Directory(job.state))
            for path in job.state.glob(f"{STATE_FILE}.*{UNFINISHED}"):
                path.unlink()
        return _Session(job, emit, flush, interrupts).run()


class _Session:
    def __init__(
        self,
        job: Job,
        emit: Callable[[Event], None],
        flush: Callable[[], None],
        interrupts: Interrupts,
    ) -> None:
        self._job, self._flush, self._interrupts = job, flush, interrupts
        self._detector, self._positions = (
            saved.load(job.state / STATE_FILE, job.settings)
            if job.state
            else (Detector(job.settings), saved.Positions())
        )
        self._watcher = Watcher(self._detector, emit, job.every_line)
        self._saved_at, self._saved_records = time.monotonic(), self._detector.now
        self._warming_since: float | None = None

    def run(self) -> int:
        job, detector = self._job, self._detector
        try:
            if job.baselines:
                self._learn_baselines()
            elif detector.warm_up:
                log.info(f"warming up: the next {detector.warm_up} lines are learnt, and not shown")
                self._warming_since = math.inf
            for group in [job.files] if job.follow else [[each] for each in job.files]:
                self._read(group, job.follow)
        except _ReadFailed as failure:
            self._finish()
            raise failure.args[0] from None
        self._finish()
        self._interrupts.check()
        if detector.warm_up:
            advice = "to judge a short log, give a good one as --baseline"
            log.warning(f"the input ended during the warm-up, so nothing was shown; {advice}")
        return self._watcher.shown

    def _learn_baselines(self) -> None:
        self._watcher.silent = True
        for path in self._job.baselines:
            self._read([path], follow=False)
        self._watcher.silent, self._detector.warm_up = False, 0
        log.info(f"learnt {self._watcher.lines:,} lines of the baseline")

    def _read(self, paths: Sequence[str], follow: bool) -> None:
        is_live = follow or not all(map(_is_regular, paths))
        for path, chunk in self._chunks(paths, follow, is_live):
            if chunk:
                first = chunk.position.lines - len(chunk.lines) + 1
                self._watcher.feed(_shown_name(path), chunk.lines, first)
                if key := _key(path):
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
            self._flush()
        self._watcher.settle()

    def _chunks(
        self, paths: Sequence[str], follow: bool, is_live: bool
    ) -> Iterator[tuple[str, Chunk | None]]:
        """Yield the logs' chunks as they come, and None at each pause in a live log."""
        arrived = queue.Queue[tuple[str, Chunk | Exception | None]](4)

        def read(path: str) -> None:
            position = self._positions.get(_key(path), Position())
            try:
                for chunk in chunks(
                    path, self._job.encoding, position, follow and bool(_key(path))
                ):
                    arrived.put((path, chunk))
                arrived.put((path, None))
            except Exception as error:
                arrived.put((path, error))

        for path in paths:
            threading.Thread(target=read, args=[path], daemon=True).start()
        unfinished = len(paths)
        while unfinished and not self._interrupts.signal:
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
            detector.warm_up = 0
        if not detector.warm_up:
            self._warming_since = None
            log.info("warmed up")

    def _finish(self) -> None:
        self._watcher.finish()
        self._note_warm_up(is_live=False)
        self._save()

    def _save(self) -> None:
        """Save, once all that was found in the lines so far is out."""
        self._flush()
        if self._job.state and self._detector.now > self._saved_records:
            saved.save(self._job.state / STATE_FILE, self._detector, self._positions)
        self._saved_at, self._saved_records = time.monotonic(), self._detector.now


class _ReadFailed(Exception):
    """A log could not be read on. What came before it is sound, and is kept."""


def _is_regular(path: str) -> bool:
    return os.path.isfile(0 if path == STDIN else path)


def _key(path: str) -> bytes:
    """Return what a file's position is kept under. A pipe has none."""
    return os.fsencode(os.path.realpath(path)) if path != STDIN and _is_regular(path) else b""


def _shown_name(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")
