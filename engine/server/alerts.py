"""The alerts socket: a log watcher for each stream, whose findings go to whoever is listening."""

import hashlib
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgpack
import zmq

from foreword.engine.logwatch import saved
from foreword.engine.logwatch.alerts import Event
from foreword.engine.logwatch.detector import Detector
from foreword.engine.logwatch.records import LONGEST_LINE, lines_of
from foreword.engine.logwatch.reports import Settings
from foreword.engine.logwatch.watcher import PAUSE, Watcher
from foreword.engine.server.access import AccessControl
from foreword.engine.storage.files import naming
from foreword.engine.storage.log import Record
from foreword.protocol import api
from foreword.protocol.errors import StorageError
from foreword.protocol.sockets import send_now

MOST_STREAMS = 64
"""Open streams that are watched at once. Each may take some tens of megabytes."""
SAVE_EVERY, _PATIENCE = 300.0, 1.0

log = logging.getLogger("foreword")


@dataclass
class _Watched:
    watcher: Watcher
    path: Path
    saved_at: float
    saved_records: int
    lines: int
    heard_at: float = 0.0
    unfinished: str = ""


class Alerts:
    """Watches the text that streams learn, after the server's masks, as `foreword watch` would."""

    def __init__(self, access_control: AccessControl, endpoint: str, state: Path) -> None:
        self._socket = access_control.listen(
            "alerts", zmq.PUB, endpoint, sndhwm=1000, maxmsgsize=4096, linger=1000
        )
        self._folder, self._streams = state / "alerts", dict[str, _Watched]()
        self._warned = False

    def warm_up(self) -> None:
        """Load the kernels, so that no request waits for them."""
        Detector(Settings()).read(["one line", "and another"], "")

    def take(self, record: Record) -> None:
        if not (watched := self._streams.get(record.stream) or self._open(record)):
            return
        tokens = "".join(word if word == "\n" else word + " " for word in record.tokens)
        text = watched.unfinished + record.text + tokens
        whole, end, rest = (text + "\n" * bool(record.close and text[-1:].strip())).rpartition("\n")
        watched.unfinished, watched.heard_at = rest[: LONGEST_LINE + 1], time.monotonic()
        if end:
            watched.watcher.feed(record.stream, lines := lines_of(whole), watched.lines + 1)
            watched.lines += len(lines)
        if record.close:
            self._finish(self._streams.pop(record.stream))

    def _open(self, record: Record) -> _Watched | None:
        if not (record.text or record.tokens):
            return None
        if len(self._streams) >= MOST_STREAMS:
            if not self._warned:
                log.warning(f"--alerts: only {MOST_STREAMS} open streams are watched at once")
            self._warned = True
            return None
        path = self._folder / hashlib.sha256(record.stream.encode()).hexdigest()[:32]
        try:
            detector, _ = saved.load(path, Settings())
        except StorageError as error:
            log.warning(f"{error}; the watcher of stream {record.stream} starts afresh")
            detector = Detector(Settings())
        watcher = Watcher(detector, partial(self._publish, record.stream))
        watched = _Watched(watcher, path, time.monotonic(), detector.now, 0)
        return self._streams.setdefault(record.stream, watched)

    def _publish(self, name: str, event: Event) -> None:
        message = msgpack.packb({"v": api.VERSION} | event)
        with suppress(zmq.Again):
            send_now(self._socket, [name.encode() + b"\0", message])

    def attend(self) -> None:
        now = time.monotonic()
        for watched in self._streams.values():
            if paused := now - watched.heard_at > PAUSE:
                watched.watcher.settle()
            watched.watcher.release(0 if paused else _PATIENCE)
        if due := [each for each in self._streams.values() if now - each.saved_at > SAVE_EVERY]:
            self._save(due[0])

    def close(self) -> None:
        while self._streams:
            self._finish(self._streams.popitem()[1])

    def _finish(self, watched: _Watched) -> None:
        watched.watcher.finish()
        self._save(watched)

    def _save(self, watched: _Watched) -> None:
        detector, watched.saved_at = watched.watcher.detector, time.monotonic()
        try:
            if detector.now > watched.saved_records:
                with naming(self._folder, "written"):
                    self._folder.mkdir(0o700, exist_ok=True)
                saved.save(watched.path, detector, {})
                watched.saved_records = detector.now
        except StorageError as error:
            log.warning(str(error))
