"""Tracks when each kind of log line comes: which kinds follow it, and how long its bursts are."""

import math
from dataclasses import dataclass, field

GAP = 20
"""A burst is over once so many records have come without its kind."""
SHORTEST_FLOOD = 20
_DENSER = 5
"""A flood has at least so many times its kind's usual share of the log."""
_PEAK_HALF_LIFE = 20_000
"""Records after which an old burst counts for half, so a flood that comes again is reported."""
_MOST_FOLLOWERS = 64


@dataclass(slots=True)
class Burst:
    """Records of one kind that are close together. Times are counts of records."""

    first: int
    last: int
    count: int = 0
    flooded: bool = False
    """Whether it has been found to be a flood."""


@dataclass(slots=True)
class Rhythm:
    """The history of one kind of line."""

    burst: Burst
    count: int = 0
    usual: int = 0
    """Records of this kind before the present burst. A flood counts as one."""
    peak: float = 0.0
    """The length of the longest earlier burst, faded with age. It is 0 during the first burst."""
    followers: dict[int, int] = field(default_factory=dict)
    """How often each kind, by its number, has come straight after this one."""
    notable: float = field(init=False)
    """The length from which the present burst is scored as a flood."""

    def __post_init__(self) -> None:
        self.notable = max(SHORTEST_FLOOD, self.peak) if self.peak else math.inf

    def start_burst(self, now: int) -> Burst:
        last = self.burst
        self.usual += 1 if last.flooded else last.count
        faded = self.peak * 0.5 ** ((last.last - last.first) / _PEAK_HALF_LIFE)
        self.peak = max(max(faded, last.count) * 0.5 ** ((now - last.last) / _PEAK_HALF_LIFE), 1)
        self.burst, self.notable = Burst(now, now), max(SHORTEST_FLOOD, self.peak)
        return self.burst

    def flood_score(self) -> float:
        """Score the present burst: 7 at four times the longest before, and 1 more per doubling."""
        burst = self.burst
        share = burst.count / (burst.last - burst.first + 1)
        if burst.flooded or share < _DENSER * self.usual / burst.first:
            return 0.0
        return max(5 + math.log2(burst.count / self.peak), 0)

    def first_followed_by(self, number: int, other: "Rhythm", now: int) -> float:
        """Note a kind's first time after this one. Return how often chance would put it there."""
        if len(self.followers) >= _MOST_FOLLOWERS:
            return 0.0
        self.followers[number] = 1
        return self.count * other.count / now
