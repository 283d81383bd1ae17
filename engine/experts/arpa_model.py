"""A back-off n-gram model that was made elsewhere, as an expert that never changes."""

from collections.abc import Sequence

import numpy as np

from foreword.engine.config.kinds import ArpaSettings
from foreword.engine.experts import backoff_table
from foreword.engine.experts.backoff_table import NO_WORD, Cells
from foreword.engine.text.spans import Codes, codes_of
from foreword.protocol.expert import ExpertContext, TokenBatch, joined
from foreword.protocol.messages import BREAK, LINE_END, UNKNOWN, Floats, Forget, Ids, Probs, Scores
from foreword.protocol.trees import Tree
from foreword.workers.stream_table import SPARE, Column, RowRuns, StreamTable, TabledExpert
from foreword.workers.unigram import Unigram

NOWHERE = -1


def codes_by_id(words: Sequence[str]) -> Codes:
    """Return the codes of a file's ids, given its words, which come after LINE_END."""
    return codes_of(["<unk>", "</s>", *words])


def first_state(cells: Cells, words: Sequence[str], known: int) -> Tree:
    """Return the state of a new `ArpaModel` of a file's table and words, among `known` ids."""
    codes = codes_by_id(words).view(np.int64)
    tail = Unigram(known, first=len(codes)).save()
    return {
        "cells": cells.view(np.int64),
        "codes": codes,
        "tail": tail,
        "streams": [],
        "trails": {},
    }


class ArpaModel(TabledExpert):
    """The `arpa` expert. Its words have the first ids, and any others divide `<unk>` by counts.

    It gets its table from `load`. Its signals are the back-off weights of the contexts.
    """

    def __init__(self, settings: ArpaSettings, context: ExpertContext) -> None:
        self.order, self._tail = settings.order, Unigram(context.known)
        self._trails = Column(np.array([*[NOWHERE] * (self.order - 1), LINE_END], np.int32))
        """Each stream's last ids, oldest first, with NOWHERE where there is no word."""
        self.states = StreamTable(self._trails)

    def _file_ids(self, ids: Ids) -> Ids:
        own = np.where(ids < len(self._codes) - 1, ids, UNKNOWN)
        own[ids == BREAK] = NOWHERE
        return own

    def score(self, batch: TokenBatch, learn: bool) -> Scores:
        return self._read(self.states.runs(batch), batch.ids, learn)

    def _read(self, runs: RowRuns, ids: Ids, learn: bool) -> Scores:
        places, history = self._trails.slide(runs, self._file_ids(ids))
        words = self._codes[history]
        signals = backoff_table.context_weights(self._cells, words)[places]
        logs = backoff_table.score_codes(self._cells, words)[0][places]
        probs = _probabilities(logs) * self._tail.read(ids, learn)[0]
        return Scores(probs[:, None], np.clip(signals, -4, 4))

    def predict_after(self, context: TokenBatch) -> Scores:
        runs = self.states.spare(int(context.streams[0]), len(context.ids))
        scores, trail = self._read(runs, context.ids, False), self._trails.values[SPARE]
        logs = backoff_table.follow(self._cells, self._codes[trail], self._codes[:-1])
        own = self._file_ids(np.arange(self._tail.words, dtype=np.int32))
        probs = _probabilities(logs)[own] * self._tail.predict()
        signals = self._read(RowRuns.of(SPARE, 1), np.zeros(1, np.int32), False).signals
        return joined([scores, Scores(probs[:, None], signals)])

    def matches(self, ids: Ids) -> list[int]:
        lengths = backoff_table.score_codes(self._cells, self._codes[self._file_ids(ids)])[1]
        return list(np.maximum(lengths, 1).tolist())

    def forget(self, request: Forget) -> None:
        self._tail.forget(request)

    def save(self) -> Tree:
        streams, rows = self.states.stored()
        return {
            "cells": self._cells.view(np.int64),
            "codes": self._codes[:-1].view(np.int64),
            "tail": self._tail.save(),
            "streams": streams,
            "trails": self._trails.save(rows),
        }

    def load(self, tree: Tree) -> None:
        self._cells: Cells = tree["cells"].view(np.uint64)
        self._cells.flags.writeable = False  # As a mapped table is, so one kernel serves both.
        # The last code is that of NOWHERE.
        self._codes: Codes = np.append(tree["codes"].view(np.uint64), NO_WORD)
        self._tail.load(tree["tail"])
        self._trails.load(self.states.rows(tree["streams"]), tree["trails"])


def _probabilities(logs: Floats) -> Probs:
    return 10.0 ** np.clip(logs.astype(np.float64), -200, 0)
