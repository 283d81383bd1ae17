"""An estimate of every known word's probability from one pass of the transformer."""

from collections.abc import Sequence

import numpy as np

from foreword.protocol.letters import starts_word
from foreword.protocol.messages import UNKNOWN, Forget, Ids, Probs
from foreword.protocol.trees import Tree
from foreword.workers.pretrained.pieces import Pieces
from foreword.workers.pretrained.word_ends import Kind

_LONGER = 0.25
"""The share of its first piece's probability that a longer word takes from unknown words."""
_FLOOR = 1e-12


class KnownWords:
    """The vocabulary and its counts, by which words share their first piece's probability."""

    def __init__(self, pieces: Pieces, words: Sequence[str]) -> None:
        self._pieces, self._words, self._counts = pieces, list(words), [1.0] * len(words)
        self._firsts: dict[tuple[bytes, Kind], list[tuple[int, float]]] = {}

    def learn(self, ids: Ids, words: Sequence[str]) -> None:
        for number, word in zip(ids.tolist(), words, strict=True):
            if number == len(self._words):
                self._words.append(word)
                self._counts.append(0.0)
            if number < len(self._words):
                self._counts[number] += 1

    def distribution(self, next_pieces: dict[bytes, Probs], after: Kind) -> Probs:
        """Turn the next piece's probabilities into word ids'. `UNKNOWN` gets what is left."""
        probs, counts = np.zeros(len(self._words)), np.array(self._counts) + _FLOOR
        after = after if after in (Kind.WORD, Kind.FIELD) else Kind.COMPLETE
        for tail in next_pieces.keys() & {b"", b" ", b"\n"}:
            firsts, claims = np.array(self._first_pieces(tail, after)).T
            firsts = firsts.astype(np.int64)
            rivals = np.bincount(firsts, counts * claims)[firsts] + _FLOOR
            probs += next_pieces[tail][firsts] * counts * claims**2 / rivals
        probs[UNKNOWN] = max(1 - probs.sum(), 0)
        probs += _FLOOR
        return probs / float(probs.sum())

    def _first_pieces(self, tail: bytes, after: Kind) -> list[tuple[int, float]]:
        """List each word's first piece after `tail`, and the share of that piece that it takes."""
        firsts = self._firsts.setdefault((tail, after), [])
        for word in self._words[len(firsts) :]:
            spaced = (
                word != "\n" if after == Kind.FIELD else after == Kind.WORD and starts_word(word)
            )
            text = tail + b" " * bool(spaced) + (word.rstrip(" ") or word).encode()
            path = self._pieces.encode(text) if word else None
            firsts.append((path[0], 1.0 if len(path) == 1 else _LONGER) if path else (0, 0.0))
        return firsts

    def forget(self, request: Forget) -> None:
        self._counts = [count * request.share for count in self._counts]
        if len(request.ids):
            staying = np.flatnonzero(request.ids)
            kept = [UNKNOWN, *staying[np.argsort(request.ids[staying])].tolist()]
            self._words = [self._words[old] for old in kept]
            self._counts = [self._counts[old] for old in kept]
            self._firsts.clear()

    def save(self) -> Tree:
        return {"words": self._words.copy(), "counts": np.array(self._counts)}

    def load(self, tree: Tree) -> None:
        self._words, self._counts = tree["words"], tree["counts"].tolist()
