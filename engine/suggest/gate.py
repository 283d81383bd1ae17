"""The Predictor's mixer: a frozen net that weighs the columns, given their signals.

It has the form of the engine's `Mixer`, less its table of previous words, and needs no numba.
`python -m tools.train_gate` fits it.
"""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

import numpy as np

Rows = Mapping[str, list[float]]

FLOOR = 1e-3
"""Weight that is shared out evenly, so that no column is ever ruled out."""


class Gate:
    """One hidden layer, with a row for each signal and for each column, by name.

    The last number of a column's row is its bias.
    """

    def __init__(self, signals: Rows, columns: Rows) -> None:
        self.signals, self._hidden = [*signals], np.array([*signals.values()])
        self._columns = {name: np.array(row) for name, row in columns.items()}

    def weights(
        self, columns: Mapping[str, float], signals: Mapping[str, float]
    ) -> dict[str, float]:
        """Return weights that sum to 1 for some columns, each given with an offset to its logit.

        A missing signal is 0, as is the row of a column that the gate has yet to be fitted for.
        """
        hidden = np.array([signals.get(name, 0.0) for name in self.signals]) @ self._hidden
        hidden = np.append(hidden / (1 + np.abs(hidden)), 1)
        unfitted = np.zeros(len(hidden))
        logits = np.array([self._columns.get(name, unfitted) for name in columns]) @ hidden
        logits += [*columns.values()]
        odds = np.exp(logits - logits.max())
        weights = (1 - FLOOR) * odds / odds.sum() + FLOOR / len(odds)
        return dict(zip(columns, weights.tolist(), strict=True))


@cache
def shipped(name: str) -> Gate:
    """Return a fitted gate: "words" mixes the columns, and "pretrained" adds a transformer."""
    return Gate(**json.loads(files(__package__).joinpath("gates.json").read_bytes())[name])
