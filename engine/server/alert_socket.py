"""The alerts socket, which keeps the latest alerts, and any that nobody is listening for."""

import logging
import time
from collections import deque
from pathlib import Path

import msgpack

from foreword.engine.core.migrations import migrate_alerts
from foreword.engine.logwatch.reports import Event
from foreword.engine.server.publisher import Publisher
from foreword.engine.storage import files
from foreword.protocol import api
from foreword.protocol.errors import StorageError

MOST_WAITING = 1000
"""The most alerts that are kept while nobody subscribes to them, and as the latest."""
_MOST_REPLIED = 50  # Alerts in one reply.
_KIND = b"ALRT"

log = logging.getLogger("foreword")


class AlertSocket:
    """Publishes alerts. Those that nobody has subscribed to wait, and are kept in `path`."""

    def __init__(self, publisher: Publisher, path: Path) -> None:
        self._publisher, self._path, self._topics = publisher, path, frozenset[bytes]()
        self._waiting = deque[Event](maxlen=MOST_WAITING)
        self._recent = deque[Event](maxlen=MOST_WAITING)
        self.changed = False
        """Whether the alerts differ from those in the file."""
        try:
            if path.exists():
                tree = migrate_alerts(files.read_tree(path, _KIND, 0))
                self._waiting += tree["alerts"]
                self._recent += tree["recent"]
        except StorageError as error:
            log.warning(f"{error}; the alerts that waited in it are left out")

    @property
    def _latest(self) -> int:
        return int(self._recent[-1]["seq"]) if self._recent else 0

    def publish(self, event: Event) -> None:
        if "text" in event:  # Its number is a time, so that it goes on rising in a new state.
            event = event | {"seq": max(self._latest + 1, time.time_ns() // 1000)}
            self._recent.append(event)
            self.changed = True
        self._send(event)

    def recent(self, after: int) -> api.Reply:
        later = [each for each in self._recent if each["seq"] > after]
        return {"alerts": later[:_MOST_REPLIED], "latest": self._latest}

    def _send(self, event: Event) -> None:
        topic = event["source"].encode() + b"\0"
        if topic.startswith(tuple(self._topics)):
            self._publisher.send(topic, msgpack.packb({"v": api.VERSION} | event))
        else:
            self._waiting.append(event)
            self.changed = True

    def attend(self) -> None:
        """Send the alerts that wait, if anyone has newly subscribed."""
        before, self._topics = self._topics, self._publisher.topics
        for _ in range(
            len(self._waiting) if self._topics is not before and self._topics - before else 0
        ):
            self._send(self._waiting.popleft())
            self.changed = True

    def save(self) -> None:
        if self.changed:
            self.changed = False
            tree = {"alerts": [*self._waiting], "recent": [*self._recent]}
            files.write_tree(self._path, _KIND, 0, tree)
