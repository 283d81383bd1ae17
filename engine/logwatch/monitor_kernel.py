"""The compiled loop that takes each record to its source's clock, its series and its fields."""

import math

import numba
import numpy as np
from numpy.typing import NDArray

from foreword.engine.logwatch import rate_kernel, value_kernel
from foreword.engine.logwatch.evidence import CALM, DAY, Row, Rows, set_level
from foreword.engine.logwatch.levels import ERROR, INFO
from foreword.engine.logwatch.rate_kernel import ANY_LINE, KIND, LEVEL, VALUE
from foreword.engine.logwatch.stamps import STAMP
from foreword.engine.logwatch.units import PLAIN
from foreword.protocol.messages import Probs
from foreword.workers.compiling import CACHE

Numbers = NDArray[np.int64]

SHAPE = np.dtype([(name, "i8") for name in ("kind", "level", "first", "end")] + STAMP)
"""What the records of one shape share. `first` and `end` are their range of slots."""
SLOT = np.dtype(
    [(name, "i8") for name in ("field", "hole", "code", "dimension", "is_grave")] + [("size", "f8")]
)
"""A watched value: a record's masked value of this number, or if that is -1 a word with this code.

`dimension` and `size` are those of a unit that follows it.
"""
SIGNALS = 256
"""The loop returns once it has so many signals. Their array has room for what one record adds."""
_UNTIMED_CHANCES = 20_000  # The lines that count as a day's where there is no clock.
_STALE, _STALE_LINES = 60.0, 20
"""A clock is set back once so many lines in a row have been so many seconds behind it."""
_ZONES, _AHEAD_LINES = 1800.0, (4, 40)
"""Seconds between time zones, and the lines in a row that confirm a leap by whole zones or days.

It takes more once a source has had such a leap that came to nothing.
"""
UNTIMED = 0.05
"""A source's *tick* is its elapsed seconds, or if it has no clock, this much for each line."""
_UNTIMED_LOOK = 16  # Lines between looks at open incidents, where there is no clock.


@numba.njit(cache=CACHE, forceinline=True)
def _place(index: NDArray[np.int32], series: Rows, key: int) -> int:
    """Return where a key is in the index, or where it would go."""
    at = key >> 20 & len(index) - 1
    while index[at] >= 0 and series[index[at]].key != key:
        at = at + 1 & len(index) - 1
    return at


@numba.njit(cache=CACHE)
def reindex(index: NDArray[np.int32], series: Rows) -> None:
    index[:] = -1
    for row in range(len(series)):
        index[_place(index, series, series[row].key)] = row


@numba.njit(cache=CACHE, forceinline=True)
def _may_be_misdated(source: Row, gap: float) -> bool:
    """Say whether a gap looks like a wrong date or another time zone, rather than a silence."""
    if not (gap > _ZONES - _STALE and source.elapsed):
        return False
    usual = source.elapsed / source.lines
    off_zone = abs(gap - _ZONES * round(gap / _ZONES))
    return bool(usual < _STALE and (gap > DAY or off_zone < min(2 + 10 * usual, _STALE)))


@numba.njit(cache=CACHE, forceinline=True)
def _advance(source: Row, time: float, run: Row) -> None:
    """Move a source on by one line."""
    gap = time - source.time if source.time else 0.0
    if _may_be_misdated(source, gap):
        source.ahead += 1
        if source.ahead < _AHEAD_LINES[source.misled]:
            time, gap = np.nan, 0.0
    elif source.ahead and not math.isnan(time):
        source.misled |= source.ahead < _AHEAD_LINES[source.misled]
        source.ahead = 0
    if not math.isnan(time):
        source.behind = source.behind + 1 if gap < -_STALE else 0
        if gap >= 0 or source.behind >= _STALE_LINES:
            source.time, source.behind = time, 0
    gap = gap if gap > 0 else 0.0
    source.elapsed += gap
    source.lines += 1
    fading = gap / (DAY + gap) if source.elapsed else 1 / _UNTIMED_CHANCES
    change = 1 - fading * source.chances
    source.chances += change
    run.chances += change
    set_level(run)


@numba.njit(cache=CACHE)
def look(
    series: Rows, dues: Probs, number: int, source: Row, waited: float, run: Row, signals: Rows
) -> None:
    """Look at the series of a source that are due."""
    now, soonest = source.elapsed + waited, np.inf
    run.slot = -1
    for row in range(run.series):
        if series[row].source == number:
            if dues[row] <= now:
                dues[row] = rate_kernel.look_at(series[row], row, waited, source, run, signals)
            soonest = min(soonest, dues[row])
    source.due = max(soonest, now + 1)


@numba.njit(cache=CACHE)
def read(
    monitors: tuple[Rows, Probs, NDArray[np.int32], Rows, Rows, Rows, Rows, Rows, Rows],
    number: int,
    records: tuple[Numbers, Probs, Numbers, Numbers, Probs, Probs, Numbers],
    stop: int,
    clocks: Probs,
) -> None:
    """Read one source's records from `run.record` until `stop`, or until there is no room.

    Each record's row of `clocks` gets its tick, the level, and the source's time.
    """
    series, dues, index, fields, shapes, slots, sources, runs, signals = monitors
    shape_of, times, firsts, codes, numbers, steps, dimensions = records
    run, source = runs[0], sources[number]

    def arrive(
        what: int, subject: int, cell: int, is_grave: bool, weight: float, uses: float
    ) -> bool:
        """Return whether the series is calm. A new one has had so many `uses` already."""
        key = (((number << 2 | what) << 32 | subject) << 7 | cell) * 0x2545F4914F6CDD1D
        at = _place(index, series, key)
        row = index[at]
        if row < 0:
            row = index[at] = run.series
            run.series += 1
            new = series[row]
            new.key, new.source, new.what = key, number, what
            new.subject, new.cell, new.is_grave = subject, cell, is_grave
            rate_kernel.begin(new, source, uses)
            dues[row] = np.inf
        else:
            dues[row] = rate_kernel.arrive(series[row], row, weight, source, run, signals)
            source.due = min(source.due, max(dues[row], source.elapsed + 1))
        return bool(series[row].alarm == CALM)

    while run.record < stop and run.signals < SIGNALS:
        record = run.record
        shape = shapes[shape_of[record]]
        if run.series + 3 + shape.end - shape.first > len(series):
            return
        _advance(source, times[record], run)
        clocks[record, 0], clocks[record, 1] = source.elapsed or source.lines * UNTIMED, run.level
        clocks[record, 2] = source.time
        if source.elapsed:
            is_due = source.due <= source.elapsed
        else:
            is_due = source.open > 0 and source.lines % _UNTIMED_LOOK == 0
        if is_due:
            look(series, dues, number, source, 0.0, run, signals)
        run.slot, is_error = -1, shape.level >= ERROR
        source.grave += shape.level > INFO
        arrive(ANY_LINE, 0, 0, False, 1.0, 1.0)
        arrive(KIND, shape.kind, 0, is_error, 1.0, 1.0)
        if shape.level > INFO:
            arrive(LEVEL, shape.level, 0, is_error, 1.0, 1.0)
        time = source.time
        for run_slot in range(shape.first, shape.end):
            slot, run.slot = slots[run_slot], run_slot - shape.first
            field, code, is_grave = fields[slot.field], slot.code, slot.is_grave > 0
            value, dimension, at = np.inf, slot.dimension, firsts[record] + slot.hole
            if slot.hole >= 0:
                code, value = codes[at], numbers[at] * slot.size
                dimension = dimension or dimensions[at]
                is_grave = dimension == PLAIN and 500 <= value < 512  # As HTTP's errors are.
            cell = -1
            if not field.varies:
                cell = value_kernel.take_value(field, slot.field, code, is_grave, run, signals)
            field.count += 1
            if value < np.inf:
                field.dimension = field.dimension or dimension
                step = steps[at] * slot.size / 2
                value_kernel.take_number(field, slot.field, value, step, time, run, signals)
            recurs = field.listed > 1 and field.count >= 4 * field.listed
            if cell >= 0 and recurs and not value_kernel.is_quantity(field):
                weight = value_kernel.independence(field)
                if arrive(VALUE, field.id, cell, is_grave, weight, field.uses[cell]):
                    value_kernel.note_change(field, cell)
        run.record += 1
