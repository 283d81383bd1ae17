"""Compares a log line with a known kind of line, and learns between which words lines vary."""

from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from foreword.engine.logwatch.layout import FRAME, VALUE
from foreword.engine.logwatch.syntax import is_alarming, is_name

SAME = 0.5
"""A line is of a known kind if each of its differences from that kind weighs less than this."""
_VALUES_WEIGHT = 0.2  # An edit that only adds or removes values.
_FIELD_WEIGHT = 0.3  # An edit in a place that is known to vary.
_HEADER_WEIGHT = 0.4  # An edit before the line's message.
_DISCOUNT = 0.05  # Off any other edit's weight of 1, for each filler that its place has held.
_WORDS_TO_VARY = 4
"""A place between two words is taken to vary once it has held this many different words."""
_PHRASES_TO_VARY = 6  # Fillers needed for phrases, and for a message's first word.
_CAPITALS_TO_VARY = 12  # Fillers needed for words in capitals, which are often constants.
MOST_FILLERS = _CAPITALS_TO_VARY  # That are kept for one place.
_LONGEST_PHRASE = 4  # Words. A longer edit always makes another kind.
_LONGEST_FILLER = 100  # Characters.
_MOST_PLACES = 20_000


class Edit(NamedTuple):
    """One difference: a line has the words `new`, from index `start`, where a kind has `old`."""

    start: int
    old: Sequence[str]
    new: Sequence[str]
    place: str
    """The words on either side of the difference, which identify its place."""

    @property
    def size(self) -> int:
        return max(plain_words(self.old), plain_words(self.new))


def plain_words(words: Sequence[str]) -> int:
    return len(words) - words.count(VALUE)


def edits_between(old: tuple[str, ...], new: tuple[str, ...]) -> list[Edit]:
    return [Edit(c, old[a:b], new[c:d], _place(new, c, d)) for a, b, c, d in _differences(old, new)]


def _place(words: tuple[str, ...], start: int, end: int) -> str:
    """Name a place by the nearest plain word on each side, and any values between."""
    first = start - 1 - (words[start - 1 : start] == (VALUE,))
    last = end + 1 + (words[end : end + 1] == (VALUE,))
    return "\n".join([*words[max(first, 0) : start], "", *words[end:last]])


def _differences(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[int, int, int, int]]:
    shorter = min(len(old), len(new))
    head = next((i for i in range(shorter) if old[i] != new[i]), shorter)
    tail = next((i for i in range(shorter - head) if old[~i] != new[~i]), shorter - head)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if {*old} & {*new} <= {VALUE}:
        yield head, head + len(old), head, head + len(new)
        return
    if len(old) == len(new):
        swapped = [i for i in range(len(old)) if old[i] != new[i]]
        if all(b - a > 1 for a, b in pairwise(swapped)):  # Lone words need no search.
            yield from ((at, at + 1, at, at + 1) for at in (head + i for i in swapped))
            return
    for tag, a, b, c, d in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if tag != "equal":
            yield head + a, head + b, head + c, head + d


class Places:
    """The fillers (words or phrases) seen between two words, in lines that were otherwise alike."""

    def __init__(self, held: dict[str, list[str]] | None = None, values: Iterable[str] = ()):
        self.held, self.values = held or {}, dict.fromkeys(values)
        """`values` has the latest words from places that vary, such as users' names."""

    def with_edit(self, edit: Edit) -> list[str]:
        """Return the fillers that an edit's place has held, with its own `old` and `new`."""
        sides = (_filler(each) for each in (edit.old, edit.new))
        return [*dict.fromkeys([*self.held.get(edit.place, ()), *sides])]

    def learn(self, edit: Edit, header: int) -> None:
        if 0 < edit.size <= _LONGEST_PHRASE:
            held = self.with_edit(edit)[:MOST_FILLERS]
            self.held.pop(edit.place, None)
            self.held[edit.place] = held
            if len(held) >= _WORDS_TO_VARY and edit.size == 1 and edit.start > header:
                self.values |= dict.fromkeys([*held, _filler(edit.new)])
            for each in self.held, self.values:
                while len(each) > _MOST_PLACES:
                    del each[next(iter(each))]

    def weight(self, edit: Edit, header: int, shared: int) -> float:
        """Return from 0 to 1 how surely an edit makes another kind of line.

        The line's message starts at word `header`, and has `shared` words in common with the kind.
        """
        if not edit.size:
            return _VALUES_WEIGHT
        if edit.start + max(len(edit.new), 1) <= header and shared > 1:
            return _HEADER_WEIGHT
        words = *edit.old, *edit.new
        if edit.size > _LONGEST_PHRASE or any(each.startswith(FRAME) for each in words):
            return 1.0
        if any(map(is_alarming, edit.new)) and not any(map(is_alarming, edit.old)):
            return 1.0
        held, is_phrase = self.with_edit(edit), edit.size > 1 or edit.start <= header
        if len(held) < MOST_FILLERS and 2 * sum(map(_is_event, held)) >= len(held):
            return 1 - _DISCOUNT * min(len(held), _WORDS_TO_VARY)
        is_swap = VALUE not in words or max(len(edit.old), len(edit.new)) == 1
        sides = _filler(edit.old), _filler(edit.new)
        are_values = all(each in self.values and each.islower() for each in sides)
        if shared > 2 and all(map(is_name, sides)):  # As of the program that a line starts with.
            return _FIELD_WEIGHT
        if is_swap and not is_phrase and (VALUE in held or are_values):
            return _FIELD_WEIGHT
        needed = _PHRASES_TO_VARY if is_phrase or not is_swap else _WORDS_TO_VARY
        if _filler(edit.new).isupper():
            needed = _CAPITALS_TO_VARY
        return _FIELD_WEIGHT if len(held) >= needed else 1 - _DISCOUNT * len(held)


def _filler(words: Sequence[str]) -> str:
    return " ".join(words)[:_LONGEST_FILLER]


def _is_event(filler: str) -> bool:
    """Say whether a word tells what happened, as in "order shipped", and so names no value."""
    return len(filler) > 4 and filler.endswith("ed") and filler.isalpha()
