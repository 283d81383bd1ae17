"""What has been watched and reported, for metrics. It holds no text and no source's name."""

from collections import Counter
from dataclasses import dataclass, field

from foreword.engine.logwatch.reports import DIGEST, RECOVERED, Event


@dataclass
class Counters:
    lines: int = 0
    open: int = 0
    """Incidents that have not ended."""
    recovered: int = 0
    digested: int = 0
    """Alerts that went out in a digest."""
    alerts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By report and level."""

    def note(self, event: Event) -> None:
        self.recovered += event.get("state") == RECOVERED
        if event["shown"]:
            self.alerts[event["report"], event["level"]] += 1
            self.digested += event["count"] * (event["report"] == DIGEST)
