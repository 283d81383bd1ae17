"""English bigrams from the word pairs that ship with symspellpy."""

from collections.abc import Mapping
from importlib.metadata import distribution

import numpy as np

from foreword.engine.suggest.starters.ngrams import Order

_FILE = "symspellpy/frequency_bigramdictionary_en_243_342.txt"
ALONE, BESIDE_TRIGRAM = 0.7, 0.16
"""The share of a common word's followers that its listed pairs are taken to cover."""
_HALF_TRUSTED = 5
"""The number of listed pairs at which a word gives them half of that share."""


def bigrams(ids: Mapping[str, int], share: float) -> Order:
    """Return the pairs of words that have `ids`, to be added to what their backoffs leave."""
    lines = map(str.split, distribution("symspellpy").locate_file(_FILE).read_text().splitlines())
    known = ((ids[a], ids[b], int(count)) for a, b, count in lines if a in ids and b in ids)
    firsts, seconds, counts = np.fromiter(known, (np.int64, 3)).T
    pairs = np.bincount(firsts)[firsts]
    listed = share * pairs / (pairs + _HALF_TRUSTED)
    probs = listed * counts / np.bincount(firsts, counts)[firsts]
    order = Order.of(firsts.copy(), seconds.astype(np.int32), probs.astype(np.float32))
    order.set_backoffs(firsts, (1 - listed).astype(np.float32))
    return order
