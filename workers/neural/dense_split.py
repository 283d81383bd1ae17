"""A split softmax with fixed shapes, for a device to record: every part, for every token.

That saves no work, but it gives the CPU's scores and trains the same gates, so that a state is as
good on one device as on the other.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from foreword.protocol.messages import Floats
from foreword.workers.devices.base import Array, Device
from foreword.workers.neural.split_softmax import SplitSoftmax

UNUSED = -1e4
"""The log prior of slots that no word has yet."""


class DenseSplit:
    """Scores by the gates of a `split` over this many `slots`. Without one, it is one softmax.

    A gate's *lesson* has a row for each token: the gate's inputs, and then its error.
    """

    def __init__(self, device: Device, split: SplitSoftmax | None, slots: int) -> None:
        self._device = device
        self.levels = [each for each in (split.levels if split else ()) if each.head < slots]
        self._edges = [0, *(each.head for each in self.levels), slots]

    def score(
        self, query: Array, logits: Array, bias: Array, slots: Array
    ) -> tuple[Array, list[Array]]:
        """Return the tokens' summary, and each gate's lesson."""
        device, xp = self._device, self._device.xp
        if not self.levels:
            return device.softmax_summary(logits, bias, slots), []
        *heads, summary = (
            device.softmax_summary(logits[:, a:b], bias[a:b], xp.clip(slots, a, b - 1) - a)
            for a, b in pairwise(self._edges)
        )
        tails, lessons = device.on_host(self._tails), []
        for level, own, tail in reversed([*zip(self.levels, heads, tails, strict=True)]):
            of_tail, in_tail = summary[:, 0], slots >= level.head
            summary, log_tail, features = level.gated(query, own, tail[:1], tail[1:2])
            summary[:, 0] = xp.where(in_tail, of_tail + log_tail, summary[:, 0])
            errors = (xp.exp(log_tail) - in_tail) * (slots >= level.first) * tail[2:]
            lessons.append(xp.concatenate([features, errors[:, None]], axis=1))
        return summary, lessons[::-1]

    def _tails(self) -> list[Floats]:
        """Return each tail's log share and entropy in the prior, and whether it has any slots."""
        tails = [(e.log_share, e.entropy, 1) if e.edges else (UNUSED, 0, 0) for e in self.levels]
        return [*np.array(tails, np.float32)]

    def hand_over(self, lessons: Sequence[Array]) -> None:
        """Make lessons the gates' pending tokens, which they learn or save."""
        for level, lesson in zip(self.levels, lessons, strict=True):
            level.pending = [(lesson[:, :-1], lesson[:, -1])]

    def take_back(self) -> list[list[Array]]:
        """Take each gate's pending tokens from it, as the pieces of a lesson."""
        join, lessons = self._device.xp.concatenate, []
        for level in self.levels:
            pending, level.pending = level.pending, []
            lessons.append([join([inputs, errors[:, None]], axis=1) for inputs, errors in pending])
        return lessons

    def learn(self, lessons: Sequence[Array], pace: Array) -> None:
        if self.levels:
            self.hand_over(lessons)
            self.levels[0].learn(pace)
