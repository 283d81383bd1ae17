"""Lists the kinds of line that have been learnt, for `watch --kinds`."""

import json
from collections.abc import Iterator

from foreword.engine.logwatch.clock import iso
from foreword.engine.logwatch.kinds import Kinds
from foreword.engine.logwatch.layout import VALUE
from foreword.engine.logwatch.reports import id_of
from foreword.engine.text.reader import printable

_TIME = len("2031-12-31T23:50:00")


def kind_lines(kinds: Kinds, as_json: bool) -> Iterator[str]:
    """Yield a line for each kind, the commonest first."""
    if not as_json:
        yield f"{'count':>11}  {'first':{_TIME}}  {'last':{_TIME}}  {'id':8}  pattern"
    for kind in sorted(kinds.by_number.values(), key=lambda each: -each.rhythm.count):
        if not kind.words:
            continue
        count, name, pattern = kind.rhythm.count, id_of(kind.key), kind.pattern
        first, last = (
            each and iso(each) for each in (kind.rhythm.first_time, kind.rhythm.last_time)
        )
        if as_json:
            times = {"first": first or None, "last": last or None}
            yield json.dumps({"id": name, "pattern": pattern, "count": count} | times)
        else:
            note = "  (lines of values only, as in an access log)" * (pattern == VALUE)
            times_shown = "  ".join(f"{each or '-':{_TIME}.{_TIME}}" for each in (first, last))
            yield f"{count:11,}  {times_shown}  {name}  {printable(pattern)}{note}"
