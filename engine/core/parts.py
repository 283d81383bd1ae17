"""Merged models: each of several whole models, frozen, is an expert of one mixture."""

import threading
from collections.abc import Mapping, Sequence

import numpy as np

from foreword.engine.alphabets.vocabulary import Vocabulary
from foreword.engine.config.settings import Settings
from foreword.engine.core.batcher import Keep
from foreword.engine.core.checkpoint import learner_from, restored, snapshot_of
from foreword.engine.core.learner import Learner
from foreword.engine.core.stream import Stream
from foreword.protocol.errors import InputError
from foreword.protocol.expert import BuiltInExpert, ExpertContext, TokenBatch
from foreword.protocol.lines import Masks
from foreword.protocol.messages import (
    BREAK,
    LINE_END,
    UNKNOWN,
    Close,
    Copy,
    Forget,
    Ids,
    Probs,
    Scores,
)
from foreword.protocol.trees import Tree
from foreword.workers.unigram import Unigram


def merged(settings: Settings, parts: Mapping[str, Learner]) -> Learner:
    """Return a new model with these parts, by their names as experts. It knows all their words."""
    every = (word for each in parts.values() for word in each.engine.vocabulary.words)
    words = [*dict.fromkeys(every)][LINE_END + 1 :]
    known, prebuilt = Vocabulary(given=words).words, dict[str, Tree]()
    for name, part in parts.items():
        if part.engine.experts.reading_text:
            raise InputError("a model with an expert that reads text cannot be merged")
        if part.engine.settings.pretokenized != settings.pretokenized:
            raise InputError("all models to merge must be --pretokenized, as ARPA is, or none")
        own_ids = part.engine.vocabulary.ids(known)
        prebuilt[name] = {"model": snapshot_of(part), "ids": own_ids, "tail": None}
    learner = learner_from(settings, None, given=(words, prebuilt))
    learner.masks = Masks.union(*(part.masks.sources for part in parts.values()))
    return learner


class Part(BuiltInExpert):
    """A model that learns no more. Words that it lacks divide its unknown word by their counts."""

    def __init__(self, saved: Tree | None, context: ExpertContext) -> None:
        if not saved:
            raise InputError("the experts 'part1' and so on come only from 'foreword merge'")
        self._learner = restored(saved["model"])
        self._engine, self._ids = self._learner.engine, saved["ids"]
        self._lock = threading.Lock()  # A server predicts while another thread saves.
        self._tail = Unigram(len(self._ids), excluded=self._ids != UNKNOWN)
        self.order = self._engine.experts.order

    def _own(self, ids: Ids) -> Ids:
        own: Ids = np.where(ids < len(self._ids), self._ids.take(ids, mode="clip"), UNKNOWN)
        own[ids == BREAK] = BREAK
        return own

    def _read(self, number: int, ids: Ids) -> Probs:
        stream, names = Stream(self._engine, number), self._engine.vocabulary.words
        probs = [np.empty(0)]
        for run in filter(len, np.split(own := self._own(ids), np.flatnonzero(own == BREAK))):
            if run[0] == BREAK:
                probs.append(stream.interrupt().result().mixture)
            if words := [names[each] for each in run[run != BREAK].tolist()]:
                probs.append(np.exp(stream.read(words, Keep.CONTEXT, spelt=False).result().mixture))
        return np.concatenate(probs)

    def score(self, batch: TokenBatch, learn: bool) -> Scores:
        runs = np.split(batch.ids, np.cumsum(batch.lengths))
        with self._lock:
            probs = np.concatenate([[], *map(self._read, batch.streams.tolist(), runs)])
        probs *= self._tail.read(batch.ids, learn)[0]
        return Scores(probs[:, None], np.empty((len(probs), 0), np.float32))

    def predict(self, stream: int) -> Scores:
        with self._lock:
            forecast = Stream(self._engine, stream).predict(None).result()
        assert forecast
        own = self._own(np.arange(self._tail.words, dtype=np.int32))
        probs = forecast.probs[own] * self._tail.predict()
        return Scores(probs[:, None], np.empty((1, 0), np.float32))

    def matches(self, ids: Ids) -> Sequence[int]:
        return self._engine.experts.matches(self._own(ids))

    def copy_stream(self, source: int, target: int) -> None:
        with self._lock:
            self._engine.change(Copy(source, target))

    def close_stream(self, stream: int) -> None:
        with self._lock:
            self._engine.change(Close(stream))

    def forget(self, request: Forget) -> None:
        self._tail.forget(request)

    def save(self) -> Tree:
        with self._lock:
            return {
                "model": snapshot_of(self._learner),
                "ids": self._ids,
                "tail": self._tail.save(),
            }

    def load(self, tree: Tree) -> None:
        """Restore the counts. The model itself must go to the constructor."""
        if tree["tail"]:
            self._tail.load(tree["tail"])
