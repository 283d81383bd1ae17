"""Puts the compiled monitors' signals into words, as findings."""

import re

from foreword.engine.logwatch import evidence, units
from foreword.engine.logwatch.clock import duration
from foreword.engine.logwatch.evidence import RISE, Row
from foreword.engine.logwatch.fields import LONGEST, Field
from foreword.engine.logwatch.kinds import Kinds
from foreword.engine.logwatch.layout import Slot
from foreword.engine.logwatch.levels import ERROR, INFO, LEVELS, WARNING
from foreword.engine.logwatch.masks import Masked
from foreword.engine.logwatch.monitors import Signal
from foreword.engine.logwatch.rate_kernel import ANY_LINE, KIND, LEVEL
from foreword.engine.logwatch.reports import (
    FLOOD,
    RECOVERED,
    SETTLED,
    SILENCE,
    VALUE,
    Finding,
    Mark,
    listed,
)
from foreword.engine.logwatch.shapes import Shape
from foreword.engine.logwatch.syntax import HOLE, is_alarming

_STATES = {
    evidence.RECOVERED: RECOVERED,
    evidence.SHIFTED_BACK: RECOVERED,
    evidence.SETTLED: SETTLED,
    evidence.SHIFT_SETTLED: SETTLED,
}
_FAILURES = r"(?:fail\w*|errors?|errs?|broken|crash\w*|vulnerabilit\w+|problems?|violations?)"
_names_failures = re.compile(
    rf"(?i)(?:{_FAILURES}|exit\w*|code|status|return\w*|\brc)[\"']?(?: with)?[ :=(\[]*\Z"
).search
_failures_follow = re.compile(rf"(?i) (?:\w+ )?{_FAILURES}\b(?![:=])").match
_NEARLY_ALL = 0.7  # The share of a field's numbers from which a shift is said to be of them all.


def _value_key(field: Field, value: str) -> str:
    """Return the same key for a value in any kind of line."""
    return f"value\n{field.label}\n{value}"


def _marks(signal: Signal, masked: Masked, shape: Shape, expected: list[str]) -> list[Mark]:
    (span,) = masked.in_record(signal.record, [shape.slots[signal.slot][0].span])
    return [Mark(span, expected)]


def _counts_failures(masked: Masked, signal: Signal, slot: Slot) -> bool:
    """Say whether the words beside a number make it an exit code, or a count of what went wrong."""
    text = masked.shape(signal.record)
    before, after = text[: slot.span[0]].rpartition(HOLE)[2], text[slot.span[1] :]
    return bool(_names_failures(before) or _failures_follow(after))


def of_field(
    signal: Signal, kinds: Kinds, masked: Masked, shape: Shape, comparing: bool
) -> Finding | None:
    """Explain a signal about a value in a record. The text of a new value is kept.

    When `comparing` runs, there are too few of them to count on. But a number of failures, or an
    exit code, that was 0 in each is no chance.
    """
    field, record = kinds.fields.at(signal.row), masked.records[signal.record]
    lines, is_rise = f"as in {signal.amount:,.0f} lines like it", signal.way == RISE
    found = Finding(VALUE, signal.bits, "", kind=field.kind, state=_STATES.get(signal.type, ""))
    if signal.type == evidence.NOVEL:
        (slot, hole), expected = shape.slots[signal.slot], sorted(field.values)
        value = masked.value(masked.firsts[signal.record] + hole) if hole >= 0 else slot.text
        was_zero = comparing and [each.rstrip(".:") for each in expected] == ["0"]
        failed = was_zero and value.rstrip(".:") != "0" and _counts_failures(masked, signal, slot)
        found.score = max(found.score, signal.level * failed)
        if found.score > 1:
            found.marks = _marks(signal, masked, shape, expected)
        field.values.append(value[:LONGEST])
        found.why, found.key = f"expected {listed(expected)}, {lines}", _value_key(field, value)
        found.usual, found.now = listed(expected), value[:LONGEST]
        found.level = ERROR if signal.usual or failed else INFO
        return found if found.marks else None
    dimension = kinds.fields.rows[signal.row]["dimension"]
    found.key = f"{shape.kind.key}\n{field.label}\n{signal.way}"
    found.level, found.usual = WARNING, units.written(signal.usual, dimension)
    if signal.type == evidence.OUTLIER:
        found.usual = f"at {'most' if is_rise else 'least'} {found.usual}"
        found.why = f"expected {found.usual}, {lines}"
        found.marks = _marks(signal, masked, shape, [found.usual])
        found.now = record[slice(*found.marks[0].span)]
    elif not found.state:
        some = f" in {signal.amount:.0%} of lines" * (signal.amount < _NEARLY_ALL)
        found.usual = f"about {found.usual}"
        found.now = f"about {units.written(signal.now, dimension)}{some}"
        name = f'the value after "{field.name}"' if field.name else "a value"
        found.why = f"{name} has {'risen' if is_rise else 'fallen'} to {found.now}"
        found.why += f"; usually {found.usual}"
        found.marks = _marks(signal, masked, shape, [found.usual])
        found.lasting, found.seconds = True, signal.seconds
    return _told_again(found, signal)


def of_series(
    signal: Signal, series: Row, kinds: Kinds, source: str, at: tuple[Masked, Shape] | None
) -> Finding | None:
    """Explain a signal about a rate, unless what it counts has been forgotten."""
    what, subject, is_rise = series["what"], int(series["subject"]), signal.way == RISE
    found = Finding(FLOOD if is_rise else SILENCE, signal.bits, "", lasting=True)
    found.level = ERROR if series["is_grave"] else INFO if is_rise else WARNING
    field = kinds.fields.by_id.get(subject) if what > KIND else None
    kind = kinds.by_number.get(field.kind if field else subject if what == KIND else 0)
    if what == ANY_LINE:
        name, found.key, pattern = "lines", f"source\n{source}", source
    elif what == LEVEL:
        name = pattern = f"{LEVELS[subject]} lines"
        found.key = f"level\n{subject}"
    elif not kind:
        return None
    elif field:
        value, pattern = field.values[series["cell"]], kind.pattern
        name, found.key = f"lines with {value}", _value_key(field, value)
        name += f' after "{field.name}"' * bool(field.name and not is_alarming(value))
        if is_rise:
            found.report = VALUE
            if at and signal.type == evidence.RAISED:
                found.marks = _marks(signal, *at, [e for e in field.values[:8] if e != value])
    else:
        name, found.key, pattern = "lines like this", kind.key, kind.pattern
    found.kind, found.seconds = kind.number if kind else 0, signal.seconds
    found.key += "\nfall" * (not is_rise)
    if state := _STATES.get(signal.type):
        found.state = state
    elif is_rise and what != ANY_LINE:
        found.usual, found.now = _share(signal.usual), _share(signal.now)
        found.why = f"{name} have risen to {found.now}; usually {found.usual}"
    else:
        found.text, found.usual, found.now = pattern, _rate(signal.usual), _rate(signal.now)
        change = f"{name} have {'risen' if is_rise else 'fallen'} to {found.now}"
        if signal.amount <= 1 or signal.now < signal.usual / 100:
            found.now = f"none for {duration(signal.seconds)}"
            change = f"no {name} for {duration(signal.seconds)}"
        found.why = f"{change}; usually {found.usual}"
    return _told_again(found, signal)


def _told_again(found: Finding, signal: Signal) -> Finding:
    if signal.is_worse:
        found.why, found.is_worse = f"it is worse: {found.why}", True
    return found


def _share(share: float) -> str:
    if share < 0.001:
        return f"1 in {1 / max(share, 1e-12):,.0f} of all"
    return f"{min(share, 1):.{int(share < 0.1)}%} of all"


def _rate(per_second: float) -> str:
    if per_second >= 1 or not per_second:
        return f"{units.written(per_second, units.PLAIN)} a second"
    return f"one every {duration(1 / per_second)}"
