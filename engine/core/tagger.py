"""A causal part-of-speech tagger: an averaged perceptron that never sees the next word."""

import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Self

import numba
import numpy as np

from foreword.engine.text.pos_lexicon import likeliest_tags
from foreword.engine.text.tokenise import Tokens
from foreword.protocol.messages import Floats, Ids
from foreword.protocol.tags import NUMBERS, TAGS, UNTAGGED
from foreword.protocol.trees import Tree
from foreword.workers.compiling import CACHE
from foreword.workers.stream_table import Column, StreamTable

ROWS = 1 << 16
"""Features are hashed into these. The first `TAGS` stand for the word's tag in the lexicon."""
PASSES = 5
SPELLING, CAUSAL, WHOLE = 7, 17, 22
"""How many features are used: of a word's letters, also of the past, or also of what follows."""

_LISTED, _ENDING, _WORD = 0, 3, 7
_TRAIL = 5
"""A stream's state is its last two tags, its last two words, and its last word's ending."""


class Tagger:
    """A part-of-speech tagger with fixed weights. `states` holds its streams."""

    def __init__(self, lexicon: dict[str, int], weights: Floats, features: int) -> None:
        self._lexicon, self._weights, self._features = lexicon, weights, features
        self._described = lru_cache(1 << 15)(self._describe)
        self._trails = Column(np.zeros(_TRAIL, np.int32))
        self.states = StreamTable(self._trails)

    @classmethod
    def from_lexicon(cls) -> Self:
        """Build a tagger that gives listed words their likeliest tag, and guesses by spelling."""
        lexicon = likeliest_tags()
        self = cls({}, np.zeros((ROWS, TAGS), np.float32), SPELLING)
        listed = list(lexicon.items())
        sample = [listed[i] for i in np.random.default_rng(0).permutation(len(listed))[:30_000]]
        self._fit([word for word, _ in sample], np.array([tag for _, tag in sample], np.int32))
        self._weights[1:TAGS] = 1e6 * np.eye(TAGS)[1:]
        return cls(lexicon, self._weights, SPELLING)

    @classmethod
    def from_text(cls, pieces: Iterable[Tokens], features: int = CAUSAL) -> Self:
        """Train a tagger on tagged text. `WHOLE` is only for measuring the gain from look-ahead."""
        self = cls(likeliest_tags(), np.zeros((ROWS, TAGS), np.float32), features)
        words, tags = list[str](), list[str]()
        for piece in pieces:
            words += piece.words
            tags += piece.tags
        self._fit(words, _numbered(words, tags))
        return self

    def _fit(self, words: Sequence[str], tags: Ids) -> None:
        described, sums = self._rows_for(words), np.zeros((ROWS, TAGS))
        for done in range(PASSES):
            training = tags, sums, 1 + done * len(words)
            trail = np.zeros(_TRAIL, np.int32)
            _tag(self._weights, self._features, described, trail, tags.copy(), *training)
        self._weights -= sums / (PASSES * len(words))

    def _describe(self, word: str) -> tuple[int, ...]:
        """Return a word's tag in the lexicon, and hashes of its spelling features."""
        word, lexicon = word.strip() or word, self._lexicon
        lower = word.lower()
        listed = lexicon.get(word) or lexicon.get(lower) or lexicon.get(word.capitalize(), 0)
        kinds = (
            "d" if c.isdigit() else "X" if c.isupper() else "x" if c.isalpha() else c for c in word
        )
        shape = "".join(kind for kind, _ in groupby(kinds))[:5]
        texts = *(lower[-n:] for n in range(1, 5)), shape, lower[:1], lower
        return listed, *(zlib.crc32(each.encode()) >> 1 for each in texts)

    def _rows_for(self, words: Sequence[str]) -> Ids:
        return np.array([*map(self._described, words)], np.int32).reshape(len(words), _WORD + 1)

    def tag(
        self, stream: int, words: Sequence[str], given: Sequence[str] = (), peek: bool = False
    ) -> Ids:
        """Tag a stream's next words, where no tag is `given`. With `peek` the stream stays put."""
        (row,) = self.states.spare(stream, 0).rows if peek else self.states.rows([stream])
        trail = self._trails.values[row]
        tags, no_training = _numbered(words, given), (np.empty(0, np.int32), np.empty((0, 0)), 0)
        _tag(self._weights, self._features, self._rows_for(words), trail, tags, *no_training)
        return tags

    def save(self) -> Tree:
        used = np.flatnonzero(self._weights.any(axis=1)).astype(np.int32)
        streams, rows = self.states.stored()
        return {
            "lexicon": self._lexicon,
            "rows": used,
            "weights": self._weights[used],
            "features": self._features,
            "streams": streams,
            "trails": self._trails.save(rows),
        }

    @classmethod
    def load(cls, tree: Tree) -> Self:
        self = cls(tree["lexicon"], np.zeros((ROWS, TAGS), np.float32), tree["features"])
        self._weights[tree["rows"]] = tree["weights"]
        self._trails.load(self.states.rows(tree["streams"]), tree["trails"])
        return self


def _numbered(words: Sequence[str], given: Sequence[str]) -> Ids:
    pairs = zip(words, given or [""] * len(words), strict=True)
    return np.array([0 if word == "\n" else NUMBERS[tag] for word, tag in pairs], np.int32)


@numba.njit(cache=CACHE)
def _tag(
    weights: Floats,
    features: int,
    words: Ids,
    last: Ids,
    tags: Ids,
    truth: Ids,
    sums: np.ndarray,
    clock: int,
) -> None:
    """Fill in `tags`. With `truth`, learn from each mistake, and keep what averaging needs."""
    keys, scores = np.zeros(WHOLE, np.int64), np.zeros(TAGS, np.float32)
    for t, word in enumerate(words):
        if tags[t] == 0:
            last[:] = 0
            continue
        keys[: _WORD + 1] = word
        keys[8:13] = last
        keys[13], keys[14] = last[0] * TAGS + last[1], last[0] * TAGS + word[_LISTED]
        keys[15], keys[16] = word[_WORD] * TAGS + last[0], word[_WORD] * 31 + last[2]
        if features == WHOLE:
            keys[CAUSAL:] = 0
            if t + 1 < len(words) and tags[t + 1]:
                keys[17], keys[18] = words[t + 1, _WORD], words[t + 1, _ENDING]
                keys[19] = words[t + 1, _LISTED] * TAGS + word[_LISTED]
                keys[20] = word[_WORD] * TAGS + words[t + 1, _LISTED]
                keys[21] = words[t + 2, _LISTED] if t + 2 < len(words) else 0
        scores[:] = 0
        for f in range(features):
            if f:
                keys[f] = TAGS + (((keys[f] * 32 + f) * 0x2545F491) >> 20) % (len(weights) - TAGS)
            scores += weights[keys[f]]
        if len(truth) or tags[t] == UNTAGGED:
            tags[t] = 1 + scores[1:].argmax()
        if len(truth) and tags[t] != truth[t]:
            for row in keys[:features]:
                for tag, change in (truth[t], 1), (tags[t], -1):
                    weights[row, tag] += change
                    sums[row, tag] += change * (clock + t)
        last[0], last[1], last[2], last[3] = tags[t], last[0], word[_WORD], last[2]
        last[4] = word[_ENDING]
