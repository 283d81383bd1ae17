"""Tracks when each kind of log line comes: which kinds follow it, and its latest burst."""

from dataclasses import dataclass, field

GAP = 20
"""A burst is over once so many records have come without its kind."""
_MOST_FOLLOWERS = 64


@dataclass(slots=True)
class Burst:
    """Records of one kind that are close together. Times are counts of records."""

    first: int
    last: int
    count: int = 0


@dataclass(slots=True)
class Rhythm:
    """The history of one kind of line."""

    burst: Burst
    count: int = 0
    followers: dict[int, int] = field(default_factory=dict)
    """How often each kind, by its number, has come straight after this one."""
    first_time: float = 0.0
    last_time: float = 0.0
    """In seconds since 1970, or 0 if no record of it has had a time."""


def first_followed(followers: dict[int, int], number: int) -> float:
    """Note that a kind has followed another for the first time. Return how settled they had been.

    That is the factor by which Ristad's law finds a new one less likely than a count table does.
    It is 1 if some follower has come only once, since then more are to be expected.
    """
    if len(followers) >= _MOST_FOLLOWERS:
        return 0.0
    counts = [*followers.values()]
    followers[number] = 1
    return 1.0 if 1 in counts else sum(counts) / (len(counts) + 1)
