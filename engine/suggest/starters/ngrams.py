"""A fixed backoff n-gram model that gives the next word's whole distribution at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from foreword.protocol.messages import Floats, Ids

Keys = NDArray[np.int64]

BOUNDARY = 0
"""The id of a sentence's start in a context, and of anything but a word in a prediction."""
ID_BITS = 20  # For each word in a context's key.
ASKING, LINE, STOP, COMMA, NUMBER, UNLISTED = MARKERS = range((1 << ID_BITS) - 6, 1 << ID_BITS)
"""Ids that only contexts have. `LINE` or `STOP` comes before each `BOUNDARY`, and tells why."""
_PLACE_BITS = 23  # For an n-gram's index, which is packed beside its key while they are sorted.


def context_key(ids: Sequence[int]) -> int:
    """Pack a context into one number, with its last word in the lowest bits."""
    return sum(each << ID_BITS * back for back, each in enumerate(reversed(ids)))


@dataclass(frozen=True)
class Order:
    """The n-grams of one length, grouped by context."""

    contexts: Keys
    """The contexts' keys, sorted. Context i has the n-grams from `starts[i]` to `starts[i + 1]`."""
    starts: Keys
    backoffs: Floats
    words: Ids
    probs: Floats

    @classmethod
    def of(cls, contexts: Keys, words: Ids, probs: Floats) -> "Order":
        """Group n-grams, given each one's context key. The backoff weights start as 1.

        To save memory, this sorts `contexts` in place, with each one's place in its spare bits.
        """
        contexts <<= _PLACE_BITS
        contexts |= np.arange(len(contexts), dtype=np.int32)
        contexts.sort()
        order = contexts.astype(np.int32) & (1 << _PLACE_BITS) - 1
        contexts >>= _PLACE_BITS
        starts = np.flatnonzero(np.append(True, contexts[1:] != contexts[:-1]))
        backoffs = np.ones(len(starts), np.float32)
        ends = np.append(starts, len(order))
        return cls(contexts[starts], ends, backoffs, words[order], probs[order])

    def set_backoffs(self, contexts: Keys, weights: Floats) -> None:
        """Set the backoff weights of those of the contexts that have n-grams."""
        places = np.searchsorted(self.contexts, contexts).clip(max=len(self.contexts) - 1)
        found = self.contexts[places] == contexts
        self.backoffs[places[found]] = weights[found]

    def after(self, context: Sequence[int]) -> tuple[float, Ids, Floats]:
        """Return a context's backoff weight, and the words that are listed after it."""
        key = context_key(context)
        place = int(self.contexts.searchsorted(key))
        if place == len(self.contexts) or self.contexts[place] != key:
            return 1.0, self.words[:0], self.probs[:0]
        listed = slice(*self.starts[place : place + 2])
        return float(self.backoffs[place]), self.words[listed], self.probs[listed]


def distribution(unigrams: Floats, orders: Sequence[Order], context: Sequence[int]) -> Floats:
    """Return each id's probability after `context`. `orders` starts with the bigrams."""
    probs = unigrams.copy()
    for length, order in enumerate(orders[: len(context)], 1):
        backoff, words, listed = order.after(context[-length:])
        probs *= backoff
        probs[words] = listed
    probs *= 1 / probs.sum()
    return probs
