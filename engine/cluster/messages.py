"""What a cluster's router and its servers tell each other, in msgpack."""

from typing import Any

from msgspec import Struct
from msgspec.msgpack import Decoder

from foreword.engine.server.open_streams import Policy
from foreword.protocol.api import Call

UNLIMITED = Policy(float("inf"), float("inf"))
"""A server's own limits on streams. The router keeps the cluster's."""


class Plan(Struct):
    """What every server is started with."""

    release: str
    state: bytes
    servers: int
    device: str
    worker_timeout: float
    snapshot_every: int
    alerts: bool
    router: str
    router_key: bytes | None
    """The router's CURVE key, over TCP. It is never sent in the clear, so it is the password."""


class _Message(Struct, tag=True, array_like=True):
    pass


class Ask(_Message):
    """A `Ticket`, which gets an `Answer` with the same `tag`."""

    tag: int
    call: Call
    peer: bytes
    size: int
    key: str | None
    masked: bool
    """Whether its text has been masked already."""
    heard: dict[int, int]
    """It waits until the server has so many records of each of these others."""


class News(_Message):
    """What clients have subscribed to, by socket, and which profiles their keys may open."""

    topics: dict[str, frozenset[bytes]]
    grants: dict[str, list[str]]


class Stop(_Message):
    signals: int
    running: list[int]
    """The servers whose last records are worth waiting for."""


class Joined(_Message):
    """A server's first message, once it has locked its folder."""

    server: int
    pid: int
    node: str


class Ready(_Message):
    streams: list[str]
    """Its own open streams."""
    producers: dict[str, Any]
    masks: list[str]
    piped: int
    stats: bytes


class Answer(_Message):
    tag: int
    reply: bytes
    refusal: tuple[str, str] | None
    serial: int
    """How many records the server has accepted by now."""


class Published(_Message):
    socket: str
    topic: bytes
    body: bytes


class Notice(_Message):
    level: int
    text: str


class Stopped(_Message):
    """A server's last message."""


ToServer = Ask | News | Stop
ToRouter = Joined | Ready | Answer | Published | Notice | Stopped
for_server: Decoder[ToServer] = Decoder(ToServer)
for_router: Decoder[ToRouter] = Decoder(ToRouter)
