"""The temporal factored RBM (Mnih and Hinton 2007), which learns by contrastive divergence (CD).

With the binary hidden units summed out,

    P(w | past) is proportional to exp(bias[w]) * prod_j (1 + exp(a[j] + B[w, j]))

where B = features @ word, and a is linear in the context words' features and in the last hidden
state. That state is filtered: sigmoid(a + B[w]) for the word w that came.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from foreword.workers.device import Array, Device
from foreword.workers.expert import Runs
from foreword.workers.model import Batch, Weights, gather_sum, sigmoid

LIMIT = 5.0
"""B is clipped to this, which the scoring kernel relies on."""


@dataclass(frozen=True)
class TfrbmSettings:
    slots: int = 10240
    width: int = 100
    hidden: int = 128
    window: int = 2
    """Words of context."""
    rest: float = -2.0
    """Where hidden biases start. The last state is centred on its sigmoid."""
    table_rate: float = 0.15
    layer_rate: float = 0.03
    period: int = 8
    """Batches between changes to `word`, each of which means computing B anew for every word."""


class Tfrbm:
    def __init__(self, device: Device, rng: np.random.Generator, settings: TfrbmSettings) -> None:
        self.device, self.settings, self.window = device, settings, settings.window
        slots, width, hidden = settings.slots, settings.width, settings.hidden
        self._centre = float(sigmoid(np, settings.rest))
        self._shares = device.upload(np.eye(self.window, dtype=np.float32))

        table = partial(Weights, device, rate=settings.table_rate)
        layer = partial(Weights, device, rate=settings.layer_rate)
        self.tables = {
            "features": table(rng.normal(0, 0.1, (slots, width))),
            "bias": table(rng.normal(0, 0, (slots, 1))),
        }
        self.layers = {
            "context": layer(rng.normal(0, width**-0.5, (self.window * width, hidden))),
            "word": layer(rng.normal(0, width**-0.5, (width, hidden)), period=settings.period),
            "link": layer(rng.normal(0, 0, (hidden, hidden))),
            "hidden_bias": layer(rng.normal(settings.rest, 0, (1, hidden))),
        }
        self._gain = device.xp.zeros((slots, hidden), np.float32)  # exp(B) - 1
        self._valid = self._version = 0

    def start(self) -> Array:
        return self.device.xp.full(self._gain.shape[1], self._centre, np.float32)

    def _drive(self, context: Array) -> Array:
        """The hidden units' input from the context words' features."""
        layers = self.layers
        return self.device.product(context, layers["context"].values) + layers["hidden_bias"].values

    def _word_input(self, features: Array) -> Array:
        inputs = self.device.product(features, self.layers["word"].values)
        return self.device.xp.clip(inputs, -LIMIT, LIMIT)

    def _split(self, inputs: Array) -> tuple[Array, Array]:
        """The context words' features, and the centred last state."""
        hidden = self._gain.shape[1]
        return inputs[:, :-hidden], inputs[:, -hidden:]

    def _context_input(self, inputs: Array) -> Array:
        context, before = self._split(inputs)
        return self._drive(context) + self.device.product(before, self.layers["link"].values)

    def advance(self, runs: Runs[Array], context: Array, slots: Array) -> Array:
        features, link = self.tables["features"].values, self.layers["link"].values
        context = features[context].reshape(len(slots), self.window * features.shape[1])
        drive = self._drive(context) + self._word_input(features[slots])
        drive, xp = drive - self._centre * link.sum(axis=0), self.device.xp
        before = [self.device.rbm_filter(drive[part], link, state) for state, part in runs]
        return xp.concatenate([context, xp.concatenate(before) - self._centre], axis=1)

    def logits(self, inputs: Array, size: int) -> Array:
        on = sigmoid(self.device.xp, self._context_input(inputs))
        return self.device.rbm_logits(on, self._gain[:size])

    def gradients(self, batch: Batch) -> dict[str, Array]:
        """The reconstruction's statistics less the data's, with the past held fixed.

        The chain starts at the token that came and takes one importance-resampling step: the token
        and the noise words are weighted by their probability under the model over that under the
        noise. The statistics are the expectation of that step, with the hidden units summed out.
        """
        device, xp, tokens = self.device, self.device.xp, len(batch.inputs)
        slots = batch.touched[batch.candidates]
        features = self.tables["features"].values[slots]
        offsets = self.tables["bias"].values[slots] + batch.offsets[:, None]
        word_input = self._word_input(features)
        gain = xp.exp(word_input) - 1
        on = sigmoid(xp, self._context_input(batch.inputs))

        lift = on * gain[:tokens]
        data = xp.log(1 + lift).sum(axis=1, keepdims=True) + offsets[:tokens]
        noise = device.rbm_logits(on, gain[tokens:]) + offsets[tokens:].T
        top = xp.maximum(data, noise.max(axis=1, keepdims=True))
        data, noise = xp.exp(data - top), xp.exp(xp.maximum(noise - top, -30))
        d_noise = noise / (data + noise.sum(axis=1, keepdims=True))
        d_data = -d_noise.sum(axis=1, keepdims=True)

        by_token, by_word = device.rbm_moments(on, gain[tokens:], d_noise)
        by_data = d_data * (on + lift) / (1 + lift)
        d_hidden = by_token + by_data
        d_word = xp.concatenate([by_data, by_word]) * (xp.abs(word_input) < LIMIT)
        d_bias = xp.concatenate([d_data, d_noise.sum(axis=0)[:, None]])
        d_context = (d_hidden @ self.layers["context"].values.T).reshape(tokens, self.window, -1)

        size, (context, before) = len(batch.touched), self._split(batch.inputs)
        d_features = gather_sum(
            device, size, batch.candidates, d_word @ self.layers["word"].values.T
        )
        device.spread(d_features, batch.context, self._shares, d_context)
        return {
            "features": d_features,
            "bias": gather_sum(device, size, batch.candidates, d_bias),
            "context": context.T @ d_hidden,
            "word": features.T @ d_word,
            "link": before.T @ d_hidden,
            "hidden_bias": d_hidden.sum(axis=0, keepdims=True),
        }

    def refresh(self, size: int, touched: Array) -> None:
        features, version = self.tables["features"].values, self.layers["word"].version
        valid = self._valid if version == self._version else 0
        step = self.device.rows_at_once
        for rows in touched, *(slice(i, min(i + step, size)) for i in range(valid, size, step)):
            self._gain[rows] = self.device.xp.exp(self._word_input(features[rows])) - 1
        self._valid, self._version = size, version
