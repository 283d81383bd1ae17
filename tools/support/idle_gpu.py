"""A stand-in for CuPy whose kernels and graphs do nothing, which leaves only the host's own work.

Its arrays are numpy's. It counts launches, copies and waits, but not arithmetic on arrays outside a
graph. The time that CuPy and the driver would take is not modelled.
"""

from collections.abc import Callable
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any, Self

import numpy as np


class IdleGpu:
    """What `Cuda` needs of the `cupy` module."""

    def __init__(self) -> None:
        self.launches = self.waits = 0
        self.cuda = SimpleNamespace(
            Stream=lambda non_blocking: self,
            get_current_stream=lambda: self,
            MemoryPool=lambda: SimpleNamespace(malloc=None, free_all_blocks=lambda: None),
            using_allocator=lambda _: nullcontext(),
            alloc_pinned_memory=bytearray,
        )
        self._array = _array_class(self.launch)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = getattr(np, "zeros" if name == "empty" else name)

        def call(*args: Any, **options: Any) -> Any:
            self.launches += name not in ("empty", "ascontiguousarray")
            return function(*args, **options).view(self._array)

        return call

    def asnumpy(self, array: Any) -> Any:
        self.waits += 1
        return np.array(array)

    def RawModule(self, code: str) -> Any:
        return SimpleNamespace(get_function=lambda _: self.launch)

    # It is also its own stream and graph.

    def launch(self, *_: object) -> None:
        self.launches += 1

    def synchronize(self) -> None:
        self.waits += 1

    def end_capture(self) -> Self:
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    begin_capture = record = wait_event = __exit__


def _array_class(count: Callable[[], None]) -> type:
    class Array(np.ndarray):
        def get(self, stream: object, out: Any, blocking: bool) -> None:
            count()
            out[...] = 0

        def copy(self, order: Any = "C") -> Self:
            count()
            return self

        def __setitem__(self, key: Any, value: Any) -> None:
            count()

    return Array
