"""Clients' requests to a server, with their limits and checks. docs/protocol.md defines them."""

import re
from collections.abc import Sequence
from typing import Annotated, Any

import msgpack
import msgspec
from msgspec import Meta

from foreword.protocol.errors import Refused
from foreword.protocol.tags import NUMBERS

VERSION = 1
DEFAULT_STREAM = "default"

MAX_REQUEST_BYTES = 1 << 20
MAX_LIST = 1 << 16
MAX_TOKEN = 4096
MAX_NAME = 256
MAX_K = 1000
SUGGEST_CONTEXT = 32_000
"""Characters before a word that a suggestion draws on."""
MAX_PRESSES, MAX_ALTERNATIVES = 32, 256
PREDICTING = "suggest", "correct", "letters"
TYPING = *PREDICTING, "learn", "profile"
READING = "words", "blocked", "phrases", "export"
ACTIONS = (
    *READING,
    *("add", "forget", "block", "unblock", "forgotten", "delete"),
    *("add_phrase", "remove_phrase", "keep"),
)

Reply = dict[str, Any]


Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME, pattern=r"\A[^\0]*\Z")]
Count = Annotated[int, Meta(ge=1, le=2**53)]
Press = Annotated[str, Meta(min_length=1, max_length=MAX_ALTERNATIVES)]


class Call(msgspec.Struct, frozen=True, omit_defaults=True):
    """A request that has passed its checks."""

    op: str
    stream: Name = DEFAULT_STREAM
    text: str = ""
    tokens: Sequence[str] = ()
    ids: bytes | Sequence[Annotated[int, Meta(ge=0, lt=2**31)]] = b""
    masked: Sequence[str] = ()
    producer: Name | None = None
    seq: Count = 0
    scores: bool = False
    k: Annotated[int, Meta(ge=1, le=MAX_K)] = 10
    all: bool = False
    more: bool = False
    whole: bool = False
    cursor: Count | None = None
    tags: Sequence[str] = ()
    profile: Name = "default"
    phrases: bool = False
    repeats: bool = True
    keys: Annotated[Sequence[Press], Meta(max_length=MAX_PRESSES)] = ()
    weights: Sequence[Annotated[float, Meta(ge=0, le=1e30)]] = ()
    action: str = ""
    words: Sequence[str] = ()
    verbatim: bool = False
    tenant: Name = "default"
    prompt: bytes | None = None
    position: Annotated[int, Meta(ge=0, le=2**53)] = 0
    least: Annotated[float, Meta(ge=0, le=1)] = 0.0
    after: int | None = None
    """Set only within a cluster: the `seq` that this must follow, in place of the one before."""
    repeated: bool = False
    """Set only within a cluster: whether this `seq` is known to have been accepted."""


_INPUT = "stream", "text", "tokens", "ids", "tags", "masked"
_OPS = {
    "feed": (*_INPUT, "producer", "seq", "scores", "whole"),
    "score": (*_INPUT, "more", "cursor", "whole"),
    "predict": (*_INPUT, "k", "all", "cursor"),
    "fork": ("stream", "cursor"),
    "close": ("stream", "producer", "seq", "cursor", "whole"),
    "suggest": ("profile", "text", "k", "phrases", "repeats", "keys", "weights"),
    "correct": ("profile", "text"),
    "letters": ("profile", "text"),
    "learn": ("profile", "text", "producer", "seq", "verbatim"),
    "profile": ("profile", "action", "words"),
    "draft": ("stream", "tenant", "prompt", "ids", "position", "more", "k", "least"),
    "alerts": ("seq",),
    "stats": (),
    "snapshot": (),
    "ping": (),
}
_NAME = f"a string of 1 to {MAX_NAME} characters, without NUL"
_MUST_BE = {
    **dict.fromkeys(["stream", "producer", "profile", "tenant"], _NAME),
    **dict.fromkeys(["masked", "words"], "a list of strings"),
    **dict.fromkeys(["seq", "cursor"], "a whole number from 1 to 2^53"),
    "text": "a string",
    "tokens": "a list of strings, none empty, with each newline a token of its own",
    "ids": "a list of whole numbers from 0, or their bytes as little-endian 32-bit integers",
    "prompt": "the bytes of little-endian 32-bit integers",
    "position": "a whole number from 0 to 2^53",
    "least": "a number from 0 to 1",
    "tags": "a list of Penn Treebank tags",
    "k": f"a whole number from 1 to {MAX_K}",
    "keys": f"up to {MAX_PRESSES} key presses, each of 1 to {MAX_ALTERNATIVES} characters",
    "weights": "numbers from 0, one for each character of 'keys', and not all 0 for a press",
    "action": f"one of {', '.join(ACTIONS)}",
}
"""What each field that is not a flag must be. msgspec's own errors may quote the request."""


def is_name(value: Any) -> bool:
    return type(value) is str and 0 < len(value) <= MAX_NAME and "\0" not in value


def _bad(field: str) -> Refused:
    return Refused("bad_request", f"'{field}' must be {_MUST_BE.get(field, 'true or false')}")


def read_frame(frames: Sequence[bytes]) -> dict[str, Any]:
    """Decode a request's map, and check its `id` if it has one. No error quotes the input."""
    if len(frames) != 1:
        raise Refused("malformed", "a request is one frame")
    if len(frames[0]) > MAX_REQUEST_BYTES:
        raise Refused("too_large", f"a request holds at most {MAX_REQUEST_BYTES:,} bytes")
    allowance = iter(range(8))

    def counted(container: Any) -> Any:
        # Stops early, since a megabyte of empty maps would take 70 MB once decoded.
        if next(allowance, None) is None:
            raise ValueError
        return container

    try:
        request = msgpack.unpackb(
            frames[0],
            max_array_len=MAX_LIST,
            max_map_len=32,
            list_hook=counted,
            object_hook=counted,
        )
    except (ValueError, TypeError, OverflowError):
        request = None
    if type(request) is not dict:
        raise Refused(
            "malformed",
            "a request is one msgpack map, with strings in UTF-8 "
            f"and nothing deeper than a list of at most {MAX_LIST:,} strings or ids",
        )
    tag = request.get("id")
    if not (tag is None or type(tag) is int or is_name(tag)):
        raise Refused("bad_request", f"'id' must be an integer, or {_NAME}")
    return request


def check(request: dict[str, Any]) -> Call:
    if type(request.get("v")) is not int or request["v"] != VERSION:
        raise Refused("version", f"'v' must be {VERSION}, the version that this server speaks")
    op = request.get("op")
    if type(op) is not str or op not in _OPS:
        raise Refused("unknown_op", f"'op' must be one of {', '.join(_OPS)}")
    given = {k: v for k, v in request.items() if k not in ("v", "op", "id") and v is not None}
    if given.keys() - _OPS[op]:
        takes = ", ".join(("v", "op", "id", *_OPS[op]))
        raise Refused("bad_request", f"{op} takes only these fields: {takes}")
    try:
        call = msgspec.convert(given | {"op": op}, Call, builtin_types=(bytes,))
    except msgspec.ValidationError as error:
        raise _bad(re.findall(r"`\$\.(\w+)", str(error))[-1]) from None
    if not all(each == "\n" or (each and "\n" not in each) for each in call.tokens):
        raise _bad("tokens")
    if not NUMBERS.keys() >= {*call.tags}:
        raise _bad("tags")
    for name, ids in ("ids", call.ids), ("prompt", call.prompt):
        if isinstance(ids, bytes) and len(ids) % 4:
            raise _bad(name)
    if "action" in given and call.action not in ACTIONS:
        raise _bad("action")
    if "weights" in given and (
        len(call.weights) != sum(map(len, call.keys))
        or not all(map(any, map(dict.values, presses(call))))
    ):
        raise _bad("weights")
    inputs = len(given.keys() & {"text", "tokens", "ids"})
    if inputs > 1 or (not inputs and op in ("feed", "score")):
        raise Refused("bad_request", f"{op} takes one of 'text', 'tokens' and 'ids'")
    if op in TYPING and (needed := "action" if op == "profile" else "text") not in given:
        raise Refused("bad_request", f"{op} needs '{needed}'")
    if "tags" in given and len(given["tags"]) != len(given.get("tokens", ())):
        raise Refused("bad_request", "'tags' must have one tag for each of 'tokens'")
    if op == "close" and call.cursor and call.producer:
        raise Refused("bad_request", "close takes either 'cursor' or 'producer'")
    if ("producer" in given) != ("seq" in given) and op != "alerts":
        raise Refused("bad_request", "'producer' and 'seq' go together")
    if max(map(len, given.get("tokens", ())), default=0) > MAX_TOKEN:
        raise Refused("too_large", f"a token holds at most {MAX_TOKEN:,} characters")
    return call


def presses(call: Call) -> list[dict[str, float]]:
    """Return a `suggest`'s key presses, each with its characters' weights."""
    weights = iter(call.weights)
    return [{each: next(weights, 1.0) for each in press} for press in call.keys]


def reply_frame(tag: int | str | None, result: Reply | Refused) -> bytes:
    ok = not isinstance(result, Refused)
    if isinstance(result, Refused):
        result = {"error": result.code, "message": result.message}
    return msgpack.packb({"v": VERSION, "id": tag, "ok": ok} | result)
