"""Units of time and size, so that 45s and 45000ms are one quantity."""

import re

import numpy as np

from foreword.engine.logwatch.clock import duration

PLAIN, SECONDS, BYTES, OTHER = range(4)
"""What a number measures. `OTHER` has a fraction and no unit."""

_TIMES = {
    "ns": 1e-9,
    "us µs μs": 1e-6,
    "ms msec millis milliseconds": 1e-3,
    "s sec secs second seconds": 1,
    "m min mins minute minutes": 60,
    "h hour hours": 3600,
    "d day days": 86400,
}
_SIZES = {"B byte bytes": 1.0}
for _power, _letter in enumerate("KMGT", 1):
    _SIZES[f"{_letter} {_letter}B {_letter.lower()}B {_letter.lower()}b {_letter}b"] = 1000**_power
    _SIZES[f"{_letter}iB {_letter}i"] = 1024**_power
UNITS = {
    name: (dimension, float(size))
    for dimension, sizes in ((SECONDS, _TIMES), (BYTES, _SIZES))
    for names, size in sizes.items()
    for name in names.split()
}
"""Each unit's dimension, and its size in seconds or bytes."""

_SHORT = {name: unit for name, unit in UNITS.items() if name.isascii() and len(name) < 8}
CODES = np.array([int.from_bytes(name.encode()) for name in _SHORT], np.int64)
"""The units that may be joined to a number, each as its letters in one integer."""
DIMENSIONS, SIZES = (np.array(each) for each in zip(*_SHORT.values(), strict=True))

following = re.compile(rf" ?({'|'.join(UNITS)})\b(?![=:.]\S)").match
"""Matches a unit that stands apart from its number."""


def written(number: float, dimension: int) -> str:
    """Write a quantity, given in seconds or bytes, in a unit that suits it."""
    if dimension == SECONDS:
        return duration(number)
    if dimension == BYTES:
        power = sum(number >= 999.5 * 1000**each for each in range(4))
        return f"{number / 1000**power:,.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
