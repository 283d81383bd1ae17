"""Judges what each record says: whether it is of a new kind, and whether a value in it is odd."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from foreword.engine.core.learner import Learner
from foreword.engine.logwatch.edits import SAME, Edit
from foreword.engine.logwatch.fields import Field
from foreword.engine.logwatch.kinds import Kind, Kinds, Match
from foreword.engine.logwatch.layout import VALUE as ANY_VALUE
from foreword.engine.logwatch.layout import Layout, layout_of
from foreword.engine.logwatch.masks import Masked
from foreword.engine.logwatch.reports import NEW, VALUE, Finding, Mark, listed
from foreword.engine.logwatch.syntax import HOLE, Span
from foreword.engine.logwatch.thresholds import LOWEST
from foreword.engine.logwatch.token_model import likeliest, surprises

_CACHE_SIZE = 10_000_000
"""About so many bytes of shapes are remembered, so that they need not be read again."""
_VARIANT = 10.0
"""The score of a variant of a known kind is this times the weight of its edits."""
_NEW_WORD_VALUE = 1.5
_SURPRISING, _MOST_MARKS = 8.0, 12
"""A word is marked from so many bits on."""
_ECHO = 2000
"""The same change of a value is reported once in so many records, whatever the kind."""


@dataclass(slots=True)
class _Shape:
    """All that is needed to judge a record whose fixed text has been seen."""

    kind: Kind
    holes: list[tuple[int, Field, Span]]
    """The masked values that are watched, by their number in the record."""
    words: list[tuple[str, Field, Span]]
    """The values that are words, and so part of the shape."""


class Wording:
    """Learns a log's kinds of line, their fields, and a model of their words."""

    def __init__(self, kinds: Kinds, model: Learner, changes: dict[str, int]) -> None:
        self.kinds, self.model, self.changes = kinds, model, changes
        """`changes` has when each of the latest odd values came."""
        self._shapes = dict[int, _Shape]()
        self._cached = 0

    def read(self, records: Sequence[str], now: int) -> tuple[list[Kind], dict[int, list[Finding]]]:
        """Return each record's kind, and by index any findings. `now` records came before."""
        kinds, findings, masked = list[Kind](), dict[int, list[Finding]](), Masked(records)
        shapes, codes, numbers, firsts = self._shapes, masked.codes, masked.numbers, masked.firsts

        def take(index: int, value: str, field: Field, span: Span) -> None:
            odd = field.take(value)
            if odd and odd[0] > 1 and self._is_news(value, *odd, now + index):
                why = f"expected {listed(odd[1])}, as in {field.count - 1:,} lines like it"
                mark = Mark(masked.in_record(index, [span])[0], odd[1])
                findings.setdefault(index, []).append(Finding(VALUE, odd[0], why, [mark]))
            if field.ignored:
                shape.holes = [each for each in shape.holes if each[1] is not field]
                shape.words = [each for each in shape.words if each[1] is not field]

        for index, code in enumerate(masked.shapes):
            if code not in shapes and (new := self._read_shape(masked, index, now + index + 1)):
                findings[index] = [new]
            shape, first = shapes[code], firsts[index]
            shape.kind.seen = now + index + 1
            kinds.append(shape.kind)
            for place, field, span in shape.holes:
                field.count += 1
                if field.varies:
                    if numbers[first + place] > field.highest or field.highest == math.inf:
                        take(index, masked.value(first + place), field, span)
                elif codes[first + place] not in field.codes:
                    field.codes.add(codes[first + place])
                    if (value := masked.value(first + place)) not in field.seen:
                        take(index, value, field, span)
            for value, field, span in shape.words:
                field.count += 1
                if value not in field.seen:
                    take(index, value, field, span)
        return kinds, findings

    def _is_news(self, value: str, score: float, expected: list[str], now: int) -> bool:
        if score < LOWEST:
            return True
        change = "\n".join([value, *expected])
        before = self.changes.pop(change, -_ECHO)
        self.changes[change] = now
        if len(self.changes) > _ECHO:
            del self.changes[next(iter(self.changes))]
        return now - before >= _ECHO

    def _read_shape(self, masked: Masked, index: int, now: int) -> Finding | None:
        """Remember a record's shape, and return how new it is, if at all."""
        if self.kinds.make_room() or self._cached > _CACHE_SIZE:
            self._shapes.clear()
            self._cached = 0
        layout = layout_of(text := masked.shape(index))
        kind, finding = self._classify(layout, now)
        shape = self._shapes[masked.shapes[index]] = _Shape(kind, [], [])
        self._cached += 300 + 200 * len(layout.slots)
        for label, span, value in layout.slots:
            if (field := self.kinds.field(kind, label)).ignored:
                continue
            if value == HOLE:
                shape.holes.append((text.count(HOLE, 0, span[0]), field, span))
                continue
            shape.words.append((value, field, span))
            if not (finding or field.varies or value in field.seen):
                mark = Mark(span, sorted(field.seen))
                finding = Finding(NEW, _NEW_WORD_VALUE, _why(mark), [mark])
        if finding and finding.marks:
            spans, expected = zip(*finding.marks, strict=True)
            finding.marks = [*map(Mark, masked.in_record(index, spans), expected)]
        return finding

    def _classify(self, layout: Layout, now: int) -> tuple[Kind, Finding | None]:
        """Return a layout's kind, which is made if none fits, and how new the layout is."""
        if kind := self.kinds.by_words.get(tuple(layout.words)):
            return kind, None
        if not layout.words:  # A blank line or a rule says nothing.
            return self.kinds.add(layout, now), None
        matches = self.kinds.near(layout)
        nearest = matches[0] if matches else None
        marks = [self._mark(layout, each) for each in nearest.edits] if nearest else []
        for edit in nearest.edits if nearest else ():
            self.kinds.places.learn(edit, layout.header)
        if nearest and nearest.weight < SAME:
            kind, score = self._merged(matches), _VARIANT * nearest.weight
        else:
            kind, bits = (
                self.kinds.add(layout, now),
                surprises(self.model, "words", [*layout.words, "\n"]),
            )
            score = (4 + 2 * math.log2(1 + sum(bits))) * (nearest.weight if nearest else 1)
            marks = marks or self._surprises(layout, bits)
        why = _why(marks[0]) if marks else ""
        return kind, Finding(NEW, score, why, marks, kind.rhythm.burst)

    def _merged(self, matches: list[Match]) -> Kind:
        """Keep one of the kinds that differ only in a word that has turned out to be a field."""
        nearest = matches[0]
        places = [each.place for each in nearest.edits]
        twins = [
            each.kind
            for each in matches
            if each.weight < SAME and each.size and [edit.place for edit in each.edits] == places
        ]
        if len(twins) < 2:
            return nearest.kind
        kept = min(twins, key=lambda kind: kind.number)
        for twin in twins:
            if twin is not kept:
                self.kinds.drop(twin)
        self.kinds.drop_fields(kept)
        for code in [code for code, shape in self._shapes.items() if shape.kind in twins]:
            del self._shapes[code]
        return kept

    def _mark(self, layout: Layout, edit: Edit) -> Mark:
        spans = layout.spans[edit.start : edit.start + len(edit.new)]
        spans = spans or layout.spans[max(edit.start - 1, 0) :][:1] or [(0, 0)]
        old, new = " ".join(edit.old), " ".join(edit.new)
        held = [
            old,
            *(each for each in self.kinds.places.with_edit(edit) if each not in (old, new)),
        ]
        return Mark((min(spans)[0], max(spans)[1]), held)

    def _surprises(self, layout: Layout, bits: list[float]) -> list[Mark]:
        """Mark the words that cost the model most, and ask what it expected for the first."""
        plain = [at for at, word in enumerate(layout.words) if word != ANY_VALUE]
        least = min(_SURPRISING, max((bits[at] for at in plain), default=0))
        costly = sorted((at for at in plain if bits[at] >= least), key=lambda at: -bits[at])
        marked = sorted({min(costly), *costly[:_MOST_MARKS]}) if costly else []
        marks = [Mark(layout.spans[at], ()) for at in marked]
        for at in marked[:1]:
            expected = likeliest(self.model, layout.words[:at], but=layout.words[at])
            marks[0] = Mark(layout.spans[at], expected)
        return marks


def _why(mark: Mark) -> str:
    choices = [
        {"": "nothing", ANY_VALUE: "a value"}.get(each, f'"{each}"') for each in mark.expected
    ]
    return f"expected {listed(choices)}" if choices else "no line before was like it"
