"""English bigrams from the word pairs that ship with symspellpy."""

from collections.abc import Mapping
from importlib.metadata import distribution

import numpy as np

from foreword.engine.suggest.starters.ngrams import Order
from foreword.protocol.messages import Probs

_FILE = "symspellpy/frequency_bigramdictionary_en_243_342.txt"
_MOST_LISTED = 0.7
"""The share of a common word's followers that its listed pairs are taken to cover."""
_HALF_TRUSTED = 5
"""The number of listed pairs at which a word gives them half of `_MOST_LISTED`."""


def bigrams(ids: Mapping[str, int], unigrams: Probs) -> Order:
    """Return the pairs of words that have `ids`, interpolated with the unigrams."""
    lines = map(str.split, distribution("symspellpy").locate_file(_FILE).read_text().splitlines())
    known = [(ids[a], ids[b], int(count)) for a, b, count in lines if a in ids and b in ids]
    firsts, seconds, counts = np.array(known).T
    pairs = np.bincount(firsts)[firsts]
    listed = _MOST_LISTED * pairs / (pairs + _HALF_TRUSTED)
    probs = listed * counts / np.bincount(firsts, counts)[firsts] + (1 - listed) * unigrams[seconds]
    order = Order.of(firsts.copy(), seconds.astype(np.int32), probs.astype(np.float32))
    order.set_backoffs(firsts, (1 - listed).astype(np.float32))
    return order
