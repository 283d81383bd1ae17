"""Turns pieces of text into the ids that a starter's n-grams take as context."""

from collections.abc import Callable, Container, Iterable

from foreword.engine.suggest import words
from foreword.engine.suggest.sentences import ends_sentence
from foreword.engine.suggest.starters.ngrams import (
    ASKING,
    BOUNDARY,
    COMMA,
    LINE,
    MARKERS,
    NUMBER,
    STOP,
    UNLISTED,
)

_PAUSES = frozenset(",;:-–—，、；：،")
_CLAUSE = 0.6
"""After a comma, how much the text is like a sentence's start, as against a sentence going on."""


def context_ids(
    keys: Iterable[str], id_of: Callable[[str], int | None], abbreviations: Container[str]
) -> list[int]:
    """Return words' ids and markers for the rest. Quotes, brackets and the like are passed over."""
    ids, last = list[int](), ""
    for key in keys:
        if known := id_of(key):
            ids.append(known)
        elif ends_sentence(key):
            if not (key == "." and (last in abbreviations or words.is_initials(last))):
                ids[len(ids) - 2 * (ids[-1:] == [BOUNDARY]) :] = (
                    LINE if key == "\n" else STOP,
                    BOUNDARY,
                )
        elif key in _PAUSES:
            ids += [] if ids[-1:] in ([COMMA], [BOUNDARY]) else [COMMA]
        elif key == "¿":
            ids.append(ASKING)
        elif key[0].isdigit():
            ids.append(NUMBER)
        elif key == words.GAP or any(map(str.isalpha, key)):
            # What follows a word such as over-eager goes by its last part.
            ids.append(id_of(words.Cursor("", key).last_part().prefix) or UNLISTED)
        last = key
    return ids


def without_markers(context: list[int]) -> list[tuple[float, list[int]]]:
    """Return weighted readings of a context's end, for n-grams that know only words."""
    if COMMA not in context[-2:]:
        last = context[-2:]
        while any(each in MARKERS for each in last):
            del last[0]
        return [(1.0, last)]
    going_on = without_markers([each for each in context if each != COMMA])
    starting = without_markers([BOUNDARY] if context[-1] == COMMA else [BOUNDARY, context[-1]])
    return [(1 - _CLAUSE, going_on[0][1]), (_CLAUSE, starting[0][1])]
