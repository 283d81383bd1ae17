"""Which kinds of line every good run of a job has, so that a run can be found to lack one."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from foreword.engine.logwatch.kinds import Kinds
from foreword.engine.logwatch.levels import INFO, WARNING
from foreword.engine.logwatch.reports import MISSING, Finding
from foreword.engine.logwatch.shapes import Shape

_LISTED = 200  # The most kinds that an alert lists.


@dataclass
class Run:
    """One log, as far as it has been read."""

    records: int = 0
    kinds: dict[int, list[int]] = field(default_factory=dict)
    """By the number of each kind that is no warning or error: its count, first and last record."""

    def take(self, shapes: Iterable[Shape]) -> None:
        for shape in shapes:
            self.records += 1
            if shape.level == INFO:
                seen = self.kinds.setdefault(shape.kind.number, [0, self.records, 0])
                seen[0], seen[2] = seen[0] + 1, self.records


@dataclass
class GoodRuns:
    """`shares` has the kinds that all have had. A step's is 1, and a recurring line's its share."""

    count: int = 0
    shares: dict[int, float] = field(default_factory=dict)

    def add(self, run: Run) -> None:
        if not run.records:
            return
        shares = {
            kind: 1.0 if count <= 2 or 2 * (last - first) < run.records else count / run.records
            for kind, (count, first, last) in run.kinds.items()
        }
        if self.count:
            shares = {k: min(v, self.shares[k]) for k, v in shares.items() if k in self.shares}
        self.count, self.shares = self.count + 1, shares

    def missing(self, run: Run, kinds: Kinds, level: float) -> list[Finding]:
        """Report the steps that a run lacks, and the recurring lines that it is long enough for."""
        lacking = [
            kind
            for number, share in self.shares.items()
            if number not in run.kinds and (kind := kinds.by_number.get(number)) and kind.words
            if share >= 1 or -run.records * math.log2(1 - share) >= level
        ]
        if not lacking:
            return []
        runs = "the good run has" if self.count == 1 else f"all {self.count} good runs have"
        lines = "this line" if len(lacking) == 1 else f"these {len(lacking):,} kinds of line"
        found = Finding(MISSING, level, f"{runs} {lines}, and this one does not", level=WARNING)
        found.text = "\n".join(each.pattern for each in lacking[:_LISTED])
        found.key = f"missing\n{lacking[0].key}"
        return [found]
