"""Learns the values of one field in one kind of log line, and scores how odd a new one is."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from foreword.engine.logwatch.syntax import is_alarming

MOST_VALUES = 16
"""A field that has had more distinct values than this varies freely."""
LONGEST = 100
"""A field that has had a value of more characters than this varies freely."""
FAR = 20
"""A number is odd if it is more than this many times its field's highest so far."""
_LARGE_COUNTER = 50_000  # Above this, a number within a thousandth of an earlier one is not odd.
ALARMING = 10.0
"""The least score of a word such as "failed", in a field that has never had such a word."""

_is_time = re.compile(r".*?(?<![\d.])\d\d?:\d\d(?!\d)|\d{2,4}([-./])\d\d?\1\d\d?(?![\d.])").match
_quantity = re.compile(r"(\d{1,15}(?:\.\d+)?)([A-Za-z]{0,5})[.:]?").fullmatch


@dataclass(slots=True)
class Field:
    """The values that have been seen at one place in one kind of line."""

    count: int = 0
    seen: set[str] = field(default_factory=set)
    varies: bool = False
    """Whether the values are too varied to list, in which case `seen` is empty."""
    highest: float = 0.0
    """The highest number seen, or infinity once any value was not a number."""
    unit: str | None = None
    codes: set[int] = field(default_factory=set)
    """Hashes of the values in `seen` that have come in this run, for a quick check."""

    @property
    def ignored(self) -> bool:
        """Whether no value could be odd here."""
        return self.varies and self.highest == math.inf

    def take(self, value: str) -> tuple[float, list[str]] | None:
        """Learn a value that is not in `seen`. Return its score and what was expected, if any."""
        highest = self.highest
        if not (found := _quantity(value)):
            self.highest = math.inf
        elif self.unit in (None, found[2]):
            self.highest, self.unit = max(highest, float(found[1])), found[2]
        if self.varies:
            if FAR * highest < self.highest < math.inf:
                return math.log2(self.count), [f"at most {highest:.15g}{self.unit}"]
            return None
        expected = sorted(self.seen)
        self.seen.add(value)
        if len(self.seen) > MOST_VALUES or len(value) > LONGEST or _is_time(value):
            self.varies = True
            self.seen.clear()
            self.codes.clear()
            return None
        if not expected or _is_next_to(value, expected):
            return None
        # Witten and Bell's estimate of the chance of any new value, in bits.
        score = math.log2(self.count / len(expected))
        if is_alarming(value) and not any(map(is_alarming, expected)):
            score = max(score, ALARMING)
        return score, expected


def _is_next_to(value: str, others: Iterable[str]) -> bool:
    """Say whether a number goes on from the others, as a counter or the tail of a spread does."""
    if not (found := _quantity(value)):
        return False
    number = float(found[1])
    numbers = [float(each[1]) for each in map(_quantity, others) if each]
    reach = number / 1000 if number > _LARGE_COUNTER else 2 * (len(numbers) > 2)
    return any(abs(number - each) <= reach for each in numbers)
