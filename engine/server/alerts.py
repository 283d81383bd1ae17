"""A log watcher for each of a server's streams.

A saved watcher knows the last record that it read, and all are saved before each snapshot. So
after a crash, the server's log has whatever they have missed.
"""

import hashlib
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from foreword.engine.logwatch import saved
from foreword.engine.logwatch.counters import Counters
from foreword.engine.logwatch.detector import Detector, Reading
from foreword.engine.logwatch.long_lines import bounded
from foreword.engine.logwatch.records import lines_of
from foreword.engine.logwatch.reports import Event, Settings
from foreword.engine.logwatch.watcher import PAUSE, Watcher
from foreword.engine.server.alert_socket import AlertSocket
from foreword.engine.server.persistence import DUTY
from foreword.engine.server.publisher import Publisher
from foreword.engine.storage.files import naming
from foreword.engine.storage.log import Record
from foreword.protocol.api import Reply
from foreword.protocol.errors import StorageError

LOADED = 64
"""Watchers that are kept in memory, each of up to some tens of megabytes. The rest are on disk."""
_PATIENCE = 1.0
"""Seconds for which an alert awaits its count."""

log = logging.getLogger("foreword")


@dataclass
class _Watched:
    watcher: Watcher
    path: Path
    progress: saved.Progress
    saved_record: int
    saved_news: int = 0
    heard_at: float = 0.0


class Alerts:
    """Watches the text that streams learn, after the server's masks, as `foreword watch` would."""

    def __init__(self, publisher: Publisher, state: Path, counters: Counters) -> None:
        self._folder, self._streams = state / "alerts", dict[str, _Watched]()
        self._socket = AlertSocket(publisher, self._folder / "waiting")
        self._save_after, self.counters = 0.0, counters
        with naming(self._folder, "written"):
            self._folder.mkdir(0o700, exist_ok=True)

    def warm_up(self) -> None:
        """Load the kernels, so that no request waits for them."""
        Detector(Settings()).read(["one line", "and another"], Reading(""))

    def take(self, record: Record, number: int, recovering: bool = False) -> None:
        """Watch a record of the log. While `recovering`, its watcher may have read it already."""
        if record.shift:
            return
        if not (watched := self._streams.pop(record.stream, None) or self._open(record)):
            return
        self._streams[record.stream], progress = watched, watched.progress
        if recovering and number <= progress.record:
            return
        tokens = "".join(word if word == "\n" else word + " " for word in record.tokens)
        text = progress.unfinished + record.text + tokens
        whole, end, rest = (text + "\n" * bool(record.close and text[-1:].strip())).rpartition("\n")
        progress.unfinished, progress.record = bounded(rest), number
        watched.heard_at = time.monotonic()
        if end:
            watched.watcher.feed(record.stream, lines := lines_of(whole), progress.lines + 1)
            progress.lines += len(lines)
            self.counters.lines += len(lines)
        if record.close:
            progress.lines, progress.unfinished = 0, ""
            self._finish(self._streams.pop(record.stream))

    def _open(self, record: Record) -> _Watched | None:
        path = self._folder / hashlib.sha256(record.stream.encode()).hexdigest()[:32]
        if not (record.text or record.tokens or path.exists()):
            return None
        if len(self._streams) >= LOADED:
            self._finish(self._streams.pop(next(iter(self._streams))))
        try:
            detector, progress = saved.load(path, Settings())
        except StorageError as error:
            log.warning(f"{error}; the watcher of stream {record.stream} starts afresh")
            detector, progress = Detector(Settings()), saved.Progress()
        watcher = Watcher(detector, self._publish, remembered=progress.remembered)
        return _Watched(watcher, path, progress, progress.record)

    def _publish(self, event: Event) -> None:
        self.counters.note(event)
        self._socket.publish(event)

    def recent(self, after: int) -> Reply:
        """Answer an `alerts` request."""
        return self._socket.recent(after)

    def attend(self) -> None:
        """Publish what is due, and save a watcher that has alerted, so no crash repeats that."""
        self._socket.attend()
        now = time.monotonic()
        for watched in self._streams.values():
            paused = now - watched.heard_at > PAUSE
            watched.watcher.wait()
            watched.watcher.release(0 if paused else _PATIENCE)
            if paused and watched.watcher.news > watched.saved_news and now > self._save_after:
                self._save(watched)
                self._save_after = now + DUTY * (time.monotonic() - now)
        self.counters.open = sum(each.watcher.incidents.open for each in self._streams.values())
        if self._socket.changed and now > self._save_after:
            with self._writing():
                self._socket.save()
            self._save_after = now + _PATIENCE

    def save(self) -> None:
        """Save every watcher that has read anything since it was last saved."""
        for watched in self._streams.values():
            self._save(watched)

    def close(self) -> None:
        while self._streams:
            self._finish(self._streams.popitem()[1])
        with self._writing():
            self._socket.save()

    def _finish(self, watched: _Watched) -> None:
        watched.watcher.finish()
        self._save(watched)

    def _save(self, watched: _Watched) -> None:
        """Save a watcher, once all that it has found is published or saved too."""
        watcher, progress = watched.watcher, watched.progress
        if progress.record != watched.saved_record or watcher.news > watched.saved_news:
            watcher.settle()
            watcher.release(0)
            watched.saved_news = watcher.news
            with self._writing():
                self._socket.save()
                saved.save(watched.path, watcher.detector, progress)
                watched.saved_record = progress.record

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Only report a failure to write, since the server can go on watching."""
        try:
            yield
        except StorageError as error:
            log.warning(str(error))
