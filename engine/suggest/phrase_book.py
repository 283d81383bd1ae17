"""A profile's stored phrases, abbreviations and earlier sentences, searched by how they start."""

from bisect import insort
from collections import Counter
from collections.abc import Iterable

from foreword.engine.suggest import sentences, words
from foreword.engine.suggest.starters.whole_words import starting_with

_LONGEST_SENTENCE = 300  # Characters.
_MOST_FOUND = 200  # A start that more texts share tells too little.


class Texts:
    """Texts with their uses, in the order of their keys."""

    def __init__(self) -> None:
        self._keys, self._written, self._uses = list[str](), dict[str, str](), Counter[str]()

    def __len__(self) -> int:
        return len(self._keys)

    def add(self, texts: Iterable[str]) -> None:
        new = []
        for text in texts:
            if (key := words.key(text)) not in self._written:
                new.append(key)
            self._written[key] = text
            self._uses[key] += 1
        if len(new) == 1:
            insort(self._keys, new[0])
        elif new:
            self._keys = sorted([*self._keys, *new])

    def starting(self, start: str) -> dict[str, int]:
        """Return the uses of the texts that start so, whatever their case, as last written."""
        keys = self._keys[starting_with(self._keys, words.key(start))]
        return {self._written[k]: self._uses[k] for k in keys} if len(keys) <= _MOST_FOUND else {}


class PhraseBook:
    def __init__(self) -> None:
        self.stored = Texts()
        self.abbreviations = dict[str, tuple[str, str]]()
        """Maps an abbreviation's key to how it is written, and its phrase."""
        self._sentences, self._unread = Texts(), list[str]()

    def add(self, entries: Iterable[str], lines: Iterable[str]) -> None:
        """Take in phrases, each after any abbreviation and a tab, and lines that were learnt."""
        pairs = [each.rpartition("\t")[::2] for each in entries]
        self.stored.add(phrase for _, phrase in pairs)
        self.abbreviations |= {words.key(pair[0]): pair for pair in pairs if pair[0]}
        self._unread += lines

    @property
    def sentences(self) -> Texts:
        """Return the learnt sentences, each up to any secret. They are cut only once needed."""
        found = (each for line in self._unread for each in sentences.split(line.strip()))
        cut = (each.partition(words.GAP)[0].rstrip() for each in found)
        self._sentences.add(each for each in cut if 0 < len(each) <= _LONGEST_SENTENCE)
        self._unread.clear()
        return self._sentences
