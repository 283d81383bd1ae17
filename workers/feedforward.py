"""What the FOFE net and the log-bilinear model share: layers, a word table, and three objectives.

Inputs are weighted sums of the context words' embeddings. ReLU layers, if any, turn them into a
query, and a word's logit is the query's product with that word's vector.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from foreword.workers.device import Array, Device
from foreword.workers.model import Batch, Weights, gather_sum, sigmoid
from foreword.workers.recipes import FofeSettings, LblSettings


class FeedForward:
    def __init__(
        self,
        device: Device,
        rng: np.random.Generator,
        settings: FofeSettings | LblSettings,
        shares: NDArray[np.float64],
        hidden: list[int],
        tied: bool,
    ) -> None:
        """`shares[k, j]` is the weight, in part k of the inputs, of the word j + 1 places back."""
        self.device, self.settings, self.window = device, settings, settings.window
        self.reach, self.exact = settings.window, settings.objective == "softmax"
        self._shares = device.upload(shares.astype(np.float32))
        slots, width = settings.slots, settings.width
        table = partial(Weights, device, rate=settings.table_rate)
        layer = partial(Weights, device, rate=settings.layer_rate)
        self.tables = {
            "embedding": table(rng.normal(0, 0.01, (slots, width))),
            "bias": table(rng.normal(0, 0, (slots, 1))),
        }
        self.layers: dict[str, Weights] = {}
        self._hidden = ["hidden" + str(i or "") for i in range(len(hidden))]
        inputs = len(shares) * width
        for name, units in zip(self._hidden, hidden, strict=True):
            self.layers[name] = layer(rng.normal(0, inputs**-0.5, (inputs, units)))
            self.layers[f"{name}_bias"] = layer(rng.normal(0, 0, (1, units)))
            inputs = units
        self._words = "embedding" if tied else "words"
        if tied:
            self.layers["output"] = layer(rng.normal(0, inputs**-0.5, (inputs, width)))
        else:
            self.tables["words"] = table(rng.normal(0, 0.01, (slots, inputs)))
        if settings.objective == "nce-context":
            self.layers["normaliser"] = layer(np.zeros((1, inputs)))

    def recall(self, context: Array) -> Array:
        return (self._shares @ self.tables["embedding"].values[context]).reshape(len(context), -1)

    def _layer(self, name: str, inputs: Array) -> Array:
        sums = self.device.product(inputs, self.layers[name].values)
        return self.device.xp.maximum(sums + self.layers[f"{name}_bias"].values, 0)

    def _query(self, top: Array) -> Array:
        return (
            self.device.product(top, self.layers["output"].values)
            if "output" in self.layers
            else top
        )

    def logits(self, inputs: Array, size: int) -> Array:
        for name in self._hidden:
            inputs = self._layer(name, inputs)
        return self.device.dot_logits(self._query(inputs), self.tables[self._words].values[:size])

    def gradients(self, batch: Batch) -> dict[str, Array]:
        device, xp, tokens, layers = self.device, self.device.xp, len(batch.inputs), self.layers
        masks = [batch.mask(batch.inputs)]
        levels = [batch.inputs * masks[0]]
        for name in self._hidden:
            units = self._layer(name, levels[-1])
            masks.append(batch.mask(units) * (units > 0))
            levels.append(units * masks[-1])
        top, query = levels[-1], self._query(levels[-1])

        slots = batch.touched[batch.candidates]
        words = self.tables[self._words].values[slots]
        data, noise = words[:tokens], words[tokens:]
        offsets = self.tables["bias"].values[slots] + batch.offsets[:, None]
        of_data = (query * data).sum(axis=1, keepdims=True) + offsets[:tokens]
        of_noise = query @ noise.T + offsets[tokens:].T
        if "normaliser" in layers:
            log_total = top @ layers["normaliser"].values.T
            of_data, of_noise = of_data - log_total, of_noise - log_total
        d_data, d_noise = (_softmax if self.exact else _nce)(xp, of_data, of_noise)

        size, slopes = len(batch.touched), {}
        d_bias = xp.concatenate([d_data, d_noise.sum(axis=0)[:, None]])
        slopes["bias"] = gather_sum(device, size, batch.candidates, d_bias)
        d_words = xp.concatenate([d_data * query, d_noise.T @ query])
        slopes[self._words] = gather_sum(device, size, batch.candidates, d_words)
        d_level = d_data * data + d_noise @ noise
        if "output" in layers:
            slopes["output"], d_level = top.T @ d_level, d_level @ layers["output"].values.T
        if "normaliser" in layers:
            d_total = -(d_data + d_noise.sum(axis=1, keepdims=True))
            slopes["normaliser"] = d_total.T @ top
            d_level = d_level + d_total * layers["normaliser"].values
        for i, name in reversed(list(enumerate(self._hidden))):
            d_sums = d_level * masks[i + 1]
            slopes[name] = levels[i].T @ d_sums
            slopes[f"{name}_bias"] = d_sums.sum(axis=0, keepdims=True)
            d_level = d_sums @ layers[name].values.T
        if "embedding" not in slopes:
            slopes["embedding"] = xp.zeros((size, self.settings.width), np.float32)
        d_inputs = (d_level * masks[0]).reshape(tokens, len(self._shares), -1)
        device.spread(slopes["embedding"], batch.context, self._shares, d_inputs)
        return slopes

    def refresh(self, size: int, touched: Array) -> None:
        """Nothing is derived from the weights."""


def _nce(xp: Array, of_data: Array, of_noise: Array) -> tuple[Array, Array]:
    """The slopes of the loss of telling each token from all the noise words."""
    return sigmoid(xp, of_data) - 1, sigmoid(xp, of_noise)


def _softmax(xp: Array, of_data: Array, of_all: Array) -> tuple[Array, Array]:
    """The slopes of minus the log likelihood."""
    odds = xp.exp(xp.maximum(of_all - of_all.max(axis=1, keepdims=True), -30))
    return xp.full(of_data.shape, -1, np.float32), odds / odds.sum(axis=1, keepdims=True)
