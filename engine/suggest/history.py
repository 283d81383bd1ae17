"""The in-memory view of a profile: its latest text as word numbers, and its word lists."""

from collections import Counter, defaultdict, deque

import numpy as np
import regex

from foreword.engine.suggest import forgetting, sentences, words
from foreword.engine.suggest.casing import is_turkic
from foreword.engine.suggest.lexicon import Lexicon, Numbers
from foreword.engine.suggest.passwords import is_secret
from foreword.engine.suggest.phrase_book import PhraseBook
from foreword.engine.suggest.profile_db import (
    ADDED,
    BLOCKED,
    FORGOTTEN,
    KEPT,
    KINDS,
    LINE,
    PHRASE,
    Entry,
    Place,
)
from foreword.engine.suggest.words import PIECE

MEMORY = 1_000_000
"""Characters of the latest text that suggestions draw on. The file keeps all."""
OLDER_WORDS = 50_000
"""How many of the commonest words are kept, without context, from text older than `MEMORY`."""
LATEST_TEXT = 4096
"""Characters at the profile's end that are kept as a string, for the models to read as context."""
FOR_GOOD = "!"
"""Prefixes the hash of a forgotten word that had been blocked, and so stays hidden if typed."""
_EXPLAINED_VOTE = 1e-6
"""The vote for capitals at a sentence's start or in shouting. An ordinary use has a vote of 1."""
_OLDER_WORD_VOTE = 0.01
_ADDED_WORD_VOTE = 5
_LONGEST_ACRONYM = 4
_HAN_TEXT = 50_000
_han_runs = regex.compile(r"\p{Han}{2,}").findall


class Latest:
    """Collects entries by kind. Of the lines, it keeps only the last `MEMORY` characters or so."""

    def __init__(self) -> None:
        self.texts = {kind: deque[str]() for kind in KINDS}
        self._size, self._older_runs = 0, Counter[str]()

    def take(self, entry: Entry) -> None:
        _, kind, text = entry
        self.texts[kind].append(text)
        if kind == LINE:
            self._size += len(text) + 1
            while self._size > MEMORY and len(self.texts[LINE]) > 1:
                self._size -= len(line := self.texts[LINE].popleft()) + 1
                self._older_runs.update(line.split())

    def older_words(self) -> dict[str, int]:
        """Count the words of the lines that were not kept."""
        counts = Counter[str]()
        for run, uses in self._older_runs.items():
            for word in [run] if run.isascii() and run.isalpha() else PIECE.findall(run):
                counts[word] += uses
        return {word: uses for word, uses in counts.most_common(OLDER_WORDS) if words.is_word(word)}


class Memory:
    """A profile's words, spellings and lists, as read from its database up to `place`."""

    def __init__(self) -> None:
        self.place, self.characters = Place(), 0
        self.lexicon, self.history = Lexicon(), np.zeros(1, np.intp)
        self.lexicon.add(["\n"])
        self.latest_text = ""
        self.han_text = ""
        """The latest runs of Chinese characters, stored phrases' too, to search by pinyin."""
        self.spellings = defaultdict[str, dict[str, float]](dict)
        """Maps a word's key to votes for each way to spell it within a sentence."""
        self._written = ["\n"]
        """Each word of `history` as it was written."""
        self.parts = np.zeros((2, 0), np.intp)
        """Two rows of word numbers: joined words such as l'école, and below each a part of it."""
        self.older = Counter[int]()
        """Maps a word's number to its uses in the text that is older than `history`."""
        self.abbreviations = Counter[str]()
        self._turkic = Counter[str]()
        self.phrase_book, self.kept = PhraseBook(), set[str]()
        self.added, self._blocked, self._forgotten = np.zeros(0, np.intp), set[str](), set[str]()

    def take(self, latest: Latest, place: Place) -> None:
        texts, self.place = latest.texts, place
        # An added word of several pieces, as in an unspaced script, is offered as a phrase.
        added = [word for word in texts[ADDED] if words.is_word(word)]
        longer = [word for word in texts[ADDED] if not words.is_word(word)]
        self.phrase_book.add([*longer, *texts[PHRASE]], texts[LINE])
        self.kept.update(map(words.key, texts[KEPT]))
        lines = [*longer, *texts[LINE]]
        text = "\n".join([*lines, ""])
        self.characters += len(text)
        self.latest_text = (self.latest_text + "\n".join([*texts[LINE], ""]))[-LATEST_TEXT:]
        runs = _han_runs("\n".join([text, *texts[PHRASE]]))
        self.han_text = " ".join([self.han_text, *runs])[-_HAN_TEXT:]
        pieces = PIECE.findall(text)
        votes = _votes(pieces, lines, added)
        parts = [
            (whole, part)
            for whole in votes
            for part in words.parts(whole)
            if not (is_secret(part) or words.key(whole) in self.spellings)
        ]
        for whole, part in parts:
            votes[part] = votes.get(part, 0) + votes[whole] / 10
        older = latest.older_words()
        for word in older:  # Whether a capital came from a sentence's start is not known.
            votes[word] = votes.get(word, 0) + _OLDER_WORD_VOTE * (1 + word.islower())

        keys = [*map(words.key, votes)]
        numbers = dict(zip(votes, self.lexicon.add(keys).tolist(), strict=True))
        for key, (piece, vote) in zip(keys, votes.items(), strict=True):
            self.spellings[key][piece] = self.spellings[key].get(piece, 0) + vote
        self.history = np.append(self.history, np.fromiter(map(numbers.get, pieces), np.intp))
        self._written += map({each: each for each in votes}.__getitem__, pieces)  # No copies.
        for word, uses in older.items():
            self.older[numbers[word]] += uses
        pairs = {(numbers[whole], numbers[part]) for whole, part in parts}
        self.parts = np.hstack([self.parts, np.array(sorted(pairs), np.intp).reshape(-1, 2).T])
        self.added = np.union1d(self.added, np.fromiter(map(numbers.get, added), np.intp))
        sentences.count_abbreviations(text, self.abbreviations)
        for line in filter(is_turkic, lines):
            self._turkic.update(map(words.key, PIECE.findall(line)))
        self._blocked.update(fold for word in texts[BLOCKED] for fold in forgetting.folds(word))
        self._forgotten.update(each.removeprefix(FOR_GOOD) for each in texts[FORGOTTEN])

    def written_at(self, places: Numbers) -> Counter[str]:
        """Count the spellings of the words at these positions of `history`."""
        return Counter(map(self._written.__getitem__, places.tolist()))

    def is_turkic(self, key: str) -> bool:
        """Return whether most uses of a word were in lines of a language with a dotless i."""
        return key in self._turkic and 2 * self._turkic[key] > sum(self.spellings[key].values())

    @property
    def hides_any(self) -> bool:
        return bool(self._blocked or self._forgotten)

    def hides(self, key: str, before: str = "") -> bool:
        """Return whether a word is a form of a blocked or forgotten one, or would complete one."""
        if not self.hides_any:
            return False
        forms = {*forgetting.forms(key)}
        if words.is_unspaced(key):
            forms |= forgetting.endings(before, key)
        digests = map(forgetting.digest, forms if self._forgotten else ())
        return not (self._blocked.isdisjoint(forms) and self._forgotten.isdisjoint(digests))


def _votes(pieces: list[str], lines: list[str], added: list[str]) -> dict[str, float]:
    """Count each spelling, but not capitals that a sentence's start or shouting explains."""
    votes: dict[str, float] = dict(Counter(pieces))
    shouted = [line for line in lines if line.isupper() and " " in line]
    explained = [each for line in shouted for each in PIECE.findall(line) if each.isupper()]
    for word in {*explained}:  # Short ones may well be acronyms.
        if len(word) > _LONGEST_ACRONYM and not is_turkic(word):
            votes.setdefault(word.lower(), _EXPLAINED_VOTE * 10 * votes[word])
    explained += [w for w in sentences.openings("\n".join(lines)) if w[1:] == w[1:].lower()]
    for word, uses in Counter(explained).items():
        if word in votes and word[0].isupper():
            votes[word] = max(votes[word] - uses, 0) + _EXPLAINED_VOTE * uses
    for word in added:
        votes[word] = votes.get(word, 0) + _ADDED_WORD_VOTE
    return votes
