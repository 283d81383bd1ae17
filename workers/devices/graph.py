"""Records a function of device arrays as a CUDA graph, so that a call of it is one launch."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from foreword.workers.devices.base import Array


@dataclass
class _Recording:
    graph: Any
    arguments: Array
    """The one device array from which the graph reads all its arguments."""
    result: Array


class Graphs:
    """The CUDA graphs of one step function: one for each variant and set of argument shapes."""

    def __init__(self, cupy: Any) -> None:
        self._cupy, self._pool = cupy, cupy.cuda.MemoryPool()
        self._recordings: dict[Hashable, _Recording | None] = {}

    def run(self, step: Callable[..., Array], form: Hashable, arrays: Sequence[Any]) -> Array:
        """Return what `step` gives for copies of the host's `arrays`, of int32 or float32.

        Calls with the same `form` and shapes must do the same work on the device, and change only
        arrays that last. `step` itself runs in only the first two such calls: one loads its
        kernels, and the next is recorded.
        """
        packed = np.concatenate([each.reshape(-1).view(np.int32) for each in arrays])
        placed, key = self._cupy.asarray(packed), (form, *(each.shape for each in arrays))
        if key not in self._recordings:
            self._recordings[key] = None
            return step(*_unpacked(placed, arrays))
        if not (recording := self._recordings[key]):
            recording = self._recordings[key] = self._record(step, placed, arrays)
        recording.arguments[...] = placed
        recording.graph.launch()
        return recording.result.copy()

    def _record(self, step: Callable[..., Array], placed: Array, like: Sequence[Any]) -> _Recording:
        cuda, arguments = self._cupy.cuda, placed.copy()
        # Memory that the step frees is still the graph's, so no other work may be given it.
        with cuda.Stream(non_blocking=True) as stream, cuda.using_allocator(self._pool.malloc):
            stream.begin_capture()
            result = step(*_unpacked(arguments, like))
            return _Recording(stream.end_capture(), arguments, result)


def _unpacked(packed: Array, like: Sequence[Any]) -> list[Array]:
    edges = pairwise([0, *accumulate(each.size for each in like)])
    return [
        packed[start:stop].view(each.dtype).reshape(each.shape)
        for each, (start, stop) in zip(like, edges, strict=True)
    ]
