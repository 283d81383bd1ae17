"""The migration of a watcher's state from format 3, which had rules in place of the monitors."""

import math
import re

import numpy as np

from foreword.engine.core.migrations import complete_alerts
from foreword.engine.logwatch import units
from foreword.engine.logwatch.syntax import is_alarming
from foreword.engine.text.spans import codes_of
from foreword.protocol.trees import Tree

_LISTED = 64
_number = re.compile(r"(\d+(?:\.\d+)?)([A-Za-z]*)").fullmatch


def to_4(tree: Tree) -> Tree:
    """Keep the kinds, their order, and the values that each field has had.

    Format 3 had no rates and no distributions of numbers, so those start afresh.
    """
    fields, rows = list[list[object]](), list[Tree]()
    for kind in tree["kinds"]:
        number, _, _, _, (burst, count, _, _), followers, old = kind
        kind[4:] = [burst[:3], count, followers], [0.0, 0.0], 0, []
        for label, (uses, seen, varies, highest, _) in old.items():
            fields.append([len(fields) + 1, number, label, seen])
            rows.append(_row(len(fields), uses, seen, varies and highest == math.inf))
    complete_alerts(tree["undelivered"])
    return tree | {
        "format": 4,
        "fields": fields,
        "field_rows": {name: np.array([e[name] for e in rows]) for name in (rows or [{}])[0]},
        "fields_made": len(fields),
        "echoes": {},
        "trails": [[*each, False] for each in tree["trails"]],
        "monitors": None,
        "sessions": None,
        "runs": [0, []],
        "remembered": {},
    }


def _row(number: int, uses: int, seen: list[str], is_free: bool) -> Tree:
    """Return a field's columns. One that had too many numbers to list starts afresh."""
    codes, counts = np.zeros(_LISTED, np.int64), np.zeros(_LISTED, np.float32)
    codes[: len(seen)] = codes_of(seen).view(np.int64)
    counts[: len(seen)] = max(uses / max(len(seen), 1), 2)
    found = [each for each in map(_number, seen) if each]
    numbers = [float(e[1]) * units.UNITS.get(e[2], (0, 1))[1] for e in found] or [0.0]
    count = uses if seen or is_free else 0
    return {
        "id": number,
        "alarm": -1,
        "listed": len(seen),
        "codes": codes,
        "uses": counts,
        "count": float(count),
        "varies": is_free,
        "had_grave": any(map(is_alarming, seen)),
        "numbers": float(count * (len(found) == len(seen) > 0)),
        "dimension": max((units.UNITS.get(each[2], (0, 1))[0] for each in found), default=0),
        "centre": math.log2(max(numbers) or 1),
        "extreme": [max(numbers), min(numbers)],
        "next_extreme": [max(numbers), min(numbers)],
    }
