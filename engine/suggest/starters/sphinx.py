"""Reads the English trigram that ships with pocketsphinx.

Its own interface gives one probability a call, and a suggestion needs them all. The file is a trie
that goes from a word back through its context, in fields of packed bits.
"""

from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from foreword.engine.suggest.starters.ngrams import ID_BITS, Order
from foreword.protocol.errors import StorageError
from foreword.protocol.messages import Floats, Ids

_MAGIC = b"Trie Language Model\x03"
_CODE_BITS = 16
"""A longer n-gram's probability and backoff weight are each an index into a table."""
_UNIGRAM = np.dtype([("prob", "<f4"), ("backoff", "<f4"), ("next", "<u4")])


def model_path() -> Path:
    package = distribution("pocketsphinx")
    return Path(str(package.locate_file("pocketsphinx/model/en-us/en-us.lm.bin")))


def _linear(logs: Floats) -> Floats:
    return np.exp(np.minimum(logs * np.float32(np.log(1.0001)), 80))


class Trigram:
    """The file's words and their probabilities. `orders` unpacks the longer n-grams."""

    def __init__(self) -> None:
        self._data, self._read = np.memmap(model_path(), np.uint8, "r"), 0
        if self._take(len(_MAGIC)).tobytes() != _MAGIC:
            raise StorageError(f"{model_path()}: is not a trigram that this release can read")
        words, pairs, triples, _ = self._take(16).view("<u4").tolist()
        tables = self._take(3 * 4 << _CODE_BITS).view("<f4").reshape(3, -1)
        self._pair_probs, self._pair_backoffs, self._triple_probs = _linear(tables)
        self._unigrams = self._take((words + 1) * _UNIGRAM.itemsize).view(_UNIGRAM)
        self._pair_fields = words.bit_length(), _CODE_BITS, _CODE_BITS, triples.bit_length()
        self._triple_fields = words.bit_length(), _CODE_BITS
        self._pairs = self._take(((pairs + 1) * sum(self._pair_fields) + 7) // 8 + 8)
        self._triples = self._take(((triples + 1) * sum(self._triple_fields) + 7) // 8 + 8)
        self.words = self._data[self._read + 4 :].tobytes().decode().split("\0")[:words]
        self.probs = _linear(self._unigrams["prob"][:words])

    def _take(self, size: int) -> NDArray[np.uint8]:
        self._read += size
        return np.asarray(self._data[self._read - size : self._read])

    def orders(self, ids: Ids) -> list[Order]:
        """Return the bigrams and trigrams with these ids for `words`, less any with an id of -1."""
        count = int(self._unigrams["next"][-1])
        lasts = np.repeat(ids, np.diff(self._unigrams["next"]))
        befores = ids[_field(self._pairs, self._pair_fields, 0, count)]
        lengths = np.diff(_field(self._pairs, self._pair_fields, 3, count + 1))
        kept = (lasts >= 0) & (befores >= 0)
        trigrams = self._trigrams(ids, np.where(kept, befores, -1), lasts, lengths)

        backoffs = self._pair_backoffs[_field(self._pairs, self._pair_fields, 1, count)]
        used = kept & (backoffs != 1)
        keys = befores[used].astype(np.int64) << ID_BITS | lasts[used]
        trigrams.set_backoffs(keys, backoffs[used])

        probs = self._pair_probs[_field(self._pairs, self._pair_fields, 2, count)[kept]]
        bigrams = Order.of(befores[kept].astype(np.int64), lasts[kept], probs)
        backoffs = _linear(self._unigrams["backoff"][:-1])
        bigrams.set_backoffs(ids[backoffs != 1].astype(np.int64), backoffs[backoffs != 1])
        return [bigrams, trigrams]

    def _trigrams(self, ids: Ids, befores: Ids, lasts: Ids, lengths: Ids) -> Order:
        """Unpack the trigrams, given the words of each bigram and how many trigrams end with it."""
        count = int(lengths.sum())
        keys = ids[_field(self._triples, self._triple_fields, 0, count)].astype(np.int64)
        keys <<= ID_BITS
        keys |= np.repeat(befores, lengths)
        kept = keys >= 0
        keys = keys[kept]
        probs = self._triple_probs[_field(self._triples, self._triple_fields, 1, count)[kept]]
        return Order.of(keys, np.repeat(lasts, lengths)[kept], probs)


def _field(data: NDArray[np.uint8], widths: tuple[int, ...], field: int, count: int) -> Ids:
    """Unpack one field of `count` records. Eight records fill a whole number of bytes."""
    values, size = np.empty(count, np.int32), sum(widths)
    for first in range(8):
        byte, bit = divmod(first * size + sum(widths[:field]), 8)
        packed = np.ndarray(len(values[first::8]), "<u4", data, byte, (size,))
        values[first::8] = packed >> bit & (1 << widths[field]) - 1
    return values
