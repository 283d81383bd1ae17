"""The messages between the coordinator and its experts, and their msgpack encoding.

A frame is `[VERSION, name, field, ...]`. An array is `[shape, little-endian bytes]`, and a list
of words is a nested msgpack document.
Every request gets one reply, and replies come in the order of the requests.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, get_args

import msgpack
import numpy as np
from numpy.typing import NDArray

from foreword.protocol.errors import ProtocolError

VERSION = 3

Ids = NDArray[np.int32]
Probs = NDArray[np.float64]
Floats = NDArray[np.float32]
Words = tuple[str, ...]

UNKNOWN = 0
"""The id that stands for every word outside the vocabulary."""
LINE_END = 1
BREAK = 2**31 - 1
"""No word, and never learnt. An n-gram model has no context after it."""


def no_tags() -> Ids:
    return np.empty(0, np.int32)


@dataclass(frozen=True)
class Text:
    """The words behind some ids, for an expert that needs them. Each field has one per id."""

    words: Words = ()
    """As the vocabulary has them. A `BREAK` is the empty string."""
    written: Words = ()
    """With any space that goes before each, so that they join into the text."""
    spelling: Probs = field(default_factory=lambda: np.empty(0))
    """The log probability that the engine charges for spelling each. It is 0 for a known word."""


@dataclass(frozen=True)
class Starting:
    """Start-up notices for the user, sent before `Hello` by a worker the coordinator started."""

    device_reason: str
    """Why it has no GPU, if it looked for one."""
    compiling: bool


@dataclass(frozen=True)
class Hello:
    """A ready worker's offer to run the named expert, or any expert if the name is ""."""

    release: str
    expert: str


@dataclass(frozen=True)
class Setup:
    """Build the named expert, knowing the first `words` ids. Answered by `Ready`.

    `recipe` is its model and settings, as JSON. `state` is empty, or the `State` to go on from.
    """

    expert: str
    recipe: str
    seed: int
    words: int
    state: bytes
    vocabulary: Words = ()
    """The known words by id, if the expert needs text."""
    pretokenized: bool = False
    fixed: bool = False


@dataclass(frozen=True)
class Read:
    """Score ids and, if `learn`, then learn them. Answered by `Scores`.

    The ids are runs, one after another, of `lengths[i]` ids from stream `streams[i]`.
    """

    streams: NDArray[np.int64]
    lengths: Ids
    ids: Ids
    learn: bool
    tags: Ids = field(default_factory=no_tags)
    """The part of speech of each id, if any expert uses them."""
    text: Text = field(default_factory=Text)
    remember: bool = False


@dataclass(frozen=True)
class CountOnly:
    """Count a stream's next words, with no scoring or change of weights. Answered by `Done`."""

    stream: int
    ids: Ids
    tags: Ids
    text: Text = field(default_factory=Text)


@dataclass(frozen=True)
class Overhear:
    """Count runs of ids, as in `Read`, that another server has learnt. Answered by `Done`."""

    streams: NDArray[np.int64]
    lengths: Ids
    ids: Ids
    tags: Ids = field(default_factory=no_tags)
    text: Text = field(default_factory=Text)


@dataclass(frozen=True)
class Share:
    """Ask for the weights that servers average. Answered by a `State` of them."""


@dataclass(frozen=True)
class Shift:
    """Add a packed tree of changes to the weights that `Share` gives. Answered by `Done`."""

    packed: bytes


@dataclass(frozen=True)
class TrainBatch:
    """Train on a batch of words that have already been counted. Answered by `Done`.

    `grams` is `rows` rows: an id and then those before it, latest first. `tags` is like it, or
    empty. `rate` scales the expert's own rates, and all weights then shrink by the share `decay`.
    """

    rows: int
    grams: Ids
    tags: Ids
    rate: float
    dropout: float
    decay: float


@dataclass(frozen=True)
class Predict:
    """Predict what follows `ids` in a stream, without advancing it. Answered by `Scores`.

    After a row for each of `ids` come a row of `probs` for each known id, and one of `signals`.
    """

    stream: int
    ids: Ids
    known: int
    """The number of known ids."""
    tags: Ids = field(default_factory=no_tags)
    text: Text = field(default_factory=Text)


@dataclass(frozen=True)
class Forget:
    """Renumber the words, and scale all counts by `share`. Answered by `Done`.

    `ids` is empty, or has each known id's new one, which is `UNKNOWN` for a word that goes.
    """

    ids: Ids
    share: float


@dataclass(slots=True)
class Copy:
    """Give stream `target` a copy of the state of `source`. Answered by `Done`."""

    source: int
    target: int


@dataclass(slots=True)
class Close:
    """Forget a stream's state. Answered by `Done`."""

    stream: int


@dataclass(frozen=True)
class Save:
    """Ask for the expert's state. Answered by `State`."""


@dataclass(frozen=True)
class Ping:
    """Check that the worker is alive. Answered by `Done`."""


@dataclass(frozen=True)
class Done:
    """The reply to a request that has no result."""


@dataclass(frozen=True)
class State:
    """A packed tree of the expert's weights and all its streams."""

    packed: bytes | memoryview


@dataclass(frozen=True)
class Ready:
    """The reply to `Setup`, naming the device that the expert runs on."""

    device: str


@dataclass(frozen=True)
class Scores:
    """An expert's probabilities and confidence signals, one row per token.

    `probs` has a column for each distribution that the expert offers. `signals` tell the mixer how
    sure the expert was before it saw the token.
    """

    probs: Probs
    signals: Floats


@dataclass(frozen=True)
class Failed:
    """A fatal error: a worker's last message, or the coordinator's to a worker it turns away."""

    reason: str


Fetch = Save | Share
"""The requests that are answered by a tree, for which no other expert can stand in."""
Learning = Read | CountOnly | Overhear | Shift | TrainBatch | Forget
Request = Learning | Fetch | Predict | Copy | Close | Ping
Message = Request | Starting | Hello | Setup | Ready | Scores | Done | State | Failed

_KINDS = {kind.__name__: kind for kind in get_args(Message)}
_ARRAYS: dict[Any, tuple[str, int]] = {
    NDArray[np.int64]: ("<i8", 1),
    Ids: ("<i4", 1),
    Probs: ("<f8", 2),
    Floats: ("<f4", 2),
}


_STATE_HEAD = msgpack.packb([VERSION, "State", b""])[:-2] + b"\xc6"
"""How a large `State` starts. Its length follows in four bytes, as msgpack has it."""


def state_frame(pieces: Sequence[bytes | memoryview]) -> bytes:
    """Encode the `State` of these pieces with only one copy, since a prediction may be waiting."""
    return b"".join([_STATE_HEAD, sum(map(len, pieces)).to_bytes(4), *pieces])


def encode(message: Message) -> bytes:
    values = []
    for each in fields(message):
        value = getattr(message, each.name)
        if each.type in _ARRAYS:
            value = [value.shape, value.astype(_ARRAYS[each.type][0], copy=False).tobytes()]
        elif each.type == Words:
            value = msgpack.packb(value)
        elif each.type is Text:
            spelling = value.spelling.astype("<f8", copy=False).tobytes()
            value = [msgpack.packb(value.words), msgpack.packb(value.written), spelling]
        values.append(value)
    return msgpack.packb([VERSION, type(message).__name__, *values])


def decode(frame: bytes | memoryview) -> Message:
    """Return the message in `frame`, or raise a `ProtocolError` that never quotes the frame.

    A large `State` is a view of the frame.
    """
    start = len(_STATE_HEAD) + 4
    if len(frame) >= start and frame[:start] == _STATE_HEAD + (len(frame) - start).to_bytes(4):
        return State(memoryview(frame)[start:].toreadonly())
    try:
        version, name, *values = msgpack.unpackb(frame, max_array_len=16, max_map_len=0)
        if version != VERSION:
            raise ProtocolError(f"the message is not of protocol version {VERSION}")
        kind = _KINDS[name]
        pairs = zip(fields(kind), values, strict=True)
        message: Message = kind(*(_checked(each.type, value) for each, value in pairs))
    except (KeyError, TypeError, ValueError) as error:
        raise ProtocolError("the message is malformed") from error
    return message


def _checked(kind: Any, value: Any) -> Any:
    if kind in _ARRAYS:
        dtype, dimensions = _ARRAYS[kind]
        shape, data = value
        if len(shape) == dimensions:
            return np.frombuffer(data, dtype).reshape(shape).copy()
    elif kind == Words:
        words = msgpack.unpackb(value, use_list=False)
        if type(words) is tuple and all(type(word) is str for word in words):
            return words
    elif kind is Text:
        words, written, spelling = value
        return Text(
            _checked(Words, words), _checked(Words, written), np.frombuffer(spelling, "<f8")
        )
    elif type(value) is kind or type(value) in get_args(kind):
        return value
    raise TypeError
