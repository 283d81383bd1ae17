"""The gated linear mixture: a small net chooses the weights for each token, and learns from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numba
import numpy as np

from foreword.protocol.expert import renumbered
from foreword.protocol.messages import LINE_END, Floats, Ids, Predict, Probs, Read, Scores
from foreword.protocol.spec import Outputs
from foreword.protocol.stream_model import States
from foreword.protocol.trees import Tree, stack, unstack
from foreword.workers.compiling import CACHE

HIDDEN = 32
BUCKETS = 1 << 14
"""The previous word biases the hidden layer, through a table that its id is folded into."""
MEMORIES = np.array([0.7, 0.97], np.float32)
"""Decays of the running averages of how much each column has been beating its weight."""
_GAINS = 2 * np.sqrt(1 - MEMORIES)  # These keep the averages near the size of the other inputs.
RATE, WORD_RATE, DECAY = 0.05, 0.1, 0.9999
FLOOR = 1e-4
"""Weight that is shared out evenly, so that no expert is ever ruled out."""


@dataclass
class MixerState:
    """A stream's previous id, and running averages of how well each column has predicted it."""

    previous: Ids
    credit: Floats


@dataclass(frozen=True)
class Mixed:
    """Per-token results: the mixture's probability, and each expert's probability and weight."""

    mixture: Probs
    probs: Probs
    weights: Probs


@dataclass(frozen=True)
class Forecast:
    """The mixture's probability of each known id, and each expert's weight in it."""

    mixture: Probs
    weights: Probs
    words: Sequence[str] = ()
    """By id, as they were numbered when it was asked for."""


def row_names(outputs: Mapping[str, Outputs]) -> dict[str, list[str]]:
    """Name the rows of a mixer's input and output matrices, as a snapshot stores them."""
    columns = [f"{name}/{column}" for name, each in outputs.items() for column in each.columns]
    signals = [f"{name}/{signal}" for name, each in outputs.items() for signal in each.signals]
    credits = [f"credit {m}:{column}" for m in range(len(MEMORIES)) for column in columns]
    return {"inputs": ["bias", *signals, *credits], "columns": columns}


def _matching(ours: list[str], stored: list[str]) -> tuple[list[int], list[int]]:
    """Return the places in both lists of the names that they share."""
    shared = [name for name in ours if name in stored]
    return [ours.index(name) for name in shared], [stored.index(name) for name in shared]


class Mixer:
    """Mixes all the columns of all the experts, whose outputs are given by name."""

    def __init__(self, outputs: Mapping[str, Outputs], rng: np.random.Generator) -> None:
        self._outputs, self._names = outputs, row_names(outputs)
        self._shapes = [(len(each.columns), len(each.signals)) for each in outputs.values()]
        columns = np.array(self._shapes)[:, 0]
        self._firsts, self._columns = np.cumsum(columns) - columns, int(columns.sum())
        inputs = len(self._names["inputs"])
        # The last column of each matrix is its row's Adagrad accumulator.
        self._hidden = np.zeros((inputs, HIDDEN + 1), np.float32)
        self._hidden[:, :HIDDEN] = rng.normal(0, inputs**-0.5, (inputs, HIDDEN))
        self._words = np.zeros((BUCKETS, HIDDEN + 1), np.float32)
        self._output = np.zeros((self._columns, HIDDEN + 1), np.float32)
        self._bias = -np.log(np.repeat(columns, columns))  # Experts start out equal.
        self.states = States[MixerState](self._start)

    def _start(self) -> MixerState:
        credit = np.zeros((len(MEMORIES), self._columns), np.float32)
        return MixerState(np.array([LINE_END], np.int32), credit)

    def read(self, request: Read, scores: Sequence[Scores | None]) -> Mixed:
        """Mix the experts' scores. One without scores gets no weight, and NaN probabilities."""
        if self._columns == 1 and (only := scores[0]):
            return Mixed(only.probs[:, 0], only.probs, np.ones(only.probs.shape))
        probs, signals, bias = self._inputs(scores)
        weights = np.ones(probs.shape)
        learn = request.learn and None not in scores
        for state, at in self.states.runs(request):
            self._weigh(state, bias, request.ids[at], probs[at], signals[at], learn, weights[at])
        return self._by_expert(probs, weights)

    def predict(self, request: Predict, scores: Sequence[Scores | None]) -> Forecast:
        rows = len(request.ids)
        context = [each and Scores(each.probs[: rows + 1], each.signals) for each in scores]
        probs, signals, bias = self._inputs(context)
        ids = np.append(request.ids, np.int32(LINE_END))
        state = self.states.spare(request.stream)
        weights = np.ones((len(ids), self._columns))
        self._weigh(state, bias, ids, probs, signals, False, weights)
        mixture = np.zeros(request.known)
        for each, shares in zip(scores, np.split(weights[-1], self._firsts[1:]), strict=True):
            if each:
                _add_columns(each.probs[rows:], shares, mixture)
        return Forecast(mixture, np.add.reduceat(weights[-1], self._firsts))

    def renumber(self, ids: Ids) -> None:
        for state in self.states.values() if len(ids) else ():
            state.previous = renumbered(state.previous, ids)

    def save(self) -> Tree:
        return self._names | {
            "hidden": self._hidden.copy(),
            "words": self._words.copy(),
            "output": self._output.copy(),
            "streams": list(self.states),
            "previous": stack([state.previous for state in self.states.values()]),
            "credit": stack([state.credit for state in self.states.values()]),
        }

    def load(self, tree: Tree) -> None:
        """Load the stored rows by name. A row that was not stored is 0, and so has no effect."""
        self._words[:] = tree["words"]
        self._hidden[:] = 0
        ours, stored = _matching(self._names["inputs"], tree["inputs"])
        self._hidden[ours] = tree["hidden"][stored]
        ours, stored = _matching(self._names["columns"], tree["columns"])
        self._output[ours] = tree["output"][stored]
        rows = zip(tree["streams"], unstack(tree["previous"]), unstack(tree["credit"]), strict=True)
        for stream, previous, credit in rows:
            self.states[stream].previous = previous
            self.states[stream].credit[:, ours] = credit[:, stored]

    def twin(self) -> "Mixer":
        twin = Mixer(self._outputs, np.random.default_rng(0))
        twin.load(self.save())
        return twin

    def _inputs(self, scores: Sequence[Scores | None]) -> tuple[Probs, Floats, Probs]:
        """Return all experts' probabilities, signals and biases. An absent one's bias is -inf."""
        filled, bias = [each for each in scores if each], self._bias
        if len(filled) < len(scores):
            some, filled = filled[0], []
            for each, (columns, signals) in zip(scores, self._shapes, strict=True):
                blank = (len(some.probs), columns), (len(some.signals), signals)
                filled.append(each or Scores(np.zeros(blank[0]), np.zeros(blank[1], np.float32)))
            present = np.repeat([each is not None for each in scores], [c for c, _ in self._shapes])
            bias = np.where(present, bias, -np.inf)
        probs = np.hstack([each.probs for each in filled])
        return probs, np.hstack([each.signals for each in filled]), bias

    def _weigh(
        self,
        state: MixerState,
        bias: Probs,
        ids: Ids,
        probs: Probs,
        signals: Floats,
        learn: bool,
        weights: Probs,
    ) -> None:
        if self._columns > 1:
            net = self._hidden, self._words, self._output, bias
            columns = np.ascontiguousarray(probs)
            _gate(*net, state.previous, state.credit, ids, columns, signals, learn, weights)

    def _by_expert(self, probs: Probs, weights: Probs) -> Mixed:
        parts = np.add.reduceat(probs * weights, self._firsts, axis=1)
        weights = np.add.reduceat(weights, self._firsts, axis=1)
        return Mixed(parts.sum(axis=1), parts / np.where(weights, weights, np.nan), weights)


@numba.njit(cache=CACHE, error_model="numpy", forceinline=True)
def _step(matrix: Floats, row: int, scale: float, slope: Floats, size: float, rate: float) -> None:
    """Move a row along `scale * slope`, where `size` is the mean square of `slope`."""
    matrix[row, HIDDEN] = DECAY * matrix[row, HIDDEN] + scale * scale * size
    step = np.float32(rate * scale / np.sqrt(matrix[row, HIDDEN] + 1e-3))
    for j in range(HIDDEN):
        matrix[row, j] += step * slope[j]


@numba.njit(cache=CACHE, error_model="numpy")
def _gate(
    first: Floats,
    words: Floats,
    second: Floats,
    bias: Probs,
    previous: Ids,
    credit: Floats,
    ids: Ids,
    probs: Probs,
    signals: Floats,
    learn: bool,
    weights: Probs,
) -> None:
    """Fill in each token's weights, which depend only on what came before it.

    A column whose bias is minus infinity gets none.
    """
    columns, floor = len(second), np.where(bias > -np.inf, FLOOR, 0) / (bias > -np.inf).sum()
    x, gate = np.ones(len(first), np.float32), np.empty(columns)
    hidden, slope = np.empty(HIDDEN, np.float32), np.empty(HIDDEN, np.float32)
    for t in range(len(ids)):
        bucket = previous[0] % BUCKETS
        for i in range(signals.shape[1]):
            x[1 + i] = signals[t, i]
        for m in range(len(MEMORIES)):
            for c in range(columns):
                x[1 + signals.shape[1] + m * columns + c] = credit[m, c]
        for j in range(HIDDEN):
            hidden[j] = words[bucket, j]
        for i in range(len(x)):
            value = x[i]
            for j in range(HIDDEN):
                hidden[j] += value * first[i, j]
        hidden_size = 0.0
        for j in range(HIDDEN):
            hidden[j] /= 1 + abs(hidden[j])
            hidden_size += hidden[j] * hidden[j] / HIDDEN
        top, total, mixture = -np.inf, 0.0, 0.0
        for c in range(columns):
            logit = bias[c]
            for j in range(HIDDEN):
                logit += second[c, j] * hidden[j]
            gate[c], top = logit, max(top, logit)
        for c in range(columns):
            gate[c] = np.exp(gate[c] - top)
            total += gate[c]
        for c in range(columns):
            gate[c] /= total
            weights[t, c] = (1 - FLOOR) * gate[c] + floor[c]
            mixture += weights[t, c] * probs[t, c]

        # From here on the token is known.
        previous[0] = ids[t]
        slope[:] = 0
        for c in range(columns):
            # The posterior less the prior: the slope of the log likelihood in the logit.
            error = weights[t, c] * (probs[t, c] / mixture - 1)
            for m in range(len(MEMORIES)):
                credit[m, c] = MEMORIES[m] * credit[m, c] + error * _GAINS[m]
            if learn:
                for j in range(HIDDEN):
                    slope[j] += np.float32(error) * second[c, j]
                _step(second, c, error, hidden, hidden_size, RATE)
        if learn:
            size = 0.0
            for j in range(HIDDEN):
                slope[j] *= (1 - abs(hidden[j])) ** 2
                size += slope[j] * slope[j] / HIDDEN
            for i in range(len(x)):
                _step(first, i, x[i], slope, size, RATE)
            _step(words, bucket, 1.0, slope, size, WORD_RATE)


@numba.njit(cache=CACHE)
def _add_columns(probs: Probs, weights: Probs, mixture: Probs) -> None:
    for word in range(min(len(mixture), len(probs))):
        for column in range(len(weights)):
            mixture[word] += probs[word, column] * weights[column]
