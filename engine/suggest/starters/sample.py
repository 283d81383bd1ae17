"""What a language's sample text adds to its word list: which words follow which.

The text is too small to know most pairs of words. So each word also has a class, which is itself
if it is common and else its ending, and a pair of classes scales the words' frequencies.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from foreword.engine.suggest.starters.ngrams import (
    BOUNDARY,
    COMMA,
    ID_BITS,
    LINE,
    MARKERS,
    STOP,
    Keys,
    Order,
)
from foreword.protocol.messages import Floats, Probs
from foreword.protocol.trees import Tree


class Trust(NamedTuple):
    """How far a sample's counts move the distribution that they are added to."""

    frequencies: float
    """The exponent on a word's frequency in the sample, relative to the list's."""
    classes: tuple[float, float]
    """The exponents on what the classes of the last word and of the one before it imply."""
    ngrams: tuple[float, float]
    """The most weight of the bigrams, and of the trigrams."""
    repeats: float
    """The factor on the last two words' coming again, but in the sample's own trigrams.

    Bigrams cannot see that "Ich habe" has had its "ich", and speech is full of "can you, can you".
    """


ALONE = Trust(0.15, (0.9, 0.4), (0.35, 0.45), 0.07)
BESIDE_NGRAMS = Trust(0.22, (0.4, 0.3), (0.15, 0.5), 0.07)
"""For a language that has n-grams from far more text."""
BY_CHARACTER = Trust(0.15, (0, 0), (0.35, 0.6), 1)
_DISCOUNT = 0.75
_HALF_TRUSTED = 3
"""The uses of a context at which its n-grams have half of their most weight."""
_WORD_DOUBT, _CLASS_DOUBT = 2.0, 1.5
"""What is added to a count and to its expected value, before one is divided by the other."""
_OWN_CLASS, _ENDINGS = 400, 250
"""How many words are classes of their own, and how many endings."""


@dataclass(frozen=True)
class Sample:
    """The counts of a sample text, by the ids of its language."""

    tilt: Floats
    """Each word's factor for being more or less common here than in the word list."""
    classes: Keys
    class_factors: Floats
    """By how far back a word is, its class, and the class of the next word."""
    orders: list[Order]
    """Bigrams and trigrams, which are added to what their backoff weights leave."""
    repeats: float

    @classmethod
    def of(
        cls, ids: Sequence[int], spellings: Sequence[str], unigrams: Probs, trust: Trust
    ) -> Self:
        """Count a text's `context_ids`, given the words by id and their general frequencies."""
        text = np.array(ids, np.int64)
        came = np.where(np.isin(text, [LINE, STOP, COMMA]), BOUNDARY, text)
        places = np.flatnonzero((came < MARKERS[0]) & (text != BOUNDARY))[1:]
        came, last, earlier = came[places], text[places - 1], text[places - 2]
        counts = np.bincount(came, minlength=len(unigrams))
        tilt = _ratio(counts, len(came) * unigrams, _WORD_DOUBT) ** trust.frequencies
        classes = _classes(spellings, counts / len(came) + unigrams)
        factors = [
            _class_factors(_class_of(before, classes), classes[came], classes.max() + 1) ** power
            for before, power in zip((last, earlier), trust.classes, strict=True)
        ]
        triples, uses = np.unique((earlier << ID_BITS | last) << ID_BITS | came, return_counts=True)
        # As in Kneser-Ney, a bigram counts once for each word that it follows.
        pairs = np.unique(triples % (1 << 2 * ID_BITS), return_counts=True)
        orders = [_discounted(*pairs, trust.ngrams[0]), _discounted(triples, uses, trust.ngrams[1])]
        tables = tilt.astype(np.float32), classes, np.array(factors, np.float32)
        return cls(*tables, orders, trust.repeats)

    def tree(self) -> Tree:
        return vars(self) | {"orders": [*map(vars, self.orders)]}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        read: Tree = {"orders": [Order(**each) for each in tree["orders"]]}
        return cls(**tree | read)

    def by_class(self, unigrams: Floats, context: Sequence[int]) -> Floats:
        """Return the unigrams, scaled by how well each word's class suits the context."""
        factors = np.ones(self.class_factors.shape[2], np.float32)
        before = _class_of(np.array(context[:-3:-1], np.int64), self.classes)
        for table, row in zip(self.class_factors, before, strict=False):
            factors *= table[row]
        probs: Floats = factors.take(self.classes, mode="wrap")  # That mode checks no bounds.
        probs *= unigrams
        probs *= 1 / probs.sum()
        return probs

    def add_to(self, probs: Floats, context: Sequence[int]) -> None:
        """Move a distribution, in place, towards what followed the context in the sample."""
        probs *= self.tilt
        scale = 1 / float(probs.sum())
        for length, order in enumerate(self.orders[: len(context)], 1):
            backoff, followers, listed = order.after(context[-length:])
            scale *= backoff
            probs[followers] += listed / scale
            if length == 1:
                said = [each for each in {*context[-2:]} if BOUNDARY < each < MARKERS[0]]
                taken = (1 - self.repeats) * scale * float(probs[said].sum())
                probs[said] *= self.repeats
                scale /= 1 - taken
        probs *= scale


def _ratio(counts: NDArray[np.intp], expected: Probs, doubt: float) -> Probs:
    ratio: Probs = (counts + doubt) / (expected + doubt)
    return ratio


def _classes(spellings: Sequence[str], frequencies: Probs) -> Keys:
    """Return each word's class. Words with a capital and without have different endings."""
    names = [f"-{word[-2:]}{word[0].isupper()}" for word in spellings]
    for each in np.argsort(-frequencies, kind="stable")[:_OWN_CLASS].tolist():
        names[each] = spellings[each]
    shares = defaultdict[str, float](float)
    for name, share in zip(names, frequencies.tolist(), strict=True):
        shares[name] += share
    kept = sorted(shares, key=shares.__getitem__, reverse=True)[: _OWN_CLASS + _ENDINGS]
    numbers = {name: number for number, name in enumerate(kept, 2)}
    return np.array([numbers.get(name, name.endswith("True")) for name in names], np.int64)


def _class_of(ids: Keys, classes: Keys) -> Keys:
    """Return the rows of words and markers. The markers' rows are the last."""
    return np.where(ids < MARKERS[0], classes.take(ids, mode="clip"), ids - MARKERS.stop)


def _class_factors(before: Keys, came: Keys, size: int) -> Probs:
    counts = np.zeros((size + len(MARKERS), size), np.intp)
    np.add.at(counts, (before, came), 1)
    return _ratio(counts, np.outer(counts.sum(1), counts.sum(0)) / len(came), _CLASS_DOUBT)


def _discounted(ngrams: Keys, counts: Keys, most: float) -> Order:
    """Return n-grams, given each as its context's key and then a word, with their weights."""
    keys, words = np.divmod(ngrams, 1 << ID_BITS)
    contexts, places = np.unique(keys, return_inverse=True)
    probs = most * (counts - _DISCOUNT) / (np.bincount(places, counts)[places] + _HALF_TRUSTED)
    order = Order.of(keys, words.astype(np.int32), probs.astype(np.float32))
    order.set_backoffs(contexts, (1 - np.bincount(places, probs)).astype(np.float32))
    return order
