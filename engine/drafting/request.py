"""One answer of a large model, as it is drafted and accepted."""

from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any, Protocol, Self

import numpy as np

from foreword.engine.drafting.length import best_length
from foreword.protocol.errors import InputError
from foreword.protocol.messages import Ids, Probs
from foreword.protocol.token_ids import WIRE, whole_numbers

MOST = 256
_LEAST = 0.02


class Backend(Protocol):
    """A request in this process, or on a server."""

    def guess(self, most: int, least: float) -> tuple[Ids, Probs]: ...
    def extend(self, ids: Ids) -> None: ...
    def close(self) -> None: ...


def checked_ids(given: Any, vocab_size: int) -> Ids:
    """Return a list, an array or a tensor of ids as a new array."""
    if (ids := whole_numbers(given)) is None:
        raise InputError("expected a flat list, array or tensor of whole numbers as ids")
    if len(ids) and (outside := ids.astype(np.uint64))[at := outside.argmax()] >= vocab_size:
        raise InputError(f"the id {ids[at]} is outside the drafter's 0 to {vocab_size - 1}")
    return ids.astype(WIRE)


@lru_cache(8)
def _costs(most: int, cost: float | tuple[float, ...]) -> tuple[Probs, float]:
    """Return a step's cost at each length, and the chance below which no id is worth guessing."""
    if not (isinstance(cost, tuple) or 0 <= cost < np.inf):
        raise ValueError
    given = cost[: most + 1] if isinstance(cost, tuple) else 1 + cost * np.arange(most + 1)
    costs = np.array(given, float)
    if not (costs.ndim == 1 and len(costs) and np.all((costs > 0) & (costs < np.inf))):
        raise ValueError
    each = (costs[1:] / costs[0] - 1) / np.arange(1, len(costs))
    return costs, max(float(each.min(initial=1)), _LEAST)


class Request:
    """What `Drafter.request` returns: a context manager, for one thread at a time."""

    def __init__(self, backend: Backend, vocab_size: int, dropped: deque[Backend]) -> None:
        self._backend: Backend | None = backend
        self._vocab_size, self._dropped = vocab_size, dropped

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

    def draft(self, most: int = 16, cost: float | Sequence[float] = 0.05) -> list[int]:
        """Return up to `most` ids: those worth checking, if each adds `cost` to a step of 1.

        Where that is no straight line, `cost` may list a step's times with 0, 1, 2... ids drafted.
        """
        if not ((type(most) is int or isinstance(most, Integral)) and 0 <= most <= MOST):
            raise InputError(f"'most' must be a whole number from 0 to {MOST}")
        try:
            costs, least = _costs(most, cost if np.isscalar(cost) else tuple(cost))  # type: ignore[arg-type]
        except (TypeError, ValueError):
            raise InputError("'cost' must be a number from 0, or a list of times above 0") from None
        # Where a draft should end depends on the id after it.
        ids, chances = self._open().guess(len(costs) if len(costs) > 1 else 0, least)
        return ids[: best_length(chances, costs)].tolist()  # type: ignore[no-any-return]

    def extend(self, ids: Any) -> None:
        """Add ids to the answer: those that the large model accepted, and then its own."""
        self._open().extend(checked_ids(ids, self._vocab_size))

    def close(self) -> None:
        """End the answer. What it taught stays."""
        if backend := self._backend:
            self._backend = None
            backend.close()
