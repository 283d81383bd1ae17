"""How a kind of expert describes itself to the registry. This loads no numerical library."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Outputs:
    """The names of what an expert gives the mixer. Stored mixer weights are found by them."""

    columns: Sequence[str]
    """One for each distribution over the next word."""
    signals: Sequence[str] = ()
    """One for each number that tells the mixer how far to trust the expert."""
    lent: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Further columns, after `columns`, by the name of the expert that they are reported as."""

    @property
    def width(self) -> int:
        return len(self.columns) + sum(map(len, self.lent.values()))


@dataclass(frozen=True, kw_only=True)
class ExpertSpec:
    """A kind of expert. A package registers one in the entry point group `foreword.experts`."""

    factory: str
    """`module:name` of a callable that takes the settings and an `ExpertContext`."""
    settings: type[Any]
    """A dataclass whose fields all have defaults. It may raise `ValueError` to refuse a value."""
    outputs: Callable[[Any], Outputs]
    """Names the expert's columns and signals, given its settings."""
    version: int = 1
    """Raise this when the expert can no longer load what earlier versions saved."""
    needs_text: bool = False
    """Whether its batches carry words as well as ids."""
    spells: bool = False
    """Whether it scores a word's text, and not its id. This needs `needs_text`."""
    patience: float = 2.0
    """Seconds that a server waits for it before answering without it."""
    place: Literal["worker", "coordinator", "thread"] = "worker"
    """Where it runs. `thread` is the coordinator, with large batches in a second thread."""
