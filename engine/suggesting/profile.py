"""One typist's words: the changes to a profile's file, and what is kept of it in memory."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from foreword.engine.suggesting import words
from foreword.engine.suggesting.journal import ADDED, BLOCKED, FORGOTTEN, LINE, Journal, Writer
from foreword.engine.suggesting.lexicon import Lexicon
from foreword.engine.suggesting.words import GAP, PIECE
from foreword.protocol.api import Reply

MEMORY = 1_000_000
"""Characters of the latest text that suggestions draw on. The file keeps all."""
_OPENING, _LISTED = 1e-6, 5
"""Votes for a spelling: a capital at the start of a sentence says next to nothing."""


def _digest(key: str) -> str:
    """A forgotten word may be in the shared model, so it must be recognised without being kept."""
    return hashlib.sha256(key.encode()).hexdigest()[:32]


def _stems(key: str) -> set[str]:
    """The words that it spells out: itself, and those that it is a possessive or compound of."""
    return {key, *(part.removesuffix("'s") for part in (key, *key.split("-")))}


def _without(text: str, unwanted: Callable[[str], bool]) -> str:
    return PIECE.sub(lambda piece: GAP if unwanted(piece[0]) else piece[0], text)


class Memory:
    """An edition of the file, up to some entry."""

    def __init__(self, edition: str) -> None:
        self.edition, self.last, self.characters = edition, 0, 0
        self.lexicon, self.history = Lexicon(), np.zeros(1, np.intp)
        self.lexicon.add(["\n"])
        self.spellings = defaultdict[str, dict[str, float]](dict)
        self.added, self.blocked, self.forgotten = np.zeros(0, np.intp), set[str](), set[str]()

    def take(self, texts: dict[str, list[str]]) -> None:
        text = "\n".join([*texts[LINE], ""])
        if len(text) > MEMORY:
            text = text[text.find("\n", -MEMORY) + 1 :]
        self.characters += len(text)
        pieces = PIECE.findall(text)
        votes: dict[str, float] = dict(Counter(pieces))
        for opening in words.openings(text):
            votes[opening] -= (1 - _OPENING) * opening.istitle()
        for word in texts[ADDED]:
            votes[word] = votes.get(word, 0) + _LISTED
        keys = [*map(words.key, votes)]
        numbers = dict(zip(votes, self.lexicon.add(keys).tolist(), strict=True))
        for key, (piece, vote) in zip(keys, votes.items(), strict=True):
            self.spellings[key][piece] = self.spellings[key].get(piece, 0) + vote
        self.history = np.append(self.history, np.fromiter(map(numbers.get, pieces), np.intp))
        self.added = np.union1d(self.added, np.fromiter(map(numbers.get, texts[ADDED]), np.intp))
        self.blocked.update(map(words.key, texts[BLOCKED]))
        self.forgotten.update(texts[FORGOTTEN])

    def hides(self, key: str) -> bool:
        stems = _stems(key)
        digests = map(_digest, stems if self.forgotten else ())
        return not (self.blocked.isdisjoint(stems) and self.forgotten.isdisjoint(digests))


class Profile:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._memory = journal, Memory("")
        self._stamp: object = None

    def memory(self) -> Memory:
        """As the file is now, whoever has changed it."""
        memory, stamp = self._memory, self._journal.stamp()
        if stamp == self._stamp:
            return memory
        if memory.characters > 2 * MEMORY:
            memory = Memory("")
        edition, entries = self._journal.read(memory.edition, memory.last)
        self._memory = memory = memory if edition == memory.edition else Memory(edition)
        if entries:
            memory.take(_by_kind(entries))
            memory.last = entries[-1][0]
        self._stamp = stamp
        return memory

    def learn(self, text: str) -> None:
        lines = [_without(line, words.is_secret) for line in text.splitlines() if line.strip()]
        if lines:
            with self._journal.writing() as writer:
                _recall(writer, PIECE.findall(text))
                for line in lines:
                    writer.add(LINE, line)

    def add(self, new: Sequence[str]) -> None:
        with self._journal.writing() as writer:
            _recall(writer, new)
            for word in new:
                writer.add(ADDED, word)

    def block(self, new: Sequence[str]) -> None:
        with self._journal.writing() as writer:
            for word in new:
                writer.add(BLOCKED, word)

    def unblock(self, old: Sequence[str]) -> None:
        keys = {*map(words.key, old)}
        with self._journal.writing() as writer:
            for number, _, word in writer.entries(BLOCKED):
                if words.key(word) in keys:
                    writer.change(number, None)

    def forget(self, old: Sequence[str]) -> None:
        keys = {*map(words.key, old)}

        def unwanted(piece: str) -> bool:
            return not keys.isdisjoint(_stems(words.key(piece)))

        with self._journal.writing() as writer:
            for number, kind, text in writer.entries(LINE, ADDED):
                if (
                    any(key in words.key(text) for key in keys)
                    and (left := _without(text, unwanted)) != text
                ):
                    writer.change(number, left if kind == LINE else None)
            for key in keys:
                writer.add(FORGOTTEN, _digest(key))
        self._journal.compact()

    def keep_forgotten(self, digests: Sequence[str]) -> None:
        with self._journal.writing() as writer:
            for digest in digests:
                writer.add(FORGOTTEN, digest)

    def delete(self) -> None:
        self._journal.delete()

    def export(self) -> Reply:
        texts = _by_kind(self._journal.read("", 0)[1])
        return {"lines": texts[LINE], **{kind: texts[kind] for kind in (ADDED, BLOCKED, FORGOTTEN)}}

    def words(self) -> list[str]:
        """All that were learnt or added, each as it is most often written, commonest first."""
        texts, spellings = self.export(), defaultdict[str, Counter[str]](Counter)
        pieces = Counter(PIECE.findall("\n".join(texts["lines"] + texts[ADDED])))
        for piece, count in pieces.items():
            if words.is_word(piece):
                spellings[words.key(piece)][piece] = count
        ranked = sorted(spellings.values(), key=Counter.total, reverse=True)
        return [each.most_common(1)[0][0] for each in ranked]


def _by_kind(entries: Sequence[tuple[int, str, str]]) -> dict[str, list[str]]:
    texts = defaultdict[str, list[str]](list)
    for _, kind, text in entries:
        texts[kind].append(text)
    return texts


def _recall(writer: Writer, pieces: Sequence[str]) -> None:
    """A forgotten word that is used again is no longer forgotten."""
    if forgotten := writer.entries(FORGOTTEN):
        used = {_digest(stem) for piece in set(pieces) for stem in _stems(words.key(piece))}
        for number, _, digest in forgotten:
            if digest in used:
                writer.change(number, None)
