"""The factored RBM and its temporal form (Mnih and Hinton 2007), with contrastive divergence.

With the binary hidden units summed out,

    P(w | past) is proportional to exp(bias[w]) * prod_j (1 + exp(a[j] + B[w, j]))

where B = features @ word, and a is linear in the context words' features and, if temporal, in
the last hidden state. That state is filtered: sigmoid(a + B[w]) for the word w that came.

If `centred`, each word's product is divided by what it would be with a = `rest`. That is a part of
bias[w] which follows B, so the hidden units are left to say only how this context differs. Without
it, a step in B moves a word's score in all contexts at once, the more so the wider the layer.

Direct connections add a log-bilinear term: the word's features times a linear function of the same
inputs as a's. A topic is one more context word: a fading sum of earlier words' features.
"""

from functools import partial

import numpy as np

from foreword.workers.devices.base import Array, Device, Loss, Running
from foreword.workers.neural.base import Batch, Mask, Weights, gather_sum, sigmoid, times
from foreword.workers.neural.context_words import ContextWords
from foreword.workers.neural.pos_features import TagFeatures
from foreword.workers.neural.settings import RECALL, RbmSettings
from foreword.workers.neural.whitening import Whitener

LIMIT = 5.0
"""The bound on a word's input to a hidden unit, B. The scoring kernel relies on it."""
CENTRED_START = 2.0
"""How much larger a centred model's word-to-hidden weights start, and its features smaller."""


class Rbm:
    """The `frbm` model or, if `temporal`, the `tfrbm`, which also reads its last hidden state."""

    tags: TagFeatures | None = None
    span = 1

    def __init__(
        self, device: Device, rng: np.random.Generator, settings: RbmSettings, temporal: bool
    ) -> None:
        self.device, self.settings, self.exact = device, settings, False
        slots, width, hidden = settings.slots, settings.width, settings.hidden
        self.window, self._temporal = settings.window + settings.topic, temporal
        self.reach = self.window + RECALL * temporal
        self._centre = float(sigmoid(np, settings.rest))
        shares = np.eye(settings.window, self.window)
        if settings.topic:
            fading = np.exp(-2.5 * np.linspace(0, 1, settings.topic))
            topic = np.pad(fading / np.linalg.norm(fading), (settings.window, 0))
            shares = np.vstack([shares, topic])
        self._shares = device.upload(shares.astype(np.float32))
        self._context_width = len(shares) * width
        self._state_width = settings.cells or hidden * temporal

        table = partial(Weights, device, rate=settings.table_rate)
        layer = partial(Weights, device, rate=settings.layer_rate)
        spread, scale = width**-0.5, CENTRED_START if settings.centred else 1
        self.tables = {
            "features": table(rng.normal(0, 0.1 / scale, (slots, width))),
            "bias": table(rng.normal(0, 0, (slots, 1))),
        }
        self._context = ContextWords(device, self.tables, "features", settings.context_rate)
        self.layers = {
            "context": layer(rng.normal(0, spread, (self._context_width, hidden))),
            "word": layer(rng.normal(0, spread * scale, (width, hidden)), period=settings.period),
            "hidden_bias": layer(rng.normal(settings.rest, 0, (1, hidden))),
        }
        if temporal:
            self.layers["link"] = layer(np.zeros((self._state_width, hidden)))
        if settings.direct:
            inputs = self._context_width + self._state_width
            rate = settings.direct_rate or settings.layer_rate / 6
            self.layers["direct"] = layer(np.zeros((inputs, width)), rate=rate)
        self._gain = device.xp.zeros((slots, hidden), np.float32)
        """Each word's `_gains`. A unit's factor in its score is 1 + `_excess` * gain."""
        self._valid_rows = self._version = 0
        self._last_query: tuple[Array, Array] | None = None
        """The last inputs that were scored, and their query, which learning need not repeat."""
        sizes = {"inputs": width, "state": settings.cells or hidden} if settings.whiten else {}
        self.whiteners = {name: Whitener(device, size) for name, size in sizes.items()}
        self.query_width = hidden + width * settings.direct

    def start(self) -> Array:
        return self.device.xp.full(self._gain.shape[1], self._centre, np.float32)

    def _drive(self, context: Array) -> Array:
        """Return the hidden units' input from the context words' features."""
        layers = self.layers
        return self.device.product(context, layers["context"].values) + layers["hidden_bias"].values

    def _word_input(self, features: Array) -> Array:
        inputs = self.device.product(features, self.layers["word"].values)
        return self.device.xp.clip(inputs, -LIMIT, LIMIT)

    def _gains(self, features: Array) -> Array:
        gain = self.device.xp.exp(self._word_input(features))
        gain -= 1
        if self.settings.centred:
            gain /= 1 + self._centre * gain
        return gain

    def _excess(self, on: Array) -> Array:
        return on - self._centre if self.settings.centred else on

    def _split(self, inputs: Array) -> tuple[Array, Array]:
        """Split the inputs into the context words' features and the centred last state."""
        return inputs[:, : self._context_width], inputs[:, self._context_width :]

    def _context_input(self, inputs: Array) -> Array:
        context, before = self._split(inputs)
        if not self._temporal:
            return self._drive(context)
        return self._drive(context) + self.device.product(before, self.layers["link"].values)

    def _features(self, context: Array) -> Array:
        features = self._context.collect(context, self._shares)
        return features.reshape(len(context), self._context_width)

    def advance(self, runs: Running, context: Array, slots: Array) -> Array:
        context = self._features(context)
        if not self._temporal:
            return context
        features, link = self.tables["features"].values, self.layers["link"].values
        drive = self._drive(context) + self._word_input(features[slots])
        before = self.device.rbm_filter(drive - self._centre * link.sum(axis=0), link, runs)
        return self.device.xp.concatenate([context, before - self._centre], axis=1)

    def recall(self, context: Array, mask: Mask | None = None) -> Array:
        if not self._temporal:
            return self._features(context)
        xp, features = self.device.xp, self.tables["features"].values
        before = xp.zeros((len(context), self.settings.hidden), np.float32)
        for back in range(RECALL, 0, -1):
            words = self._features(context[:, back : back + self.window])
            inputs = xp.concatenate([words, before], axis=1)
            came = self._word_input(features[context[:, back - 1]])
            before = sigmoid(xp, self._context_input(inputs) + came) - self._centre
        return xp.concatenate([self._features(context[:, : self.window]), before], axis=1)

    def query(self, inputs: Array) -> Array:
        self._last_query = inputs, self._query(inputs)
        return self._last_query[1]

    def _query(self, inputs: Array) -> Array:
        """Return the hidden units' means given the context, and then any direct term's vector."""
        on = sigmoid(self.device.xp, self._context_input(inputs))
        if not (direct := self.layers.get("direct")):
            return on
        return self.device.xp.concatenate([on, self.device.product(inputs, direct.values)], axis=1)

    def logits_of(self, query: Array, rows: Array | slice) -> Array:
        device, hidden, direct = self.device, self.settings.hidden, None
        if "direct" in self.layers:
            direct = device.dot_logits(query[:, hidden:], self.tables["features"].values[rows])
        if not hidden:
            return direct
        return device.rbm_logits(self._excess(query[:, :hidden]), self._gain[rows], direct)

    def logits_of_one(self, query: Array, slots: int) -> Array:
        device, hidden = self.device, self.settings.hidden
        terms = []
        if hidden:
            terms.append(device.rbm_logits_of_one(self._excess(query[:hidden]), self._gain[:slots]))
        if "direct" in self.layers:
            features = self.tables["features"].values[:slots]
            terms.append(device.matmul(features, query[hidden:, None])[:, 0])
        return sum(terms[1:], terms[0])

    def gradients(self, batch: Batch) -> dict[str, Array]:
        mask = batch.mask(batch.inputs) if batch.mask else None
        grads, _, d_inputs = self._contrast(batch, times(batch.inputs, mask))
        d_context = self._split(times(d_inputs, mask))[0]
        self._context.add_gradients(grads, batch, self._shares, d_context)
        return grads

    def _contrast(self, batch: Batch, inputs: Array) -> tuple[dict[str, Array], Array, Array]:
        """Return the weights' gradients, the context's features, and the gradient of `inputs`.

        Gradients are the reconstruction's statistics less the data's. The features are whitened
        if the model whitens.

        The chain starts at the token that came and takes one importance-resampling step: the token
        and the noise words are weighted by their probability under the model over that under the
        noise. The statistics are the expectation of that step, with the hidden units summed out.

        The paper's Gibbs step draws the hidden units first, and weights the words given those.
        """
        device, xp, tokens = self.device, self.device.xp, len(batch.inputs)
        matmul = device.matmul
        slots = batch.touched[batch.candidates]
        features = self.tables["features"].values[slots]
        offsets = self.tables["bias"].values[slots] + batch.offsets[:, None]
        word_input = self._word_input(features)
        gain = xp.exp(word_input) - 1
        if self.settings.centred:
            at_rest = 1 + self._centre * gain
            offsets -= xp.log(at_rest).sum(axis=1, keepdims=True)
        direct = self.layers.get("direct")
        scored, self._last_query = self._last_query, None
        whole = scored[1] if scored and scored[0] is inputs else self._query(inputs)
        on, query = whole[:, : self.settings.hidden], whole[:, self.settings.hidden :]

        lift = on * gain[:tokens]
        posterior = (on + lift) / (1 + lift)
        if self.settings.gibbs:
            drawn = (batch.uniform(posterior) < posterior) * np.float32(1)
            data, noise = drawn * word_input[:tokens], matmul(drawn, word_input[tokens:].T)
        else:
            data, noise = xp.log(1 + lift), device.rbm_logits(on, gain[tokens:])
        data = data.sum(axis=1, keepdims=True)
        if direct:
            data = data + (query * features[:tokens]).sum(axis=1, keepdims=True)
            noise = noise + matmul(query, features[tokens:].T)
        d_data, d_noise = device.contrast(data, noise, offsets, Loss.SAMPLED)

        by_token, by_word = device.rbm_moments(on, gain[tokens:], d_noise)
        by_data = d_data * posterior
        d_hidden = by_token + by_data
        d_word = xp.concatenate([by_data, by_word])
        d_bias = xp.concatenate([d_data, d_noise.sum(axis=0)[:, None]])
        if self.settings.centred:
            d_word -= d_bias * (1 - (1 - self._centre) / at_rest)
        d_word *= xp.abs(word_input) < LIMIT
        size, (context, before), layers = len(batch.touched), self._split(inputs), self.layers
        if self.settings.whiten:
            context = self.whiteners["inputs"](context)
            before = self.whiteners["state"](before) if self._temporal else before
        grads = {
            "bias": gather_sum(device, size, batch.candidates, d_bias),
            "context": matmul(context.T, d_hidden),
            "word": matmul(features.T, d_word),
            "hidden_bias": d_hidden.sum(axis=0, keepdims=True),
        }
        d_features = matmul(d_word, layers["word"].values.T)
        d_inputs = matmul(d_hidden, layers["context"].values.T)
        if self._temporal:
            grads["link"] = matmul(before.T, d_hidden)
            d_inputs = xp.concatenate([d_inputs, matmul(d_hidden, layers["link"].values.T)], axis=1)
        if direct:
            d_query = d_data * features[:tokens] + matmul(d_noise, features[tokens:])
            grads["direct"] = xp.concatenate(
                [matmul(context.T, d_query), matmul(before.T, d_query)]
            )
            d_features = d_features + xp.concatenate([d_data * query, matmul(d_noise.T, query)])
            d_inputs = d_inputs + matmul(d_query, direct.values.T)
        grads["features"] = gather_sum(device, size, batch.candidates, d_features)
        return grads, context, d_inputs

    def refresh(self, size: int, touched: Array | None) -> None:
        features, version = self.tables["features"].values, self.layers["word"].version
        valid = self._valid_rows if version == self._version and touched is not None else 0
        step = self.device.rows_at_once
        stale = [slice(i, min(i + step, size)) for i in range(valid, size, step)]
        for rows in [touched, *stale] if valid else stale:
            self._gain[rows] = self._gains(features[rows])
        self._valid_rows, self._version, self._last_query = size, version, None
