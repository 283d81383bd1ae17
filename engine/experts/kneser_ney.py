"""A streaming count table with interpolated modified Kneser-Ney smoothing.

Until something is evicted, it holds after every token what `lmplz` would estimate from the text so
far. `ngram_table` has the layout and the loops. This owns the arrays and keeps them within budget.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foreword.engine.config.budget import COOLING, KEPT, ROW, WORD, Budget
from foreword.engine.experts import ngram_table
from foreword.engine.experts.ngram_table import PREFIX, ROOT, ROWS, START, TOTAL, WORDS
from foreword.protocol.errors import InputError
from foreword.protocol.expert import joined, renumbered
from foreword.protocol.messages import LINE_END, UNKNOWN, Floats, Forget, Ids, Probs, Scores
from foreword.protocol.stream_model import Runs
from foreword.protocol.trees import Tree, stack, unstack

LIMIT = 2**31 - 1
"""Most rows in a table. When a context has been counted this often, all counts are halved."""
SPARSEST, PLANNED, FULLEST = 0.55, 0.7, 0.8
"""Loads of the index: when it has just grown, at a budget's last row, and when it has to grow."""
_OWN_PAGES = 33 << 20
_NO_IDS = np.empty(0, np.int32)


@dataclass
class History:
    """The n-gram context of one stream."""

    ids: Ids
    """The last `order - 1` ids, oldest first, or fewer if they begin with START."""


@dataclass(frozen=True)
class Estimates:
    """The table as a back-off model. All but `unigrams`, which is by id, are by row."""

    rows: ngram_table.Table
    orders: NDArray[np.int8]
    probs: Probs
    weights: Probs
    unigrams: Probs


class _Bigrams:
    """Each word's followers, for predictions. It catches up with the table when one is made."""

    def __init__(self) -> None:
        self.latest, self.links = np.zeros(1, np.int32), np.zeros((64, 2), np.int32)
        self._next_row, self._used = 2, 1

    def update(self, rows: ngram_table.Table, words: int) -> None:
        if words >= len(self.latest):
            self.latest = np.pad(self.latest, (0, words + 1))
        while self._next_row < len(rows):
            if self._used == len(self.links):
                self.links = np.pad(self.links, [(0, self._used // 2), (0, 0)])
            self._next_row, self._used = ngram_table.chain_bigrams(
                rows, self._next_row, self.latest, self.links, self._used
            )


class KneserNey:
    """The `kn` expert: an n-gram model that updates its counts after every token.

    With `restart`, each line is a sentence with no context. With `uniform`, the lowest order backs
    off evenly to all ids, as in KenLM. Without it, `UNKNOWN` gets the Good-Turing estimate, which
    is far closer where new words keep coming.

    Its signals are each context's log count and the weight that it leaves to the shorter one. If it
    is `alone`, no mixer reads them, and they are left at 0. With `unsmoothed`, its scores have one
    more column for each length of context, and those are the `counts` expert's.
    """

    def __init__(
        self,
        order: int,
        words: int,
        restart: bool,
        uniform: bool,
        alone: bool = False,
        unsmoothed: bool = False,
    ) -> None:
        self.order, self._restart, self._uniform = order, restart, uniform
        self._alone, self._columns = alone, order if unsmoothed else 1
        self._rows = _mapped(np.array([[0] * 8, [ROOT, START, *[0] * 6]], np.int32))
        self._heat = _mapped(np.empty(0, np.uint16))  # How much each row has been used lately.
        self._index = _mapped(np.empty(0, np.uint32))
        self._sizes = np.array([2, words], np.int64)
        self._unigrams = np.zeros(words, np.int32)  # Their counts again, by word, for `predict`.
        # For each order, how many n-grams have a count of 1 to 4.
        self._spectrum = np.zeros((order, 5), np.int64)
        self._budget, self._free_words, self._headroom = Budget(), 0, 0
        self._bigrams = _Bigrams()
        self._reindex(2)

    def __len__(self) -> int:
        """Return the number of n-grams in the table."""
        return self._used - 2

    @property
    def counts(self) -> np.ndarray:
        """The unigram counts by id. Above order 1, they count distinct preceding words."""
        return self._unigrams

    @property
    def _used(self) -> int:
        return int(self._sizes[ROWS])

    @property
    def _capacity(self) -> int:
        return min(self._budget.rows(int(self._sizes[WORDS]) - self._free_words), LIMIT)

    def limit(self, budget: Budget, free_words: int) -> None:
        """Keep the table within `budget` from now on. The first `free_words` ids are free."""
        self._budget, self._free_words = budget, free_words
        if bool(budget) != bool(len(self._heat)):
            length = len(self._rows) if budget else 0
            self._heat = _mapped(np.full(length, ngram_table.USE, np.uint16))
        if self._used > self._capacity:
            self._sweep(_NO_IDS, 1.0, KEPT * self._capacity)
        elif PLANNED * len(self._index) > self._capacity:
            self._reindex(self._used)

    def start(self) -> History:
        return History(np.array([START][: self.order - 1], np.int32))

    def read(self, runs: Runs[History], ids: Ids, learn: bool) -> Scores:
        probs, shape = np.empty((len(ids), self._columns)), (len(ids), 2 * self.order)
        signals = np.zeros((0 if self._alone else len(ids), self.order, 2), np.float32)
        fitting = 0 if learn else len(ids)  # The tokens up to here have room.
        for state, part in runs:
            start, end, _ = part.indices(len(ids))
            while start < end:
                if start == fitting:
                    fitting += self._make_room(len(ids) - start)
                at = slice(start, min(end, fitting))
                self._read(state, ids[at], learn, probs[at], signals[at])
                start = at.stop
        if self._alone:
            return Scores(probs, np.broadcast_to(np.float32(0), shape))
        totals = signals.reshape(-1)[::2]
        totals[:] = np.log1p(totals.copy()) / 4
        return Scores(probs, signals.reshape(shape))

    def _read(self, state: History, ids: Ids, learn: bool, probs: Probs, signals: Floats) -> None:
        table = self._rows, self._index, self._heat, self._unigrams, self._sizes, self._spectrum
        options = learn, self._restart, self._uniform
        ngram_table.read(*table, state.ids, ids, *options, probs, signals)
        state.ids = self._history_after(state.ids, ids)

    def _history_after(self, history: Ids, ids: Ids) -> Ids:
        last = [*history.tolist(), *ids[-self.order :].tolist()]
        while self._restart and LINE_END in last:
            last = [START, *last[last.index(LINE_END) + 1 :]]
        return np.array(last[max(0, len(last) - self.order + 1) :], np.int32)

    def predict(self, state: History, ids: Ids) -> Scores:
        context = self.read([(state, slice(None))], ids, learn=False)
        probs = self._distributions(state.ids, self._columns).T
        signals = self.read([(state, slice(None))], np.array([UNKNOWN], np.int32), False).signals
        return joined([context, Scores(probs, signals)])

    def _distributions(self, history: Ids, columns: int) -> Probs:
        probs, bigrams = np.zeros((columns, self._sizes[WORDS])), self._bigrams
        if len(history):
            bigrams.update(self._rows[: self._used], probs.shape[1])
        table = self._rows, self._index, bigrams.latest, bigrams.links, self._unigrams
        ngram_table.predict(*table, self._spectrum, history, self._uniform, probs)
        return probs

    def matches(self, ids: Ids) -> list[int]:
        """Return the length of the longest stored n-gram that ends in each id, at least 1."""
        history, lengths = _NO_IDS, list[int]()
        for t in range(len(ids)):
            gram = np.append(history, ids[t])
            _, depth = ngram_table.find_suffixes(self._rows, self._index, gram, self.order + 1)
            lengths.append(max(depth - 1, 1))
            history = self._history_after(history, ids[t : t + 1])
        return lengths

    def estimates(self) -> Estimates:
        rows, unigrams = self._rows[: self._used], self._distributions(_NO_IDS, 1)[0]
        by_row = ngram_table.interpolate(rows, self._index, self._spectrum, unigrams)
        return Estimates(rows, *by_row, unigrams)

    def forget(self, states: Sequence[History], request: Forget) -> None:
        if len(request.ids):
            self._sizes[WORDS] = request.ids.max() + 1
            for state in states:
                state.ids = renumbered(state.ids, request.ids)
        self._sweep(request.ids, request.share, LIMIT)

    def save(self, states: Sequence[History]) -> Tree:
        """Return the state. Its large arrays are views, copied if still held at a change."""
        return {
            "rows": self._rows[: self._used],
            "heat": self._heat[: self._used],
            "words": int(self._sizes[WORDS]),
            "spectrum": self._spectrum.copy(),
            "histories": stack([state.ids for state in states]),
        }

    def load(self, tree: Tree) -> list[History]:
        self._rows, self._spectrum = tree["rows"], tree["spectrum"]
        self._heat = tree.get("heat", np.empty(0, np.uint16))
        if "heat" not in tree:  # A table from before eviction has a chain of bigrams there.
            self._rows[:, ngram_table.LOST] = 0
        self._sizes[:] = len(self._rows), tree["words"]
        self._headroom = 0
        self._reindex(len(self._rows))
        self._rebuild_unigrams()
        return list(map(History, unstack(tree["histories"])))

    def _rebuild_unigrams(self) -> None:
        rows, self._bigrams = self._rows[2 : self._used], _Bigrams()
        unigrams = rows[rows[:, PREFIX] == ROOT]
        self._unigrams = np.zeros(self._sizes[WORDS], np.int32)
        self._unigrams[unigrams[:, ngram_table.WORD]] = unigrams[:, ngram_table.COUNT]

    def _unshare(self) -> None:
        """Copy the large arrays if anyone else still holds them. Call this before a change."""
        for name in "_rows", "_heat":
            if sys.getrefcount(vars(self)[name]) > 2 or not vars(self)[name].flags.owndata:
                vars(self)[name] = _mapped(vars(self)[name][: self._used])

    def _make_room(self, wanted: int) -> int:
        """Make room, and return how many tokens (1 or more) surely fit before any eviction."""
        self._unshare()
        cost = self.order + WORD // ROW
        if self._capacity - self._used < cost:
            if not self._budget.memory:
                raise InputError(f"the count table is full at {LIMIT:,} n-grams: set --memory")
            self._sweep(_NO_IDS, 1.0, KEPT * self._capacity)
        while not self._headroom:
            self._headroom = LIMIT - int(self._rows[: self._used, TOTAL].max())
            if not self._headroom:
                self._sweep(_NO_IDS, 0.5, LIMIT)
        # Stopping here puts an eviction at the same token however the text is cut.
        tokens = min(wanted, (self._capacity - self._used) // cost, self._headroom)
        self._headroom -= tokens
        needed = self._used + tokens * self.order
        if needed > len(self._rows):
            _resize(self._rows, 2 * needed)
            _resize(self._heat, 2 * needed if self._budget else 0)
        if needed > FULLEST * len(self._index):
            self._reindex(needed)
        if (words := self._sizes[WORDS] + tokens) > len(self._unigrams):
            self._unigrams = np.pad(self._unigrams, (0, words))
        return tokens

    def _sweep(self, ids: Ids, share: float, most: float) -> None:
        self._unshare()
        before, most = self._used, int(most)
        self._sizes[ROWS] = ngram_table.sweep(
            self._rows[:before], self._heat, self._index, self._spectrum, ids, share, most, COOLING
        )
        _resize(self._rows, self._used)
        _resize(self._heat, self._used if self._budget else 0)
        self._reindex(before)
        self._rebuild_unigrams()

    def _reindex(self, rows: int) -> None:
        """Rebuild the index, with room for at least `rows` rows if the budget allows."""
        places = min(rows / SPARSEST + 256, max(self._capacity, self._used) / PLANNED)
        if 4 * places > _OWN_PAGES:  # Numpy asks for huge pages, which a resize would split.
            del self._index
            self._index = np.empty(int(places), np.uint32)
        _resize(self._index, int(places))
        ngram_table.reindex(self._rows[: self._used], self._index)


def _mapped(array: NDArray[Any]) -> NDArray[Any]:
    """Return a copy that `_resize` never has to move by copying.

    glibc gives a block of over 32 MB pages of its own, and keeps it so when it shrinks.
    """
    row = array.itemsize * int(np.prod(array.shape[1:]))
    mapped = np.empty((max(len(array), _OWN_PAGES // row), *array.shape[1:]), array.dtype)
    _resize(mapped, len(array))
    mapped[:] = array
    return mapped


def _resize(array: NDArray[Any], length: int) -> None:
    """Resize an array in place. No view of it may exist. New rows cost nothing until written."""
    array.flags.writeable = False  # Or numpy would fill them with zeros.
    array.resize((length, *array.shape[1:]), refcheck=False)
    array.flags.writeable = True
