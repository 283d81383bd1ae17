"""Gives alerts the lines around them, and joins neighbouring new lines into passages."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from foreword.engine.logwatch.levels import LEVELS
from foreword.engine.logwatch.reports import NEW, Event

AROUND = 2
"""Records that are shown before an alert's and after."""
_WIDEST = 400  # Characters of a record that are kept as context.
_LONGEST_PASSAGE = 200  # Records.


@dataclass
class _Passage:
    event: Event
    wanted: int
    """How many more records it takes."""


class Context:
    """Fills the `context` of one source's alerts, which must be held for a few more records."""

    def __init__(self) -> None:
        self._before = deque[Event](maxlen=AROUND)
        self._open = list[_Passage]()

    def read(
        self,
        records: Sequence[str],
        lines: Sequence[int],
        alerts: list[tuple[int, Event]],
        join: bool,
    ) -> list[Event]:
        """Read records, with their alerts by index. Return those that joined an earlier one."""
        joined, at, waiting = list[Event](), 0, deque(alerts)
        while at < len(records):
            if not self._open:  # Only the records just before the next alert matter.
                at = max(at, (waiting[0][0] if waiting else len(records)) - AROUND)
            shown = {"line": lines[at], "text": records[at][:_WIDEST]}
            while waiting and waiting[0][0] == at:
                event = waiting.popleft()[1]
                if join and self._open and _extend(self._open[-1], event):
                    joined.append(event)
                else:
                    event["context"] = [*self._before]
                    self._open.append(_Passage(event, AROUND + 1))
                shown |= {"text": records[at], "shown": True}
            for each in self._open:
                each.event["context"].append(shown)
                each.wanted -= 1
            self._open = [each for each in self._open if each.wanted]
            self._before.append(shown)
            at += 1
        return joined

    def drop(self, is_held: Callable[[Event], bool]) -> None:
        """Add nothing more to the alerts that have gone out."""
        self._open = [each for each in self._open if is_held(each.event)]


def _extend(passage: _Passage, event: Event) -> bool:
    """Add a new line to a passage of them, and say whether it belongs there."""
    first = passage.event
    if {first["report"], event["report"]} != {NEW} or first.get("session") != event.get("session"):
        return False
    if len(first["context"]) >= _LONGEST_PASSAGE:
        return False
    shift = len(first["text"]) + 1
    moved = [e | {"start": e["start"] + shift, "end": e["end"] + shift} for e in event["marks"]]
    first["text"], first["marks"] = f"{first['text']}\n{event['text']}", first["marks"] + moved
    first["level"] = max(first["level"], event["level"], key=LEVELS.index)
    first["score"], first["why"] = max(first["score"], event["score"]), "these lines are new"
    passage.wanted = AROUND + 1
    return True
