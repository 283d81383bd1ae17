"""Where one of Foreword's tokens ends, as a probability that depends on the next byte.

A transformer predicts text, and not where words end. Here a token stops before each byte with some
probability, and otherwise goes on. Whatever those probabilities are, the tokens that can come next
then exclude each other, and so sum to at most 1. They follow the tokeniser's rules, so that they
cost next to nothing, and they are never 0 or 1, so that any token can be scored.
"""

import math
import string
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np

from foreword.protocol.letters import LONGEST_WORD, starts_word
from foreword.protocol.messages import Floats

_RARELY, _SELDOM = 1e-4, 0.02


class Kind(IntEnum):
    """The kind of token that the characters read so far make. Snapshots store these numbers."""

    COMPLETE = 0
    WORD = 1
    JOINER = 2
    """An apostrophe within a word."""
    SPACE = 3
    GAP = 4
    """A space after a word, which belongs to the next word if one follows."""
    BLANK = 5
    SYMBOL = 6
    FIELD = 7
    """A word of pretokenized text."""


class Ending(NamedTuple):
    """The state after a token's latest character, which decides where the token may end."""

    kind: Kind = Kind.COMPLETE
    symbol: int = 0
    """The byte that would lengthen a run of punctuation."""
    quoting: bool = False
    """Whether the latest apostrophe after a letter ended its word, as a closing quote does."""


_LETTERS = [*(string.ascii_letters + string.digits).encode()]
_LETTER_LEADS = [*range(0xC3, 0xE2), *range(0xEA, 0xEE)]
"""UTF-8 lead bytes whose characters are mostly letters."""
_BLANKS = [*b" \t\r\v\f"]
_GENERAL_PUNCTUATION, _INDIC_OR_THAI, _MARKS = 0xE2, 0xE0, [0xCC, 0xCD, 0xEF]
_AT_FULL_LENGTH = {Kind.WORD: Kind.SYMBOL, Kind.BLANK: Kind.COMPLETE}
"""The tokeniser cuts a long word or run of blanks, which then ends as these kinds do."""


@cache
def stops(ending: Ending) -> Floats:
    """Return, for each next byte, the probability that the token ends before it."""
    stop = np.full(256, 1 - _RARELY, np.float32)
    match ending.kind:
        case Kind.WORD:
            stop[_LETTERS], stop[_LETTER_LEADS] = _RARELY, _SELDOM
            stop[ord("'")], stop[_GENERAL_PUNCTUATION] = 0.5 if ending.quoting else 0.05, 0.25
        case Kind.JOINER:
            stop[:] = _RARELY
        case Kind.SPACE | Kind.GAP:
            stop[:] = _RARELY
            stop[ord("\n")] = 1 - _RARELY
            if ending.kind == Kind.SPACE:
                stop[_LETTERS], stop[_LETTER_LEADS] = 1 - _RARELY, 1 - _SELDOM
        case Kind.BLANK:
            stop[_BLANKS] = _RARELY
        case Kind.SYMBOL:
            stop[[*_MARKS, _GENERAL_PUNCTUATION]], stop[_INDIC_OR_THAI] = 0.9, 0.6
            stop[[ord(" "), ending.symbol]] = _RARELY
        case Kind.FIELD:
            stop[:] = _RARELY
            stop[[*_BLANKS, ord("\n")]] = 1 - _RARELY
    return stop


def _first(char: str, previous: Kind) -> Kind:
    if char == " ":
        return Kind.GAP if previous == Kind.WORD else Kind.SPACE
    return _next(Kind.SPACE, char)


def _next(kind: Kind, char: str) -> Kind:
    if char == "\n":
        return Kind.COMPLETE
    if kind in (Kind.SPACE, Kind.GAP, Kind.BLANK):
        return Kind.BLANK if char.isspace() else Kind.WORD if starts_word(char) else Kind.SYMBOL
    if char == " ":
        return Kind.COMPLETE
    if kind in (Kind.WORD, Kind.JOINER):
        return Kind.JOINER if char in "'\u2019" else Kind.WORD
    return Kind.SYMBOL


def follow(token: str, previous: Ending, pretokenized: bool) -> tuple[Ending, float]:
    """Return how a token ends, and the log probability that it starts here and gets that far."""
    ending, log, length = previous, 0.0, 0
    for place, char in enumerate(token):
        stop = float(stops(ending)[char.encode()[0]])
        log += math.log(1 - stop if place else stop)
        if pretokenized:
            kind = Kind.COMPLETE if char == "\n" else Kind.JOINER if char == " " else Kind.FIELD
        else:
            kind = _next(ending.kind, char) if place else _first(char, previous.kind)
        length = place + 1 if kind == Kind.BLANK else length + (char != " ")
        repeats = kind == Kind.SYMBOL and char in string.punctuation and length < LONGEST_WORD
        if length == LONGEST_WORD:
            kind = _AT_FULL_LENGTH.get(kind, kind)
        quoting = not place if char == "'" and ending.kind == Kind.WORD else ending.quoting
        ending = Ending(kind, ord(char) if repeats else 0, quoting)
    return ending, log
