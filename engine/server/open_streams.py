"""How many streams may be open, and for how long one may be idle."""

import time
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass

from foreword.protocol.api import DEFAULT_STREAM
from foreword.protocol.errors import Refused


@dataclass(frozen=True)
class Policy:
    """The server's limits on open streams."""

    max_streams: float
    idle_timeout: float


class OpenStreams:
    """When each open stream was last fed. The default stream is outside both limits."""

    def __init__(self, policy: Policy, names: Iterable[str]) -> None:
        self._policy, self._last_used = policy, OrderedDict.fromkeys(names, time.monotonic())
        self.drop(DEFAULT_STREAM)

    def __contains__(self, name: str) -> bool:
        return name == DEFAULT_STREAM or name in self._last_used

    def idle(self) -> str | None:
        """Return the name of a stream that has been idle long enough to close, if any."""
        name = next(iter(self._last_used), None)
        if name and time.monotonic() - self._last_used[name] > self._policy.idle_timeout:
            return name
        return None

    def has_room_for(self, name: str) -> bool:
        """Say whether a stream is open, or could be opened."""
        return name in self or len(self._last_used) < self._policy.max_streams

    def check_room_for(self, name: str) -> None:
        if not self.has_room_for(name):
            count = len(self._last_used)
            problem = f"the server's --max-streams, {count:,}, are all open: idle ones expire"
            raise Refused("too_many_streams", problem)

    def use(self, name: str) -> None:
        self.drop(name)
        if name != DEFAULT_STREAM:
            self._last_used[name] = time.monotonic()

    def drop(self, name: str) -> None:
        self._last_used.pop(name, None)
