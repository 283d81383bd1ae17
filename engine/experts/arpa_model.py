"""A back-off n-gram model that was made elsewhere, as an expert that never changes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from foreword.protocol.expert import joined
from foreword.protocol.messages import BREAK, LINE_END, UNKNOWN, Floats, Forget, Ids, Probs, Scores
from foreword.protocol.stream_model import Runs
from foreword.protocol.trees import Tree, stack, unstack
from foreword.workers.unigram import Unigram

Rows = NDArray[np.int64]
NOWHERE = -1


@dataclass(frozen=True)
class Level:
    """The n-grams of one order, sorted. Unigrams are by id, and `<s>` is the last of them."""

    keys: Rows
    logs: Floats
    weights: Floats
    """Back-off weights. Like `logs`, they are logs to the base 10."""


@dataclass
class Trail:
    """The last ids of one stream, which are its n-gram context."""

    ids: Ids
    """As many as the order, oldest first, with NOWHERE where there is no word."""


def keys_of(contexts: Rows, words: Ids) -> Rows:
    return contexts << 32 | words


def find(level: Level, contexts: Rows, words: Ids) -> Rows:
    """Return each n-gram's row or NOWHERE, given its context's row in the level below."""
    keys = keys_of(contexts, words)
    rows = np.searchsorted(level.keys, keys)
    return np.where(_at(level.keys, rows, rows < len(level.keys), 2**62) == keys, rows, NOWHERE)


def _at(values: np.ndarray, rows: Rows, there: NDArray[np.bool_], otherwise: int) -> np.ndarray:
    found = np.full(len(rows), otherwise, values.dtype)
    found[there] = values[rows[there]]
    return found


class ArpaModel:
    """The `arpa` expert. Its words have the first ids, and any others divide `<unk>` by counts.

    Its signals are the back-off weights of the contexts.
    """

    def __init__(self, levels: Sequence[Level], words: int) -> None:
        self._levels, self.order, self._start = levels, len(levels), len(levels[0].keys) - 1
        self._tail = Unigram(words, first=self._start)

    def start(self) -> Trail:
        return Trail(np.array([*[NOWHERE] * (self.order - 1), LINE_END], np.int32))

    def _file_ids(self, ids: Ids) -> Ids:
        own = np.where(ids < self._start, ids, UNKNOWN)
        own[ids == BREAK] = NOWHERE
        return own

    def _walk(self, words: Ids) -> list[tuple[Rows, Rows]]:
        """Return the rows of each word's context and n-gram, for each order above the first."""
        ended, rows = np.flatnonzero(words[:-1] == LINE_END) + 1, words.astype(np.int64)
        steps: list[tuple[Rows, Rows]] = []
        for level in self._levels[1:]:
            contexts = np.append(NOWHERE, rows[:-1])
            contexts[ended] = NOWHERE if steps else self._start
            rows = find(level, contexts, words)
            steps.append((contexts, rows))
        return steps

    def read(self, runs: Runs[Trail], ids: Ids, learn: bool) -> Scores:
        pieces, scored = [np.empty(0, np.int32)], [np.empty(0, np.bool_)]
        for state, part in runs:
            pieces.append(np.append(state.ids, self._file_ids(ids[part])))
            scored.append(np.arange(len(pieces[-1])) >= self.order)
            state.ids = pieces[-1][-self.order :].copy()
        words, asked = np.concatenate(pieces), np.concatenate(scored)
        logs = self._levels[0].logs[np.maximum(words[asked], UNKNOWN)].astype(np.float64)
        signals = np.empty((len(ids), self.order - 1), np.float32)
        for k, (contexts, rows) in enumerate(self._walk(words)):
            contexts, rows = contexts[asked], rows[asked]
            signals[:, k] = weights = _at(self._levels[k].weights, contexts, contexts >= 0, 0)
            own = _at(self._levels[k + 1].logs, rows, rows >= 0, 0)
            logs = np.where(rows >= 0, own, logs + weights)
        probs = _probabilities(logs) * self._tail.read(ids, learn)[0]
        return Scores(probs[:, None], np.clip(signals, -4, 4))

    def predict(self, state: Trail, ids: Ids) -> Scores:
        context = self.read([(state, slice(None))], ids, False)
        unknown = np.zeros(1, np.int32)
        logs = self._levels[0].logs.astype(np.float64)
        for k, (contexts, _) in enumerate(self._walk(np.append(state.ids, unknown))):
            if (row := contexts[-1]) >= 0:
                level = self._levels[k + 1]
                followers = slice(*np.searchsorted(level.keys, [row << 32, row + 1 << 32]))
                logs += self._levels[k].weights[row]
                logs[level.keys[followers] & 0xFFFFFFFF] = level.logs[followers]
        own = self._file_ids(np.arange(self._tail.words, dtype=np.int32))
        probs = _probabilities(logs)[own] * self._tail.predict()
        signals = self.read([(state, slice(None))], unknown, False).signals
        return joined([context, Scores(probs[:, None], signals)])

    def matches(self, ids: Ids) -> list[int]:
        """Return, for each id, the length of the longest n-gram that ends in it."""
        lengths = np.ones(len(ids), int)
        for length, (_, rows) in enumerate(self._walk(self._file_ids(ids)), 2):
            lengths[rows >= 0] = length
        return list(lengths.tolist())

    def forget(self, states: Sequence[Trail], request: Forget) -> None:
        self._tail.forget(request)

    def save(self, states: Sequence[Trail]) -> Tree:
        return {
            "levels": [vars(level) for level in self._levels],
            "tail": self._tail.save(),
            "trails": stack([state.ids for state in states]),
        }

    def load(self, tree: Tree) -> list[Trail]:
        """Restore the counts and return the states. The levels must go to the constructor."""
        self._tail.load(tree["tail"])
        return list(map(Trail, unstack(tree["trails"])))


def _probabilities(logs: Probs) -> Probs:
    return 10.0 ** np.clip(logs, -200, 0)
