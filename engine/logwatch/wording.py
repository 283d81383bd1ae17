"""Judges what a record of a new shape says: whether it is of a new kind, or has a new word."""

import math

from foreword.engine.core.learner import Learner
from foreword.engine.logwatch.edits import MOST_FILLERS, SAME, Edit
from foreword.engine.logwatch.evidence import novelty
from foreword.engine.logwatch.kinds import Kind, Kinds, Match
from foreword.engine.logwatch.layout import VALUE as ANY_VALUE
from foreword.engine.logwatch.layout import Layout, layout_of
from foreword.engine.logwatch.masks import Masked
from foreword.engine.logwatch.reports import NEW, VALUE, Finding, Mark, listed
from foreword.engine.logwatch.shapes import Shapes
from foreword.engine.logwatch.syntax import HOLE
from foreword.engine.logwatch.token_model import likeliest, surprises

SURELY_NEW = 7.0
"""The score from which a line is taken to be of a new kind."""
_VARIANT = 10.0
"""The score of a variant of a known kind is this times the weight of its edits."""
_NEW_WORD_VALUE, _FEW_VALUES = 1.5, 16
"""The score of a variant that has a new word in a field with no more than so many."""
_SURPRISING, _MOST_MARKS = 8.0, 12
"""A word is marked from so many bits on."""


class Wording:
    """Learns a log's kinds of line, their shapes, and a model of their words."""

    def __init__(self, kinds: Kinds, model: Learner) -> None:
        self.kinds, self.model, self.shapes = kinds, model, Shapes(kinds)

    def read_shape(self, masked: Masked, index: int, now: int) -> list[Finding]:
        """Remember a record's shape, and return how new it is, if at all."""
        self.shapes.make_room()
        layout = layout_of(masked.shape(index))
        kind, found = self._classify(layout, now)
        for (label, span, value), _ in self.shapes.add(masked, index, layout, kind).slots:
            seen = kind.fields[label].values
            if not (found or value == HOLE or len(seen) > _FEW_VALUES or value in seen):
                mark = Mark(span, sorted(seen))
                found = [Finding(NEW, _NEW_WORD_VALUE, _why(mark), [mark])]
        for each in found:
            each.key, each.kind = each.key or kind.key, kind.number
            spans = masked.in_record(index, [mark.span for mark in each.marks])
            each.marks = [Mark(a, b.expected) for a, b in zip(spans, each.marks, strict=True)]
        return found

    def _classify(self, layout: Layout, now: int) -> tuple[Kind, list[Finding]]:
        """Return a layout's kind, which is made if none fits, and how new the layout is."""
        if kind := self.kinds.by_words.get(tuple(layout.words)):
            return kind, []
        if not layout.words:  # A blank line or a rule says nothing.
            return self.kinds.add(layout, now), []
        matches = self.kinds.near(layout)
        nearest = matches[0] if matches else None
        marks = [self._mark(layout, each) for each in nearest.edits] if nearest else []
        found = self._new_word(matches, marks) if nearest and nearest.weight < SAME else []
        for edit in nearest.edits if nearest else ():
            self.kinds.places.learn(edit, layout.header)
        if nearest and nearest.weight < SAME:
            kind, score = self._merged(matches), _VARIANT * nearest.weight
            edits = next(each.edits for each in matches if each.kind is kind)
            kind.varied.update(word for each in edits if each.size for word in each.old)
        else:
            kind, bits = (
                self.kinds.add(layout, now),
                surprises(self.model, "words", [*layout.words, "\n"]),
            )
            score = (4 + 2 * math.log2(1 + sum(bits))) * (nearest.weight if nearest else 1)
            marks = marks or self._surprises(layout, bits)
        why = _why(marks[0]) if marks else ""
        return kind, [Finding(NEW, score, why, marks, kind.rhythm.burst), *found]

    def _new_word(self, matches: list[Match], marks: list[Mark]) -> list[Finding]:
        """Score a word that is new in its place, as a field's new value would be."""
        edit, *others = matches[0].edits
        held = self.kinds.places.held.get(edit.place, [])
        if others or edit.size != 1 or " ".join(edit.new) in held or len(held) >= MOST_FILLERS:
            return []
        alike = (each for each in matches if [e.place for e in each.edits] == [edit.place])
        counts = [each.kind.rhythm.count for each in alike]
        bits = novelty(float(sum(counts)), float(len(held)), float(counts.count(1)))
        why = f"{_why(marks[0])}, as in {sum(counts):,} lines like it"
        key = "\n".join(["word", edit.place, *edit.new])
        return [Finding(VALUE, bits, why, marks, key=key)]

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
                kept.rhythm.count += twin.rhythm.count
                self.kinds.drop(twin)
        self.kinds.drop_fields(kept)
        self.shapes.forget(twins)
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
