"""Finds which words of a file are new, wherever the others have moved. Words are digests here."""

from collections import Counter, defaultdict
from itertools import compress

import numpy as np

from foreword.engine.editors.saved_table import Version

BLOCK = 16  # Words in the runs that are paired first between two versions of a file.
PHRASE = 4  # Words in the shortest run that is unlikely to be in both versions by chance.
_REORDERED = 2 / 3  # The share of removed words that must reappear for a change to be an edit.
PASSAGE = 12
"""A run of this many words that another file also has is taken to be copied, and not typed."""
MOST_REMOVED = 100_000
"""The most words removed from a file that are remembered, in case they are put back."""


def compare(words: list[int], last: Version) -> tuple[bytearray, list[int]]:
    """Return a flag for each word that is new, and the words that the file has lost by now."""
    new = bytearray([True]) * len(words)
    gone = bytearray([True]) * len(last.words)
    for size in BLOCK, PHRASE:
        _pair(words, new, last.words, gone, size)
    if _is_edit(Counter(compress(words, new)), Counter(compress(last.words, gone))):
        for size in 2, 1:
            _pair(words, new, last.words, gone, size)
    still_gone = bytearray([True]) * len(last.removed)
    _pair(words, new, last.removed, still_gone, min(new.count(True), PHRASE))
    removed = [*compress(last.removed, still_gone), *compress(last.words, gone)]
    return new, removed[-MOST_REMOVED:]


def clear_copied(words: list[int], new: bytearray, elsewhere: np.ndarray) -> None:
    """Clear the flag of each word in a passage that is also found `elsewhere`."""
    copied = np.isin(_passages(np.array(words)), _passages(elsewhere))
    for start in np.flatnonzero(copied).tolist():
        new[start : start + PASSAGE] = bytes(PASSAGE)


def _is_edit(added: Counter[int], removed: Counter[int]) -> bool:
    """Tell a small edit or a reordering from new writing, which shares words only by chance."""
    shared = added & removed
    return added.total() <= PASSAGE or shared.total() >= removed.total() * _REORDERED


def _pair(words: list[int], new: bytearray, old: list[int], gone: bytearray, size: int) -> None:
    """Clear the flags of equal runs of `size` or more flagged words, pairing each only once."""
    if True not in new:
        return
    starts = defaultdict[tuple[int, ...], list[int]](list)
    step = size if size == BLOCK else 1  # This saves memory, and a shorter size finds the rest.
    for j in reversed(range(0, len(old) - size + 1, step)):
        if gone[j]:
            starts[tuple(old[j : j + size])].append(j)

    def clear(i: int, j: int, step: int) -> None:
        while 0 <= i < len(new) and 0 <= j < len(old) and new[i] and gone[j] and words[i] == old[j]:
            new[i] = gone[j] = False
            i += step
            j += step

    for i in range(len(words) - size + 1 if starts else 0):
        places = starts.get(tuple(words[i : i + size])) if new[i] else None
        while places and all(new[i : i + size]):
            j = places.pop()
            if all(gone[j : j + size]):
                clear(i, j, 1)
                clear(i - 1, j - 1, -1)


def _passages(words: np.ndarray) -> np.ndarray:
    """Return a hash of each run of `PASSAGE` words."""
    hashes = np.zeros(max(len(words) - PASSAGE + 1, 0), np.uint64)
    for offset in range(PASSAGE):
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes += words[offset : offset + len(hashes)].astype(np.uint64)
    return hashes
