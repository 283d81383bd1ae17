"""A streaming count table with interpolated modified Kneser-Ney smoothing.

Until something is evicted, it holds after every token what `lmplz` would estimate from the text so
far. `ngram_table` has the layout and the loops. This owns the arrays and keeps them within budget.
"""

import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foreword.engine.config.budget import COOLING, KEPT, ROW, WORD, Budget
from foreword.engine.config.kinds import TableSettings
from foreword.engine.experts import ngram_merge, ngram_table
from foreword.engine.experts.ngram_table import PREFIX, ROOT, ROWS, START, TOTAL, WORDS
from foreword.engine.experts.ranking import LISTED, NO_IDS, all_ids, new_journal, note, written_out
from foreword.protocol.errors import InputError
from foreword.protocol.expert import ExpertContext, Prediction, TokenBatch, renumbered
from foreword.protocol.messages import LINE_END, Floats, Forget, Ids, Probs, Scores
from foreword.protocol.trees import Tree
from foreword.workers.stream_table import SPARE, Column, RowRuns, StreamTable, TabledExpert

LIMIT = 2**31 - 1
"""Most rows in a table. When a context has been counted this often, all counts are halved."""
GROWN, REBUILT, PLANNED, FULLEST = 0.4, 0.55, 0.7, 0.8
"""Loads of the index: just grown, otherwise rebuilt, at a budget's last row, and due to grow."""
_OWN_PAGES = 33 << 20
_RANKED = 1 << 14
"""Contexts whose commonest followers are kept from one prediction to the next."""
_NO_TABLE = np.empty((0, 8), np.int32), np.empty(0, np.uint32)


@dataclass(frozen=True)
class Estimates:
    """The table as a back-off model. All but `unigrams`, which is by id, are by row."""

    rows: ngram_table.Table
    orders: NDArray[np.int8]
    probs: Probs
    weights: Probs
    unigrams: Probs


class _Followers:
    """Finds each context's followers, for predictions. It catches up with the table when asked."""

    def __init__(self) -> None:
        self._heads, self._links = np.zeros(0, np.int32), np.zeros((64, 2), np.int32)
        self._ranks = np.zeros((0, 0), np.int32)
        self._next_row = self._used = 0

    def of(self, rows: ngram_table.Table) -> tuple[Ids, Ids, Ids]:
        """Return the heads, links and ranks that `ngram_table.look_ahead` takes."""
        if len(rows) > 16 * len(self._heads):
            self._heads = np.zeros(1 << (len(rows) // 8).bit_length(), np.int32)
            self._ranks = np.zeros((min(len(self._heads), _RANKED), 3 + LISTED), np.int32)
            self._next_row, self._used = 2, 1
        while self._next_row < len(rows):
            if self._used == len(self._links):
                _resize(self._links, self._used * 3 // 2)
            self._next_row, self._used = ngram_table.chain(
                rows, self._next_row, self._heads, self._links, self._used
            )
        return self._heads, self._links, self._ranks


class _Outlook(NamedTuple):
    """The table's `Outlook`: what `ngram_table.look_ahead` gave, and a copy of the unigrams."""

    signals: Floats
    levels: Probs
    peaks: Ids
    unigrams: Ids

    def add_to(self, weights: Probs, mixture: Probs) -> None:
        assert len(mixture) == len(self.unigrams)  # The kernels check no bounds.
        ngram_table.add_peaks(self.levels, self.peaks, weights, mixture)
        ids = all_ids(len(self.unigrams))
        ngram_table.add_rest(*_NO_TABLE, self.unigrams, self.levels, weights, ids, mixture)


class KneserNey(TabledExpert):
    """The `kn` expert: an n-gram model that updates its counts after every token.

    Its signals are each context's log count and the weight that it leaves to the shorter one.
    """

    def __init__(self, settings: TableSettings, context: ExpertContext) -> None:
        self.order = order = settings.order
        self._restart, self._uniform = settings.restart, settings.uniform
        self._alone, self._columns = settings.alone, order if settings.unsmoothed else 1
        self._histories, words = Column(np.full(order - 1, START, np.int32)), context.known
        """Each stream's last ids, oldest first."""
        self.states = StreamTable(self._histories)
        self._rows = _mapped(np.array([[0] * 8, [ROOT, START, *[0] * 6]], np.int32))
        self._heat = _mapped(np.empty(0, np.uint16))  # How much each row has been used lately.
        self._index = _mapped(np.empty(0, np.uint32))
        self._sizes = np.array([2, words], np.int64)
        self._unigrams = np.zeros(words, np.int32)  # Their counts again, by word.
        # For each order, how many n-grams have a count of 1 to 4.
        self._spectrum = np.zeros((order, 5), np.int64)
        self._budget, self._free_words, self._headroom = Budget(), 0, 0
        self._followers, self._journal = _Followers(), new_journal()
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

    def limit(self, memory: int, half_life: int, free: int) -> None:
        self._budget, self._free_words = (budget := Budget(memory, half_life)), free
        if bool(budget) != bool(len(self._heat)):
            length = len(self._rows) if budget else 0
            self._heat = _mapped(np.full(length, ngram_table.USE, np.uint16))
        if self._used > self._capacity:
            self._sweep(NO_IDS, 1.0, KEPT * self._capacity)
        elif PLANNED * len(self._index) > self._capacity:
            self._reindex(self._used)

    def score(self, batch: TokenBatch, learn: bool) -> Scores:
        return self._read(self.states.runs(batch), batch.ids, learn)

    def overhear(self, batch: TokenBatch) -> None:
        unscored = np.empty((0, 1)), np.empty((0, self.order, 2), np.float32)
        self._run(self.states.runs(batch), batch.ids, True, *unscored)

    def _run(self, runs: RowRuns, ids: Ids, learn: bool, probs: Probs, signals: Floats) -> None:
        """Read the ids, and fill in `probs` and `signals` unless they have no rows."""
        start, options = 0, (learn, self._restart, self._uniform)
        streams = self._histories.values, *runs
        while start < len(ids):
            stop = start + self._make_room(len(ids) - start) if learn else len(ids)
            ngram_table.read(self._table(), options, streams, (start, stop), ids, probs, signals)
            start = stop
        if learn:
            note(self._journal, ids)

    def room_for(self, ids: Ids) -> int:
        """Return how many of these a kernel may now learn into `learning`, at least 1."""
        fitting = self._make_room(len(ids))  # This may replace the journal.
        note(self._journal, ids[:fitting])
        return fitting

    def learning(self) -> tuple[Any, ...]:
        """Return the first two arguments of `ngram_table.read_run`, for learning."""
        return self._table(), (True, self._restart, self._uniform)

    def _read(self, runs: RowRuns, ids: Ids, learn: bool) -> Scores:
        probs, shape = np.empty((len(ids), self._columns)), (len(ids), 2 * self.order)
        signals = np.zeros((0 if self._alone else len(ids), self.order, 2), np.float32)
        self._run(runs, ids, learn, probs, signals)
        if self._alone:
            return Scores(probs, np.broadcast_to(np.float32(0), shape))
        totals = signals.reshape(-1)[::2]
        totals[:] = np.log1p(totals.copy()) / 4
        return Scores(probs, signals.reshape(shape))

    def as_part(self) -> Tree:
        """Return the counts in the form that another table's `merge` takes."""
        rows = self._rows[: self._used]
        suffixes = ngram_merge.suffix_rows(rows, self._index)
        return {"rows": rows[:, : ngram_table.TOTAL].copy(), "suffixes": suffixes}

    def merge(self, part: Tree, ids: Ids) -> None:
        """Add the counts of a table of the same settings, whose words have these `ids` here.

        Neither may have a budget. Unless each line is a sentence, this one must have read the
        other's first `order - 1` tokens, whose n-grams reach back into the text before them.
        """
        rows, words = part["rows"], max(int(self._sizes[WORDS]), int(ids.max()) + 1)
        if (needed := self._used + len(rows)) > LIMIT:
            raise InputError(f"the count table is full at {LIMIT:,} n-grams")
        self._unshare()
        _resize(self._rows, max(needed, len(self._rows)))
        if needed > FULLEST * len(self._index):
            self._reindex(needed, GROWN)
        self._unigrams = np.pad(self._unigrams, (0, max(words - len(self._unigrams), 0)))
        self._sizes[WORDS], self._headroom, self._journal = words, 0, new_journal()
        ngram_merge.merge(self._table(), rows, part["suffixes"], ids, self._restart)

    def _table(self) -> tuple[Any, ...]:
        return self._rows, self._index, self._heat, self._unigrams, self._sizes, self._spectrum

    def arrays(self, history: Ids) -> tuple[Any, ...]:
        """Return all that a compiled prediction after `history` needs."""
        used, words = self._sizes.tolist()
        table = (rows := self._rows[:used]), self._index, self._unigrams[:words], self._journal
        followers = self._followers.of(rows if len(history) else rows[:2])
        return *table, *followers, self._spectrum, history, self._uniform

    def history(self, stream: int) -> Ids:
        return self._histories.values[self.states.row(stream)]  # type: ignore[no-any-return]

    def forecast(self, stream: int, ids: Ids) -> Prediction:
        if not len(ids):
            return Prediction(None, self._outlook(self.history(stream)))
        context = self._read(self.states.spare(stream, len(ids)), ids, learn=False)
        return Prediction(context, self._outlook(self._histories.values[SPARE]))

    def _outlook(self, history: Ids) -> _Outlook:
        signals, levels, peaks = ngram_table.look_ahead(self.arrays(history), NO_IDS)
        unigrams = self._unigrams[: self._sizes[WORDS]].copy()
        return _Outlook(signals * 0 if self._alone else signals, levels, peaks, unigrams)

    def predict_after(self, context: TokenBatch) -> Scores:
        prediction = self.forecast(int(context.streams[0]), context.ids)
        return written_out(prediction, self._sizes[WORDS], self._columns)

    def matches(self, ids: Ids) -> list[int]:
        history, lengths = list[int](), list[int]()
        for word in ids.tolist():
            gram = np.array([*history[-self.order :], word], np.int32)
            _, depth = ngram_table.find_suffixes(self._rows, self._index, gram, self.order + 1)
            lengths.append(max(depth - 1, 1))
            history.append(START if self._restart and word == LINE_END else word)
        return lengths

    def estimates(self) -> Estimates:
        rows, lowest = self._rows[: self._used], Prediction(None, self._outlook(NO_IDS))
        unigrams = written_out(lowest, self._sizes[WORDS], 1).probs[:, 0].copy()
        by_row = ngram_table.interpolate(rows, self._index, self._spectrum, unigrams)
        return Estimates(rows, *by_row, unigrams)

    def forget(self, request: Forget) -> None:
        if len(request.ids):
            self._sizes[WORDS] = request.ids.max() + 1
            self._histories.values = renumbered(self._histories.values, request.ids)
        self._sweep(request.ids, request.share, LIMIT)

    def save(self) -> Tree:
        """Return the state. Its large arrays are views, copied if still held at a change."""
        streams, rows = self.states.stored()
        return {
            "rows": self._rows[: self._used],
            "heat": self._heat[: self._used],
            "words": int(self._sizes[WORDS]),
            "spectrum": self._spectrum.copy(),
            "streams": streams,
            "histories": self._histories.save(rows),
        }

    def load(self, tree: Tree) -> None:
        self._rows, self._heat, self._spectrum = tree["rows"], tree["heat"], tree["spectrum"]
        self._sizes[:] = len(self._rows), tree["words"]
        self._headroom = 0
        self._reindex(len(self._rows))
        self._rebuild_unigrams()
        self._histories.load(self.states.rows(tree["streams"]), tree["histories"])

    def _rebuild_unigrams(self) -> None:
        rows, self._followers, self._journal = (
            self._rows[2 : self._used],
            _Followers(),
            new_journal(),
        )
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
            self._sweep(NO_IDS, 1.0, KEPT * self._capacity)
        while not self._headroom:
            self._headroom = LIMIT - int(self._rows[: self._used, TOTAL].max())
            if not self._headroom:
                self._sweep(NO_IDS, 0.5, LIMIT)
        # Stopping here puts an eviction at the same token however the text is cut.
        tokens = min(wanted, (self._capacity - self._used) // cost, self._headroom)
        self._headroom -= tokens
        needed = self._used + tokens * self.order
        if needed > len(self._rows):
            _resize(self._rows, 2 * needed)
            _resize(self._heat, 2 * needed if self._budget else 0)
        if needed > FULLEST * len(self._index):
            self._reindex(needed, GROWN)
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

    def _reindex(self, rows: int, load: float = REBUILT) -> None:
        """Rebuild the index, with room for at least `rows` rows if the budget allows."""
        places = min(rows / load + 256, max(self._capacity, self._used) / PLANNED)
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
