"""Clients' requests to a server, with their limits and checks. docs/protocol.md defines them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgpack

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
TYPING = "suggest", "learn", "profile"
ACTIONS = "words", "blocked", "add", "forget", "block", "unblock", "export", "forgotten", "delete"

Reply = dict[str, Any]


class Call(NamedTuple):
    """A request that has passed its checks."""

    op: str
    stream: str = DEFAULT_STREAM
    text: str = ""
    tokens: Sequence[str] = ()
    masked: Sequence[str] = ()
    producer: str | None = None
    seq: int = 0
    scores: bool = False
    k: int = 10
    more: bool = False
    cursor: int | None = None
    tags: Sequence[str] = ()
    profile: str = "default"
    phrases: bool = False
    repeats: bool = True
    action: str = ""
    words: Sequence[str] = ()
    verbatim: bool = False


_INPUT = "stream", "text", "tokens", "tags", "masked"
_OPS = {
    "feed": (*_INPUT, "producer", "seq", "scores"),
    "score": (*_INPUT, "more", "cursor"),
    "predict": (*_INPUT, "k"),
    "close": ("stream", "producer", "seq"),
    "suggest": ("profile", "text", "k", "phrases", "repeats"),
    "learn": ("profile", "text", "producer", "seq", "verbatim"),
    "profile": ("profile", "action", "words"),
    "stats": (),
    "snapshot": (),
    "ping": (),
}


def _is_name(value: Any) -> bool:
    return type(value) is str and 0 < len(value) <= MAX_NAME and "\0" not in value


def _whole_number_up_to(most: int) -> Callable[[Any], bool]:
    return lambda value: type(value) is int and 1 <= value <= most


def _is_string_list(value: Any) -> bool:
    return type(value) is list and all(type(each) is str for each in value)


def _is_tokens(value: Any) -> bool:
    return _is_string_list(value) and all(t == "\n" or (t and "\n" not in t) for t in value)


_NAME = _is_name, f"a string of 1 to {MAX_NAME} characters, without NUL"
_FLAG = (lambda value: type(value) is bool), "true or false"
_COUNT = _whole_number_up_to(2**53), "a whole number from 1 to 2^53"
_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "stream": _NAME,
    "producer": _NAME,
    "text": (lambda value: type(value) is str, "a string"),
    "tokens": (_is_tokens, "a list of strings, none empty, with each newline a token of its own"),
    "tags": (
        lambda value: _is_string_list(value) and {*value} <= NUMBERS.keys(),
        "a list of Penn Treebank tags",
    ),
    "masked": (_is_string_list, "a list of strings"),
    "seq": _COUNT,
    "cursor": _COUNT,
    "k": (_whole_number_up_to(MAX_K), f"a whole number from 1 to {MAX_K}"),
    "scores": _FLAG,
    "more": _FLAG,
    "profile": _NAME,
    "phrases": _FLAG,
    "repeats": _FLAG,
    "verbatim": _FLAG,
    "action": (lambda value: value in ACTIONS, f"one of {', '.join(ACTIONS)}"),
    "words": (_is_string_list, "a list of strings"),
}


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
            f"and nothing deeper than a list of at most {MAX_LIST:,} of them",
        )
    tag = request.get("id")
    if not (tag is None or type(tag) is int or _is_name(tag)):
        raise Refused("bad_request", f"'id' must be an integer, or {_NAME[1]}")
    return request


def check(request: dict[str, Any]) -> Call:
    if type(request.get("v")) is not int or request["v"] != VERSION:
        raise Refused("version", f"'v' must be {VERSION}, the version that this server speaks")
    op = request.get("op")
    if type(op) is not str or op not in _OPS:
        raise Refused("unknown_op", f"'op' must be one of {', '.join(_OPS)}")
    given = {k: v for k, v in request.items() if k not in ("v", "op", "id") and v is not None}
    for name, value in given.items():
        if name not in _OPS[op]:
            takes = ", ".join(("v", "op", "id", *_OPS[op]))
            raise Refused("bad_request", f"{op} takes only these fields: {takes}")
        if not _RULES[name][0](value):
            raise Refused("bad_request", f"'{name}' must be {_RULES[name][1]}")
    inputs = len(given.keys() & {"text", "tokens"})
    if inputs > 1 or (not inputs and op in ("feed", "score")):
        raise Refused("bad_request", f"{op} takes either 'text' or 'tokens'")
    if op in TYPING and (needed := "action" if op == "profile" else "text") not in given:
        raise Refused("bad_request", f"{op} needs '{needed}'")
    if "tags" in given and len(given["tags"]) != len(given.get("tokens", ())):
        raise Refused("bad_request", "'tags' must have one tag for each of 'tokens'")
    if ("producer" in given) != ("seq" in given):
        raise Refused("bad_request", "'producer' and 'seq' go together")
    if max(map(len, given.get("tokens", ())), default=0) > MAX_TOKEN:
        raise Refused("too_large", f"a token holds at most {MAX_TOKEN:,} characters")
    return Call(op, **given)


def reply_frame(tag: int | str | None, result: Reply | Refused) -> bytes:
    ok = not isinstance(result, Refused)
    if isinstance(result, Refused):
        result = {"error": result.code, "message": result.message}
    return msgpack.packb({"v": VERSION, "id": tag, "ok": ok} | result)
