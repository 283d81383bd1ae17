"""The fields of all kinds of line: their rows for the compiled monitor, and their values' text."""

import re
from dataclasses import dataclass, field

import numpy as np

from foreword.engine.logwatch.evidence import CALM, novelty
from foreword.engine.logwatch.tables import with_room
from foreword.engine.logwatch.value_kernel import FIELD

LONGEST = 100  # Characters of a value that are kept.
_STEADY, _STEADY_BITS = 50, 4.0
"""After so many lines, a field is steady if a new value would have so many bits of surprise."""

is_time = re.compile(r".*?(?<![\d.])\d\d?:\d\d(?!\d)|\d{2,4}([-./])\d\d?\1\d\d?(?![\d.])").match


@dataclass(slots=True)
class Field:
    """One place for values in one kind of line."""

    id: int
    row: int
    kind: int
    label: str
    values: list[str] = field(default_factory=list)
    """Those that its row lists, in order."""

    @property
    def name(self) -> str:
        """Return the key or word that its values follow."""
        return self.label.rpartition(" ")[0]


class Fields:
    """Hands out rows, and takes back those of forgotten kinds. An id is never used again."""

    def __init__(self) -> None:
        self.rows, self.made = np.zeros(0, FIELD), 0
        self.by_id, self._free = dict[int, Field](), list[int]()

    def add(self, kind: int, label: str) -> Field:
        self.made += 1
        row = self._free.pop() if self._free else len(self.by_id)
        self.rows = with_room(self.rows, row + 1)
        self.rows[row] = np.zeros((), FIELD)
        self.rows[row]["id"], self.rows[row]["alarm"] = self.made, CALM
        self.by_id[self.made] = added = Field(self.made, row, kind, label)
        return added

    def drop(self, dropped: Field) -> None:
        self._free.append(self.by_id.pop(dropped.id).row)

    def at(self, row: int) -> Field:
        return self.by_id[int(self.rows[row]["id"])]

    def is_steady(self, one: Field) -> bool:
        row = self.rows[one.row]
        if row["varies"] or row["count"] < _STEADY:
            return False
        return bool(novelty(row["count"], float(row["listed"]), row["singles"]) >= _STEADY_BITS)
