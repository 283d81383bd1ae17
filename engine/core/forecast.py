"""The mixture's prediction of the next token."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from foreword.engine.core.mixer_kernel import add_columns
from foreword.engine.experts.ranking import LISTED, all_ids, best
from foreword.protocol.expert import Outlook
from foreword.protocol.messages import UNKNOWN, Ids, Probs


class Forecast(NamedTuple):
    """The likeliest ids, best first, or else all of them in order, with their probabilities."""

    ids: Ids
    probs: Probs
    unknown: float
    """The probability of `UNKNOWN`, whether or not it is among them."""
    weights: Probs
    """Each expert's weight in the mixture."""
    words: Sequence[Any]
    """The tokens by id, as they were numbered when it was asked for."""

    @classmethod
    def of(cls, mixture: Probs, weights: Probs, words: Sequence[Any], top: int | None) -> Self:
        """Make a forecast from every id's probability."""
        ids, probs = all_ids(len(mixture)), mixture
        if top and top <= LISTED:
            ids, probs = best(mixture, ids, top)
        elif top:
            least = np.partition(mixture, -min(top, len(ids)))[-min(top, len(ids))]
            ids = ids[mixture >= least]
            ids = ids[np.argsort(-mixture[ids], kind="stable")[:top]]
            probs = mixture[ids]
        return cls(ids, probs, float(mixture[UNKNOWN]), weights, words)


def mixture_of(parts: Sequence[tuple[Outlook | Probs, Probs]], known: int) -> Probs:
    """Return every id's probability, from each expert's outlook or columns, and their weights."""
    mixture = np.zeros(known)
    for part, weights in parts:
        if isinstance(part, np.ndarray):
            add_columns(part, weights, mixture)
        else:
            part.add_to(weights, mixture)
    return mixture
