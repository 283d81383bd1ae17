"""The gated linear mixture: a small net chooses the weights for each token, and learns from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foreword.engine.core.mixer_kernel import (
    BUCKETS,
    HIDDEN,
    MEMORIES,
    Layer,
    add_columns,
    by_expert,
    copy_columns,
    weigh,
)
from foreword.protocol.expert import renumbered
from foreword.protocol.messages import LINE_END, Floats, Ids, Predict, Probs, Read, Scores
from foreword.protocol.spec import Outputs
from foreword.protocol.trees import Tree
from foreword.workers.stream_table import Column, RowRuns, StreamTable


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


def _zeros(rows: int) -> Layer:
    return Layer.of(np.zeros((rows, HIDDEN + 1), np.float32))


def _side_by_side(arrays: Sequence[NDArray[Any]], dtype: type) -> NDArray[Any]:
    """Do as `np.hstack`, which is slow for narrow arrays."""
    out, first = np.empty((len(arrays[0]), sum(each.shape[1] for each in arrays)), dtype), 0
    for each in arrays:
        copy_columns(each, out, first)
        first += each.shape[1]
    return out


class Mixer:
    """Mixes all the columns of all the experts, whose outputs are given by name."""

    def __init__(self, outputs: Mapping[str, Outputs], rng: np.random.Generator) -> None:
        self._outputs, self._names = outputs, row_names(outputs)
        self._shapes = [(len(each.columns), len(each.signals)) for each in outputs.values()]
        columns = np.array(self._shapes)[:, 0]
        self._edges, self._columns = np.cumsum([0, *columns], dtype=np.int32), int(columns.sum())
        inputs = len(self._names["inputs"])
        self._hidden, self._output = _zeros(inputs), _zeros(self._columns)
        self._hidden.weights[:] = rng.normal(0, inputs**-0.5, (inputs, HIDDEN))
        self._words = np.zeros((BUCKETS, HIDDEN + 1), np.float32)
        self._bias = -np.log(np.repeat(columns, columns))  # Experts start out equal.
        self._previous = Column(np.array([LINE_END], np.int32))
        self._credit = Column(np.zeros((len(MEMORIES), self._columns), np.float32))
        """Running averages of how well each column has predicted a stream."""
        self.states = StreamTable(self._previous, self._credit)

    def read(self, request: Read, scores: Sequence[Scores | None]) -> Mixed:
        """Mix the experts' scores. One without scores gets no weight, and NaN probabilities."""
        if self._columns == 1 and (only := scores[0]):
            return Mixed(only.probs[:, 0], only.probs, np.ones(only.probs.shape))
        probs, signals, bias = self._inputs(scores)
        learn = request.learn and None not in scores
        weights = self._weigh(self.states.runs(request), bias, request.ids, probs, signals, learn)
        return Mixed(*by_expert(probs, weights, self._edges))

    def predict(self, request: Predict, scores: Sequence[Scores | None]) -> Forecast:
        rows = len(request.ids)
        context = [each and Scores(each.probs[: rows + 1], each.signals) for each in scores]
        probs, signals, bias = self._inputs(context)
        ids = np.append(request.ids, np.int32(LINE_END))
        runs = self.states.spare(request.stream, len(ids))
        weights = self._weigh(runs, bias, ids, probs, signals, False)
        mixture = np.zeros(request.known)
        for each, shares in zip(scores, np.split(weights[-1], self._edges[1:-1]), strict=True):
            if each:
                add_columns(each.probs[rows:], shares, mixture)
        return Forecast(mixture, np.add.reduceat(weights[-1], self._edges[:-1]))

    def renumber(self, ids: Ids) -> None:
        if len(ids):
            self._previous.values[:] = renumbered(self._previous.values, ids)

    def save(self) -> Tree:
        rows = self.states.open_rows()
        return self._names | {
            "hidden": self._hidden.stored(),
            "words": self._words.copy(),
            "output": self._output.stored(),
            "streams": list(self.states),
            "previous": self._previous.save(rows),
            "credit": self._credit.save(rows),
        }

    def load(self, tree: Tree) -> None:
        """Load the stored rows by name. A row that was not stored is 0, and so has no effect."""
        self._words[:] = tree["words"]
        hidden, output = np.zeros_like(self._hidden.stored()), self._output.stored()
        ours, stored = _matching(self._names["inputs"], tree["inputs"])
        hidden[ours] = tree["hidden"][stored]
        ours, stored = _matching(self._names["columns"], tree["columns"])
        output[ours] = tree["output"][stored]
        self._hidden, self._output = Layer.of(hidden), Layer.of(output)
        rows = self.states.rows(tree["streams"])
        self._previous.load(rows, tree["previous"])
        credit = tree["credit"]["values"].reshape(len(rows), len(MEMORIES), len(tree["columns"]))
        places = np.ix_(rows, np.arange(len(MEMORIES)), np.array(ours, int))
        self._credit.values[places] = credit[:, :, stored]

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
        probs = _side_by_side([each.probs for each in filled], np.float64)
        return probs, _side_by_side([each.signals for each in filled], np.float32), bias

    def _weigh(
        self, runs: RowRuns, bias: Probs, ids: Ids, probs: Probs, signals: Floats, learn: bool
    ) -> Probs:
        if self._columns == 1:
            return np.ones((len(ids), 1))
        net, weights = (*self._hidden, *self._output, self._words, bias), np.empty(probs.shape)
        states = self._previous.values, self._credit.values, runs.by_token()
        weigh(*net, *states, ids, probs, signals, learn, weights)
        return weights
