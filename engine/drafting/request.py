"""One answer of a large model, as it is drafted and accepted."""

from collections import deque
from numbers import Integral, Real
from typing import Any, Protocol, Self

import numpy as np

from foreword.protocol.api import MAX_K
from foreword.protocol.errors import InputError
from foreword.protocol.messages import Ids, Probs
from foreword.protocol.token_ids import WIRE

_PRIOR_STEPS, _PRIOR_RATE = 20.0, 1.5
"""A request starts as if it had made so many tokens a step, for so many steps."""


class Backend(Protocol):
    """A request in this process, or on a server."""

    def guess(self, most: int, least: float) -> tuple[Ids, Probs]: ...
    def extend(self, ids: Ids) -> None: ...
    def close(self) -> None: ...


def checked_ids(given: Any, vocab_size: int) -> Ids:
    """Return a list, an array or a tensor of ids as a new array."""
    try:
        ids = np.asarray(given.cpu() if hasattr(given, "cpu") else given)
    except (TypeError, ValueError):
        ids = np.empty(())
    if ids.ndim != 1 or (len(ids) and ids.dtype.kind not in "iu"):
        raise InputError("expected a flat list, array or tensor of whole numbers as ids")
    if len(ids) and (outside := ids.astype(np.uint64))[at := outside.argmax()] >= vocab_size:
        raise InputError(f"the id {ids[at]} is outside the drafter's 0 to {vocab_size - 1}")
    return ids.astype(WIRE)


class Request:
    """What `Drafter.request` returns: a context manager, for one thread at a time."""

    def __init__(self, backend: Backend, vocab_size: int, dropped: deque[Backend]) -> None:
        self._backend: Backend | None = backend
        self._vocab_size, self._dropped = vocab_size, dropped
        self._tokens, self._spent = _PRIOR_STEPS * _PRIOR_RATE, _PRIOR_STEPS
        self._step_cost = 0.0
        """Of the latest draft, until its ids are judged."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        if self._backend:  # This thread may be holding the drafter's lock, so it is closed later.
            self._dropped.append(self._backend)

    def _open(self) -> Backend:
        if not self._backend:
            raise InputError("this request is closed")
        return self._backend

    def draft(self, most: int = 16, cost: float = 0.05) -> list[int]:
        """Return up to `most` ids: those worth checking, if each adds `cost` to a step of 1.

        An id is worth it if it is likelier to be accepted than that time is to yield one elsewhere.
        """
        if not (type(cost) is float or isinstance(cost, Real)) or not cost >= 0:
            raise InputError("'cost' must be a number of 0 or more")
        ids = self.guess(most, min(cost * max(self._tokens / self._spent, 1), 1))[0]
        self._step_cost = 1 + cost * len(ids) if ids else 1
        return ids

    def guess(self, most: int = 16, least: float = 0.0) -> tuple[list[int], list[float]]:
        """Return up to `most` ids, and for each the chance that the answer goes on so far that way.

        It stops before a chance below `least`.
        """
        if not ((type(most) is int or isinstance(most, Integral)) and 0 <= most <= MAX_K):
            raise InputError(f"'most' must be a whole number from 0 to {MAX_K:,}")
        if not ((type(least) is float or isinstance(least, Real)) and 0 <= least <= 1):
            raise InputError("'least' must be a number from 0 to 1")
        ids, chances = self._open().guess(int(most), float(least))
        return ids.tolist(), chances.tolist()

    def extend(self, ids: Any) -> None:
        """Add ids to the answer: those that the large model accepted, and then its own."""
        self._open().extend(ids := checked_ids(ids, self._vocab_size))
        if self._step_cost:
            self._tokens, self._spent = self._tokens + len(ids), self._spent + self._step_cost
        self._step_cost = 0.0

    def close(self) -> None:
        """End the answer. What it taught stays."""
        if backend := self._backend:
            self._backend = None
            backend.close()
