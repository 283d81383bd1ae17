"""Scoring and learning one batch with arrays whose shapes stay the same, for a device to record.

So it goes over every slot and every row of the tables, used or not. That suits a GPU, where a
launch costs more than such work.
"""

from functools import partial

import numpy as np

from foreword.protocol.messages import Ids
from foreword.workers.devices.base import Array, Recorder, Running
from foreword.workers.neural import context_cache
from foreword.workers.neural.base import Batch, Model
from foreword.workers.neural.prior import Prior
from foreword.workers.neural.settings import Schedule
from foreword.workers.neural.train_step import TrainStep

_UNUSED = -1e4
"""The log prior of a slot that no word has yet."""


def is_whole(model: Model, schedule: Schedule) -> bool:
    """Say whether an expert's steps can be recorded: the same work, with only the noise random."""
    varied = schedule.head or schedule.rehearsals or schedule.dropout or model.exact
    settings = vars(model.settings)
    return not (varied or settings.get("gibbs") or settings.get("period", 1) > 1)


class WholeStep:
    """Scores and learns an expert's batches, each as one recorded launch on its device."""

    def __init__(
        self, model: Model, record: Recorder, trainer: TrainStep, prior: Prior, fading: Array
    ) -> None:
        self._model, self._record, self._trainer = model, record, trainer
        self._prior, self._fading = prior, fading
        self._rows = model.device.xp.arange(len(model.tables["bias"].values), dtype=np.int32)

    def run(self, runs: Running, grams: Ids, places: Ids, history: Ids, pace: float) -> Array:
        """Score the first slot of each row of `grams`, and learn it. Return `softmax_summary`.

        With a cache of recent words, the results of `echoes` on `history` and `places` follow.
        """
        candidates, offsets = self._trainer.candidates(grams[:, 0])
        prior = np.full(self._model.settings.slots, _UNUSED, np.float32)
        prior[: len(self._prior.logs)] = self._prior.logs
        streams = 1 << (len(runs.rows) - 1).bit_length()  # Rounded up, so that there are few forms.
        heard = np.empty(len(grams) + streams * len(self._fading), np.int32)
        heard[: len(history)] = history
        form = pace, *(each.sampling for each in self._model.whiteners.values())
        arrays = grams, candidates, offsets.astype(np.float32), prior, places, heard
        summary = self._record(partial(self._step, pace), form, runs, streams, arrays)
        self._trainer.finish()
        return summary

    def _step(self, pace: float, runs: Running, *arrays: Array) -> Array:
        grams, candidates, offsets, prior, places, history = arrays
        model, device = self._model, self._model.device
        inputs = model.advance(runs, grams[:, 1:], grams[:, 0])
        logits = model.logits_of(model.query(inputs), slice(0, len(prior)))
        bias = model.tables["bias"].values[: len(prior), 0]
        summary = device.softmax_summary(logits, bias + prior, grams[:, 0])
        if len(self._fading):
            recent = history, places, self._fading, context_cache.POWER
            echoes = device.echoes(logits, bias, summary[:, 3], *recent)
            summary = device.xp.concatenate([summary, echoes], axis=1)
        self._trainer.descend(Batch(inputs, self._rows, grams[:, 1:], candidates, offsets), pace)
        model.refresh(len(prior), None)
        return summary
