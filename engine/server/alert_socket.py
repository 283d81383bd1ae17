"""The alerts socket, which keeps an alert until somebody is listening for it."""

import logging
from collections import deque
from contextlib import suppress
from pathlib import Path

import msgpack
import zmq

from foreword.engine.logwatch.alerts import Event
from foreword.engine.server.access import AccessControl
from foreword.engine.storage import files
from foreword.protocol import api
from foreword.protocol.errors import StorageError
from foreword.protocol.sockets import received, send_now

MOST_WAITING = 1000
"""The most alerts that are kept while nobody subscribes to them. The oldest are dropped."""
_KIND = b"ALRT"

log = logging.getLogger("foreword")


class AlertSocket:
    """Publishes alerts. Those that nobody has subscribed to wait, and are kept in `path`."""

    def __init__(self, access_control: AccessControl, endpoint: str, path: Path) -> None:
        self._socket = access_control.listen(
            "alerts", zmq.XPUB, endpoint, sndhwm=10 * MOST_WAITING, maxmsgsize=4096, linger=1000
        )
        self._path, self._topics = path, set[bytes]()
        self._waiting = deque[Event](maxlen=MOST_WAITING)
        self.changed = False
        """Whether the waiting alerts differ from those in the file."""
        try:
            self._waiting += files.read_tree(path, _KIND, 0)["alerts"] if path.exists() else ()
        except StorageError as error:
            log.warning(f"{error}; the alerts that waited in it are left out")

    def publish(self, event: Event) -> None:
        topic = event["source"].encode() + b"\0"
        if topic.startswith(tuple(self._topics)):
            with suppress(zmq.Again):
                send_now(self._socket, [topic, msgpack.packb({"v": api.VERSION} | event)])
        else:
            self._waiting.append(event)
            self.changed = True

    def attend(self) -> None:
        """Track subscriptions. XPUB reports a topic's first subscriber, and the end of its last."""
        before = self._topics.copy()
        for frame, *_ in received(self._socket):
            if frame[:1] == b"\1":
                self._topics.add(frame[1:])
            elif frame[:1] == b"\0":
                self._topics.discard(frame[1:])
        for _ in range(len(self._waiting) if self._topics - before else 0):
            self.publish(self._waiting.popleft())
            self.changed = True

    def save(self) -> None:
        if self.changed:
            self.changed = False
            files.write_tree(self._path, _KIND, 0, {"alerts": [*self._waiting]})
