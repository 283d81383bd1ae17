"""The kinds of line that a log has had, and the search for the one nearest to a new line."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from foreword.engine.logwatch.edits import SAME, Edit, Places, edits_between, plain_words
from foreword.engine.logwatch.fields import Field, Fields
from foreword.engine.logwatch.layout import VALUE, Layout
from foreword.engine.logwatch.rhythm import Burst, Rhythm

MOST_KINDS = 10_000
"""At this many kinds, the half that was seen longest ago is forgotten."""
MOST_SIZE = 400_000  # Words in all kinds at which half the kinds are forgotten.
MOST_FIELDS = 16_000  # The same for their fields.
_VISITED = 200  # Kinds sharing a line's rarest words that a search looks at.
_COMPARED = 8  # Kinds that a search compares with the line word by word.
_SHOWN_WORDS = 12


@dataclass(slots=True, eq=False)
class Kind:
    """Lines that say the same thing, whatever their values."""

    number: int
    words: tuple[str, ...]
    """The words of the first line of this kind."""
    header: int
    rhythm: Rhythm
    seen: int
    """The number of the last record of this kind."""
    level: int = 0
    """The level of its first line."""
    varied: set[str] = field(default_factory=set)
    """Those of its words that other lines of this kind have had others in place of."""
    fields: dict[str, Field] = field(default_factory=dict)
    token: str = field(init=False)
    """The token that stands for this kind in the model of the order of lines."""

    def __post_init__(self) -> None:
        self.token = str(self.number)

    @property
    def key(self) -> str:
        """Return what its alerts' id is made from."""
        return "\n".join(["kind", *self.words])

    def _template(self) -> list[str]:
        return [VALUE if each in self.varied else each for each in self.words]

    @property
    def pattern(self) -> str:
        """Return its words, with `VALUE` wherever they vary."""
        return " ".join(self._template())

    @property
    def message(self) -> str:
        """Return its pattern in short, without its header."""
        words = self._template()[self.header :] or self._template()
        if len(words) > _SHOWN_WORDS:  # Its end may be all that tells it from another.
            words[_SHOWN_WORDS - 4 : -3] = "…"
        return " ".join(words)


class Match(NamedTuple):
    """How a line compares with a known kind."""

    weight: float
    """How surely the line is of a different kind, from 0 to 1."""
    size: int
    """The number of words that differ."""
    kind: Kind
    edits: list[Edit]


class Kinds:
    """All known kinds, within a fixed budget."""

    def __init__(self, kinds: Iterable[Kind] = (), places: Places | None = None, made: int = 0):
        self.places, self.made = places or Places(), made
        self.by_words = dict[tuple[str, ...], Kind]()
        self.by_number = dict[int, Kind]()
        self._by_word = defaultdict[str, dict[Kind, None]](dict)
        self.size, self.fields = 0, Fields()
        for kind in kinds:
            self._list(kind)

    def _list(self, kind: Kind) -> None:
        self.by_words[kind.words] = self.by_number[kind.number] = kind
        self.size += len(kind.words)
        for word in kind.words:
            self._by_word[word][kind] = None

    def drop(self, kind: Kind) -> None:
        del self.by_words[kind.words], self.by_number[kind.number]
        self.size -= len(kind.words)
        self.drop_fields(kind)
        for word in {*kind.words}:
            del self._by_word[word][kind]
            if not self._by_word[word]:
                del self._by_word[word]

    def add(self, layout: Layout, now: int) -> Kind:
        self.made += 1
        kind = Kind(self.made, tuple(layout.words), layout.header, Rhythm(Burst(now, now)), now)
        self._list(kind)
        return kind

    def field(self, kind: Kind, label: str) -> Field:
        if label not in kind.fields:
            kind.fields[label] = self.fields.add(kind.number, label)
        return kind.fields[label]

    def drop_fields(self, kind: Kind) -> None:
        while kind.fields:
            self.fields.drop(kind.fields.popitem()[1])

    def make_room(self) -> bool:
        """Forget the kinds that have not come for longest, if need be. Say whether any went."""
        sizes = len(self.by_words) / MOST_KINDS, len(self.fields.by_id) / MOST_FIELDS
        if max(*sizes, self.size / MOST_SIZE) < 1:
            return False
        kinds = sorted(self.by_words.values(), key=lambda kind: kind.seen)
        for kind in kinds[: (len(kinds) + 1) // 2]:
            self.drop(kind)
        return True

    def near(self, layout: Layout) -> list[Match]:
        """Return the kinds that share most of the words of a line's message, likeliest first."""
        words = tuple(layout.words)
        sharing = (self._by_word.get(each) for each in dict.fromkeys(words) if each != VALUE)
        votes = Counter[Kind]()
        for kinds in sorted(filter(None, sharing), key=len):
            votes.update(islice(reversed(kinds), _VISITED))
            if len(votes) >= _VISITED:
                break
        ranked = sorted(votes, key=lambda kind: abs(len(kind.words) - len(words)) / 2 - votes[kind])
        message = {*words[layout.header :]} - {VALUE}
        alike = (
            k for k in ranked[:_COMPARED] if 3 * len(message.intersection(k.words)) >= len(message)
        )
        matches = (self._compare(kind, words, layout.header) for kind in alike)
        return sorted(filter(None, matches), key=_rank)

    def _compare(self, kind: Kind, words: tuple[str, ...], header: int) -> Match | None:
        edits = edits_between(kind.words, words)
        in_message = [each for each in edits if each.start + max(len(each.new), 1) > header]
        changed = sum(plain_words(each.new[max(header - each.start, 0) :]) for each in in_message)
        shared = plain_words(words[header:]) - changed
        if (size := sum(each.size for each in edits)) and (
            shared < max(sum(each.size for each in in_message), 1)
        ):
            return None
        weights = (
            1.0 if self._replaces_steady(kind, each) else self.places.weight(each, header, shared)
            for each in edits
        )
        return Match(max(weights), size, kind, edits)

    def _replaces_steady(self, kind: Kind, edit: Edit) -> bool:
        """Say whether a word has the place of a value that has hardly varied."""
        if edit.old != (VALUE,) or not edit.size:
            return False
        before = kind.fields.get(edit.place.partition("\n")[0] + " 0")
        return bool(before and self.fields.is_steady(before))


def _rank(match: Match) -> tuple[bool, int, float, int]:
    return match.weight >= SAME, match.size, match.weight, match.kind.number
