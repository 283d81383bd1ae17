"""What a neural expert remembers of each stream, and moving that on through a batch."""

import numba
import numpy as np

from foreword.protocol.messages import Ids
from foreword.protocol.trees import Tree
from foreword.workers.compiling import CACHE
from foreword.workers.devices.base import Running
from foreword.workers.neural.base import Model
from foreword.workers.neural.context_cache import NOTHING
from foreword.workers.neural.rehearsal import NOWHERE
from foreword.workers.neural.shortlist import ESCAPE
from foreword.workers.stream_table import Column, RowRuns, StreamTable


class NeuralStates(StreamTable):
    """The streams of one model, with echoes of `echo` tokens."""

    def __init__(self, model: Model, echo: int) -> None:
        self._device = device = model.device
        self._running = Column(model.start(), device.xp, device.upload)
        self._recent = Column(np.full(model.window, ESCAPE, np.int32))
        self._tags = Column(np.zeros(model.tags.reach if model.tags else 0, np.int32))
        self.echoes = Column(np.full(echo, NOTHING, np.int32))
        """The slots in the cache of each stream's recent words, oldest first."""
        self.places = Column(np.array([NOWHERE], np.int64))
        """Each stream's last token's number in the `RehearsalBuffer`."""
        super().__init__(self._running, self._recent, self._tags, self.echoes, self.places)

    def running(self, runs: RowRuns) -> Running:
        return Running(self._running.values, *runs)

    def grams(self, runs: RowRuns, slots: Ids) -> Ids:
        """Return each slot followed by those before it, latest first, and move the streams on."""
        return _grams(*self._recent.slide(runs, slots), self._recent.values.shape[1])

    def tag_grams(self, runs: RowRuns, tags: Ids) -> Ids:
        """Return each tag followed by those before it, latest first, and move the streams on."""
        return _grams(*self._tags.slide(runs, tags), self._tags.values.shape[1])

    def hear(self, runs: RowRuns, slots: Ids) -> tuple[Ids, Ids]:
        """Advance the echoes. Return each token's place among each run's echo and slots."""
        return self.echoes.slide(runs, slots)

    def vacate(self, slots: Ids) -> None:
        """Take these slots out of every echo."""
        self.echoes.values[np.isin(self.echoes.values, slots, kind="table")] = NOTHING

    def save(self) -> Tree:
        streams, rows = self.stored()
        return {
            "streams": streams,
            "running": self._running.save(rows, self._device.download),
            "recent": self._recent.save(rows),
            "places": self.places.values[rows, 0].tolist(),
            "tags": self._tags.save(rows),
            "echoes": self.echoes.save(rows),
        }

    def load(self, tree: Tree) -> None:
        rows = self.rows(tree["streams"])
        parts = {"running": self._running, "recent": self._recent}
        for name, column in (parts | {"tags": self._tags, "echoes": self.echoes}).items():
            column.load(rows, tree[name])
        self.places.values[rows, 0] = tree["places"]


@numba.njit(cache=CACHE)
def _grams(places: Ids, history: Ids, window: int) -> Ids:
    grams = np.empty((len(places), 1 + window), np.int32)
    for t in range(len(places)):
        gram, ids = grams[t], history[places[t] - window :]
        for back in range(1 + window):
            gram[back] = ids[np.uint32(window - back)]
    return grams
