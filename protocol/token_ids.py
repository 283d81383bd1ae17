"""Checks what a user gives a stream, and puts it in the form that the engine and the wire take."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foreword.protocol.errors import InputError
from foreword.protocol.messages import Ids

WIRE = np.dtype("<i4")
"""How an id is sent and stored."""
UNKNOWN_WORD = "<unknown word>"
"""In a stream's prediction, all the words that the model has not met. No text has this token."""


def as_input(given: Any) -> tuple[str, Sequence[str] | Ids]:
    """Return text, or else a list of words or an array of ids. Bytes are ids."""
    if isinstance(given, str):
        return _encodable(given), ()
    if isinstance(given, list | tuple) and all(isinstance(each, str) for each in given):
        _encodable("".join(given))
        if not all(each == "\n" or (each and "\n" not in each) for each in given):
            raise InputError("no word may be empty, and each newline is a word of its own")
        return "", given
    if (ids := whole_numbers(given)) is None:
        raise InputError(
            "expected a string, a list of words, or a flat list or array of whole numbers as ids"
        )
    if len(outside := np.flatnonzero(((own := ids.astype(WIRE)) != ids) | (own < 0))):
        raise InputError(f"the id {ids[outside[0]]} is outside this model's alphabet")
    return "", own


def whole_numbers(given: Any) -> NDArray[np.integer] | None:
    """Return a flat list, array or tensor of whole numbers as an array, and None for all else."""
    if isinstance(given, bytes):
        given = memoryview(given)
    try:
        ids = np.asarray(given.cpu() if hasattr(given, "cpu") else given)
    except (TypeError, ValueError):
        return None
    return ids if ids.ndim == 1 and (ids.dtype.kind in "iu" or not len(ids)) else None


def _encodable(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(
            "the text is not valid Unicode: was it read in the wrong encoding?"
        ) from None
    return text


def check_count(k: Any) -> None:
    """Refuse anything but None or a number of predictions."""
    if not (k is None or ((type(k) is int or isinstance(k, np.integer)) and k > 0)):
        raise InputError("'k' must be a whole number of 1 or more, or None for all")
