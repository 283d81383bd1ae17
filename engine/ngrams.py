"""A streaming count table with interpolated modified Kneser-Ney smoothing.

After every token the table holds what `lmplz` would estimate from the text so far. N-grams are rows
of one integer array, each naming the row of its prefix, and an open-addressed index finds a row by
prefix and last word. Rows come after their prefixes, so one pass can list, filter or reindex them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numba
import numpy as np
from numpy.typing import NDArray

from foreword.protocol.errors import InputError
from foreword.protocol.messages import LINE_END, UNKNOWN, Floats, Ids, Probs, Scores
from foreword.protocol.trees import Tree, stack, unstack
from foreword.workers.expert import Runs, joined

Table = NDArray[np.int32]

# A row, 32 bytes. COUNT is the raw count at the top order and after START, and elsewhere the number
# of distinct words seen before the n-gram. The rest describes it as a context: its followers'
# summed counts, and how many of them have a count of 1, of 2 and of more. LINK chains the bigrams
# of a word: in a unigram's row it is the newest of them, and in a bigram's the one before.
PREFIX, WORD, COUNT, TOTAL, ONCE, TWICE, MORE, LINK = range(8)
ROOT, START_ROW = 0, 1
"""The rows of the empty context and of START. Zero in the index means an empty place."""
START = -1
"""The word before a sentence, KenLM's `<s>`. No text can hold it."""
ROWS, WORDS = range(2)
LIMIT = 2**31 - 1
"""Most rows in a table. A context that has been counted this often stops counting."""
LOAD = 0.7


@dataclass
class History:
    ids: Ids
    """The last `order - 1` ids, oldest first, or fewer if they begin with START."""


class KneserNey:
    """The `kn` expert.

    With `restart`, each line is a sentence with no context. With `uniform`, the lowest order backs
    off evenly to all ids, as in KenLM. Without it, `UNKNOWN` gets the Good-Turing estimate, which
    is far closer where new words keep coming.

    Its signals are each context's log count and the weight that it leaves to the shorter one.
    """

    def __init__(self, order: int, words: int, restart: bool, uniform: bool) -> None:
        self._order, self._restart, self._uniform = order, restart, uniform
        self._rows = np.zeros((1024, 8), np.int32)
        self._rows[START_ROW, WORD] = START
        self._sizes = np.array([2, words], np.int64)
        self._index = _index(self._rows[:2], np.zeros(1024, np.int32))
        self._unigrams = np.zeros(words, np.int32)  # Their counts again, by word, for `predict`.
        # For each order, how many n-grams have a count of 1 to 4.
        self._spectrum = np.zeros((order, 5), np.int64)

    @property
    def counts(self) -> np.ndarray:
        """By id: above order 1, of the distinct words that have come before it."""
        return self._unigrams

    def start(self) -> History:
        return History(np.array([START][: self._order - 1], np.int32))

    def read(self, runs: Runs[History], ids: Ids, learn: bool) -> Scores:
        if learn:
            self._reserve(len(ids) * self._order)
            if (room := self._sizes[WORDS] + len(ids)) > len(self._unigrams):
                self._unigrams = np.pad(self._unigrams, (0, room))
        return joined([self._read(state, ids[part], learn) for state, part in runs])

    def _read(self, state: History, ids: Ids, learn: bool) -> Scores:
        probs, signals = np.empty(len(ids)), np.zeros((len(ids), self._order, 2), np.float32)
        table = self._rows, self._index, self._unigrams, self._sizes, self._spectrum
        _run(*table, state.ids, ids, learn, self._restart, self._uniform, probs, signals)
        signals[:, :, 0] = np.log1p(signals[:, :, 0]) / 4
        history = np.concatenate([state.ids, ids[max(0, len(ids) - self._order) :]])
        if self._restart and LINE_END in history:
            history = history[np.flatnonzero(history == LINE_END)[-1] :]
            history[0] = START
        state.ids = history[max(0, len(history) - self._order + 1) :].copy()
        return Scores(probs[:, None], signals.reshape(len(ids), 2 * self._order))

    def predict(self, state: History, ids: Ids) -> Scores:
        context, probs = self._read(state, ids, learn=False), np.empty(self._sizes[WORDS])
        table = self._rows, self._index, self._unigrams, self._spectrum
        _predict(*table, state.ids, self._uniform, probs)
        signals = self._read(state, np.array([UNKNOWN], np.int32), learn=False).signals
        return joined([context, Scores(probs[:, None], signals)])

    def save(self, states: Sequence[History]) -> Tree:
        return {
            "rows": self._rows[: self._sizes[ROWS]].copy(),
            "words": int(self._sizes[WORDS]),
            "spectrum": self._spectrum.copy(),
            "histories": stack([state.ids for state in states]),
        }

    def load(self, tree: Tree) -> list[History]:
        self._rows, self._spectrum = tree["rows"], tree["spectrum"]
        self._sizes[:] = len(self._rows), tree["words"]
        self._reindex(len(self._rows))
        unigrams = self._rows[2:][self._rows[2:, PREFIX] == ROOT]
        self._unigrams = np.zeros(tree["words"], np.int32)
        self._unigrams[unigrams[:, WORD]] = unigrams[:, COUNT]
        return list(map(History, unstack(tree["histories"])))

    def _reserve(self, more: int) -> None:
        used = int(self._sizes[ROWS])
        needed = used + more
        if needed > LIMIT:
            raise InputError(f"the count table is full: it holds at most {LIMIT:,} n-grams")
        if needed > len(self._rows):
            rows = np.zeros((2 * needed, 8), np.int32)  # Pages cost nothing until they are written.
            rows[:used] = self._rows[:used]
            self._rows = rows
        if needed > LOAD * len(self._index):
            self._reindex(needed)

    def _reindex(self, rows: int) -> None:
        places = 1 << int(rows / LOAD).bit_length()
        self._index = _index(self._rows[: self._sizes[ROWS]], np.zeros(places, np.int32))


@numba.njit(cache=True, forceinline=True)
def _home(prefix: int, word: int, places: int) -> int:
    key = (np.uint64(prefix) << np.uint64(32)) + np.uint64(word + 1)
    key *= np.uint64(0x9E3779B97F4A7C15)
    key = (key ^ (key >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return int(np.int64(key >> np.uint64(31)) & (places - 1))


@numba.njit(cache=True, forceinline=True)
def _vacancy(index: Table, prefix: int, word: int) -> int:
    place = _home(prefix, word, len(index))
    while index[place]:
        place = (place + 1) & (len(index) - 1)
    return place


@numba.njit(cache=True, forceinline=True)
def _find(rows: Table, index: Table, prefix: int, word: int) -> int:
    """The n-gram's row, or 0."""
    place = _home(prefix, word, len(index))
    while True:
        row = int(index[place])
        if not row or (rows[row, PREFIX] == prefix and rows[row, WORD] == word):
            return row
        place = (place + 1) & (len(index) - 1)


@numba.njit(cache=True)
def _index(rows: Table, index: Table) -> Table:
    for row in range(1, len(rows)):
        index[_vacancy(index, rows[row, PREFIX], rows[row, WORD])] = row
    return index


@numba.njit(cache=True, error_model="numpy", forceinline=True)
def _estimate(spectrum: NDArray[np.int64], k: int, discounts: Probs) -> None:
    """Chen and Goodman's discounts for order k + 1, or fixed ones where the counts give none."""
    sound = spectrum[k, 1] > 0 and spectrum[k, 2] > 0 and spectrum[k, 3] > 0
    if sound:
        y = spectrum[k, 1] / (spectrum[k, 1] + 2 * spectrum[k, 2])
        for count in range(1, 4):
            discounts[k, count] = (
                count - (count + 1) * y * spectrum[k, count + 1] / spectrum[k, count]
            )
            sound = sound and discounts[k, count] > 1e-9
    if not sound:
        for count in range(1, 4):
            discounts[k, count] = 0.5 * count


@numba.njit(cache=True, error_model="numpy")
def _discounts(spectrum: NDArray[np.int64]) -> Probs:
    discounts = np.zeros((len(spectrum), 4))
    for k in range(len(spectrum)):
        _estimate(spectrum, k, discounts)
    return discounts


@numba.njit(cache=True)
def _contexts(rows: Table, index: Table, history: Ids, order: int) -> tuple[NDArray[np.int64], int]:
    """The row of the last k words, for each k under the second result."""
    contexts, depth = np.zeros(order, np.int64), 1
    while depth <= len(history):
        row = ROOT
        for i in range(len(history) - depth, len(history)):
            row = _find(rows, index, row, history[i])
            if not row:
                return contexts, depth
        contexts[depth] = row
        depth += 1
    return contexts, depth


@numba.njit(cache=True, forceinline=True)
def _spare(rows: Table, context: int, discounts: Probs, k: int) -> float:
    """The count that discounting takes from a context's followers."""
    spare = discounts[k, 1] * rows[context, ONCE] + discounts[k, 2] * rows[context, TWICE]
    return float(spare + discounts[k, 3] * rows[context, MORE])


@numba.njit(cache=True, error_model="numpy", forceinline=True)
def _lowest(rows: Table, spare: float, words: int, word: int) -> float:
    """A word's share of the unigrams' spare count, when new words get the Good-Turing estimate."""
    new = max(1.0 / words, min(rows[ROOT, ONCE] / spare, 0.9))
    return float(new if word == UNKNOWN else (1.0 - new) / (words - 1))


@numba.njit(cache=True, error_model="numpy")
def _predict(
    rows: Table,
    index: Table,
    unigrams: Table,
    spectrum: NDArray[np.int64],
    history: Ids,
    uniform: bool,
    probs: Probs,
) -> None:
    """Order by order. A word can follow a context only if it follows the shorter one."""
    discounts, words = _discounts(spectrum), len(probs)
    contexts, depth = _contexts(rows, index, history, len(spectrum))
    followers, counts, found = np.arange(words), unigrams[:words].copy(), words
    probs[:] = 1.0 / words
    for k in range(depth):
        context, total = contexts[k], rows[contexts[k], TOTAL]
        if not total:
            break
        spare = _spare(rows, context, discounts, k)
        if k == 0 and not uniform:
            probs[:] = _lowest(rows, spare, words, LINE_END)
            probs[UNKNOWN] = _lowest(rows, spare, words, UNKNOWN)
        elif k == 1:
            row, found = rows[context, LINK], 0
            while row:
                followers[found], counts[found] = rows[row, WORD], rows[row, COUNT]
                row, found = rows[row, LINK], found + 1
        elif k > 1:
            for i in range(found):  # A prefetch, as in `_run`.
                counts[i] = rows[index[_home(context, followers[i], len(index))], WORD]
            candidates, found = found, 0
            for i in range(candidates):
                row = _find(rows, index, context, followers[i])
                if row:
                    followers[found], counts[found] = followers[i], rows[row, COUNT]
                    found += 1
        for word in range(words):
            probs[word] *= spare / total
        for i in range(found):
            probs[followers[i]] += (counts[i] - discounts[k, min(counts[i], 3)]) / total


@numba.njit(cache=True, error_model="numpy")
def _run(
    rows: Table,
    index: Table,
    unigrams: Table,
    sizes: NDArray[np.int64],
    spectrum: NDArray[np.int64],
    history: Ids,
    ids: Ids,
    learn: bool,
    restart: bool,
    uniform: bool,
    probs: Probs,
    signals: Floats,
) -> None:
    """Score `ids` one after another."""
    order, discounts = len(spectrum), _discounts(spectrum)
    # grams[k] is the row of contexts[k] plus the token.
    (contexts, depth), grams = _contexts(rows, index, history, order), np.zeros(order, np.int64)
    for t in range(len(ids)):
        word, words = ids[t], sizes[WORDS]
        target = word if word < words else UNKNOWN
        # A prefetch: with no branches between them, the orders' cache misses overlap.
        for k in range(depth):
            grams[k] = index[_home(contexts[k], target, len(index))]
        for k in range(depth):
            grams[k] = rows[grams[k], WORD]
        found = 0
        while found < depth and rows[contexts[found], TOTAL]:
            grams[found] = _find(rows, index, contexts[found], target)
            if not grams[found]:
                break
            found += 1

        p = 1.0 / words
        for k in range(depth):
            context = contexts[k]
            total = rows[context, TOTAL]
            if not total:
                break
            spare = _spare(rows, context, discounts, k)
            if k == 0 and not uniform:
                p = _lowest(rows, spare, words, target)
            count = rows[grams[k], COUNT] if k < found else 0
            p = (count - discounts[k, min(count, 3)] + spare * p) / total
            signals[t, k, 0], signals[t, k, 1] = total, spare / total
        probs[t] = p

        if word != target:
            found = 0
        if learn and word <= words:
            sizes[WORDS] = max(words, word + 1)
            for k in range(found, depth):
                row = grams[k] = sizes[ROWS]
                sizes[ROWS] += 1
                rows[row, PREFIX], rows[row, WORD] = contexts[k], word
                index[_vacancy(index, contexts[k], word)] = row
                if k == 1:
                    rows[row, LINK], rows[contexts[k], LINK] = rows[contexts[k], LINK], row
            # The longest n-gram is counted, and each new one gives its suffix a new continuation.
            for k in range(max(found - 1, 0), depth):
                context, count = contexts[k], rows[grams[k], COUNT] + 1
                if rows[context, TOTAL] == LIMIT:
                    continue
                rows[grams[k], COUNT] = count
                if k == 0:
                    unigrams[word] = count
                rows[context, TOTAL] += 1
                if count <= 3:
                    rows[context, TOTAL + count] += 1
                    if count > 1:
                        rows[context, TOTAL + count - 1] -= 1
                if count <= 5:
                    spectrum[k, count - 1] -= count > 1
                    if count < 5:
                        spectrum[k, count] += 1
                    _estimate(spectrum, k, discounts)
            found = depth

        if restart and word == LINE_END:
            grams[0], found = START_ROW, 1
        depth = min(found + 1, order)
        for k in range(1, depth):
            contexts[k] = grams[k - 1]
