"""The count table's layout, and the compiled loops that work on it.

N-grams are rows of one integer array, each naming the row of its prefix. Rows come after their
prefixes and their suffixes, so one pass can list, filter or reindex them.

An open-addressed index finds a row. Its place there depends on the n-gram's words alone, so it can
be fetched some tokens ahead. The bits that a row's number leaves free in the index hold more of the
hash, so a search seldom looks at a wrong row.
"""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from foreword.engine.experts.ranking import LISTED, MARK, best
from foreword.protocol.messages import LINE_END, UNKNOWN, Floats, Ids, Probs
from foreword.workers.compiling import CACHE
from foreword.workers.kernels.tiles import prefetch

Table = NDArray[np.int32]
Index = NDArray[np.uint32]
Heat = NDArray[np.uint16]
Longs = NDArray[np.int64]

# A row, 32 bytes. COUNT is the raw count at the top order and after START, and elsewhere the number
# of distinct words seen before the n-gram. The rest describes it as a context: its followers'
# summed counts; how many of them have a count of 1, of 2 and of more; and the part of that sum
# whose rows have been evicted, all of which goes to the shorter context.
PREFIX, WORD, COUNT, TOTAL, ONCE, TWICE, MORE, LOST = range(8)
ROOT, START_ROW = 0, 1
"""The rows of the empty context and of START. Zero in the index means an empty place."""
START = -1
"""The word before a sentence, KenLM's `<s>`. No text can hold it."""
ROWS, WORDS = range(2)

USE = 256
"""What one use adds to a row's heat, which saturates."""
_FADED = USE / np.e
"""With a half-life, a row that was used once thus lasts for a count's mean lifetime."""
_WORTH = np.round(8 * np.log2(np.arange(1 << 16) + 1)).astype(np.int32)
_HANDICAP = np.array([0, 0, 12, 24, *range(32, 45)], np.int32)
"""By order, in the units of _WORTH. It rises strictly, so a row goes before its suffix does."""
_TOP, _GONE = 255, 0

_ODD = np.uint64(0x9E3779B97F4A7C15)
_EMPTY = np.uint64(0)
_SLACK = 0.01
"""The count that an unsmoothed estimate leaves to the smoothed one, so that it has no zero."""
_FAR, _NEAR = 8, 4
"""Tokens ahead at which the index is fetched, and then the rows that it names."""

# A level describes one context of a prediction. After its four discounts come its total, spare and
# lost counts; the cap on its followers' rests; its row; where its peaks end; what a smoothed and a
# plain count are worth; and for the first, the lowest order's probability of a word and of UNKNOWN.
_TOTAL, _SPARE, _LOST, _CAP, _CONTEXT, _END, _SMOOTHED, _PLAIN, _OTHER, _UNKNOWN = range(4, 14)
_UNCAPPED = 2**31 - 1
_ADJACENT = 16
"""A row that is no further than this from its prefix is not chained."""


@numba.njit(cache=CACHE, forceinline=True)
def extended(code: np.uint64, word: int) -> np.uint64:
    """Return an n-gram's hash, given its prefix's hash and its last word."""
    return (code + np.uint64(word + 2)) * _ODD


@numba.njit(cache=CACHE, forceinline=True)
def home(index: Index, code: np.uint64) -> int:
    return int(np.int64(((code >> np.uint64(32)) * np.uint64(len(index))) >> np.uint64(32)))


@numba.njit(cache=CACHE, forceinline=True)
def row_bits(index: Index) -> int:
    mask = len(index)
    for shift in 1, 2, 4, 8, 16:
        mask |= mask >> shift
    return mask


@numba.njit(cache=CACHE, forceinline=True)
def _tag(code: np.uint64, mask: int) -> int:
    return int(np.int64(code) & 0xFFFFFFFF & ~mask)


@numba.njit(cache=CACHE, forceinline=True)
def _probe(index: Index, mask: int, tag: int, place: int) -> int:
    """Return the first place in the index, from `place` on, that is empty or has the tag."""
    while index[place] and index[place] ^ tag > mask:
        place = place + 1 if place + 1 < len(index) else 0
    return place


@numba.njit(cache=CACHE, forceinline=True)
def insert(index: Index, mask: int, code: np.uint64, row: int) -> None:
    place = home(index, code)
    while index[place]:
        place = place + 1 if place + 1 < len(index) else 0
    index[place] = _tag(code, mask) | row


@numba.njit(cache=CACHE, forceinline=True)
def find(rows: Table, index: Index, mask: int, code: np.uint64, prefix: int, word: int) -> int:
    """Return the n-gram's row, or 0 if it has none."""
    place = home(index, code)
    while True:
        place = _probe(index, mask, _tag(code, mask), place)
        row = int(index[place] & mask)
        if not row or (rows[row, PREFIX] == prefix and rows[row, WORD] == word):
            return row
        place = place + 1 if place + 1 < len(index) else 0


@numba.njit(cache=CACHE, forceinline=True)
def _code(rows: Table, row: int) -> np.uint64:
    code, power = _EMPTY, _ODD
    while row:
        code += np.uint64(rows[row, WORD] + 2) * power
        row, power = rows[row, PREFIX], power * _ODD
    return code


@numba.njit(cache=CACHE, nogil=True)
def reindex(rows: Table, index: Index) -> None:
    index[:] = 0
    mask, last = row_bits(index), len(rows) - 1
    codes = np.zeros(64, np.uint64)  # Of the latest rows, among which a prefix most often is.
    for row in range(1, len(rows) + 16):
        if row <= last:
            prefetch(rows, 8 * np.int64(rows[min(row + 48, last), PREFIX]))
            prefetch(rows, 8 * np.int64(rows[rows[min(row + 24, last), PREFIX], PREFIX]))
            prefix = rows[row, PREFIX]
            before = codes[prefix & 63] if row - prefix < 64 else _code(rows, prefix)
            codes[row & 63] = extended(before, rows[row, WORD])
            prefetch(index, home(index, codes[row & 63]))
        if row > 16:
            insert(index, mask, codes[(row - 16) & 63], row - 16)


@numba.njit(cache=CACHE, error_model="numpy", forceinline=True)
def _estimate(spectrum: Longs, k: int, discounts: Probs) -> None:
    """Set Chen and Goodman's discounts for order k + 1, or fixed ones if the counts give none."""
    sound = spectrum[k, 1] > 0 and spectrum[k, 2] > 0 and spectrum[k, 3] > 0
    if sound:
        y = spectrum[k, 1] / (spectrum[k, 1] + 2 * spectrum[k, 2])
        for count in range(1, 4):
            discounts[k, count] = (
                count - (count + 1) * y * spectrum[k, count + 1] / spectrum[k, count]
            )
            sound = sound and discounts[k, count] > 1e-9
    if not sound:
        for count in range(1, 4):
            discounts[k, count] = 0.5 * count


@numba.njit(cache=CACHE, error_model="numpy")
def _discounts(spectrum: Longs) -> Probs:
    discounts = np.zeros((len(spectrum), 4))
    for k in range(len(spectrum)):
        _estimate(spectrum, k, discounts)
    return discounts


@numba.njit(cache=CACHE)
def find_suffixes(rows: Table, index: Index, history: Ids, order: int) -> tuple[Longs, int]:
    """Return the rows of the last k words for each k < depth, and that depth, at most `order`."""
    contexts, depth, mask = np.zeros(order, np.int64), 1, row_bits(index)
    while depth <= min(len(history), order - 1):
        row, code = ROOT, _EMPTY
        for i in range(len(history) - depth, len(history)):
            code = extended(code, history[i])
            row = find(rows, index, mask, code, row, history[i])
            if not row:
                return contexts, depth
        contexts[depth] = row
        depth += 1
    return contexts, depth


@numba.njit(cache=CACHE, forceinline=True)
def _spare(rows: Table, context: int, discounts: Probs, k: int) -> float:
    """Return the count that a context leaves to the shorter one."""
    spare = discounts[k, 1] * rows[context, ONCE] + discounts[k, 2] * rows[context, TWICE]
    return float(spare + discounts[k, 3] * rows[context, MORE] + rows[context, LOST])


@numba.njit(cache=CACHE, error_model="numpy", forceinline=True)
def _lowest(rows: Table, spare: float, words: int, word: int) -> float:
    """Return a word's share of the unigrams' spare count. New words get the Good-Turing share."""
    new = max(1.0 / words, min((rows[ROOT, ONCE] + rows[ROOT, LOST]) / spare, 0.9))
    return float(new if word == UNKNOWN else (1.0 - new) / (words - 1))


@numba.njit(cache=CACHE)
def chain(rows: Table, start: int, heads: Ids, links: Table, used: int) -> tuple[int, int]:
    """Chain the rows from `start` on by their prefix, for as long as `links` has room.

    Most rows lie just after their prefix, where they need no link to be found. A link is a row and
    the link before it, and `heads` has the last for each prefix, folded into its length. Return the
    next row and the next link.
    """
    for row in range(start, len(rows)):
        prefix = rows[row, PREFIX]
        if prefix != ROOT and row - prefix > _ADJACENT:
            if used == len(links):
                return row, used
            head = prefix & (len(heads) - 1)
            links[used, 0], links[used, 1], heads[head] = row, heads[head], used
            used += 1
    return len(rows), used


@numba.njit(cache=CACHE)
def _followers(rows: Table, heads: Ids, links: Table, context: int) -> Ids:
    """Return the rows whose prefix is `context`."""
    kinds = rows[context, ONCE] + rows[context, TWICE] + rows[context, MORE]
    found, size, link = np.empty(kinds, np.int32), 0, heads[context & (len(heads) - 1)]
    row, last = context, min(context + _ADJACENT, len(rows) - 1)
    while size < kinds and (row < last or link):
        if row < last:
            found[size] = row = row + 1
        else:
            found[size], link = links[link]
        size += rows[found[size], PREFIX] == context
    return found[:size]


@numba.njit(cache=CACHE)
def _commonest(rows: Table, heads: Ids, links: Table, context: int, kept: Ids) -> tuple[Ids, int]:
    """Return the rows of a context's commonest followers, and a bound on the others' counts.

    `kept` has them from last time, after the context, that bound, and the others' summed counts. No
    other can have gained more than that sum has, so they serve until the bound has grown too loose.
    """
    listed, others = kept[3:], rows[context, TOTAL]
    if kept[0] == context:
        for row in listed:
            others -= rows[row, COUNT]
        if 2 * (others - kept[2]) <= kept[1]:
            return listed, kept[1] + others - kept[2]
    found = _followers(rows, heads, links, context)
    counts = np.empty(len(found))
    for i in range(len(found)):
        counts[i] = rows[found[i], COUNT]
    found, counts = best(counts, found, LISTED)
    kept[0], kept[1], kept[2] = context, counts[-1], rows[context, TOTAL] - counts.sum()
    for i in range(LISTED):
        listed[i] = found[i]
    return listed, kept[1]


@numba.njit(cache=CACHE, error_model="numpy")
def look_ahead(table: Any, leaders: Ids) -> tuple[Floats, Probs, Table]:
    """Return the signals, a level for each context, and the peaks' ids and counts.

    `table` is what `KneserNey.arrays` gives.

    A peak is the part of a count above its level's `_CAP`. Given the `leaders` of the unigrams, a
    context lists only its commonest followers, which `ranks` keeps. Otherwise it lists them all.
    """
    rows, index, unigrams, _, heads, links, ranks, spectrum, history, uniform = table
    contexts, depth = find_suffixes(rows, index, history, len(spectrum))
    signals, levels = np.zeros(2 * len(spectrum), np.float32), np.zeros((depth + 1, _UNKNOWN + 1))
    discounts, words, size = _discounts(spectrum), len(unigrams), len(leaders)
    levels[0, _OTHER] = levels[0, _UNKNOWN] = 1 / words
    peaks = np.empty((2, depth * (LISTED if size else words)), np.int32)
    for i in range(size):
        peaks[0, i], peaks[1, i] = leaders[i], unigrams[leaders[i]]
    cap = peaks[1, size - 1] if size else _UNCAPPED
    for k in range(depth):
        context, level, total = contexts[k], levels[k], rows[contexts[k], TOTAL]
        if not total:
            break
        spare = _spare(rows, context, discounts, k)
        signals[2 * k], signals[2 * k + 1] = np.log1p(total) / 4, spare / total
        if k:
            kinds = rows[context, ONCE] + rows[context, TWICE] + rows[context, MORE]
            if len(leaders) and kinds > LISTED:
                found, cap = _commonest(rows, heads, links, context, ranks[context % len(ranks)])
            else:
                found, cap = _followers(rows, heads, links, context), 0
            for row in found:
                peaks[0, size], peaks[1, size], size = rows[row, WORD], rows[row, COUNT], size + 1
        elif not uniform:
            level[_OTHER] = _lowest(rows, spare, words, LINE_END)
            level[_UNKNOWN] = _lowest(rows, spare, words, UNKNOWN)
        for count in range(4):
            level[count] = discounts[k, count]
        level[_TOTAL], level[_SPARE], level[_LOST] = total, spare, rows[context, LOST]
        level[_CAP], level[_CONTEXT], level[_END] = cap, context, size
    return signals, levels, peaks[:, :size].copy()


@numba.njit(cache=CACHE, error_model="numpy", forceinline=True)
def _weigh(levels: Probs, weights: Probs) -> tuple[int, float]:
    """Set what a count is worth at each level. Return how many there are, and the weight left."""
    depth, smoothed = 0, weights[0]
    while levels[depth, _TOTAL]:
        depth += 1
    for k in range(1, len(weights)):
        left = (levels[k, _LOST] + _SLACK) / (levels[k, _TOTAL] + _SLACK) if k < depth else 1
        smoothed += weights[k] * left
    for k in range(depth - 1, -1, -1):
        levels[k, _SMOOTHED] = smoothed / levels[k, _TOTAL]
        levels[k, _PLAIN] = weights[k] / (levels[k, _TOTAL] + _SLACK) if 0 < k < len(weights) else 0
        smoothed = levels[k, _SMOOTHED] * levels[k, _SPARE]
    return depth, smoothed


@numba.njit(cache=CACHE, forceinline=True)
def _worth(levels: Probs, k: int, count: int) -> float:
    discounted = count - levels[k, min(count, 3)]
    return float(levels[k, _SMOOTHED] * discounted + levels[k, _PLAIN] * count)


@numba.njit(cache=CACHE)
def add_peaks(levels: Probs, peaks: Table, weights: Probs, sums: Probs) -> float:
    """Add the peaks of the weighted columns to `sums`. Return a bound on any id's rest."""
    depth, left = _weigh(levels, weights)
    sums[UNKNOWN] += left * (levels[0, _UNKNOWN] - levels[0, _OTHER])
    slack, start = left * levels[0, _OTHER], 0
    for word in peaks[0]:
        sums[word] += MARK
    for k in range(depth):
        cap, end, most = int(levels[k, _CAP]), int(levels[k, _END]), 0.0
        for i in range(start, end):
            count = peaks[1, i]
            sums[peaks[0, i]] += _worth(levels, k, count) - _worth(levels, k, min(count, cap))
        for count in 1, 2, cap:  # The first discounts need not rise with the count.
            most = max(most, _worth(levels, k, min(count, cap)))
        slack, start = slack + most, end
    return float(slack)


@numba.njit(cache=CACHE)
def add_rest(
    rows: Table, index: Index, unigrams: Table, levels: Probs, weights: Probs, ids: Ids, out: Probs
) -> None:
    """Add each id's rest to its place in `out`. Only a capped context needs the table."""
    (depth, left), mask, cap = _weigh(levels, weights), row_bits(index), int(levels[0, _CAP])
    flat = left * levels[0, _OTHER]
    worth, discounts = levels[0, _SMOOTHED], levels[0]
    for i in range(len(ids)):
        count = min(unigrams[np.uint32(ids[i])], cap)
        out[i] += flat + worth * (count - discounts[np.uint32(min(count, 3))])
    for k in range(1, depth):
        context, cap = int(levels[k, _CONTEXT]), int(levels[k, _CAP])
        if cap:
            code = _code(rows, context)
            for word in ids:
                prefetch(index, home(index, extended(code, word)))
            for i in range(len(ids)):
                row = find(rows, index, mask, extended(code, ids[i]), context, ids[i])
                out[i] += _worth(levels, k, min(rows[row, COUNT], cap)) if row else 0


@numba.njit(cache=CACHE)
def _codes(history: Ids, ids: Ids, order: int, restart: bool) -> NDArray[np.uint64]:
    """Return, for each id, the hash of the n-gram of each order that ends in it."""
    codes, before = np.empty((len(ids), order), np.uint64), np.zeros(order, np.uint64)
    for k in range(1, len(history) + 1):
        for word in history[len(history) - k :]:
            before[k] = extended(before[k], word)
    for t in range(len(ids)):
        for k in range(order):
            codes[t, k] = extended(before[k], ids[t])
        for k in range(1, order):
            before[k] = codes[t, k - 1]
        if restart and ids[t] == LINE_END and order > 1:
            before[1] = extended(_EMPTY, START)
    return codes


@numba.njit(cache=CACHE, error_model="numpy", nogil=True)
def read(
    table: Any, options: Any, runs: Any, part: Any, ids: Ids, probs: Probs, signals: Floats
) -> None:
    """Do `read_run` for the `part` of the tokens from a start to a stop, a run at a time.

    `runs` is the streams' histories, followed by a `RowRuns` of them.
    """
    (histories, streams, edges), (start, stop) = runs, part
    for run in range(len(streams)):
        first, last = max(edges[run], start), min(edges[run + 1], stop)
        if first < last:
            at = slice(first, last)
            read_run(table, options, histories[streams[run]], ids[at], probs[at], signals[at])


@numba.njit(cache=CACHE, error_model="numpy")
def read_run(
    table: Any, options: Any, history: Ids, ids: Ids, probs: Probs, signals: Floats
) -> None:
    """Score `ids` and move `history` on. To `learn`, it needs room for a row per order and id.

    Column 0 of `probs` is the smoothed estimate. Any column k after it is the plain share among
    the followers of the last k words or, if they have none, the same as column 0. If it has no
    rows, nothing is scored.
    """
    (rows, index, heat, unigrams, sizes, spectrum), (learn, restart, uniform) = table, options
    order, discounts, mask = len(spectrum), _discounts(spectrum), row_bits(index)
    contexts, depth = find_suffixes(rows, index, history, order)
    # grams[k] is the row of contexts[k] plus the token, and guesses are what the tags say it is.
    grams, codes = np.zeros(order, np.int64), _codes(history, ids, order, restart)
    guesses = np.zeros(codes.shape, np.int32)
    for t in range(-_FAR, len(ids)):
        if t + _FAR < len(ids):
            for k in range(order):
                prefetch(index, home(index, codes[t + _FAR, k]))
        if 0 <= t + _NEAR < len(ids):
            for k in range(order):
                code = codes[t + _NEAR, k]
                row = index[_probe(index, mask, _tag(code, mask), home(index, code))] & mask
                if not row:
                    break
                guesses[t + _NEAR, k] = row
                prefetch(rows, 8 * row)
                prefetch(rows, 8 * row + 7)
        if t < 0:
            continue

        word, words = ids[t], sizes[WORDS]
        target, found = word if word < words else UNKNOWN, 0
        while found < depth and rows[contexts[found], TOTAL]:
            row, context = np.int64(guesses[t, found]), contexts[found]
            if not row and not learn and word == target:
                break
            if not row or rows[row, PREFIX] != context or rows[row, WORD] != target:
                code = codes[t, found] - np.uint64(word - target) * _ODD
                row = find(rows, index, mask, code, context, target)
                if not row:
                    break
            grams[found] = row
            found += 1

        p, scored = 1.0 / words, len(probs) > 0
        for k in range(depth * scored):
            context = contexts[k]
            total = rows[context, TOTAL]
            if not total:
                break
            spare, each = _spare(rows, context, discounts, k), 1.0 / total
            if k == 0 and not uniform:
                p = _lowest(rows, spare, words, target)
            count = rows[grams[k], COUNT] if k < found else 0
            p = (count - discounts[k, min(count, 3)] + spare * p) * each
            if len(signals):
                signals[t, k, 0], signals[t, k, 1] = total, spare * each
        for k in range(probs.shape[1] * scored):
            probs[t, k] = p
            if 0 < k < depth:
                count = rows[grams[k], COUNT] if k < found else 0
                rest = (rows[contexts[k], LOST] + _SLACK) * p
                probs[t, k] = (count + rest) / (rows[contexts[k], TOTAL] + _SLACK)

        if word != target:
            found = 0
        if learn and word <= words:
            sizes[WORDS] = max(words, word + 1)
            for k in range(found, depth):
                row = grams[k] = sizes[ROWS]
                sizes[ROWS] += 1
                for column in range(8):
                    rows[row, column] = 0
                rows[row, PREFIX], rows[row, WORD] = contexts[k], word
                insert(index, mask, codes[t, k], row)
            if len(heat):
                for k in range(depth):
                    heat[grams[k]] = min(heat[grams[k]] + USE, 0xFFFF) if k < found else USE
            # The longest n-gram is counted, and each new one gives its suffix a new continuation.
            for k in range(max(found - 1, 0), depth):
                context, count = contexts[k], rows[grams[k], COUNT] + 1
                rows[grams[k], COUNT] = count
                if k == 0:
                    unigrams[word] = count
                rows[context, TOTAL] += 1
                if count <= 3:
                    rows[context, TOTAL + count] += 1
                    if count > 1:
                        rows[context, TOTAL + count - 1] -= 1
                if count <= 5:
                    spectrum[k, count - 1] -= count > 1
                    if count < 5:
                        spectrum[k, count] += 1
                    if scored:
                        _estimate(spectrum, k, discounts)
            found = depth

        if restart and word == LINE_END:
            grams[0], found = START_ROW, 1
        depth = min(found + 1, order)
        for k in range(1, depth):
            contexts[k] = grams[k - 1]

    for word in ids[max(len(ids) - len(history), 0) :]:
        for k in range(1, len(history)):
            history[k - 1] = history[k]
        history[-1] = START if restart and word == LINE_END else word


@numba.njit(cache=CACHE, forceinline=True)
def _scaled(count: int, share: float, seed: int) -> int:
    """Scale a count, rounding up or down by a hash so that small counts fade at the right rate."""
    noise = extended(_EMPTY, seed)
    noise = (noise ^ (noise >> np.uint64(29))) * _ODD
    return int(count * share + np.int64(noise >> np.uint64(48)) / 65536)


@numba.njit(cache=CACHE, nogil=True)
def sweep(
    rows: Table,
    heat: Heat,
    scratch: Index,
    spectrum: Longs,
    ids: Ids,
    share: float,
    most: int,
    cooling: float,
) -> int:
    """Evict rows, close up the rest, and return their number. `scratch` needs a place per row.

    Counts and heat are scaled by `share`, and rows that have faded go. Any `ids` renumber the
    words, and rows go with a word that becomes UNKNOWN. Then the coldest go, and of equally cold
    ones the oldest, until there are at most `most`, and if any did, the rest cool.

    A row's suffix is used whenever the row is, and so is never colder.
    """
    levels, last = np.zeros(_TOP + 1, np.int64), len(rows) - 1
    scratch[ROOT], scratch[START_ROW] = _TOP, 1 << 8 | _TOP
    for row in range(2, len(rows)):
        prefetch(scratch, np.int64(rows[min(row + 32, last), PREFIX]))
        before, word = scratch[rows[row, PREFIX]], rows[row, WORD]
        order, level = (before >> 8) + 1, _TOP
        if len(heat):
            level = 64 + _WORTH[heat[row]] - _HANDICAP[order]
            if share < 1 and heat[row] * share < _FADED:
                level = _GONE
        if before & _TOP == _GONE or (len(ids) and word != UNKNOWN and ids[word] == UNKNOWN):
            level = _GONE
        scratch[row] = order << 8 | level
        levels[level] += 1
    excess, cut = len(rows) - levels[_GONE] - most, _GONE
    cooling = share * (cooling if excess > 0 else 1)
    while excess > 0:
        cut += 1
        excess -= levels[cut]
    at_cut = levels[cut] + excess

    # Evicted rows stay in the spectrum, so that the discounts are those of all the text.
    evicted, size = spectrum.copy(), 0
    spectrum[:] = 0
    for row in range(len(rows)):
        prefetch(scratch, np.int64(rows[min(row + 32, last), PREFIX]))
        if rows[min(row + 16, last), PREFIX] < row:
            prefetch(rows, 8 * np.int64(scratch[rows[min(row + 16, last), PREFIX]]))
        level, k, prefix = scratch[row] & _TOP, (scratch[row] >> 8) - 1, rows[row, PREFIX]
        count, word, context = rows[row, COUNT], rows[row, WORD], np.int64(scratch[prefix])
        seed, orphan = row * 7919 + len(rows), prefix != ROOT and context == ROOT
        faded = level == _GONE and share < 1
        if count:
            evicted[k, min(count, 4)] -= count < 5
            count = max(_scaled(count, share, seed), 1)
            spectrum[k, min(count, 4)] += count < 5 and not faded
        goes = orphan or level < cut or level == _GONE or (level == cut and at_cut > 0)
        at_cut -= level == cut
        scratch[row] = ROOT if goes else size
        if not goes:
            lost = _scaled(rows[row, LOST], share, -seed)
            rows[size, PREFIX], rows[size, COUNT] = context if row else ROOT, count
            rows[size, WORD] = ids[word] if len(ids) and word > 0 else word
            rows[size, TOTAL] = rows[size, LOST] = lost
            rows[size, ONCE] = rows[size, TWICE] = rows[size, MORE] = 0
            if len(heat):
                heat[size] = heat[row] * cooling
            size += 1
        if count and not (orphan or faded):
            rows[context, TOTAL] += count
            rows[context, LOST if goes else TOTAL + min(count, 3)] += count if goes else 1
    for k in range(len(spectrum)):
        for count in range(1, 5):
            spectrum[k, count] += int(evicted[k, count] * share)
    return size


@numba.njit(cache=CACHE, error_model="numpy")
def interpolate(
    rows: Table, index: Index, spectrum: Longs, unigrams: Probs
) -> tuple[NDArray[np.int8], Probs, Probs]:
    """Return each row's order, its word's probability after its prefix, and back-off weight."""
    discounts, mask = _discounts(spectrum), row_bits(index)
    orders, suffixes = np.zeros(len(rows), np.int8), np.zeros(len(rows), np.int32)
    probs, weights = np.ones((2, len(rows)))
    for row in range(1, len(rows)):
        prefix, word, count = rows[row, PREFIX], rows[row, WORD], rows[row, COUNT]
        k = orders[prefix]
        orders[row] = k + 1
        if rows[row, TOTAL]:
            weights[row] = _spare(rows, row, discounts, k + 1) / rows[row, TOTAL]
        if k:
            code = extended(_code(rows, suffixes[prefix]), word)
            suffixes[row] = find(rows, index, mask, code, suffixes[prefix], word)
            own = (count - discounts[k, min(count, 3)]) / rows[prefix, TOTAL]
            probs[row] = own + weights[prefix] * probs[suffixes[row]]
        elif word != START:
            probs[row] = unigrams[word]
    return orders, probs, weights
