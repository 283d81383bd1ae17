"""What a neural expert remembers of each stream, and moving that on through a batch."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from foreword.protocol.messages import Ids
from foreword.protocol.stream_model import Runs
from foreword.workers.devices.base import Array


@dataclass
class NeuralState:
    """What a neural expert remembers of one stream."""

    running: Array
    recent: Ids
    """The last `window` slots, oldest first."""
    place: NDArray[np.int64]
    """Its last token's number in the `RehearsalBuffer`."""
    tags: Ids
    """The last tags, as many as the model needs."""
    echo: Ids
    """The slots in the echo, the cache of the stream's recent words."""


def slide(recent: Ids, new: Ids) -> Ids:
    """Return each of `new` followed by the ids before it, latest first. Advances `recent`."""
    history, window = np.concatenate([recent, new]), len(recent)
    recent[:] = history[len(new) :]
    grams: Ids = history[np.arange(window, len(history))[:, None] - np.arange(window + 1)]
    return grams


def clip_runs(runs: Runs[NeuralState], at: slice) -> Runs[NeuralState]:
    """Clip the runs to the slice `at`, counting their positions from its start."""
    return [
        (state, slice(max(part.start, at.start) - at.start, min(part.stop, at.stop) - at.start))
        for state, part in runs
        if part.start < at.stop and part.stop > at.start
    ]


def running_states(runs: Runs[NeuralState]) -> Runs[Array]:
    return [(state.running, part) for state, part in runs]


def hear(runs: Runs[NeuralState], slots: Ids) -> tuple[Ids, Ids]:
    """Advance the echoes. Return each token's place in a history of each run's echo and slots."""
    pieces, places = list[Ids](), np.arange(len(slots), dtype=np.int32)
    for number, (state, part) in enumerate(runs, 1):
        pieces.append(np.concatenate([state.echo, slots[part]]))
        state.echo[:] = pieces[-1][len(pieces[-1]) - len(state.echo) :]
        places[part] += number * len(state.echo)
    return places, np.concatenate(pieces)
