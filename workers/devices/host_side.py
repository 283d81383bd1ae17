"""The host's part of a recorded step: noted as the step first runs, and done before each launch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from foreword.workers.devices.base import Array, HostWork

_ALIGNMENT = 16


class _Call(NamedTuple):
    work: HostWork
    like: list[tuple[tuple[int, ...], np.dtype[Any]]]
    """The shape and type that each of its arrays has on the device."""
    varies: bool
    """Whether the last of them may be shorter."""


class Script:
    """A step's work on the host, and where each array that it gives lies in one buffer of bytes."""

    def __init__(self) -> None:
        self.calls: list[_Call] = []
        self.after: list[Callable[[], None]] = []
        self.size = 0
        self._spans: list[list[slice]] = []

    def lay_out(self) -> None:
        """Place the arrays. Those that vary go last, so that their spare room need not be sent."""
        self._spans = [[] for _ in self.calls]
        for call, spans in sorted(zip(self.calls, self._spans, strict=True), key=_varies):
            for shape, dtype in call.like:
                size = int(np.prod(shape)) * dtype.itemsize
                spans.append(slice(self.size, self.size + size))
                self.size += size + -size % _ALIGNMENT

    def packed(self) -> Any:
        """Do the work that comes before a launch, and return the start of the buffer."""
        buffer, used = np.empty(self.size, np.uint8), 0
        for call, spans in zip(self.calls, self._spans, strict=True):
            for array, span in zip(call.work() or (), spans, strict=True):
                if call.varies and span is spans[-1]:
                    span = slice(span.start, min(span.start + array.nbytes, span.stop))
                buffer[span] = array.ravel().view(np.uint8)
                used = max(used, span.stop)
        return buffer[:used]

    def views(self, buffer: Array) -> Iterator[list[Array]]:
        """Yield each call's arrays, as parts of the device's buffer."""
        for call, spans in zip(self.calls, self._spans, strict=True):
            each = zip(spans, call.like, strict=True)
            yield [buffer[span].view(dtype).reshape(shape) for span, (shape, dtype) in each]


def _varies(item: tuple[_Call, list[slice]]) -> bool:
    return item[0].varies


class HostSide:
    """Takes a device's calls for work on the host. Outside a step, it does the work at once."""

    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy
        self._script: Script | None = None
        self._views: Iterator[list[Array]] | None = None

    def before(self, work: HostWork, room: int) -> list[Array]:
        if self._views:
            return next(self._views)
        arrays = [*map(np.ascontiguousarray, work() or ())]
        if room:
            arrays[-1] = np.pad(arrays[-1], (0, room - len(arrays[-1])))
        if self._script:
            self._script.calls.append(_Call(work, [(e.shape, e.dtype) for e in arrays], room > 0))
        return [*map(self._cupy.asarray, arrays)]

    def after(self, work: Callable[[], None]) -> None:
        if self._script:
            self._script.after.append(work)
        elif not self._views:
            work()

    @contextmanager
    def noting(self) -> Iterator[Script]:
        """Write the script of a step as it runs. Its `after` is left for the caller to do."""
        self._script = script = Script()
        try:
            yield script
        finally:
            self._script = None
        script.lay_out()

    @contextmanager
    def reading(self, script: Script, buffer: Array) -> Iterator[None]:
        """Give a step its arrays from `buffer`, and do none of its work."""
        self._views = script.views(buffer)
        try:
            yield
        finally:
            self._views = None
