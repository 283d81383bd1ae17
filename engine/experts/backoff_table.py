"""A fixed back-off model as one flat array, and the compiled loops that score with it.

Each order is a hash table of 16-byte entries: an n-gram's code, and its log10 probability and
back-off weight as float32. The code depends on the words alone, so entries can be fetched ahead.
Entries are sorted by code, each at or just after its home, so a search stops at the first larger.
As in KenLM, two n-grams with the same 64-bit code are taken for one.

The array starts with the order, whether every n-gram's suffix is listed, and for each order its
first entry and its number of homes. Each order ends with an empty entry, whose bits are all set.
"""

from collections.abc import Sequence

import numba
import numpy as np
from numpy.typing import NDArray

from foreword.engine.config.settings import MAX_ORDER
from foreword.engine.text.spans import NEWLINE, Codes, is_space, mixed, next_word
from foreword.protocol.messages import Floats, Ids, Probs
from foreword.workers.compiling import CACHE
from foreword.workers.kernels.tiles import prefetch

Cells = NDArray[np.uint64]

ORDER, CLOSED = 0, 1
HEADER = 2 + 2 * MAX_ORDER + 6
"""Cells in the header, padded so that the entries start on a cache line."""
LOAD = 0.8
EMPTY = np.uint64(2**64 - 1)
START, END, UNK = map(np.uint64, (0x58AB805F3C7F138C, 0x6030C3E6AC2416C2, 0x1472819D90E2D42A))
"""The codes of <s>, </s> and <unk>."""
NO_WORD = np.uint64(0)
"""A code that stands for no word, so that the word after it has no context."""
_AHEAD = 16


@numba.njit(cache=CACHE, forceinline=True)
def _home(cells: Cells, k: int, code: np.uint64) -> int:
    """Return the cell at which the search starts for an n-gram of order k + 1."""
    place = ((code >> np.uint64(32)) * cells[3 + 2 * k]) >> np.uint64(32)
    return int(np.int64(cells[2 + 2 * k]) + 2 * np.int64(place))


@numba.njit(cache=CACHE, forceinline=True)
def fetch(cells: Cells, k: int, code: np.uint64) -> None:
    home = _home(cells, k, code)
    prefetch(cells, home)
    prefetch(cells, home + 6)


@numba.njit(cache=CACHE, forceinline=True)
def find(cells: Cells, k: int, code: np.uint64) -> int:
    """Return the cell with an n-gram's numbers, or 0 if it is not listed."""
    at = _home(cells, k, code)
    while cells[at] < code:
        at += 2
    return at + 1 if cells[at] == code else 0


@numba.njit(cache=CACHE, forceinline=True)
def _numbers(cell: np.uint64) -> tuple[np.float32, np.float32]:
    return np.uint32(cell).view(np.float32), np.uint32(cell >> np.uint64(32)).view(np.float32)


@numba.njit(cache=CACHE, forceinline=True)
def _score(
    cells: Cells, words: Codes, contexts: Codes, logs: Floats, weights: Floats, lengths: Ids
) -> None:
    """Set each word's log10 probability and longest n-gram, an order at a time.

    Unknown `words` become UNK. END also starts a sentence. `contexts` and `weights` are scratch.
    """
    count, opening = len(words), _numbers(cells[find(cells, 0, START)])[1]
    for t in range(min(_AHEAD, count)):
        fetch(cells, 0, words[t])
    for t in range(count):
        if t + _AHEAD < count:
            fetch(cells, 0, words[t + _AHEAD])
        word = words[t]
        at = find(cells, 0, word) if word != START else 0
        if not at:
            words[t], at = UNK, find(cells, 0, UNK)
        logs[t], weights[t] = _numbers(cells[at])
        contexts[t], lengths[t] = words[t] if word else NO_WORD, 1 if word else 0
        if word == END:
            contexts[t], weights[t] = START, opening
    for k in range(1, np.int64(cells[ORDER])):
        # From the end, so that each word's context is still that of the order below.
        shortest, wanted = k if cells[CLOSED] else 1, 0
        for t in range(count - 1, 0, -1):
            code = contexts[t - 1]
            logs[t] += weights[t - 1] if code else 0
            contexts[t] = mixed(code, words[t]) if code and lengths[t] >= shortest else NO_WORD
            wanted += contexts[t] != NO_WORD
        if not wanted:
            break
        contexts[0] = NO_WORD
        for t in range(-_AHEAD, count):
            if t + _AHEAD < count and contexts[t + _AHEAD]:
                fetch(cells, k, contexts[t + _AHEAD])
            if t > 0 and contexts[t]:
                at = find(cells, k, contexts[t])
                if at:
                    logs[t], weights[t] = _numbers(cells[at])
                    lengths[t] = k + 1
                if not at or words[t] == END:
                    contexts[t] = NO_WORD


@numba.njit(cache=CACHE, nogil=True)
def score_codes(cells: Cells, words: Codes) -> tuple[Floats, Ids]:
    """Return each word's log10 probability and the length of its longest n-gram."""
    logs, lengths = np.empty(len(words), np.float32), np.empty(len(words), np.int32)
    _score(cells, words, np.empty_like(words), logs, np.empty_like(logs), lengths)
    return logs, lengths


@numba.njit(cache=CACHE)
def context_weights(cells: Cells, words: Codes) -> Floats:
    """Return the back-off weights of the contexts of each word, the shortest first."""
    weights = np.zeros((len(words), np.int64(cells[ORDER]) - 1), np.float32)
    contexts = np.zeros(MAX_ORDER, np.uint64)
    for t in range(len(words) - 1):
        if words[t] in (END, NO_WORD):
            contexts[:] = NO_WORD
        for k in range(weights.shape[1] - 1, -1, -1):
            code = START if words[t] == END else words[t]
            if k:
                code = mixed(contexts[k - 1], code) if contexts[k - 1] else NO_WORD
            at = find(cells, k, code) if code else 0
            contexts[k] = code if at else NO_WORD
            weights[t + 1, k] = _numbers(cells[at])[1] if at else 0
    return weights


@numba.njit(cache=CACHE, forceinline=True)
def _sentence(data: bytes, at: int, end: int, bos: bool, eos: bool, words: Codes, n: int) -> int:
    """Write a context code and a sentence's word codes from `words[n]` on. Return the next index.

    A leading <s> or a trailing </s> in the text is not added again for `bos` or `eos`.
    """
    if end - at > 2 and data[at] == 0xEF and data[at + 1] == 0xBB and data[at + 2] == 0xBF:
        at += 3
    first, opened = n, False
    words[first] = END if bos else NO_WORD
    while at < end:
        if is_space(data[at]):
            at += 1
            continue
        code, at = next_word(data, at, end, False)
        if code == START and n == first and not opened:
            words[first], opened = END, True
        else:
            n += 1
            words[n] = code
    if eos and not (n > first and words[n] == END):
        n += 1
        words[n] = END
    return n + 1


@numba.njit(cache=CACHE)
def sentence_codes(data: bytes, bos: bool, eos: bool) -> Codes:
    words = np.empty(len(data) // 2 + 3, np.uint64)
    return words[: _sentence(data, 0, len(data), bos, eos, words, 0)]


@numba.njit(cache=CACHE)
def score_sentence(cells: Cells, data: bytes, bos: bool, eos: bool) -> float:
    size = len(data) // 2 + 4 & ~1
    scratch = np.empty(4 * size, np.uint64)  # One allocation, since each costs as much as a word.
    n = _sentence(data, 0, len(data), bos, eos, scratch, 0)
    floats = scratch[2 * size : 3 * size].view(np.float32)
    lengths = scratch[3 * size :].view(np.int32)
    _score(cells, scratch[:n], scratch[size:], floats, floats[size:], lengths)
    total = 0.0
    for t in range(1, n):
        total += floats[t]
    return total


@numba.njit(cache=CACHE, nogil=True)
def score_lines(cells: Cells, data: bytes, bos: bool, eos: bool) -> tuple[Probs, Ids, Ids]:
    """Return each line's log10 probability, token count and unknown count. All must end in LF."""
    lines = 0
    for byte in data:
        lines += byte == NEWLINE
    words, edges = np.empty(len(data) // 2 + 3 * lines, np.uint64), np.zeros(lines + 1, np.int64)
    start = 0
    for line in range(lines):
        end = start
        while data[end] != NEWLINE:
            end += 1
        edges[line + 1] = _sentence(data, start, end, bos, eos, words, edges[line])
        start = end + 1
    logs, _ = score_codes(cells, words[: edges[lines]])
    sums, tokens, unknown = np.zeros(lines), np.zeros(lines, np.int32), np.zeros(lines, np.int32)
    for line in range(lines):
        for t in range(edges[line] + 1, edges[line + 1]):
            sums[line] += logs[t]
            tokens[line] += 1
            unknown[line] += words[t] == UNK
    return sums, tokens, unknown


@numba.njit(cache=CACHE)
def advance(cells: Cells, before: bytearray, word: bytes, after: bytearray) -> float:
    """Return a word's log10 probability, and write the state after it. The states may be one.

    A state is the code of the context of each length, or 0, and then their back-off weights. Its
    last 4 bytes are free for the word's result: its n-gram's length, negative if it is unknown.
    """
    old, new = np.frombuffer(before, np.uint64), np.frombuffer(after, np.uint64)
    old_weights, new_weights = np.frombuffer(before, np.float32), np.frombuffer(after, np.float32)
    order, code = np.int64(cells[ORDER]), next_word(word, 0, len(word), True)[0]
    for k in range(1, order):
        if old[k - 1]:
            fetch(cells, k, mixed(old[k - 1], code))
    at = find(cells, 0, code)
    if not at:
        code, at = UNK, find(cells, 0, UNK)
    log, weight = _numbers(cells[at])
    gram, length = code, 1
    for k in range(1, order):
        context, context_weight = old[k - 1], old_weights[2 * MAX_ORDER + k - 1]
        new[k - 1], new_weights[2 * MAX_ORDER + k - 1] = gram, weight
        gram, weight, log = NO_WORD, np.float32(0), log + context_weight
        at = find(cells, k, mixed(context, code)) if context else 0
        if at:
            log, weight = _numbers(cells[at])
            gram, length = mixed(context, code), k + 1
    np.frombuffer(after, np.int32)[-1] = length if code != UNK else -length
    return float(log)


@numba.njit(cache=CACHE)
def has_word(cells: Cells, word: bytes) -> bool:
    code = next_word(word, 0, len(word), True)[0]
    return bool(code != UNK and find(cells, 0, code))


@numba.njit(cache=CACHE)
def follow(cells: Cells, history: Codes, words: Codes) -> Floats:
    """Return the log10 probability of each of `words` after a history that has no unknown word."""
    logs = np.empty(len(words), np.float32)
    for i in range(len(words)):
        logs[i] = _numbers(cells[find(cells, 0, words[i])])[0]
    for k in range(1, min(int(np.int64(cells[ORDER])), len(history) + 1)):
        context = START if history[-k] == END else history[-k]
        for word in history[len(history) - k + 1 :]:
            context = mixed(context, word)
        at = find(cells, k - 1, context) if history[-k] else 0
        if at:
            weight = _numbers(cells[at])[1]
            for i in range(len(words)):
                fetch(cells, k, mixed(context, words[min(i + _AHEAD, len(words) - 1)]))
                at = find(cells, k, mixed(context, words[i]))
                logs[i] = _numbers(cells[at])[0] if at else logs[i] + weight
        if history[-k] in (END, NO_WORD):
            break
    return logs


class Builder:
    """Builds a table an order at a time. `cells` can be searched for the orders that it has."""

    def __init__(self) -> None:
        self.cells = np.zeros(HEADER, np.uint64)
        self.cells[CLOSED] = 1

    def add(self, codes: Codes, numbers: Floats) -> None:
        """Add the next order: distinct codes, sorted, each with a log probability and a weight."""
        k, first, homes = int(self.cells[ORDER]), len(self.cells), int(len(codes) / LOAD) + 1
        self.cells[[ORDER, 2 + 2 * k, 3 + 2 * k]] = k + 1, first, homes
        cells = numbers.view(np.uint64).ravel()
        size = _place(self.cells, k, codes, cells, False)
        self.cells.resize(size + -size % 8, refcheck=False)
        self.cells[first:] = EMPTY
        _place(self.cells, k, codes, cells, True)


@numba.njit(cache=CACHE)
def _place(cells: Cells, k: int, codes: Codes, numbers: Cells, write: bool) -> int:
    """Put entries in their places if `write`, and return how many cells the table needs."""
    free = 0
    for i in range(len(codes)):
        at = max(_home(cells, k, codes[i]), free)
        if write:
            cells[at], cells[at + 1] = codes[i], numbers[i]
        free = at + 2
    return max(free, _home(cells, k, EMPTY) + 2) + 2


def is_sound(cells: Cells) -> bool:
    """Say whether a table's header keeps every search in bounds, whatever its entries hold."""
    if len(cells) < HEADER or not 1 <= (order := int(cells[ORDER])) <= MAX_ORDER:
        return False
    firsts, homes = (cells[at : 2 + 2 * order : 2].tolist() for at in (2, 3))
    ends: Sequence[int] = [*firsts[1:], len(cells)]
    return all(
        HEADER <= first < first + 2 * count < end <= len(cells)
        and count < 1 << 32
        and not (first | end) % 2
        and cells[end - 2] == EMPTY
        for first, count, end in zip(firsts, homes, ends, strict=True)
    )


@numba.njit(cache=CACHE, nogil=True)
def is_in_order(cells: Cells) -> bool:
    """Say whether each entry is where a search would find it. The table must pass `is_sound`.

    That shows most damage to a file of format 1, which has no checksum.
    """
    order = np.int64(cells[ORDER])
    for k in range(order):
        end = np.int64(cells[4 + 2 * k]) if k + 1 < order else len(cells)
        before = EMPTY
        for at in range(np.int64(cells[2 + 2 * k]), end, 2):
            code = cells[at]
            if code != EMPTY:
                home = _home(cells, k, code)
                if home > at or (home < at if before == EMPTY else before >= code):
                    return False
            before = code
    return True
