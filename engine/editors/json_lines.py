"""A `Predictor` behind JSON lines, one reply for each request. docs/editors.md has the format."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Any, BinaryIO

from foreword.engine.suggest.predictor import Predictor
from foreword.engine.suggest.ranking import Suggestion
from foreword.protocol.errors import ForewordError, InputError

Message = dict[str, Any]

LONGEST_LINE = 4 << 20
"""The most bytes in a request. The longest text that can be learnt fits, however it is escaped."""
_OPS = {
    "suggest": ("text", "k", "phrases", "repeats", "keys"),
    "correct": ("text",),
    "undo_correction": ("typed",),
    "next_letters": ("text",),
    "learn": ("text",),
    "forget": ("word",),
    "block": ("word",),
    "unblock": ("word",),
    "add_words": ("words",),
    "add_phrase": ("phrase", "abbreviation"),
    "remove_phrase": ("phrase",),
    "phrases": (),
    "words": (),
    "blocked": (),
}
"""Each op's fields, of which the first is required."""


def serve(predictor: Predictor, requests: BinaryIO, replies: BinaryIO, k: int) -> None:
    """Answer requests until they end or nobody reads the replies. `k` is for those without one."""
    with suppress(BrokenPipeError), replies:
        for line in _lines(requests):
            reply = _reply(predictor, line, k)
            replies.write(json.dumps(reply).encode() + b"\n")
            replies.flush()


def suggestions(predictor: Predictor, text: str, k: int, **options: Any) -> list[Message]:
    """Return suggestions as JSON objects, each with the end of `text` that it replaces."""
    return [_with_replaced(each, text) for each in predictor.suggest(text, k, **options)]


def _with_replaced(suggestion: Suggestion, text: str) -> Message:
    return asdict(suggestion) | {"replaces": text[suggestion.start : suggestion.end]}


def _lines(file: BinaryIO) -> Iterator[bytes | None]:
    """Yield the lines that are not blank, without a BOM, and None for one that is too long."""
    while line := file.readline(LONGEST_LINE + 1):
        if len(line) > LONGEST_LINE:
            while line and not line.endswith(b"\n"):
                line = file.readline(LONGEST_LINE)
            yield None
        elif (line := line.removeprefix(b"\xef\xbb\xbf")).strip():
            yield line.rstrip()


def _reply(predictor: Predictor, line: bytes | None, k: int) -> Message:
    echo: Message = {}
    try:
        request = _parse(line)
        if "id" in request:
            echo["id"] = _checked_id(request.pop("id"))
        op = request.pop("op", "suggest")
        _check(op, request)
        return echo | {"ok": True} | _run(predictor, op, request, k)
    except ForewordError as error:
        return echo | {"ok": False, "error": str(error)}


def _parse(line: bytes | None) -> Message:
    """Decode a request. A field that is null counts as left out."""
    if line is None:
        raise InputError(f"the line is longer than {LONGEST_LINE:,} bytes")
    try:
        request = json.loads(line.decode())
    except UnicodeDecodeError as error:
        raise InputError(f"the line is not UTF-8, at byte {error.start + 1}") from None
    except json.JSONDecodeError as error:
        raise InputError(f"the line is not JSON: {error.msg}: column {error.colno}") from None
    except ValueError:
        raise InputError("the line has a number with too many digits") from None
    except RecursionError:
        raise InputError("the line is nested too deeply") from None
    if not isinstance(request, dict):
        raise InputError('a request is a JSON object, such as {"text": "see you tomo"}')
    return {name: value for name, value in request.items() if value is not None}


def _checked_id(value: object) -> object:
    if type(value) in (str, int) or (type(value) is float and math.isfinite(value)):
        return value
    raise InputError("'id' must be a string or a number")


def _check(op: object, fields: Message) -> None:
    """Check the op, its fields' names and its text. The `Predictor` checks the other values."""
    if not isinstance(op, str) or op not in _OPS:
        raise InputError(f"'op' must be one of {', '.join(_OPS)}")
    for name in fields:
        if name not in _OPS[op]:
            known = ", ".join(("id", "op", *_OPS[op]))
            raise InputError(f"{op} has no field {name[:40]!r}: it takes {known}")
    for name in _OPS[op][:1]:
        if name not in fields:
            raise InputError(f"{op} needs '{name}'")
        _check_text(name, fields[name])


def _check_text(name: str, value: Any) -> None:
    strings = value if name == "words" else [value]
    if not isinstance(strings, list) or not all(isinstance(each, str) for each in strings):
        raise InputError(
            f"'{name}' must be {'a list of strings' if name == 'words' else 'a string'}"
        )
    if name == "word" and len(value.split()) != 1:
        raise InputError("'word' must be one word")
    try:
        "".join(strings).encode()
    except UnicodeEncodeError:
        raise InputError(f"'{name}' has half of a surrogate pair") from None


def _run(predictor: Predictor, op: str, fields: Message, k: int) -> Message:
    if op == "suggest":
        fields.setdefault("k", k)
        return {"suggestions": suggestions(predictor, **fields)}
    if op == "correct":
        found = predictor.correct(**fields)
        return {"correction": found and _with_replaced(found, fields["text"])}
    if op == "next_letters":
        return {"letters": predictor.next_letters(**fields)}
    if op == "phrases":
        return {"phrases": [{"phrase": a, "abbreviation": b} for a, b in predictor.phrases()]}
    listed = getattr(predictor, op)(**fields)
    return {} if listed is None else {"words": listed}
