"""What the compiled monitors share: the bar that surprise must pass, and how they report."""

import math
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from foreword.workers.compiling import CACHE

Rows = NDArray[Any]
Row = Any
"""One of `Rows`, whose fields compiled code reaches as attributes."""

DAY = 86400.0
RISE, FALL = 0, 1
CALM = -1
"""In place of a direction, where no incident is open."""
WORSE, WORSE_AFTER = 8.0, 300.0
"""An open incident is told again if it grows by this factor, after so many seconds at one size."""
RAISED, RECOVERED, SETTLED, SHIFTED, SHIFTED_BACK, SHIFT_SETTLED, NOVEL, OUTLIER = range(8)
"""What a signal says. The first three are about a series, and the rest about a field."""

SIGNAL = np.dtype(
    [(name, "i8") for name in ("type", "record", "row", "slot", "way", "is_worse")]
    + [(name, "f8") for name in ("bits", "level", "usual", "now", "count", "seconds")]
)
"""One thing that a monitor has noticed. `way` is a direction.

For `NOVEL` it is the value's cell, and `usual` says whether the value tells of a failure.
"""
RUN = np.dtype(
    [(name, "i8") for name in ("series", "signals", "record", "slot", "silent")]
    + [(name, "f8") for name in ("chances", "false_alarms", "sensitivity", "level")]
)
"""The monitors' counters and settings, in one row."""
_FEWEST_CHANCES = 2000
_SHARES = 4  # The reports that share the false alarms: values, orders, rates and sessions.


@numba.njit(cache=CACHE, forceinline=True)
def level_for(chances: float, false_alarms: float, sensitivity: float) -> float:
    """Return the bits of surprise that so many chances bring only `false_alarms` times."""
    return max(math.log2(_SHARES * chances / false_alarms), 2.0) / sensitivity


@numba.njit(cache=CACHE, forceinline=True)
def set_level(run: Row) -> None:
    chances = max(run.chances, _FEWEST_CHANCES)
    run.level = level_for(chances, run.false_alarms, run.sensitivity)


@numba.njit(cache=CACHE, forceinline=True)
def novelty(count: float, kinds: float, singles: float) -> float:
    """Return the bits of surprise at something new, after `count` things of so many kinds.

    It is Ristad's law of succession, or Good and Turing's estimate if that is higher.
    """
    if not kinds:
        return 0.0
    ristad = kinds * (kinds + 1) / (count * count + count + 2 * kinds)
    return -math.log2(min(max(ristad, singles / max(count, 1.0)), 1.0))


@numba.njit(cache=CACHE, forceinline=True)
def signal(signals: Rows, run: Row, kind: int, row: int, way: int, bits: float) -> Row:
    """Add a signal about the record in hand, and return it for its other figures."""
    added: Row = signals[run.signals]
    run.signals += 1
    added.type, added.record, added.slot = kind, run.record, run.slot
    added.row, added.way, added.bits, added.level = row, way, bits, run.level
    added.is_worse = False
    return added
