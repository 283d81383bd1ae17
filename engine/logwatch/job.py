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
from foreword.engine.logwatch.counters import Counters
from foreword.engine.logwatch.detector import Detector
from foreword.engine.logwatch.finder import Finder, is_superseded
from foreword.engine.logwatch.html_report import Report
from foreword.engine.logwatch.kind_list import kind_lines
from foreword.engine.logwatch.log_file import Chunk, Position, chunks, start_of
from foreword.engine.logwatch.reports import Event, Settings
from foreword.engine.logwatch.view import View
from foreword.engine.logwatch.watcher import PAUSE, Watcher
from foreword.engine.storage.directory import Directory
from foreword.engine.storage.files import UNFINISHED
from foreword.engine.text.reader import STDIN
from foreword.protocol.errors import InputError

STATE_FILE = "watch"
SAVE_EVERY = 30.0  # Seconds.
LONGEST_WARM_UP = 60.0  # Seconds after which a live log's warm-up ends, however few lines came.
_PATIENCE = 1.0  # Seconds for which a live log's alert waits for its burst to be counted.
_SEARCH_EVERY = 1.0  # Seconds between looks for new files.
_KEY_EXPECTED = 4000  # Lines within which the key of `--session` should have come.

log = logging.getLogger("foreword")


@dataclass(frozen=True)
class Job:
    """What to watch, and how."""

    files: Sequence[str]
    finder: Finder
    """It has given `files`, and gives those that appear later."""
    baselines: Sequence[str]
    follow: bool
    state: Path | None
    encoding: str
    settings: Settings
    every_line: bool
    report: Path | None
    counters: Counters


def watch(job: Job, view: View) -> int:
    """Watch until the logs end or a signal comes, and return how many alerts were shown."""
    with ExitStack() as stack, Interrupts() as interrupts:
        if job.state:
            stack.enter_context(Directory(job.state))
            for path in job.state.glob(f"{STATE_FILE}.*{UNFINISHED}"):
                path.unlink()
        return _Run(job, view, interrupts).run()


def list_kinds(job: Job, view: View) -> None:
    """Print the kinds of a state and of some logs. The state is only read, so it may be in use."""
    if job.state and not (job.state / STATE_FILE).exists():
        raise InputError(f"{job.state}: holds no watcher's state")
    with Interrupts() as interrupts:
        detector = _Run(job, view, interrupts).learn()
    sys.stdout.writelines(each + "\n" for each in kind_lines(detector.kinds, view.as_json))


class _Run:
    def __init__(self, job: Job, view: View, interrupts: Interrupts) -> None:
        self._job, self._view, self._interrupts = job, view, interrupts
        self._detector, self._progress = (
            saved.load(job.state / STATE_FILE, job.settings)
            if job.state
            else (Detector(job.settings), saved.Progress())
        )
        self._positions, self._outbox = self._progress.positions, view.outbox
        self._outbox.waiting += self._progress.undelivered
        title = ", ".join(map(_shown_name, job.finder.patterns or job.files))
        self._report = job.report and Report(job.report, title)
        self._watcher = Watcher(
            self._detector, self._emit, job.every_line, self._progress.remembered
        )
        self._state, self._saved_at, self._changed = job.state, time.monotonic(), False
        self._news = 0
        """The watcher's `news` at the last save."""
        self._warming_since: float | None = None
        self._unchecked_key = job.settings.session
        self._keys = {each: _key(each) for each in (*job.baselines, *job.files)}

    def _emit(self, event: Event) -> None:
        self._job.counters.note(event)
        if self._report:
            self._report.take_event(event)
        self._view.emit(event)

    def learn(self) -> Detector:
        """Read the logs in silence, save nothing, and return the detector."""
        self._state, self._watcher.silent = None, True
        self._outbox.waiting.clear()
        try:
            for path in *self._job.baselines, *self._job.files:
                self._read([path], follow=False)
        except _ReadFailed as failure:
            raise failure.args[0] from None
        self._interrupts.check()
        return self._detector

    def run(self) -> int:
        job, detector = self._job, self._detector
        self._outbox.retry_all()
        try:
            if job.baselines:
                self._learn_baselines()
            elif detector.warm_up:
                log.info(f"warming up: the next {detector.warm_up} lines are learnt, and not shown")
                self._warming_since = math.inf
            self._watcher.on_verdicts = self._report.take_verdicts if self._report else None
            (self._compare if job.settings.comparing else self._watch)()
        except _ReadFailed as failure:
            self._finish()
            raise failure.args[0] from None
        self._finish()
        self._check_session_key(1)
        self._outbox.check(kept=bool(job.state))
        self._interrupts.check()
        if detector.warm_up:
            advice = "to judge a short log, give a good one as --baseline"
            log.warning(f"the input ended during the warm-up, so it was not judged; {advice}")
        return job.counters.alerts.total()

    def _learn_baselines(self) -> None:
        job, watcher = self._job, self._watcher
        watcher.silent, judged = True, {self._keys[each] for each in job.files}
        if job.settings.comparing or (len(job.files) == 1 and not job.finder.patterns):
            watcher.known_as = "" if job.settings.comparing else _shown_name(job.files[0])
        for path in job.baselines:
            self._read([path], follow=False)
            if not (self._keys[path] and self._keys[path] in judged):
                watcher.end(_shown_name(path))
        watcher.silent, self._detector.warm_up, self._changed = False, 0, True
        log.info(f"learnt {watcher.lines:,} lines of the baseline")

    def _watch(self) -> None:
        job = self._job
        self._note_starts(job.files)
        for group in [job.files] if job.follow else [[each] for each in job.files]:
            self._read(group, job.follow)
            if not (job.follow or job.state or self._is_stopped):
                self._watcher.end(_shown_name(group[0]))

    def _compare(self) -> None:
        """Judge each log whole, by the baselines alone. Nothing that it teaches is kept."""
        job, on_verdicts = self._job, self._watcher.on_verdicts
        self._save()
        for path in job.files:
            self._watcher.finish()
            is_needed = job.state or path != job.files[-1]
            detector = saved.copy_of(self._detector) if is_needed else self._detector
            self._watcher = Watcher(detector, self._emit, job.every_line)
            self._watcher.known_as, self._watcher.on_verdicts = "", on_verdicts
            self._keys[path] = b""
            self._read([path], follow=False)
            if not self._is_stopped:
                self._watcher.end(_shown_name(path))

    @property
    def _is_stopped(self) -> bool:
        return bool(self._interrupts.signal or self._outbox.full)

    def _position(self, path: str) -> Position | None:
        """Return how far a file, or the one it links to, was read. Return None for a pipe."""
        if not (key := self._keys[path]):
            return None
        if key not in self._positions:
            self._positions[key] = self._positions.get(os.path.realpath(key)) or start_of(path)
            self._changed = True
        return self._positions[key]

    def _note_starts(self, paths: Sequence[str]) -> None:
        """Save which files the logs are, so that they are found after a crash and a rotation."""
        for path in paths:
            self._keys.setdefault(path, _key(path))
            self._position(path)
        self._watcher.settle()
        self._watcher.release(0)
        self._save()

    def _read(self, paths: Sequence[str], follow: bool) -> None:
        is_live = follow or not all(self._keys[path] or _is_regular(path) for path in paths)
        for path, chunk in self._chunks(paths, follow, is_live):
            if chunk:
                self._changed = True
                self._job.counters.lines += len(chunk.lines)
                if chunk.lines:
                    self._watcher.feed(_shown_name(path), chunk.lines, chunk.first)
                if key := self._keys[path]:
                    self._positions.pop(key, None)
                    self._positions[key] = chunk.position
            else:
                self._watcher.settle()
            if is_live and not self._watcher.silent:
                self._watcher.wait(lambda name: is_superseded(name, self._job.finder.found))
            self._note_warm_up(is_live)
            self._watcher.release((_PATIENCE if chunk else 0) if is_live else math.inf)
            self._job.counters.open = self._watcher.incidents.open
            if (self._state or self._report) and time.monotonic() - self._saved_at > SAVE_EVERY:
                self._watcher.settle()
                self._watcher.release(0)
                self._save()
            sys.stdout.flush()
            self._outbox.retry()
            self._check_session_key(_KEY_EXPECTED)
        self._watcher.settle()
        self._watcher.detector.open_bursts.clear()

    def _chunks(
        self, paths: Sequence[str], follow: bool, is_live: bool
    ) -> Iterator[tuple[str, Chunk | None]]:
        """Yield the logs' chunks as they come, and None at each pause in a live log."""
        arrived = queue.Queue[tuple[str, Chunk | Exception | None]](4)

        def read(path: str, position: Position | None) -> None:
            wait = bool(self._state) and not self._watcher.silent
            try:
                for chunk in chunks(path, self._job.encoding, position, follow, wait):
                    arrived.put((path, chunk))
                arrived.put((path, None))
            except Exception as error:
                arrived.put((path, error))

        def start(some: Sequence[str]) -> int:
            for path in some:
                threading.Thread(
                    target=read, args=[path, self._position(path)], daemon=True
                ).start()
            return len(some)

        unfinished, searched_at = start(paths), time.monotonic()
        while (unfinished or (follow and self._job.finder.patterns)) and not self._is_stopped:
            if follow and time.monotonic() - searched_at > _SEARCH_EVERY:
                if new := self._job.finder.new_files():
                    self._note_starts(new)
                unfinished, searched_at = unfinished + start(new), time.monotonic()
            try:
                path, item = arrived.get(timeout=PAUSE)
            except queue.Empty:
                yield from [("", None)] * is_live
                continue
            if isinstance(item, Chunk):
                yield path, item
                continue
            unfinished -= 1
            if isinstance(item, InputError) and path not in paths:
                log.warning(f"{item}; it is left out")
            elif item:
                raise _ReadFailed(item)

    def _check_session_key(self, lines: int) -> None:
        """Say, once, if so many lines have come and `--session` has named a session in none."""
        if self._unchecked_key and self._watcher.lines >= lines:
            if not self._detector.sessions.any_named:
                log.warning(f"--session: no line so far has an id after {self._unchecked_key!r}")
            self._unchecked_key = None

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
        undelivered, watcher = [*self._outbox.waiting], self._watcher
        self._changed |= undelivered != self._progress.undelivered or watcher.news != self._news
        self._progress.undelivered, self._news = undelivered, watcher.news
        if self._state and self._changed:
            saved.save(self._state / STATE_FILE, self._detector, self._progress)
        if self._report:
            self._report.write()
        self._saved_at, self._changed = time.monotonic(), False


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
