"""The `copies` expert, which predicts that a stream of ids will copy from its own earlier text."""

from copy import deepcopy
from typing import Any

import numpy as np

from foreword.engine.experts import copy_kernel
from foreword.engine.experts.copy_kernel import COLUMNS, MOST_FOUND, REACH, SIGNALS, SPREAD, WINDOW
from foreword.protocol.expert import BuiltInExpert, ExpertContext, TokenBatch
from foreword.protocol.messages import Forget, Ids, Scores
from foreword.protocol.trees import Tree

_MARGIN = WINDOW + 1
"""Places before the first id, so that no comparison runs off the start."""


class Past:
    """A stream's latest ids, at least `REACH` of them, and their chains."""

    def __init__(self) -> None:
        self.size, self.dropped = _MARGIN, 0
        self.text: tuple[Any, ...] = (np.full(_MARGIN, -1, np.int32),)
        self.make_room(1)

    @property
    def ids(self) -> Ids:
        """Those that it still has, after the first `dropped`."""
        ids: Ids = self.text[0][_MARGIN : self.size]
        return ids

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.text)

    def make_room(self, more: int) -> None:
        if self.size + more <= len(self.text[0]):
            return
        kept = self.ids[-REACH - _MARGIN :]
        self.dropped += len(self.ids) - len(kept)
        places, chains = 3 * (_MARGIN + len(kept)) // 2 + more + 256, len(copy_kernel.SPANS)
        heads = np.zeros((chains, 1 << (places // 2).bit_length()), np.int32)
        self.text = np.full(places, -1, np.int32), np.zeros((places, chains), np.int32), heads
        self.size = _MARGIN
        self.add(kept)

    def add(self, ids: Ids) -> None:
        """Add ids without scoring them."""
        if (unneeded := len(ids) - REACH - _MARGIN) > 0:
            dropped = self.dropped + len(self.ids) + unneeded
            self.cut(self.dropped)
            self.dropped, ids = dropped, ids[unneeded:]
        self.make_room(len(ids))
        self.text[0][self.size : self.size + len(ids)] = ids
        copy_kernel.chain_up(self.text, self.size, self.size + len(ids))
        self.size += len(ids)

    def shared_with(self, ids: Ids) -> int:
        """Return how long a start `ids` has in common with this, or 0 if that is too little."""
        ours, theirs = self.ids, ids[self.dropped : self.dropped + len(self.ids)]
        half = len(ours) // 2
        if len(theirs) <= half or theirs[half] != ours[half]:
            return 0
        if self.dropped and len(ids) - self.dropped < REACH + _MARGIN:
            return 0
        same = ours[: len(theirs)] == theirs
        shared = len(same) if same.all() else int(same.argmin())
        return self.dropped + shared if shared > half else 0

    def cut(self, length: int) -> None:
        """Keep only the stream's first ids."""
        size = _MARGIN + length - self.dropped
        copy_kernel.unchain(self.text, size, self.size)
        self.size = size


class Copies(BuiltInExpert):
    """Its columns weigh the places that match by at least so many ids, the longest match, and the
    places that are most alike despite changes. It learns nothing that outlasts a stream.
    """

    def __init__(self, _: object, context: ExpertContext) -> None:
        self.known, self._pasts = context.known, dict[int, Past]()

    def past(self, stream: int) -> Past:
        if stream not in self._pasts:
            self._pasts[stream] = Past()
        return self._pasts[stream]

    def score(self, batch: TokenBatch, learn: bool) -> Scores:
        probs = np.empty((len(batch.ids), COLUMNS))
        signals = np.empty((len(batch.ids), SIGNALS), np.float32)
        for stream, at in batch.runs():
            (past := self.past(stream)).make_room(len(ids := batch.ids[at].copy()))
            copy_kernel.read(past.text, past.size, ids, self.known, probs[at], signals[at])
            past.size += len(ids)
        return Scores(probs, signals)

    def overhear(self, batch: TokenBatch) -> None:
        pass

    def predict(self, stream: int) -> Scores:
        past, signals = self._pasts.get(stream) or Past(), np.empty(SIGNALS, np.float32)
        followers, shares = np.empty(MOST_FOUND, np.int32), np.empty((MOST_FOUND, COLUMNS))
        found = copy_kernel.look(past.text, past.size, followers, shares, signals)
        probs = np.full((self.known, COLUMNS), SPREAD[min(found, 1)] / self.known)
        probs[followers[:found]] += shares[:found]
        return Scores(probs, signals[None])

    def copy_stream(self, source: int, target: int) -> None:
        self._pasts[target] = deepcopy(self._pasts.get(source) or Past())

    def close_stream(self, stream: int) -> None:
        self._pasts.pop(stream, None)

    def forget(self, request: Forget) -> None:
        pass

    def save(self) -> Tree:
        return {"streams": [[n, past.ids.copy()] for n, past in self._pasts.items() if n >= 0]}

    def load(self, tree: Tree) -> None:
        for stream, ids in tree["streams"]:
            self.past(stream).add(ids)
