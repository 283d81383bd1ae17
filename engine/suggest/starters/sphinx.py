"""Reads the English trigram that ships with pocketsphinx.

Its own interface gives one probability a call, and a suggestion needs them all. The file is a trie
that goes from a word back through its context, in fields of packed bits.
"""

from collections.abc import Callable
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from foreword.engine.suggest.starters.ngrams import ID_BITS, Order
from foreword.protocol.errors import StorageError
from foreword.protocol.messages import Floats, Ids
from foreword.workers import heap

_Bytes = NDArray[np.uint8]
_MAGIC = b"Trie Language Model\x03"
_CODE_BITS = 16
"""Bits in the table index that encodes a bigram's or trigram's probability or backoff weight."""
_UNIGRAM = np.dtype([("prob", "<f4"), ("backoff", "<f4"), ("next", "<u4")])


def is_installed() -> bool:
    """Return whether pocketsphinx is there. It has no wheel for some versions of Python."""
    return find_spec("pocketsphinx") is not None


def model_path() -> Path:
    package = distribution("pocketsphinx")
    return Path(str(package.locate_file("pocketsphinx/model/en-us/en-us.lm.bin")))


def _linear(logs: Floats) -> Floats:
    """Convert from logarithms to the base 1.0001."""
    linear: Floats = np.exp(np.minimum(logs * np.log(1.0001), 80)).astype(np.float32)
    return linear


class Trigram:
    """The file's words and their probabilities. `orders` unpacks the longer n-grams."""

    def __init__(self) -> None:
        self._path, self._read = model_path(), 0
        if self._take(len(_MAGIC)).tobytes() != _MAGIC:
            raise StorageError(f"{self._path}: is not a trigram that this release can read")
        words, pairs, triples, _ = self._take(16).view("<u4").tolist()
        tables = self._take(3 * 4 << _CODE_BITS).view("<f4").reshape(3, -1)
        self._pair_probs, self._pair_backoffs, self._triple_probs = _linear(tables)
        self._unigrams = self._take((words + 1) * _UNIGRAM.itemsize).view(_UNIGRAM)
        self._pair_fields = words.bit_length(), _CODE_BITS, _CODE_BITS, triples.bit_length()
        self._triple_fields = words.bit_length(), _CODE_BITS
        self._pairs = self._skip(((pairs + 1) * sum(self._pair_fields) + 7) // 8 + 8)
        self._triples = self._skip(((triples + 1) * sum(self._triple_fields) + 7) // 8 + 8)
        self.words = self._take(-1)[4:].tobytes().decode().split("\0")[:words]
        self.probs = _linear(self._unigrams["prob"][:words])

    def _skip(self, size: int) -> Callable[[], _Bytes]:
        """Pass over a part of the file, and return a function that reads it."""
        start = self._read
        self._read += size
        return lambda: np.fromfile(self._path, np.uint8, size, offset=start)

    def _take(self, size: int) -> _Bytes:
        return self._skip(size)()

    def orders(self, ids: Ids) -> list[Order]:
        """Return the bigrams and trigrams with these ids for `words`, less any with an id of -1."""
        trigrams = self._trigrams(ids)
        heap.trim()
        befores, lasts = self._pair_words(ids)
        kept = (lasts >= 0) & (befores >= 0)
        befores, lasts = befores[kept], lasts[kept]

        backoffs = self._pair_backoffs[self._pair_field(1)][kept]
        used = backoffs != 1
        keys = befores[used].astype(np.int64) << ID_BITS | lasts[used]
        trigrams.set_backoffs(keys, backoffs[used])
        del backoffs, keys

        probs = self._pair_probs[self._pair_field(2)][kept]
        keys = befores.astype(np.int64)
        del befores
        heap.trim()
        bigrams = Order.of(keys, lasts, probs)
        backoffs = _linear(self._unigrams["backoff"][:-1])
        bigrams.set_backoffs(ids[backoffs != 1].astype(np.int64), backoffs[backoffs != 1])
        return [bigrams, trigrams]

    def _pair_field(self, field: int, more: int = 0) -> Ids:
        return _field(
            self._pairs(), self._pair_fields, field, int(self._unigrams["next"][-1]) + more
        )

    def _pair_words(self, ids: Ids) -> tuple[Ids, Ids]:
        return ids[self._pair_field(0)], np.repeat(ids, np.diff(self._unigrams["next"]))

    def _trigrams(self, ids: Ids) -> Order:
        lengths = np.diff(self._pair_field(3, more=1))  # Of the trigrams that end with each bigram.
        befores, lasts = (np.repeat(each, lengths) for each in self._pair_words(ids))
        del lengths
        keys = ids[_field(self._triples(), self._triple_fields, 0, len(lasts))].astype(np.int64)
        keys <<= ID_BITS
        keys |= befores
        kept = (keys >= 0) & (lasts >= 0)
        probs = self._triple_probs[_field(self._triples(), self._triple_fields, 1, len(lasts))][
            kept
        ]
        keys, lasts = keys[kept], lasts[kept]
        del befores
        heap.trim()
        return Order.of(keys, lasts, probs)


def _field(data: _Bytes, widths: tuple[int, ...], field: int, count: int) -> Ids:
    """Unpack one field of `count` records. Eight records fill a whole number of bytes."""
    values, size = np.empty(count, np.int32), sum(widths)
    for first in range(8):
        byte, bit = divmod(first * size + sum(widths[:field]), 8)
        packed = np.ndarray(len(values[first::8]), "<u4", data, byte, (size,))
        values[first::8] = packed >> bit & (1 << widths[field]) - 1
    return values
