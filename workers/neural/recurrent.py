"""The base of the models whose gated state learns through time.

The gradient goes back along the rows of a batch that follow on from each other. A token's *trace*
is all that this needs: the state after it, the same before it, and three gates for each unit.
"""

from abc import ABC, abstractmethod

import numpy as np

from foreword.workers.devices.base import Array, Device, Running
from foreword.workers.neural.base import Batch, Mask, times
from foreword.workers.neural.rbm import Rbm
from foreword.workers.neural.settings import SPAN, WARM_UP, RbmSettings

FORGET_BIASES = (-1, 3)
"""The range of the forget gates' first biases, so that memories last about 1 to 20 tokens."""


class Recurrent(Rbm, ABC):
    """An RBM that reads a gated state.

    A token's inputs are its context words' features, its trace, and whatever else the state read.
    """

    span = SPAN

    def __init__(self, device: Device, rng: np.random.Generator, settings: RbmSettings) -> None:
        super().__init__(device, rng, settings, temporal=True)
        self.reach = self.window + WARM_UP
        self._read_width = self._context_width + self._state_width

    @abstractmethod
    def _words(self, context: Array) -> Array:
        """Return the word vectors that the state reads, the context words' features first."""

    @abstractmethod
    def _scan(self, words: Array, runs: Running) -> Array:
        """Advance the states over `words`, and return each row's trace."""

    @abstractmethod
    def _go_back(
        self, grads: dict[str, Array], batch: Batch, white: Array, d_context: Array, d_state: Array
    ) -> None:
        """Complete `grads`, given the gradients of the context's features and of the state."""

    def start(self) -> Array:
        return self.device.xp.zeros(2 * self._state_width, np.float32)

    def _inputs(self, words: Array, runs: Running) -> Array:
        context, others = words[:, : self._context_width], words[:, self._context_width :]
        return self.device.xp.concatenate([context, self._scan(words, runs), others], axis=1)

    def _trace(self, inputs: Array) -> Array:
        return inputs[:, self._context_width : self._context_width + 7 * self._state_width]

    def advance(self, runs: Running, context: Array, slots: Array) -> Array:
        return self._inputs(self._words(context), runs)

    def recall(self, context: Array, mask: Mask | None = None) -> Array:
        """Rebuild earlier tokens' inputs. States start at rest a few tokens before each `SPAN`."""
        firsts = context[::SPAN]
        earlier = [firsts[:, back : back + self.window] for back in range(WARM_UP, 0, -1)]
        warming = self.device.xp.concatenate(earlier, axis=1).reshape(-1, self.window)
        states = self.device.xp.zeros((len(firsts), 2 * self._state_width), np.float32)
        self._scan(self._words(warming), _in_turn(states, WARM_UP, len(warming)))
        words = self._words(context[:, : self.window])
        return self._inputs(times(words, mask and mask(words)), _in_turn(states, SPAN, len(words)))

    def _query(self, inputs: Array) -> Array:
        return super()._query(inputs[:, : self._read_width])

    def _split(self, inputs: Array) -> tuple[Array, Array]:
        return super()._split(inputs[:, : self._read_width])

    def gradients(self, batch: Batch) -> dict[str, Array]:
        inputs, kept = batch.inputs, None
        if batch.mask:
            context, state = self._split(inputs)
            kept = batch.mask(state)
            inputs = self.device.xp.concatenate([context, state * kept], axis=1)
        grads, white, d_inputs = self._contrast(batch, inputs)
        d_context, d_state = self._split(d_inputs)
        self._go_back(grads, batch, white, d_context, times(d_state, kept))
        return grads

    def _undropped(self, batch: Batch, words: Array, slopes: Array) -> Array:
        """Return the gradient of word vectors, without the features that `recall` dropped."""
        return slopes * (self.device.xp.abs(words) > 0) if batch.mask else slopes


def _in_turn(states: Array, length: int, tokens: int) -> Running:
    numbers = np.arange(len(states) + 1, dtype=np.int32)
    return Running(states, numbers[:-1], np.minimum(numbers * length, tokens))
