"""Shows a watcher's events, as JSON or for people, and puts each alert in the outbox."""

import json
import sys
from collections.abc import Iterator
from itertools import pairwise

from foreword.engine.logwatch.alerts import Event
from foreword.engine.logwatch.outbox import Outbox
from foreword.engine.text.reader import printable

WIDEST = 400  # Characters of a line that are shown, except in JSON.
TRACE_LINES = 12  # Lines of a record that are shown, except in JSON.
_STYLES = {"new": "1;32", "value": "1;33", "order": "1;36", "flood": "1;35"}
_MARKED = "1;31"
_DIM = "2"


class View:
    """Writes events to standard output. With `named`, a line's number follows its source's name."""

    def __init__(self, as_json: bool, colour: bool, named: bool, command: str | None) -> None:
        self._as_json, self._colour, self._named = as_json, colour, named
        self.outbox = Outbox(command, sys.stderr if as_json else None)
        self._shown_record: object = None

    def emit(self, event: Event) -> None:
        if self._as_json:
            sys.stdout.write(json.dumps(event) + "\n")
        else:
            sys.stdout.writelines(each + "\n" for each in self._lines(event))
        if event["shown"]:
            sys.stdout.flush()
            self.outbox.send(event)

    def _styled(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self._colour and text else text

    def _lines(self, event: Event) -> Iterator[str]:
        place = f"{printable(event['source'])}:" * self._named + str(event["line"])
        indent = " " * (7 + max(len(place), 5) + 1)
        if "text" not in event:
            yield indent + self._styled(f"line {place} has now come {event['count']:,} times", _DIM)
        elif event["shown"]:
            self._shown_record = event["source"], event["line"]
            label = self._styled(f"{event['report']:<5}", _STYLES[event["report"]])
            first, *rest = self._record(event)
            yield f"{label} {self._styled(f'{place:>5}', _DIM)}  {first}"
            yield from (indent + each for each in rest)
            count = f"{event['count']:,} times; " * (event["count"] > 1)
            yield indent + self._styled(count + printable(event["why"]), _DIM)
        elif (event["source"], event.get("record")) != self._shown_record:
            yield self._styled(f"{'':5} {place:>5}  {_plain(event['text'][:WIDEST])}", _DIM)

    def _record(self, event: Event) -> list[str]:
        """Return a record's lines to show. A long trace keeps its ends and its marked lines."""
        spans = [(each["start"], each["end"]) for each in event["marks"]]
        spans = [] if event["report"] == "order" else spans
        lines, marked, start = list[str](), list[int](), 0
        for number, line in enumerate(event["text"].split("\n")):
            end = start + len(line)
            own = [(max(a - start, 0), b - start) for a, b in spans if a < end and b > start]
            lines.append(self._line(line, own))
            marked += [number] * bool(own)
            start = end + 1
        wanted = [0, 1, len(lines) - 1, *marked, *range(len(lines))]
        kept = sorted([*dict.fromkeys(each for each in wanted if each < len(lines))][:TRACE_LINES])
        shown = lines[:1]
        for before, number in pairwise(kept):
            if gap := number - before - 1:
                shown.append(self._styled(f"… {gap:,} more", _DIM))
            shown.append(lines[number])
        return shown

    def _line(self, line: str, spans: list[tuple[int, int]]) -> str:
        """Mark a line's spans, and cut a long one down to the part around the first."""
        at = spans[0][0] - WIDEST // 2 if spans and spans[0][1] > WIDEST else 0
        at = max(min(at, len(line) - WIDEST), 0)
        stop, parts = at + WIDEST, ["…" * bool(at)]
        for start, end in spans:
            if (start := max(start, at)) < (end := min(end, stop)):
                word = _plain(line[start:end])
                marked = self._styled(word, _MARKED) if self._colour else word
                parts += [_plain(line[at:start]), marked]
                at = end
        return "".join([*parts, _plain(line[at:stop]), "…" * (stop < len(line))])


def _plain(text: str) -> str:
    return printable(text.replace("\t", "    "))
