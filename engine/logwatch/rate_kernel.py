"""Watches how often something comes in a source: any line, a level, a kind, or a field's value.

Such a *series* expects so many arrivals in each gap. For a rise and for a fall, it sums the log
likelihood ratio of a rate that is `_RATIO` times higher or lower, never going below 0 (Page's
CUSUM). A silence is a fall whose gap is still open. Real logs are burstier than Poisson's law, so
the level is scaled by the gaps' dispersion, and is at least double the second highest past sum.
"""

import math

import numba
import numpy as np

from foreword.engine.logwatch.evidence import (
    CALM,
    DAY,
    FALL,
    RAISED,
    RECOVERED,
    RISE,
    SETTLED,
    WORSE,
    WORSE_AFTER,
    Row,
    Rows,
    signal,
)
from foreword.workers.compiling import CACHE

ANY_LINE, LEVEL, KIND, VALUE = range(4)
"""What a series counts."""

SOURCE = np.dtype(
    [(name, "f8") for name in ("time", "elapsed", "lines", "grave", "chances", "due")]
    + [(name, "i8") for name in ("behind", "ahead", "misled", "open")]
)
"""`elapsed` is a clock that never goes back, and `due` is when a series may next be silent."""
_PAIRS = (
    "evidence peak began began_line came expected spread gaps gap_sum gap_squares highest second"
)
_TOTALS = "born last last_line count lines seconds recent_count recent_seconds calm raised"
_PAUSES = "paused pause_squares"
"""The sum of the gaps in which it had plainly stopped, and of their squares."""
SERIES = np.dtype(
    [(name, "i8") for name in ("key", "source", "what", "subject", "cell", "alarm", "hour")]
    + [(name, "f8") for name in (*_TOTALS.split(), *_PAUSES.split(), "hour_count", "hour_seconds")]
    + [(name, "f8", 2) for name in _PAIRS.split()]
    + [(name, "f4", 24) for name in ("hourly", "lowest", "busiest")]
    + [("surge", "f8", 6), ("excused", "i4", 2), ("is_grave", "?")],
    align=True,
)
"""Pairs are by direction. `hourly` is the rate at each hour of earlier days, or -1.

`lowest` and `busiest` are its extremes within an hour of each. In an open rise, `surge` has its
first size, and a second sum for growing from that, with that sum's start and counts.
"""

_RATIO = 8.0
_LOG_RATIO, _BITS = math.log2(_RATIO), 1 / math.log(2)
_HOUR = 3600.0
_RECENT, _LONG = 1200.0, 3 * DAY  # Seconds over which rates are averaged.
_HOURLY = 3  # The fewest arrivals in an hour for the hour of the day to tell anything.
_KEPT = 1 - 1 / 32  # The least weight that one arrival leaves to those before.
LASTING = 20.0
"""Seconds that a fall, or a rise of a whole source, must last."""
_KNOWN = 30.0, 300.0
"""Seconds for which a source, and anything in it, must have been coming before it can fall."""
_STEADIER = 1.0, 5.0  # They must also have been coming so many times as long as they have fallen.
_FEWEST = 10  # Arrivals before a series can fall.
_DOUBT, _BURSTY, _GRAVE = 10.0, 4.0, 2.0
"""Until it has had some gaps, a series is taken to be so dispersed, or if it is grave so."""
_LONGEST_GAPS = 3.0, 20.0  # By direction, in expected arrivals, as far as the dispersion goes.
_LONGEST_PAUSE = 3 * _HOUR  # Longer gaps are left to the rhythm of the day.
_UNTIMED_DAY = 100_000.0  # Lines that stand for a day where there is no clock.


@numba.njit(cache=CACHE, forceinline=True)
def begin(series: Row, source: Row, count: float) -> None:
    """Start a series, which has come so many times in all that its source has had so far."""
    series.alarm, series.hour = CALM, -1
    series.hourly[:], series.lowest[:] = -1, np.inf
    series.born = series.last = series.seconds = source.elapsed
    series.last_line = series.lines = source.lines
    series.count = min(count, source.lines)


@numba.njit(cache=CACHE, forceinline=True)
def _learn_hour(series: Row) -> None:
    """Average the hour that has ended with the same hour of earlier days."""
    hour, rate = series.hour % 24, series.hour_count / series.hour_seconds
    old = series.hourly[hour]
    if rate != old:
        series.hourly[hour] = rate if old < 0 else (rate + old) / 2
        for near in range(hour + 23, hour + 26):
            low, high = np.inf, 0.0
            for each in range(near - 1, near + 2):
                rate = series.hourly[each % 24]
                low, high = min(low, rate if rate >= 0 else low), max(high, rate)
            series.lowest[near % 24], series.busiest[near % 24] = low, high


@numba.njit(cache=CACHE)
def _expected(series: Row, source: Row, waited: float) -> tuple[float, float]:
    """Return the most and the fewest arrivals that would be usual since the last one.

    It may be steady in time, follow the day's rhythm, or keep its share of the source's lines.
    """
    gap, end = source.elapsed + waited - series.last, source.time + waited
    most = fewest = 0.0
    if gap > 0:
        usual = series.count / series.seconds if series.seconds else 0.0
        recent = series.recent_count / max(series.recent_seconds, 1.0)
        usual = max(usual, recent) if series.what == ANY_LINE else usual
        most, fewest = usual * gap, recent * gap
        if recent * _HOUR >= _HOURLY:
            most = fewest = 0.0
            at, days = end - min(gap, DAY), max(gap / DAY, 1.0)
            hour = int(at / _HOUR)
            while at < end:
                part = days * (min((hour + 1) * _HOUR, end) - at)
                most += part * (usual if series.is_grave else max(usual, series.busiest[hour % 24]))
                fewest += part * min(recent, series.lowest[hour % 24])
                hour += 1
                at = hour * _HOUR
    if series.what != ANY_LINE:
        by_share = (source.lines - series.last_line) * series.count / series.lines
        most, fewest = max(most, by_share), min(fewest, by_share)
    return most, fewest


@numba.njit(cache=CACHE, forceinline=True)
def _gain(ratio: float, expected: float, came: int) -> float:
    """Return the bits by which a gap favours a rate that is `ratio` times the usual."""
    return came * math.log2(ratio) - (ratio - 1) * expected * _BITS


@numba.njit(cache=CACHE, forceinline=True)
def _dispersion(series: Row, way: int) -> float:
    gaps, total = series.gaps[way], series.gap_sum[way]
    prior = _GRAVE if series.is_grave or way == FALL else _BURSTY
    own = gaps * series.gap_squares[way] / (total * total) - 1 if total > 1e-9 else prior
    own = max((gaps * own + _DOUBT * prior) / (gaps + _DOUBT), 1 / 16)
    return own if own > 1 else 1.0 if way == RISE else math.sqrt(own)


@numba.njit(cache=CACHE, forceinline=True)
def _bar(series: Row, way: int, level: float) -> float:
    bar: float = max(level * series.spread[way], 2 * series.second[way])
    return bar


@numba.njit(cache=CACHE, forceinline=True)
def _may_fall(series: Row, source: Row, began: float, now: float) -> bool:
    """Say whether a fall since `began` could be one. It is good news if errors stop."""
    part, known = int(series.what != ANY_LINE), began - series.born
    is_grave = series.is_grave or (not part and 2 * source.grave > source.lines)
    is_known = known >= max(_KNOWN[part], _STEADIER[part] * (now - began))
    return is_known and not is_grave and series.gaps[FALL] >= _FEWEST


@numba.njit(cache=CACHE, forceinline=True)
def _usual_pause(series: Row) -> float:
    """Return the length of a series' pauses if it is mostly in one, as a batch job's lines are."""
    is_mostly = 2 * series.paused > min(series.last - series.born, _LONG)
    return float(series.pause_squares / series.paused) if is_mostly and series.paused else 0.0


@numba.njit(cache=CACHE, forceinline=True)
def _learn_pause(series: Row, gap: float, fewest: float) -> None:
    faded = _LONG / (_LONG + gap)
    is_pause = LASTING <= gap <= _LONGEST_PAUSE and fewest >= _LONGEST_GAPS[FALL]
    series.paused = faded * series.paused + is_pause * gap
    series.pause_squares = faded * series.pause_squares + is_pause * gap * gap


@numba.njit(cache=CACHE, forceinline=True)
def _may_rise(series: Row, source: Row) -> bool:
    if series.is_grave or not source.elapsed:
        return bool(series.what != ANY_LINE)
    high = series.busiest[int(source.time / _HOUR) % 24]
    daily = (high - 2 * series.count / max(series.seconds, 1.0)) * _HOUR
    if series.came[RISE] <= 2 * daily:  # As in a batch that runs at this hour.
        return False
    began = series.began[RISE]
    is_lasting = source.elapsed - began >= LASTING and began - series.born >= 2 * _KNOWN[0]
    return bool(series.what != ANY_LINE or is_lasting)


@numba.njit(cache=CACHE, forceinline=True)
def _open_excursion(series: Row, way: int) -> None:
    if series.evidence[way] == 0:
        series.began[way], series.began_line[way] = series.last, series.last_line
        series.came[way] = series.expected[way] = 0
        series.spread[way] = _dispersion(series, way)


@numba.njit(cache=CACHE, forceinline=True)
def _close_excursion(series: Row, way: int) -> None:
    peak, highest = series.peak[way], series.highest[way]
    series.second[way] = max(series.second[way], min(peak, highest))
    series.highest[way] = max(highest, peak)
    series.evidence[way] = series.peak[way] = 0
    series.excused[way] = False


@numba.njit(cache=CACHE)
def _raise(
    series: Row, row: int, way: int, bits: float, now: float, source: Row, run: Row, signals: Rows
) -> None:
    came, seconds = series.came[way], now - series.began[way]
    lines = source.lines - series.began_line[way]
    if way == RISE and series.alarm == CALM:  # What was learnt from it is taken back.
        series.count = max(series.count - came, 1.0)
    told = signal(signals, run, RAISED, row, way, bits / series.spread[way])
    told.count, told.seconds, told.is_worse = came, seconds, series.alarm != CALM
    if way == RISE and series.what != ANY_LINE:
        told.usual, told.now = series.count / series.lines, came / max(lines, 1.0)
    else:
        usual = series.recent_count / max(series.recent_seconds, 1.0)
        told.usual, told.now = usual, came / max(seconds, 1.0)
    source.open += series.alarm == CALM
    series.alarm, series.calm = way, 0
    series.raised = now if source.elapsed else source.lines
    series.surge[:] = 0


@numba.njit(cache=CACHE)
def _follow_surge(
    series: Row, row: int, expected: float, source: Row, run: Row, signals: Rows
) -> None:
    """Raise an open rise again once it is many times what it was in its first minutes."""
    ratio, evidence, began, began_line, came, usual = series.surge
    if source.elapsed - series.raised < WORSE_AFTER:
        series.surge[0] = series.came[RISE] / max(series.expected[RISE], 1e-9)
        return
    if not evidence:
        began, began_line, came, usual = series.last, series.last_line, 0.0, 0.0
    evidence = max(evidence + _gain(WORSE, ratio * expected, 1), 0.0)
    series.surge[1:] = evidence, began, began_line, came + 1, usual + expected
    is_sure = evidence >= 2 * run.level * series.spread[RISE] and came > ratio * usual * WORSE / 2
    if ratio and is_sure and source.elapsed - began >= LASTING:
        series.began[RISE], series.began_line[RISE] = began, began_line
        series.came[RISE], series.expected[RISE] = came + 1, usual + expected
        _raise(series, row, RISE, evidence, source.elapsed, source, run, signals)


@numba.njit(cache=CACHE)
def _follow_incident(
    series: Row, row: int, expected: float, came: int, source: Row, run: Row, signals: Rows
) -> None:
    """End an incident once the usual rate is far likelier than its own, or once it is usual."""
    way = series.alarm
    ratio = (series.came[way] + 0.5) / max(series.expected[way], 1e-9)
    ratio = min(max(ratio, 2.0), 1e4) if way == RISE else min(max(ratio, 1 / 64), 0.5)
    before = max(series.calm - _gain(ratio, expected, 0), 0.0)
    calm = max(before - came * math.log2(ratio), 0.0)
    if came:
        series.calm = calm
        series.came[way] += 1
        series.expected[way] += expected
        whole = _gain(_RATIO, series.expected[way], int(series.came[way]))
        series.peak[RISE] = max(series.peak[RISE], whole * (way == RISE))
    age = source.elapsed - series.raised
    if not source.elapsed:
        age = (source.lines - series.raised) * DAY / _UNTIMED_DAY
    quiet = source.elapsed - series.last if way == RISE and not came else age
    is_over = max(before, calm) >= run.level * max(series.spread[way], 2.0)
    is_over &= not source.elapsed or quiet >= LASTING / 2 or (came > 0 and age >= LASTING)
    if way == RISE and source.elapsed:  # Or it has not come for long, by its own pace.
        pace = series.came[way] / (series.last - series.began[way] + LASTING)
        is_over |= (source.elapsed - series.last) * pace * _BITS >= 2 * run.level + LASTING * pace
    is_old = age > (DAY if way == FALL or series.is_grave else _HOUR)
    if not (is_over or (is_old and (way == RISE or not came or series.came[way] > _FEWEST))):
        return
    signal(signals, run, RECOVERED if is_over else SETTLED, row, way, 0.0)
    if not is_over:
        series.count = series.recent_count = series.came[way] + 1
        series.seconds = series.recent_seconds = source.elapsed - series.began[way]
        series.lines = source.lines - series.began_line[way] + 1
        series.born = source.elapsed
    elif way == RISE and not series.is_grave:  # Bursts that are harmless may be its habit.
        _close_excursion(series, way)
    series.evidence[:] = series.peak[:] = 0
    series.alarm = CALM
    source.open -= 1
    if not came:
        series.last, series.last_line = source.elapsed, source.lines


@numba.njit(cache=CACHE)
def _learn_hours(series: Row, source: Row) -> None:
    """Add a gap, and the arrival that ends it, to the hours of the day that it was in."""
    end = source.time
    at = end - min(source.elapsed - series.last, DAY)
    if series.count * _HOUR < series.seconds / 8:  # It is too rare to have a rhythm.
        at = max(at, end - _HOUR)
    hour = int(at / _HOUR)
    while at < end:
        if hour != series.hour:
            if series.hour_seconds >= _HOUR / 6:
                _learn_hour(series)
            series.hour, series.hour_count, series.hour_seconds = hour, 0, 0
        series.hour_seconds += min((hour + 1) * _HOUR, end) - at
        hour += 1
        at = hour * _HOUR
    series.hour_count += 1


@numba.njit(cache=CACHE, forceinline=True)
def _learn(series: Row, source: Row, most: float, fewest: float) -> None:
    gap, lines = source.elapsed - series.last, source.lines - series.last_line
    age = gap if source.elapsed else lines * DAY / _UNTIMED_DAY
    faded = _LONG / (_LONG + age)
    kept = max(faded, _KEPT)
    series.count = kept * series.count + 1
    series.lines = kept * series.lines + lines
    series.seconds = kept * series.seconds + gap
    for way, expected in (RISE, most), (FALL, fewest):
        clipped = min(expected, _LONGEST_GAPS[way])
        series.gaps[way] = kept * series.gaps[way] + 1
        series.gap_sum[way] = kept * series.gap_sum[way] + clipped
        series.gap_squares[way] = kept * series.gap_squares[way] + clipped * clipped
        series.highest[way] *= faded
        series.second[way] *= faded
    kept = max(_RECENT / (_RECENT + gap), _KEPT)
    if series.recent_count > _FEWEST:  # A night says little about the rate by day.
        gap = min(gap, max(_LONGEST_GAPS[FALL] * series.recent_seconds / series.recent_count, 60.0))
    series.recent_count = kept * series.recent_count + 1
    series.recent_seconds = kept * series.recent_seconds + gap


@numba.njit(cache=CACHE)
def arrive(series: Row, row: int, weight: float, source: Row, run: Row, signals: Rows) -> float:
    """Judge and learn an arrival. Return when the series should next be looked at.

    `weight` is how many independent arrivals this one is worth.
    """
    most, fewest = _expected(series, source, 0.0)
    now = source.elapsed
    is_resting = LASTING <= now - series.last < 2 * _usual_pause(series)
    _learn_pause(series, now - series.last, fewest)
    if is_resting:  # That was no fall.
        fewest = 0.0
        series.evidence[FALL] *= series.alarm != CALM
    if series.alarm != CALM:
        expected = most if series.alarm == RISE else fewest
        _follow_incident(series, row, expected, 1, source, run, signals)
        if series.alarm == RISE and series.is_grave and now:
            _follow_surge(series, row, expected, source, run, signals)
    else:
        for way in RISE, FALL:
            _open_excursion(series, way)
            ratio, expected = (_RATIO, most) if way == RISE else (1 / _RATIO, fewest)
            gap = _gain(ratio, expected, 0)
            if way == RISE and series.evidence[way] + gap <= 0:  # It starts with this one.
                _close_excursion(series, way)
                series.began[way], series.began_line[way] = now, source.lines - 1
                series.came[way] = series.expected[way] = expected = gap = 0.0
                series.spread[way] = _dispersion(series, way)
            evidence = series.evidence[way] + gap + math.log2(ratio)
            series.came[way] += 1
            series.expected[way] += expected
            series.evidence[way] = max(evidence, 0.0)
            series.peak[way] = max(series.peak[way], evidence)
            if evidence <= 0:
                _close_excursion(series, way)
            elif evidence * weight >= run.level / 4 and not series.excused[way]:
                _judge(series, row, way, evidence * weight, now, source, run, signals)
                if series.alarm != CALM:
                    break
        if series.alarm == CALM:
            _learn(series, source, most, fewest)
    if now:
        _learn_hours(series, source)
    series.last, series.last_line = now, source.lines
    if series.alarm == RISE:
        return float(now)
    rate = series.recent_count / max(series.recent_seconds, 1.0)
    return float(now + max(LASTING, 2 / max(rate, 1e-9)))


@numba.njit(cache=CACHE)
def _judge(
    series: Row, row: int, way: int, bits: float, now: float, source: Row, run: Row, signals: Rows
) -> None:
    if bits < _bar(series, way, run.level):
        return
    began = series.began[way]
    if run.silent or (way == FALL and not _may_fall(series, source, began, now)):
        series.excused[way] = True
    elif _may_rise(series, source) if way == RISE else now - began >= LASTING:
        _raise(series, row, way, bits, now, source, run, signals)


@numba.njit(cache=CACHE)
def look_at(series: Row, row: int, waited: float, source: Row, run: Row, signals: Rows) -> float:
    """Judge the gap that is still open, `waited` seconds after the source's last line.

    Return when to look again.
    """
    now = source.elapsed + waited
    most, fewest = _expected(series, source, waited)
    if series.alarm != CALM:
        way = series.alarm
        _follow_incident(series, row, most if way == RISE else fewest, 0, source, run, signals)
        return float(now if way == RISE else np.inf if series.what == ANY_LINE else now + _HOUR)
    resumed = series.last + 2 * _usual_pause(series)
    if now < resumed:
        return float(resumed)
    _open_excursion(series, FALL)
    if series.excused[FALL] or not _may_fall(series, source, series.began[FALL], now):
        return np.inf
    evidence = series.evidence[FALL] + _gain(1 / _RATIO, fewest, 0)
    _judge(series, row, FALL, evidence, now, source, run, signals)
    series.excused[FALL] *= series.evidence[FALL] > 0
    return float(now + max((now - series.last) / 8, 1.0))
