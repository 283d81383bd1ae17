"""A back-off n-gram model that was made elsewhere, as an expert that never changes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foreword.engine.experts import backoff_table
from foreword.engine.experts.arpa_lines import gram_codes
from foreword.engine.experts.backoff_table import NO_WORD, Builder, Cells
from foreword.engine.text.spans import Codes, codes_of
from foreword.protocol.expert import joined
from foreword.protocol.messages import BREAK, LINE_END, UNKNOWN, Floats, Forget, Ids, Probs, Scores
from foreword.protocol.stream_model import Runs
from foreword.protocol.trees import Tree, stack, unstack
from foreword.workers.unigram import Unigram

NOWHERE = -1


@dataclass
class Trail:
    """The last ids of one stream, which are its n-gram context."""

    ids: Ids
    """As many as the order, oldest first, with NOWHERE where there is no word."""


def codes_by_id(words: Sequence[str]) -> Codes:
    """Return the codes of a file's ids, given its words, which come after LINE_END."""
    return codes_of(["<unk>", "</s>", *words])


class ArpaModel:
    """The `arpa` expert. Its words have the first ids, and any others divide `<unk>` by counts.

    Its signals are the back-off weights of the contexts.
    """

    def __init__(self, cells: Cells, codes: Codes, words: int) -> None:
        self.cells, self.order = cells.view(np.uint64), int(cells[backoff_table.ORDER])
        self.cells.flags.writeable = False  # As a mapped table is, so one kernel serves both.
        self._codes = np.append(codes.view(np.uint64), NO_WORD)  # The last is NOWHERE's.
        self._tail = Unigram(words, first=len(codes))

    def start(self) -> Trail:
        return Trail(np.array([*[NOWHERE] * (self.order - 1), LINE_END], np.int32))

    def _file_ids(self, ids: Ids) -> Ids:
        own = np.where(ids < len(self._codes) - 1, ids, UNKNOWN)
        own[ids == BREAK] = NOWHERE
        return own

    def read(self, runs: Runs[Trail], ids: Ids, learn: bool) -> Scores:
        pieces, scored = [np.empty(0, np.int32)], [np.empty(0, np.bool_)]
        for state, part in runs:
            pieces.append(np.append(state.ids, self._file_ids(ids[part])))
            scored.append(np.arange(len(pieces[-1])) >= self.order)
            state.ids = pieces[-1][-self.order :].copy()
        words, asked = self._codes[np.concatenate(pieces)], np.concatenate(scored)
        signals = backoff_table.context_weights(self.cells, words)[asked]
        logs = backoff_table.score_codes(self.cells, words)[0][asked]
        probs = _probabilities(logs) * self._tail.read(ids, learn)[0]
        return Scores(probs[:, None], np.clip(signals, -4, 4))

    def predict(self, state: Trail, ids: Ids) -> Scores:
        context = self.read([(state, slice(None))], ids, False)
        logs = backoff_table.follow(self.cells, self._codes[state.ids], self._codes[:-1])
        own = self._file_ids(np.arange(self._tail.words, dtype=np.int32))
        probs = _probabilities(logs)[own] * self._tail.predict()
        signals = self.read([(state, slice(None))], np.zeros(1, np.int32), False).signals
        return joined([context, Scores(probs[:, None], signals)])

    def matches(self, ids: Ids) -> list[int]:
        """Return, for each id, the length of the longest n-gram that ends in it."""
        lengths = backoff_table.score_codes(self.cells, self._codes[self._file_ids(ids)])[1]
        return list(lengths.tolist())

    def forget(self, states: Sequence[Trail], request: Forget) -> None:
        self._tail.forget(request)

    def save(self, states: Sequence[Trail]) -> Tree:
        return {
            "cells": self.cells.view(np.int64),
            "codes": self._codes[:-1].view(np.int64),
            "tail": self._tail.save(),
            "trails": stack([state.ids for state in states]),
        }

    def load(self, tree: Tree) -> list[Trail]:
        """Restore the counts and return the states. The table must go to the constructor."""
        self._tail.load(tree["tail"])
        return list(map(Trail, unstack(tree["trails"])))


def _probabilities(logs: Floats) -> Probs:
    return 10.0 ** np.clip(logs.astype(np.float64), -200, 0)


def upgrade_levels(tree: Tree, words: Sequence[str]) -> None:
    """Turn the sorted n-grams that release 0.1 stored into a table. `words` are the model's.

    There an n-gram's key is its context's row and its word, and `<s>` is the last unigram.
    """
    levels, table = tree.pop("levels"), Builder()
    by_id = codes_by_id([*words[LINE_END + 1 : len(levels[0]["keys"]) - 1], "<s>"])
    codes, grams = by_id, by_id[:, None]
    for order, level in enumerate(levels, 1):
        if order > 1:
            grams = np.column_stack([grams[level["keys"] >> 32], by_id[level["keys"] & 0xFFFFFFFF]])
            codes, _ = gram_codes(table.cells, grams)
        places = np.argsort(codes)
        table.add(codes[places], np.column_stack([level["logs"], level["weights"]])[places])
    tree |= {"cells": table.cells.view(np.int64), "codes": by_id[:-1].view(np.int64)}
