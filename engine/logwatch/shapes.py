"""Remembers what each shape of record means, so that it need not be read again."""

import re
from dataclasses import dataclass

import numpy as np

from foreword.engine.logwatch import clock, units
from foreword.engine.logwatch.fields import is_time
from foreword.engine.logwatch.kinds import Kind, Kinds
from foreword.engine.logwatch.layout import Layout, Slot
from foreword.engine.logwatch.levels import level_of
from foreword.engine.logwatch.masks import Masked
from foreword.engine.logwatch.monitor_kernel import SHAPE, SLOT
from foreword.engine.logwatch.stamps import place_of
from foreword.engine.logwatch.syntax import HOLE, is_alarming, is_time_word
from foreword.engine.logwatch.tables import with_room
from foreword.engine.text.spans import codes_of

_CACHE_SIZE = 10_000_000  # About so many bytes of shapes are remembered.
_unit_in_key = re.compile(r"(?:[_.-]|(?<=[a-z])(?=[A-Z]))([A-Za-z]{2,})$").search


@dataclass(slots=True)
class Shape:
    """All that is needed to judge a record whose fixed text has been seen."""

    row: int
    kind: Kind
    level: int
    slots: list[tuple[Slot, int]]
    """Each with the number of its masked value in the record, or -1 for a word."""


class Shapes:
    """The shapes by their hashes, with their rows for the compiled monitors."""

    def __init__(self, kinds: Kinds) -> None:
        self._kinds, self.known = kinds, dict[int, Shape]()
        self.rows, self.slots = np.zeros(0, SHAPE), np.zeros(0, SLOT)
        self._shapes = self._slots = 0
        self.stamps = list[clock.Stamp | None]()

    def make_room(self) -> None:
        if self._kinds.make_room() or 400 * self._shapes + 250 * self._slots > _CACHE_SIZE:
            self.known.clear()
            self.stamps.clear()
            self._shapes = self._slots = 0

    def forget(self, kinds: list[Kind]) -> None:
        for code in [code for code, shape in self.known.items() if shape.kind in kinds]:
            del self.known[code]

    def add(self, masked: Masked, index: int, layout: Layout, kind: Kind) -> Shape:
        text, values, record = masked.shape(index), masked.values(index), masked.records[index]
        slots, rows, unit_at = [], [], -1
        codes = codes_of([each.text for each in layout.slots]).view(np.int64).tolist()
        for slot, code in zip(layout.slots, codes, strict=True):
            hole, unit = -1, (units.PLAIN, 1.0)
            if slot.text == HOLE:
                hole = text.count(HOLE, 0, start := slot.span[0])
                if is_time(values[hole]) or is_time_word(text[max(start - 5, 0) : start].strip()):
                    continue
                if found := units.following(text, slot.span[1]):
                    unit, unit_at = units.UNITS[found[1]], found.start(1)
                elif values[hole][-1].isdigit() and (found := _unit_in_key(slot.label[:-2])):
                    unit = units.UNITS.get(found[1].lower(), unit)
            elif slot.span[0] == unit_at:
                continue
            field = self._kinds.field(kind, slot.label)
            slots.append((slot, hole))
            rows.append((field.row, hole, code, unit[0], bool(is_alarming(slot.text)), unit[1]))
        shape = Shape(self._shapes, kind, level_of(record), slots)
        self.stamps.append(stamp := clock.stamp_of(record))
        kind.level = kind.level if kind.rhythm.count else shape.level
        first, self._slots, self._shapes = self._slots, self._slots + len(rows), shape.row + 1
        self.rows, self.slots = (
            with_room(self.rows, self._shapes),
            with_room(self.slots, self._slots),
        )
        self.rows[shape.row] = (
            kind.number,
            shape.level,
            first,
            self._slots,
            *place_of(stamp, masked, index),
        )
        self.slots[first : self._slots] = rows
        self.known[masked.shapes[index]] = shape
        return shape
