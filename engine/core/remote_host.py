"""A proxy for an expert in a worker process, which resends requests after a restart."""

import json
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

from foreword.protocol import trees
from foreword.protocol.errors import ProtocolError
from foreword.protocol.expert import check_scores
from foreword.protocol.messages import (
    Done,
    Fetch,
    Message,
    Overhear,
    Ping,
    Predict,
    Read,
    Ready,
    Request,
    Save,
    Scores,
    Setup,
    Shift,
    State,
    encode,
)
from foreword.workers import registry
from foreword.workers.host import Reply

CHECKPOINT = 32_768
"""Tokens between copies of a worker's state, and so the most that its successor reads again."""
_LARGE = 32 << 20
"""Bytes of state per CHECKPOINT. With very many streams, copies come that much less often."""
MAX_LAG = 3 * CHECKPOINT
"""How far an absent worker may fall behind before learning waits for it."""
_CAUGHT_UP = 512
"""A worker that is this close behind has caught up."""
_OVERHEAD = 4
"""What any request counts for, in tokens."""


@dataclass
class _Entry:
    request: Request
    owed: bool
    """Whether the engine awaits the reply."""

    @property
    def cost(self) -> int:
        """About how many tokens would take as long to read."""
        match self.request:
            case Read(ids=ids):
                return _OVERHEAD + len(ids)
            case Overhear(ids=ids):
                return _OVERHEAD + len(ids) // 64
            case Shift(packed):
                return _OVERHEAD + len(packed) // 8192
        return _OVERHEAD


class RemoteHost:
    """A `Host` for a worker. If `durable`, it keeps the last state and the requests since.

    A new worker starts from those, and so gives the very replies that the old one would have.
    """

    def __init__(self, setup: Setup, durable: bool) -> None:
        self.setup, self._durable = replace(setup, state=b""), durable
        self._state: bytes | memoryview = setup.state
        recipe = json.loads(setup.recipe)
        self.spec, self._outputs = registry.find(recipe["model"]), registry.outputs(recipe)
        self.replies: deque[Reply] = deque()
        self.absent = False
        self.device: str | None = None
        """None until the worker is ready."""
        self.lag = 0
        """Tokens that the worker has yet to read."""
        self.heard = time.monotonic()
        """When the worker last sent a message, or was last given work while it had none."""
        self._send: Callable[[bytes], None] | None = None
        self._answered: list[_Entry] = []
        self._pending: deque[_Entry] = deque()
        self._lag_limit: float = MAX_LAG
        self._unsaved = CHECKPOINT  # The first is slow, as it claims memory, so it comes at once.

    @property
    def busy(self) -> bool:
        return bool(self._pending)

    @property
    def has_room(self) -> bool:
        """Return whether to accept tokens. A worker catching up gets them at half its own rate."""
        return not self.absent or self.lag < self._lag_limit

    def submit(self, request: Request) -> None:
        self._queue(Ping() if self.absent and isinstance(request, Predict) else request, True)
        if self._durable and self._unsaved > CHECKPOINT * max(len(self._state) // _LARGE, 1):
            self._queue(Save(), False)

    def ping(self) -> None:
        self._queue(Ping(), False)

    def _queue(self, request: Request, owed: bool) -> None:
        if not self._pending:
            self.heard = time.monotonic()
        self._pending.append(entry := _Entry(request, owed))
        self.lag += entry.cost
        self._unsaved = 0 if isinstance(request, Save) else self._unsaved + entry.cost
        if self._send:
            self._send(encode(request))

    def fill(self, send: Callable[[bytes], None]) -> None:
        """Attach a new worker, and send it the setup and every unanswered request."""
        self._send, self.heard = send, time.monotonic()
        setup = replace(self.setup, state=bytes(self._state))
        for message in setup, *(entry.request for entry in self._pending):
            send(encode(message))

    def vacate(self) -> None:
        """Detach the worker, and requeue the requests since the last state for its successor."""
        self._send = self.device = None
        self._pending.extendleft(reversed(self._answered))
        self._answered.clear()
        self.lag = sum(entry.cost for entry in self._pending)
        self.give_up_waiting()

    def give_up_waiting(self) -> None:
        self.absent, self._lag_limit = True, MAX_LAG

    def receive(self, message: Message) -> None:
        """Accept `Ready` or a valid reply to the oldest request, or raise `ProtocolError`."""
        self.heard = time.monotonic()
        if self.device is None and isinstance(message, Ready):
            self.device = message.device
        elif self.device is None or not self._pending:
            raise ProtocolError("it answered out of turn")
        else:
            reply = self._checked(self._pending[0], message)
            entry = self._pending.popleft()
            self.lag -= entry.cost
            self._lag_limit = min(self._lag_limit - entry.cost / 2, self.lag + _CAUGHT_UP)
            if entry.owed:
                self.replies.append(reply)
            if isinstance(message, State) and isinstance(entry.request, Save):
                self._state = message.packed
                self._answered.clear()
            elif self._durable and not isinstance(entry.request, Predict | Fetch | Ping):
                self._answered.append(_Entry(entry.request, False))
        if self.lag <= _CAUGHT_UP:
            self.absent = False

    def _checked(self, entry: _Entry, message: Message) -> Reply:
        request = entry.request
        if isinstance(message, State) and isinstance(request, Fetch):
            copy = not self._durable  # A server only writes it to disk, and has no time to copy it.
            try:
                return trees.unpack(message.packed, copy) if entry.owed else Done()
            except ValueError:
                raise ProtocolError("its state is malformed") from None
        if isinstance(message, Done) and not isinstance(request, Read | Predict | Fetch):
            return message
        if not (isinstance(message, Scores) and isinstance(request, Read | Predict)):
            raise ProtocolError("it answered out of turn")
        known = request.known if isinstance(request, Predict) else 0
        check_scores(message, self.spec, self._outputs, len(request.ids), known)
        return message
