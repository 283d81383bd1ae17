"""Corrects a transformer, which sees only its window, by all the text that has been learnt."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from foreword.protocol.messages import Floats
from foreword.protocol.trees import Tree
from foreword.workers.pretrained.adapter import Adapter
from foreword.workers.pretrained.habits import Habits
from foreword.workers.pretrained.line_ends import LineEnds
from foreword.workers.pretrained.pieces import Path
from foreword.workers.pretrained.pointer import Pointer, Votes
from foreword.workers.pretrained.transformer import Transformer

PERIOD = 256
"""Steps between changes to the corrections. It is fixed, so that batching moves no score."""


class Reading(NamedTuple):
    """The next piece's distribution after each node of a tree, and what learning from it needs."""

    rows: Floats
    states: Tensor
    cells: NDArray[np.int64]
    votes: Votes


class _Lesson(NamedTuple):
    """Some pieces that came, as the adapter and the pointer take them."""

    states: Tensor
    pieces: Tensor
    probs: Tensor
    errors: Tensor
    slopes: Tensor


class Corrector:
    """Applies the adapter, line ends, habits and pointer in turn, and teaches them in periods.

    `recall` is the most pieces that the pointer holds. At 0, there are only the habits.
    """

    def __init__(self, transformer: Transformer, recall: int) -> None:
        self._transformer, self._recall = transformer, recall
        self._habits = Habits(len(transformer.pieces.bytes))
        self._lines = LineEnds(transformer.pieces.bytes)
        self._adapter = Adapter(*transformer.widths)
        self._pointer = Pointer(transformer.widths[0], recall)
        self._lessons, self._periods = list[_Lesson](), 0
        self.steps = 0
        """How many steps have been learnt since the corrections last changed."""

    def run(
        self, context: Path, pieces: Sequence[int], parents: Sequence[int], kept: Sequence[int]
    ) -> Reading:
        """Do as `Transformer.run`, with the corrections."""
        states = list[Tensor]()

        def steer(inner: Tensor) -> Tensor:
            states.append(torch.nn.functional.normalize(inner))
            return self._adapter.shifts(states[0])

        rows = self._transformer.run(context, pieces, parents, kept, steer)
        cells = self._lines.cells(context, pieces, parents)
        self._lines.correct(rows, cells)
        self._habits.correct(rows)
        lengths = [len(context)]
        for parent in parents:
            lengths.append(lengths[parent] + 1)
        votes = self._pointer.mix(torch.from_numpy(rows), states[0], torch.tensor(lengths))
        return Reading(rows, states[0], cells, votes)

    def teach(self, reading: Reading, nodes: Sequence[int], pieces: Path, steps: int) -> None:
        """Note the piece that came after each node, in so many steps, and learn if that is due."""
        rows = reading.rows[np.array(nodes, np.int64)]
        self._habits.count(rows, pieces)
        if self._recall and nodes:
            self._lines.count(rows, reading.cells[:, nodes], pieces)
            places, came = torch.tensor(nodes), torch.tensor(pieces)
            probs = torch.from_numpy(reading.rows[nodes, pieces])
            errors = self._transformer.errors(rows, pieces)
            slopes = reading.votes.slopes(places, came, probs)
            self._lessons.append(_Lesson(reading.states[places], came, probs, errors, slopes))
        self.steps += steps
        if self.steps >= PERIOD:
            self.steps = 0
            self._habits.update()
            self._lines.update()
            if self._lessons:
                self._learn(_Lesson(*map(torch.cat, zip(*self._lessons, strict=True))))
                self._lessons.clear()

    def _learn(self, lesson: _Lesson) -> None:
        self._periods += 1
        refit = self._periods.bit_count() == 1  # It is slow, so it waits for twice as much text.
        self._pointer.learn(lesson.slopes)
        self._pointer.remember(lesson.states, lesson.pieces, lesson.probs, refit)
        self._adapter.learn(lesson.states, lesson.errors, self._pointer.states if refit else None)

    def fade(self, share: float) -> None:
        for each in self._adapter, self._lines, self._habits, self._pointer:
            each.fade(share)

    def save(self) -> Tree:
        recalled = {
            "adapter": self._adapter.save(),
            "lines": self._lines.save(),
            "pointer": self._pointer.save(),
            "lessons": [[each.numpy().copy() for each in lesson] for lesson in self._lessons],
            "periods": self._periods,
        }
        habits = self._habits.save() | {"steps": self.steps}
        return {"habits": habits} | (recalled if self._recall else {})

    def load(self, tree: Tree) -> None:
        """Load what was saved. If that is the habits alone, the rest starts afresh."""
        self._habits.load(tree["habits"])
        self.steps = tree["habits"]["steps"]
        if "pointer" in tree:
            self._adapter.load(tree["adapter"])
            self._lines.load(tree["lines"])
            self._pointer.load(tree["pointer"])
            self._lessons = [_Lesson(*map(torch.tensor, each)) for each in tree["lessons"]]
            self._periods = tree["periods"]
