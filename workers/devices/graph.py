"""Records steps as CUDA graphs, so that each is one launch, and owns the memory that they use."""

import weakref
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from foreword.workers.devices.base import Array
from foreword.workers.devices.host_side import HostSide, Script

MAX_FORMS = 12
"""How many forms of step an expert keeps. The one that has been idle for longest makes way."""


class _Recording(NamedTuple):
    graph: Any
    arguments: Array
    """The one device array from which the graph reads all that the host gives it."""
    result: Array


class _Workspace:
    """The memory for the temporary arrays of all graphs in this process, which run in turn.

    What a step frees is still its graph's, so it has a pool that no other work is given. A pool
    reuses memory only within a CUDA stream, and frees none when it is dropped. So there is one
    pool and one stream to record on, and the last user to leave empties the pool.
    """

    def __init__(self, cupy: Any) -> None:
        self.pool, self.stream = cupy.cuda.MemoryPool(), cupy.cuda.Stream(non_blocking=True)
        self.users = 0

    def leave(self, recordings: dict[Hashable, _Recording]) -> None:
        recordings.clear()
        self.users -= 1
        if not self.users:
            self.pool.free_all_blocks()


_workspace = cache(_Workspace)


class Graphs:
    """The GPU's `Recorder`. A form's first step runs as it is, which loads its kernels."""

    def __init__(self, cupy: Any, host: HostSide) -> None:
        self._cupy, self._host, self._workspace = cupy, host, _workspace(cupy)
        self._scripts: dict[Hashable, Script] = {}
        self._recordings: dict[Hashable, _Recording] = {}
        self._workspace.users += 1
        weakref.finalize(self, self._workspace.leave, self._recordings).atexit = False

    def run(self, form: Hashable, step: Callable[[], Array]) -> Array:
        if script := self._scripts.pop(form, None):
            result = self._launch(form, step, script)
        else:
            with self._host.noting() as script:
                result = step()
        self._scripts[form] = script
        if len(self._scripts) > MAX_FORMS:
            del self._scripts[idlest := next(iter(self._scripts))]
            self._recordings.pop(idlest, None)
        for work in script.after:
            work()
        return result

    def forget(self) -> None:
        self._recordings.clear()

    def _launch(self, form: Hashable, step: Callable[[], Array], script: Script) -> Array:
        if form not in self._recordings:
            self._recordings[form] = self._record(step, script)
        graph, arguments, result = self._recordings[form]
        packed = script.packed()
        arguments[: len(packed)] = self._cupy.asarray(packed)
        graph.launch()
        return None if result is None else result.copy()

    def _record(self, step: Callable[[], Array], script: Script) -> _Recording:
        arguments, stream = self._cupy.zeros(script.size, np.uint8), self._workspace.stream
        allocator = self._cupy.cuda.using_allocator(self._workspace.pool.malloc)
        with stream, allocator, self._host.reading(script, arguments):
            stream.begin_capture()
            try:
                result = step()
            finally:
                graph = stream.end_capture()
        return _Recording(graph, arguments, result)
