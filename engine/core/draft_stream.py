"""A `Stream` of ids that is quick enough to be asked between a large model's steps."""

from typing import Any

import numpy as np

from foreword.engine.core import draft_kernel
from foreword.engine.core.engine import Engine
from foreword.engine.core.stream import Stream
from foreword.engine.experts.copies import Copies
from foreword.protocol.messages import Ids, Probs

EXPERTS = "kn", "counts", "copies"


class DraftStream(Stream):
    """A temporary stream of an engine that has `EXPERTS` in this process, and nothing queued.

    What is added to its `past` can be copied from, but no other expert reads it.
    """

    __slots__ = ("_table", "past")

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        table, copies = engine.experts.table, engine.experts.local[-1]
        assert table is not None
        assert isinstance(copies, Copies)
        self._table, self.past = table, copies.past(self.number)

    def restart(self) -> None:
        """Have all but the `past` start afresh, as a new stream would."""
        self._table.close_stream(self.number)
        self._engine.mixer.states.close(self.number)

    def learn(self, ids: Ids) -> None:
        """Do as `read` with `Keep.ALL`, but at once, and without keeping the scores."""
        table, mixer, past, streams = self._table, self._engine.mixer, self.past, [self.number]
        if not table.states.has(self.number):
            table.states.rows(streams)
            mixer.states.rows(streams)
        past.make_room(len(ids))
        self._engine.encoder.learnt += len(ids)
        while len(ids):
            count = table.room_for(ids)
            own = table.history(self.number), past.text, past.size
            rest: Any = *own, mixer.arrays(), mixer.states.row(self.number), ids[:count]
            # A table whose rows are still held at its next change copies them.
            draft_kernel.learn(*table.learning(), *rest)
            ids, past.size = ids[count:], past.size + count

    def draft(self, most: int, least: float) -> tuple[Ids, Probs]:
        """Return up to `most` ids, each the likeliest after those before it, and for each the
        chance that it and they will come. None has a chance below `least`. The stream stays put.
        """
        engine, table, past = self._engine, self._table, self.past
        past.make_room(most)
        *net, previous, credits = engine.mixer.arrays()
        row = engine.mixer.states.row(self.number)
        mixer = *net, previous[row : row + 1].copy(), credits[row : row + 1]
        arrays = table.arrays(table.history(self.number).copy()), past.text, past.size, mixer
        ids, chances = np.empty(most, np.int32), np.empty(most)
        count = draft_kernel.draft(*arrays, engine.mixer.edges, engine.zeros(), least, ids, chances)
        return ids[:count], chances[:count]
