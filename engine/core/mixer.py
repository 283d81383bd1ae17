"""The gated linear mixture: a small net chooses the weights for each token, and learns from it."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foreword.engine.core.forecast import mixture_of
from foreword.engine.core.mixer_kernel import (
    BUCKETS,
    HIDDEN,
    MEMORIES,
    Layer,
    by_expert,
    copy_columns,
    weigh,
    weigh_next,
)
from foreword.protocol.expert import Outlook, Prediction, renumbered
from foreword.protocol.messages import LINE_END, Floats, Ids, Predict, Probs, Read, Scores
from foreword.protocol.spec import Outputs
from foreword.protocol.trees import Tree
from foreword.protocol.weights import restored
from foreword.workers.stream_table import SPARE, Column, RowRuns, StreamTable


@dataclass(frozen=True)
class Mixed:
    """Per-token results: the mixture's probability, and each expert's probability and weight."""

    mixture: Probs
    probs: Probs
    weights: Probs


def _reported(outputs: Mapping[str, Outputs]) -> dict[str, Sequence[str]]:
    """Return the columns by the name of the expert that they are reported as."""
    return {
        name: columns
        for own, each in outputs.items()
        for name, columns in {own: each.columns, **each.lent}.items()
    }


def _row_names(outputs: Mapping[str, Outputs]) -> dict[str, list[str]]:
    """Name the rows of a mixer's input and output matrices, as a snapshot stores them."""
    columns = [f"{name}/{column}" for name, own in _reported(outputs).items() for column in own]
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
        self._names = _row_names(outputs)
        self._shapes = [(each.width, len(each.signals)) for each in outputs.values()]
        self._places = [*starmap(slice, pairwise([0, *accumulate(c for c, _ in self._shapes)]))]
        columns = np.array([*map(len, _reported(outputs).values())])
        self.edges, self._columns = np.cumsum([0, *columns], dtype=np.int32), int(columns.sum())
        inputs = len(self._names["inputs"])
        self._hidden, self._output = _zeros(inputs), _zeros(self._columns)
        self._hidden.weights[:] = rng.normal(0, inputs**-0.5, (inputs, HIDDEN))
        self._words = np.zeros((BUCKETS, HIDDEN + 1), np.float32)
        self._bias: Probs = -np.log(np.repeat(columns, columns))  # Experts start out equal.
        self._previous = Column(np.array([LINE_END], np.int32))
        self._credit = Column(np.zeros((len(MEMORIES), self._columns), np.float32))
        """Running averages of how well each column has predicted a stream."""
        self.states = StreamTable(self._previous, self._credit)
        self.lessons: list[tuple[Read, Sequence[Scores | None]]] | None = None
        """If set to a list, it collects what is read, for `relearn`."""

    def read(self, request: Read, scores: Sequence[Scores | None]) -> Mixed:
        """Mix the experts' scores. One without scores gets no weight, and NaN probabilities."""
        if self._columns == 1 and (only := scores[0]):
            return Mixed(only.probs[:, 0], only.probs, np.ones(only.probs.shape))
        if self.lessons is not None:
            self.lessons.append((request, scores))
        (probs, signals), bias = self._inputs(scores), self._bias_of(scores)
        learn = request.learn and all(scores)
        weights = self._weigh(self.states.runs(request), bias, request.ids, probs, signals, learn)
        return Mixed(*by_expert(probs, weights, self.edges))

    def relearn(self, passes: int) -> None:
        """Learn the `lessons` again, and stop collecting them.

        Each pass starts the previous words' biases afresh, or they would learn the text by rote.
        """
        lessons, self.lessons = self.lessons or [], None
        for _ in range(passes if lessons else 0):
            self._words[:] = 0
            for lesson in lessons:
                self.read(*lesson)

    def predict(
        self, request: Predict, replies: Sequence[Scores | Prediction | None]
    ) -> tuple[Probs, Probs]:
        """Return every id's probability after the request's ids, and each expert's weight."""
        rows, before = len(request.ids), list[Scores | None]()
        after, signals = list[Outlook | Probs | None](), list[Floats]()
        for reply, (_, count) in zip(replies, self._shapes, strict=True):
            if isinstance(reply, Scores):
                before.append(Scores(reply.probs[:rows], reply.signals[:rows]))
                after.append(reply.probs[rows:])
                signals.append(reply.signals[rows])
            else:
                before.append(reply and reply.context)
                after.append(reply and reply.outlook)
                signals.append(reply.outlook.signals if reply else np.zeros(count, np.float32))
        row, bias = self.states.row(request.stream), self._bias_of(replies)
        if rows and self._columns > 1:
            row, runs = SPARE, self.states.spare(request.stream, rows)
            self._weigh(runs, bias, request.ids, *self._inputs(before), False)
        weights, totals = weigh_next(self.arrays(bias), row, self.edges, np.concatenate(signals))
        pairs = zip(after, self._places, strict=True)
        parts = [(each, weights[place]) for each, place in pairs if each is not None]
        return mixture_of(parts, request.known), totals

    def arrays(self, bias: Probs | None = None) -> tuple[Any, ...]:
        """Return the weights and the streams' states, for the kernels."""
        net = *self._hidden, *self._output, self._words, self._bias if bias is None else bias
        return *net, self._previous.values, self._credit.values

    def renumber(self, ids: Ids) -> None:
        if len(ids):
            self._previous.values[:] = renumbered(self._previous.values, ids)

    def share(self) -> Tree:
        """Return the weights that servers average. Each keeps its own biases of words."""
        layers = {"hidden": self._hidden.weights.copy(), "output": self._output.weights.copy()}
        return {"ids": np.empty(0, np.int32), "rows": {}, "layers": layers}

    def shift(self, change: Tree) -> None:
        self._hidden.weights[:] += restored(change["layers"]["hidden"])
        self._output.weights[:] += restored(change["layers"]["output"])

    def save(self) -> Tree:
        streams, rows = self.states.stored()
        return self._names | {
            "hidden": self._hidden.stored(),
            "words": self._words.copy(),
            "output": self._output.stored(),
            "streams": streams,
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
        """Return a copy that has the temporary streams too."""
        twin = deepcopy(self, {id(np): np})  # The columns hold their array library.
        twin._hidden, twin._output = (
            Layer.of(self._hidden.stored()),
            Layer.of(self._output.stored()),
        )
        return twin

    def _bias_of(self, replies: Sequence[object]) -> Probs:
        """Return the columns' biases. An absent expert's are minus infinity."""
        if all(replies):
            return self._bias
        present = np.repeat([each is not None for each in replies], [c for c, _ in self._shapes])
        return np.where(present, self._bias, -np.inf)

    def _inputs(self, scores: Sequence[Scores | None]) -> tuple[Probs, Floats]:
        """Return all experts' probabilities and signals, with zeros for an absent one's."""
        rows = len(next(filter(None, scores)).probs)
        filled = [
            each or Scores(np.zeros((rows, columns)), np.zeros((rows, signals), np.float32))
            for each, (columns, signals) in zip(scores, self._shapes, strict=True)
        ]
        probs = _side_by_side([each.probs for each in filled], np.float64)
        return probs, _side_by_side([each.signals for each in filled], np.float32)

    def _weigh(
        self, runs: RowRuns, bias: Probs, ids: Ids, probs: Probs, signals: Floats, learn: bool
    ) -> Probs:
        weights = np.empty(probs.shape)
        weigh(self.arrays(bias), runs.by_token(), ids, probs, signals, learn, weights)
        return weights
