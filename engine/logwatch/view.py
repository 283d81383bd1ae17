"""Shows a watcher's events, as JSON or for people, and puts each alert in the outbox."""

import json
import sys
from collections.abc import Iterator
from itertools import pairwise

from foreword.engine.logwatch.outbox import Outbox
from foreword.engine.logwatch.reports import DIGEST, MISSING, ONGOING, RECOVERED, SETTLED, Event
from foreword.engine.text.reader import printable

WIDEST = 400  # Characters of a line that are shown, except in JSON.
TRACE_LINES = 12  # Lines of a record that are shown, except in JSON.
_STYLES = {"info": "1;36", "warning": "1;33", "error": "1;31", "fatal": "1;97;41"}
_OF_RECORD = "text", "marks", "context", "also"
_GOOD = "1;32"
_LABEL = len("recovered")
_MARKED = "1;31"
_DIM = "2"


class View:
    """Writes events to standard output. With `named`, a line's number follows its source's name."""

    def __init__(self, as_json: bool, colour: bool, named: bool, command: str | None) -> None:
        self.as_json, self._colour, self._named = as_json, colour, named
        self.outbox = Outbox(command, sys.stderr if as_json else None)
        self._shown_record: object = None

    def emit(self, event: Event) -> None:
        is_end = event.get("state") in (RECOVERED, SETTLED)
        if self.as_json:  # What has no text is news of an earlier alert.
            fields = {k: v for k, v in event.items() if k not in _OF_RECORD} if is_end else event
            sys.stdout.write(json.dumps(fields) + "\n")
        else:
            sys.stdout.writelines(each + "\n" for each in self._lines(event))
        if event["shown"] or is_end:
            sys.stdout.flush()
            self.outbox.send(event)

    def _styled(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self._colour and text else text

    def _lines(self, event: Event) -> Iterator[str]:
        place = f"{printable(event['source'])}:" * self._named + str(event["line"])
        indent = " " * (_LABEL + 1 + max(len(place), 5) + 2)

        def headed(label: str, style: str, text: str) -> str:
            where = self._styled(f"{place:>5}", _DIM)
            return f"{self._styled(label.ljust(_LABEL), style)} {where}  {text}"

        def note(text: str) -> str:
            return indent + self._styled(printable(text), _DIM)

        if "text" not in event:
            yield note(f"line {place} has now come {event['count']:,} times")
        elif event.get("state") in (RECOVERED, SETTLED):
            yield headed(event["state"], _GOOD, f"{event['why']} [{event['id']}]")
        elif event["shown"] or "state" in event:
            self._shown_record = event["source"], event["line"]
            label = "also" if event.get("state") == ONGOING else event["report"]
            first, *rest = (
                self._passage(event) if self._with_context(event) else self._record(event)
            )
            yield headed(label, _STYLES[event["level"]], first)
            yield from (indent + each for each in rest)
            count = f"{event['count']:,} times; " * (event["count"] > 1)
            session = f"session {event['session']}: " if "session" in event else ""
            tags = " ".join(filter(None, (event["level"], event["time"], event["id"])))
            yield note(f"{count}{session}{event['why']} [{tags}]")
            for part in event.get("also", ()) if event["report"] != DIGEST else ():
                source = f"{part['source']}:" * self._named
                yield note(f"also {source}{part['line']}: {part['text']} ({part['why']})")
        elif (event["source"], event.get("record")) != self._shown_record:
            yield self._styled(f"{'':{_LABEL}} {place:>5}  {_plain(event['text'][:WIDEST])}", _DIM)

    def _with_context(self, event: Event) -> bool:
        return any(each.get("shown") for each in event.get("context", ()))

    def _passage(self, event: Event) -> list[str]:
        """Return an alert's records among their neighbours, each of its own after a `>`."""
        lines, start = list[str](), 0
        for row in event["context"]:
            if row.get("shown") and (at := event["text"].find(row["text"], start)) >= 0:
                start = at + len(row["text"])
                marks = [
                    {"start": each["start"] - at, "end": each["end"] - at}
                    for each in event["marks"]
                    if at <= each["start"] < start
                ]
                own = self._record(event | {"text": row["text"], "marks": marks})
                lines += [f"> {each}" for each in own]
            else:
                lines.append(self._styled("  " + _plain(row["text"].partition("\n")[0]), _DIM))
        return lines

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
        most = None if event["report"] in (DIGEST, MISSING) else TRACE_LINES
        kept = sorted([*dict.fromkeys(each for each in wanted if each < len(lines))][:most])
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
