"""Scoring and learning with arrays whose shapes stay the same, for a device to record.

So a piece of a batch is padded to a whole one, and a step goes over every slot and every row of
the tables, used or not. That suits a GPU, where a launch costs more than such work.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from foreword.protocol.messages import Floats, Ids
from foreword.workers.devices.base import Array, Device
from foreword.workers.neural import context_cache
from foreword.workers.neural.base import Batch
from foreword.workers.neural.dense_split import UNUSED, DenseSplit
from foreword.workers.neural.net import Net
from foreword.workers.stream_table import RowRuns


class Kept:
    """A row for each token of a batch, kept on the device until the last piece has come."""

    def __init__(self, device: Device, batch: int, width: int = 0) -> None:
        """Without a `width`, it takes that of the first rows, which no recorded step may write."""
        self._xp, self._batch = device.xp, batch
        self.rows: Array = self._xp.zeros((2 * batch, width), np.float32)

    def write(self, places: Array | slice, rows: Array) -> Array:
        """Return the batch's rows. A piece's padding may run past them, by up to a batch."""
        if not self.rows.size:
            self.rows = self._xp.zeros((2 * self._batch, rows.shape[1]), np.float32)
        self.rows[places] = rows
        return self.rows[: self._batch]

    def load(self, pieces: Sequence[Array]) -> None:
        """Start with these rows, and zeros after them."""
        self.rows[...] = 0
        if pieces:
            self.write(slice(0, sum(map(len, pieces))), self._xp.concatenate(pieces))


class WholeStep:
    """The steps that are recorded, `read` and `train`, and what the host gives each launch."""

    def __init__(self, net: Net) -> None:
        self._net, self._device, self._model = net, net.device, net.model
        self._batch, self._slots = net.schedule.batch, net.model.settings.slots
        self.split = DenseSplit(net.device, net.split, self._slots)
        widths = [0, *(each.inputs + 1 for each in self.split.levels)]
        self.kept = [Kept(net.device, self._batch, width) for width in widths]
        """The waiting tokens' inputs, and then each gate's lesson."""
        self._rows = net.device.xp.arange(len(net.model.tables["bias"].values), dtype=np.int32)
        self._runs = RowRuns(np.zeros(self._batch, np.int32), np.zeros(self._batch + 1, np.int32))

    def give_piece(self, runs: RowRuns, grams: Ids, waiting: int) -> None:
        """Set the tokens for `read`, which come after `waiting` others. Advances the echoes."""
        tokens, (rows, edges) = len(grams), self._runs
        filled = np.flatnonzero(runs.edges[1:] > runs.edges[:-1])
        count = len(filled)
        rows[:count], edges[:count] = runs.rows[filled], runs.edges[filled]
        rows[count:], edges[count:] = rows[count - 1], tokens
        padded = np.zeros((self._batch, grams.shape[1]), np.int32)
        padded[:tokens] = grams
        self._piece = [padded, np.arange(waiting, waiting + self._batch, dtype=np.int32)]
        if self._net.schedule.echo:
            own = RowRuns(rows[:count], edges[: count + 1])
            places, history = self._net.states.hear(own, grams[:, 0].copy())
            self._heard = [np.append(places, places[:1].repeat(self._batch - tokens)), history]

    def give_batch(self, grams: Ids, pace: float, context: Ids | None = None) -> None:
        """Set the tokens to learn. `train` also needs the `context` from which to recall them."""
        self._grams, self._context, self._pace = grams, context, np.array([pace], np.float32)

    def read(self, whole: bool, learn: bool) -> Array:
        """Return a piece's summary. Keep it unless it is the `whole` batch, and `learn` that."""
        net, device = self._net, self._device
        grams, places = device.on_host(lambda: self._piece)
        inputs = self._model.advance(net.states.running(self._runs), grams[:, 1:], grams[:, 0])
        summary, logits, lessons = self._score(inputs, grams[:, 0])
        if echo := net.schedule.echo:
            heard, history = device.on_host(lambda: self._heard, self._batch * (1 + echo))
            recent = history, heard, net.fading, context_cache.POWER
            echoes = device.echoes(logits, self._bias(), summary[:, 3], *recent)
            summary = device.xp.concatenate([summary, echoes], axis=1)
        if not whole:
            each = zip(self.kept, [inputs, *lessons], strict=True)
            inputs, *lessons = (kept.write(places, rows) for kept, rows in each)
        if learn:
            self._learn(inputs, lessons)
        return summary

    def train(self, dropout: float, gate: bool) -> None:
        """Do as `Steps.train`."""
        model, on_host = self._model, self._device.on_host
        context, slots, pace = on_host(lambda: [self._context, self._grams[:, 0], self._pace])
        if gate:
            model.refresh(self._slots, None)
            self.split.learn(self._score(model.recall(context), slots)[2], pace)
        self._descend(model.recall(context, self._net.trainer.mask(dropout)), pace, dropout)
        self._net.trainer.update_whiteners()

    def _bias(self) -> Array:
        return self._model.tables["bias"].values[: self._slots, 0]

    def _score(self, inputs: Array, slots: Array) -> tuple[Array, Array, list[Array]]:
        """Return the tokens' summary, their logits, and each gate's lesson."""
        query, (prior,) = self._model.query(inputs), self._device.on_host(self._prior)
        logits = self._model.logits_of(query, slice(0, self._slots))
        summary, lessons = self.split.score(query, logits, self._bias() + prior, slots)
        return summary, logits, lessons

    def _learn(self, inputs: Array, lessons: Sequence[Array]) -> None:
        net, on_host, dropout = self._net, self._device.on_host, self._net.schedule.dropout
        (pace,) = on_host(lambda: [self._pace])
        self._descend(inputs, pace, dropout)
        for _ in range(net.schedule.rehearsals):
            (context,) = on_host(self._sample)
            self._descend(self._model.recall(context, net.trainer.mask(dropout)), pace, dropout)
        net.trainer.update_whiteners()
        net.decay()
        self.split.learn(lessons, pace)
        for sources in on_host(self._promote):
            net.move_rows(sources, self._rows)
        self._model.refresh(self._slots, None)

    def _descend(self, inputs: Array, pace: Array, dropout: float) -> None:
        trainer, words = self._net.trainer, self._device.on_host(self._words)
        context, candidates, offsets = words
        draws = trainer.mask(dropout), trainer.uniform
        trainer.descend(Batch(inputs, self._rows, context, candidates, offsets, *draws), pace)

    # The rest is the host's work before each launch.

    def _prior(self) -> list[Floats]:
        logs, prior = self._net.prior.logs, np.full(self._slots, UNUSED, np.float32)
        prior[: len(logs)] = logs
        return [prior]

    def _words(self) -> list[Any]:
        """Return the contexts, candidates and offsets of the tokens to learn."""
        candidates, offsets = self._net.trainer.candidates(self._grams[:, 0])
        if self._model.exact:  # Padding repeats slots that are in use, to leave the others alone.
            used = len(self._net.prior.logs)
            spare = np.arange(self._slots - used, dtype=np.int32) % used
            candidates = np.append(candidates, spare)
            offsets = np.append(offsets, np.full(len(spare), UNUSED))
        return [self._grams[:, 1:], candidates, offsets.astype(np.float32)]

    def _sample(self) -> list[Ids]:
        """Draw the next tokens to learn from the past. Return the context to recall them from."""
        self._grams, context = self._net.earlier(*self._net.sample())
        return [context]

    def _promote(self) -> list[Ids]:
        """Promote words. If slots can change places, return the row that moves to each row."""
        moves = self._net.promote()
        if not self.split.levels:
            return []
        order = np.arange(len(self._rows), dtype=np.int32)
        for sources, targets in moves:
            order[targets] = order[sources]
        return [order]
