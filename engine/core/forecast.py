"""The mixture's prediction of the next token, and the ways to work it out from the experts'."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from foreword.engine.core.mixer_kernel import add_columns
from foreword.engine.experts.ranking import LISTED, best, contenders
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
        ids, probs = _all_ids(len(mixture)), mixture
        if top and top <= LISTED:
            ids, probs = best(mixture, ids, top)
        elif top:
            least = np.partition(mixture, -min(top, len(ids)))[-min(top, len(ids))]
            ids = ids[mixture >= least]
            ids = ids[np.argsort(-mixture[ids], kind="stable")[:top]]
            probs = mixture[ids]
        return cls(ids, probs, float(mixture[UNKNOWN]), weights, words)


@lru_cache(4)
def _all_ids(known: int) -> Ids:
    return np.arange(known, dtype=np.int32)


def mixture_of(parts: Sequence[tuple[Outlook | Probs, Probs]], known: int) -> Probs:
    """Return every id's probability, from each expert's outlook or columns, and their weights."""
    mixture = np.zeros(known)
    for part, weights in parts:
        if isinstance(part, np.ndarray):
            add_columns(part, weights, mixture)
        else:
            part.add_peaks(weights, mixture)
            part.add_rest(weights, _all_ids(known), mixture)
    return mixture


def best_of(
    parts: Sequence[tuple[Outlook, Probs]], sums: Probs, k: int
) -> tuple[Ids, Probs, float] | None:
    """Return the best `k` ids, their probabilities and that of `UNKNOWN`, from live outlooks.

    Only ids with peaks are scored. The result is None in the rare case that another could be
    better. `sums` is room to work in, with a zero for each id.
    """
    slack = 0.0
    for outlook, weights in parts:
        slack += outlook.add_peaks(weights, sums)
    ids, probs = contenders(sums, np.concatenate([each.peaked for each, _ in parts]), slack, k)
    for outlook, weights in parts:
        outlook.add_rest(weights, ids, probs)
    top, of_top = best(probs, ids, k)
    if len(top) < k or of_top.item(-1) < slack * (1 - 1e-12):
        return None
    return top, of_top, probs.item(0)
