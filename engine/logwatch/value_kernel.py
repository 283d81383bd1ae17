"""Watches the values of a field: which have come, and for numbers their distribution.

A number's cell is its half-octave. For a rise and for a fall, the field sums the log likelihood
ratio of a distribution in which a quarter of the numbers have moved that way by threefold or more.
Numbers wait to be learnt until both sums are back at 0, so an incident does not become usual.
"""

import math

import numba
import numpy as np

from foreword.engine.logwatch.evidence import (
    CALM,
    DAY,
    FALL,
    NOVEL,
    OUTLIER,
    RISE,
    SHIFT_SETTLED,
    SHIFTED,
    SHIFTED_BACK,
    WORSE,
    WORSE_AFTER,
    Row,
    Rows,
    novelty,
    signal,
)
from foreword.engine.logwatch.units import PLAIN, SECONDS
from foreword.workers.compiling import CACHE

LISTED, CELLS = 64, 96
"""The most values that a field lists, and the half-octaves around its first number."""
_COUNTS = "count singles changes expected_changes numbers total pending_count"
_MOMENTS = "centre step last sum squares jumps recent anchor told grown"
_TIMES = "first_time faded_at anchored_at told_at"
FIELD = np.dtype(
    [(name, "i8") for name in ("id", "listed", "last_cell", "dimension", "alarm")]
    + [(name, "f8") for name in f"{_COUNTS} {_MOMENTS} {_TIMES}".split()]
    + [(name, "f8", 2) for name in ("evidence", "began", "came", "moved", "moved_sum", "jump")]
    + [(name, "f8", 2) for name in ("extreme", "next_extreme")]
    + [("codes", "i8", LISTED), ("uses", "f4", LISTED)]
    + [("cells", "f4", CELLS), ("pending", "f4", CELLS), ("varies", "?"), ("had_grave", "?")],
    align=True,
)
"""Pairs are by direction. A field `varies` once it has had more values than can be listed."""

_NEAREST, _SPREAD = 3, 16  # In cells: the least move that counts, and the range of likely ones.
_MOVED = 0.25
_MOST_BITS = 4.0  # For one number, so that a few cannot make an incident.
_FEWEST = 30  # Numbers before any is judged.
_LASTING, _LASTING_SHARE = 10.0, 0.02
"""A shift must last so many seconds, or for this share of all the field's numbers."""
_SETTLING, _UNTIMED = 6 * 3600.0, 50_000
"""Seconds, or without a clock numbers, after which a shift is taken to be usual."""
_HALF_LIFE, _ENOUGH = (
    3600.0,
    4000,
)  # Seconds after which the cells are halved, if they hold so many.
_JITTER, _JITTER_RATIO = 0.002, 4
"""Times are judged with so many seconds added, or if that is less, so many times the first one.

Any busy machine moves a time of half a millisecond fivefold, which is no incident.
"""
_RECENT = 50  # About so many of the latest numbers make `recent`, the mean of their logarithms.
_DRIFT, _INDEPENDENT, _ANCHORED = 1.0, 0.3, 1200.0
"""Numbers are not learnt while `recent` is so many doublings from its mean over the last day.

Or a slow drift would always be usual. They must be worth so much each, unlike a gauge's, and the
field must be so many seconds old.
"""
_TAIL = 1.25  # Bits for each doubling by which a number passes the field's likely range.


@numba.njit(cache=CACHE, forceinline=True)
def is_quantity(field: Row) -> bool:
    """Say whether the values measure or count something, rather than name it as a status does."""
    if field.numbers < 0.9 * field.count:
        return False
    low, high, listed = field.extreme[FALL], field.extreme[RISE], field.listed
    if field.varies or (field.dimension != PLAIN and (listed > 1 or not high)):
        return True
    return bool(listed > 2 and 2 * listed > high - low and not 100 <= low <= high < 600)


@numba.njit(cache=CACHE, forceinline=True)
def independence(field: Row) -> float:
    """Return how often the value changes, as a share of how often it would by chance."""
    share: float = min((field.changes + 5) / (field.expected_changes + 5), 1.0)
    return share


@numba.njit(cache=CACHE)
def take_value(field: Row, row: int, code: int, is_grave: bool, run: Row, signals: Rows) -> int:
    """Judge and learn a value as one of a list. Return its cell, or -1 if it is not listed."""
    listed, cell = field.listed, 0
    while cell < listed and field.codes[cell] != code:
        cell += 1
    if cell == listed:
        bits = 0.0 if is_quantity(field) else novelty(field.count, listed, field.singles)
        if is_grave and bits and not field.had_grave and not field.singles:
            bits = max(bits, run.level)
        field.had_grave |= is_grave
        if listed == LISTED:
            field.varies = True
            return -1
        told = signal(signals, run, NOVEL, row, cell, bits)
        told.count, told.usual = field.count, is_grave
        field.codes[cell], field.listed = code, listed + 1
    field.singles += int(field.uses[cell] == 0) - int(field.uses[cell] == 1)
    field.uses[cell] += 1
    return cell


@numba.njit(cache=CACHE, forceinline=True)
def note_change(field: Row, cell: int) -> None:
    field.changes += cell != field.last_cell
    field.expected_changes += 1 - min(field.uses[field.last_cell] / field.count, 1.0)
    field.last_cell = cell


@numba.njit(cache=CACHE, forceinline=True)
def _jitter(field: Row) -> float:
    most: float = 2**field.centre * _JITTER_RATIO / (1 + _JITTER_RATIO)
    return min(_JITTER, most) if field.dimension == SECONDS else 0.0


@numba.njit(cache=CACHE, forceinline=True)
def _judge_alone(field: Row, row: int, number: float, run: Row, signals: Rows) -> None:
    """Score a number by how far it is past the others. One earlier outlier is passed over."""
    mean = field.centre + field.sum / field.total if field.total else 0.0
    for way, sign in (RISE, 1), (FALL, -1):
        extreme, edge = field.extreme[way], field.next_extreme[way]
        if field.numbers < 2 or sign * number > sign * edge:
            if field.total >= _FEWEST and (is_quantity(field) or field.listed > 4):
                least = field.step + _jitter(field)
                place = math.log2(edge + least)
                likely = 3.0 + mean - place if way == FALL else 2.0 + (place - mean) / 2
                past = sign * (math.log2(number + least) - place) - likely
                if past > 0:
                    bits = math.log2(field.numbers) + _TAIL * past
                    told = signal(signals, run, OUTLIER, row, way, bits)
                    told.usual = extreme if sign * number > sign * extreme else edge
                    told.count = field.numbers
            is_record = not field.numbers or sign * number > sign * extreme
            field.next_extreme[way] = extreme if is_record and field.numbers else number
            field.extreme[way] = number if is_record else extreme


@numba.njit(cache=CACHE, forceinline=True)
def _mass(cells: np.ndarray, start: int, stop: int) -> float:
    total = 0.0
    for cell in range(max(start, 0), min(stop, CELLS)):
        total += cells[cell]
    return total


@numba.njit(cache=CACHE, forceinline=True)
def _weight(field: Row) -> float:
    """Return how many independent numbers one is worth. A counter's are worth next to none."""
    count = field.total + field.pending_count
    variance = field.squares / field.total - (field.sum / field.total) ** 2
    unlike = min(field.jumps / count / (2 * variance), 1.0) if variance > 1e-9 else 1.0
    weight: float = unlike / (2 - unlike)
    return weight


@numba.njit(cache=CACHE, forceinline=True)
def _has_grown(field: Row, way: int, time: float) -> bool:
    """Say whether an open shift has for some time been many times what was last told."""
    is_larger = (field.recent - field.told) * (1 if way == RISE else -1) > math.log2(WORSE)
    field.grown = field.grown + 1 if is_larger else 0
    return bool(field.grown > 3 * _RECENT and time - field.told_at > WORSE_AFTER)


@numba.njit(cache=CACHE)
def _tell_shift(
    field: Row, row: int, way: int, log: float, time: float, run: Row, signals: Rows
) -> Row:
    told = signal(signals, run, SHIFTED, row, way, field.evidence[way])
    told.usual = max(2 ** (field.centre + field.sum / field.total) - _jitter(field), 0)
    told.now = max(2**log - _jitter(field), 0)
    field.told, field.told_at = log, time
    return told


@numba.njit(cache=CACHE)
def _follow_shift(
    field: Row, row: int, cell: int, log: float, time: float, run: Row, signals: Rows
) -> None:
    cells, total, level = field.cells, field.total, run.level
    usual = (_mass(cells, cell - 1, cell + 2) + 2 * cells[cell] + 0.05) / 5
    for way in RISE, FALL:
        if way == RISE:
            near = _mass(cells, cell - _NEAREST - _SPREAD + 1, cell - _NEAREST + 1)
            beyond = _mass(cells, cell - 1, CELLS)
        else:
            near = _mass(cells, cell + _NEAREST, cell + _NEAREST + _SPREAD)
            beyond = _mass(cells, 0, cell + 2)
        is_outside = beyond <= 1 + total / 1000
        moved = near / _SPREAD if near or not is_outside else total / CELLS
        gain = min(math.log2(1 - _MOVED + _MOVED * moved / usual), _MOST_BITS)
        if not field.evidence[way]:
            field.began[way] = time
            field.came[way] = field.moved[way] = field.moved_sum[way] = field.jump[way] = 0
        field.jump[way] = max(field.jump[way], abs(log - field.last))
        if gain > 0 and not (is_outside and field.jump[way] >= 1):  # A counter only creeps out.
            gain *= _weight(field)
        elif gain < 0 and field.alarm == way:
            gain = min(gain, math.log2(1 - 0.6 * field.moved[way] / field.came[way]))
        evidence = field.evidence[way] = min(max(field.evidence[way] + gain, 0.0), 2 * level)
        field.came[way] += 1
        if gain > 0:
            field.moved[way] += 1
            field.moved_sum[way] += log
        came, seconds = field.came[way], abs(time - field.began[way])
        is_timed = abs(time - field.first_time) > 0
        if field.alarm == way:
            if not evidence:
                signal(signals, run, SHIFTED_BACK, row, way, 0.0)
                field.pending[:] = field.pending_count = 0
                field.alarm = CALM
            elif seconds > _SETTLING if is_timed else came > _UNTIMED:
                signal(signals, run, SHIFT_SETTLED, row, way, 0.0)
                field.cells[:] = field.total = field.sum = field.squares = 0
                field.evidence[:] = field.jumps = 0
                field.anchor, field.alarm = field.recent, CALM
                return
            elif is_timed and _has_grown(field, way, time):
                told = _tell_shift(field, row, way, field.recent, time, run, signals)
                told.count, told.seconds, told.is_worse = 1.0, 0.0, True
        elif field.alarm == CALM and evidence >= level and gain > 0 and not run.silent:
            many = _LASTING_SHARE * field.numbers
            if seconds >= _LASTING or came >= (max(many, 50) if is_timed else min(many, 500)):
                mean = field.moved_sum[way] / field.moved[way]
                told = _tell_shift(field, row, way, mean, time, run, signals)
                told.count = field.moved[way] / came
                told.seconds = seconds if is_timed else 0.0
                field.alarm = way


@numba.njit(cache=CACHE, forceinline=True)
def _learn_pending(field: Row, time: float) -> None:
    for cell in range(CELLS):
        count = field.pending[cell]
        if count:
            log = (cell - CELLS // 2) / 2
            field.cells[cell] += count
            field.total += count
            field.sum += count * log
            field.squares += count * log * log
            field.pending[cell] = 0
    field.pending_count = 0
    is_old = abs(time - field.faded_at) > _HALF_LIFE
    if field.total > (_ENOUGH if is_old else np.inf if time > field.first_time else _UNTIMED):
        field.cells[:] *= 0.5
        field.total, field.sum = field.total / 2, field.sum / 2
        field.squares, field.jumps = field.squares / 2, field.jumps / 2
        field.faded_at = time


@numba.njit(cache=CACHE, forceinline=True)
def _move_anchor(field: Row, time: float) -> None:
    """Keep `anchor` the mean of `recent` over the last day, outside incidents."""
    if field.numbers < 2 * _RECENT:
        field.anchor = field.recent
    elif field.alarm == CALM and time > field.anchored_at:
        share = (time - field.anchored_at) / min(max(abs(time - field.first_time), 1.0), DAY)
        field.anchor += min(share, 1.0) * (field.recent - field.anchor)
    field.anchored_at = time


@numba.njit(cache=CACHE, forceinline=True)
def _is_drifting(field: Row, time: float) -> bool:
    is_known = time - field.first_time > _ANCHORED and field.total >= 2 * _RECENT
    return bool(
        is_known and abs(field.recent - field.anchor) > _DRIFT and _weight(field) > _INDEPENDENT
    )


@numba.njit(cache=CACHE)
def take_number(
    field: Row, row: int, number: float, step: float, time: float, run: Row, signals: Rows
) -> None:
    """Judge and learn a number. `step` is half of what its last digit stands for."""
    size = number if number else step
    if not field.numbers:
        added = min(_JITTER, _JITTER_RATIO * size) if field.dimension == SECONDS else 0.0
        field.centre = field.last = math.log2(size + added)
        field.first_time = field.faded_at = field.anchored_at = time
    log = math.log2(size + _jitter(field))
    field.step = min(field.step, step) if field.step else step
    _judge_alone(field, row, number, run, signals)
    cell = min(max(round(2 * (log - field.centre)) + CELLS // 2, 0), CELLS - 1)
    if field.total >= _FEWEST and (is_quantity(field) or field.listed > 4):
        _follow_shift(field, row, cell, log, time, run, signals)
    field.numbers += 1
    field.recent += (log - field.recent) / min(field.numbers, _RECENT)
    field.pending[cell] += 1
    field.pending_count += 1
    if field.alarm == CALM:
        field.jumps += min((log - field.last) ** 2, 100.0)
        is_calm = not (field.evidence[RISE] or field.evidence[FALL])
        if is_calm or run.silent or field.pending_count > max(field.total / 4, 200):
            if not run.silent and _is_drifting(field, time):
                field.pending[:] = field.pending_count = 0
            else:
                _learn_pending(field, time)
    _move_anchor(field, time)
    field.last = log
