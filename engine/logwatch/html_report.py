"""One self-contained page: a timeline of the logs, their incidents, and those lines in context."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from datetime import datetime
from html import escape
from importlib.resources import files
from pathlib import Path

from foreword.engine.logwatch.clock import duration, iso
from foreword.engine.logwatch.detector import Verdicts
from foreword.engine.logwatch.levels import ERROR
from foreword.engine.logwatch.reports import ONGOING, Event
from foreword.engine.storage.files import write_whole
from foreword.engine.text.reader import printable

MOST_ALERTS = 1000
"""The latest so many are on the page."""
_BARS = 240  # The most bars of the timeline.
_HEIGHT = 100
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


class _Timeline:
    """Counts of lines and of errors, in bars that grow wider as the log grows longer."""

    def __init__(self) -> None:
        self.width, self.bars = 1, defaultdict[int, list[int]](lambda: [0, 0])

    def add(self, places: Sequence[float], errors: Sequence[bool]) -> None:
        edges = [min(places), max(places), *(each * self.width for each in self.bars)]
        while (max(edges) - min(edges)) / self.width >= _BARS:
            narrow = [*self.bars.items()]
            self.bars.clear()
            self.width *= 2
            for at, (lines, failed) in narrow:
                self.bars[at // 2] = [self.bars[at // 2][0] + lines, self.bars[at // 2][1] + failed]
        for place, is_error in zip(places, errors, strict=True):
            bar = self.bars[int(place // self.width)]
            bar[0], bar[1] = bar[0] + 1, bar[1] + is_error


class Report:
    """Collects what a watcher judges and emits. Without times, the timeline goes by line."""

    def __init__(self, path: Path, title: str) -> None:
        self._path, self._title = path, title
        self._by_time, self._by_line = _Timeline(), _Timeline()
        self._alerts, self._shown, self._records = deque[Event](maxlen=MOST_ALERTS), 0, 0

    def take_verdicts(self, verdicts: Verdicts, lines: Sequence[int]) -> None:
        errors = [each.level >= ERROR for each in verdicts.shapes]
        self._records += len(errors)
        self._by_line.add(lines[: len(errors)], errors)
        first = next((at for at, each in enumerate(verdicts.times) if each), None)
        if verdicts.is_timed and first is not None:
            self._by_time.add(verdicts.times[first:], errors[first:])

    def take_event(self, event: Event) -> None:
        if event["shown"]:
            self._shown += 1
            self._alerts.append({**event})
        elif alert := next((e for e in reversed(self._alerts) if e["id"] == event.get("id")), None):
            if event.get("state") == ONGOING:
                alert["also"] = [*alert.get("also", ()), event]
            elif "state" in event:
                alert["end"] = event
            else:
                alert["count"] = event["count"]

    def write(self) -> None:
        write_whole(self._path, ["\n".join(self._page()).encode(errors="replace")])

    def _page(self) -> Iterator[str]:
        style = files(__package__).joinpath("report.css").read_text("utf-8")
        yield '<!doctype html><html lang="en"><meta charset="utf-8">'
        yield f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
        yield f'<link rel="icon" href="data:,"><title>{_text(self._title)}</title>'
        yield f"<style>{style}</style><h1>{_text(self._title)}</h1>"
        some = f", of which these are the last {MOST_ALERTS:,}" * (self._shown > MOST_ALERTS)
        alerts = f"{self._shown:,} alert{'s' * (self._shown != 1)}"
        yield f'<p class="facts">{self._records:,} records were judged, with {alerts}{some}.</p>'
        yield from self._timeline()
        for number, alert in enumerate(self._alerts, 1):
            yield from _article(number, alert)

    def _timeline(self) -> Iterator[str]:
        is_timed = bool(self._by_time.bars)
        line = self._by_time if is_timed else self._by_line
        if not line.bars:
            return
        first, size = min(line.bars), max(line.bars) + 1 - min(line.bars)
        highest = max(lines for lines, _ in line.bars.values())

        def place(event: Event) -> float | None:
            if is_timed and not event["time"]:
                return None
            at = datetime.fromisoformat(event["time"]).timestamp() if is_timed else event["line"]
            return float(min(max(at / line.width - first, 0), size - size / _BARS))

        yield f'<figure><svg viewBox="0 0 {size} {_HEIGHT}" preserveAspectRatio="none"'
        yield ' aria-label="Timeline">'
        for at, counts in sorted(line.bars.items()):
            for count, sort in zip(counts, ("lines", "error"), strict=True):
                if height := count and max(0.9 * _HEIGHT * count / highest, 1):
                    where = f'x="{at - first}" y="{_HEIGHT - height:.1f}"'
                    yield f'<rect class="{sort}" {where} width=".9" height="{height:.1f}"/>'
        for number, alert in enumerate(self._alerts, 1):
            if (start := place(alert)) is not None:
                end = place(alert["end"]) if "end" in alert else None
                width = max((end or 0) - start, size / _BARS)
                yield f'<a href="#alert-{number}" class="{alert["level"]}">'
                yield f'<title>{_text(alert["why"])}</title><rect x="{start:.2f}"'
                yield f' width="{width:.2f}" height="{_HEIGHT}"/></a>'
        edges = first * line.width, (first + size) * line.width
        labels = (iso(each) if is_timed else f"line {each:,}" for each in edges)
        yield f'</svg><div class="axis">{"".join(f"<span>{e}</span>" for e in labels)}</div>'
        each = duration(line.width) if is_timed else f"{line.width:,} lines"
        yield f"<figcaption>A bar has the records of {each}, up to {highest:,}, with errors in red."
        yield " A band is an alert, and leads to it.</figcaption></figure>"


def _text(text: str) -> str:
    return escape("\n".join(map(printable, text.expandtabs(4).split("\n"))))


def _marked(alert: Event) -> str:
    text, parts, at = alert["text"], [], 0
    for mark in alert["marks"]:
        if mark["start"] >= at:
            parts += [_text(text[at : mark["start"]]), f"<mark>{_text(mark['text'])}</mark>"]
            at = mark["end"]
    return "".join([*parts, _text(text[at:])])


def _article(number: int, alert: Event) -> Iterator[str]:
    yield f'<article id="alert-{number}" class="{alert["level"]}">'
    yield f"<h2><b>{alert['report']}</b> {_text(alert['why'])}</h2>"
    facts = [alert["level"], alert["time"], f"{alert['source']}:{alert['line']}"]
    facts += [f"{alert['count']:,} times"] * (alert["count"] > 1)
    facts += [f"{name} {alert[name]}" for name in ("session", "id") if name in alert]
    yield f'<p class="facts">{_text(" · ".join(filter(None, facts)))}</p>'
    if end := alert.get("end"):
        yield f"<p>{end['state'].capitalize()}: {_text(end['why'])}.</p>"
    rows = alert.get("context") or [{"line": "", "text": alert["text"], "shown": True}]
    yield "<table>"
    for row in rows if alert["report"] != "digest" else ():
        text = _marked(alert) if row["text"] == alert["text"] else _text(row["text"])
        yield f'<tr class="{"shown" if row.get("shown") else "around"}">'
        yield f'<td class="number">{row["line"]}</td><td dir="auto">{text}</td></tr>'
    yield "</table><ul>"
    for part in alert.get("also", ()):
        where = _text(f"{part['source']}:{part['line']}")
        yield f"<li>{part['report']} at {where}: {_text(part['why'])}<br>"
        yield f"<code>{_text(part['text'])}</code></li>"
    yield "</ul></article>"
