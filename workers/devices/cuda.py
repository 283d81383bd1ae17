"""The GPU device: CuPy arrays, and the kernels of `kernels.cu`.

Products are among those kernels, since CuPy refuses to call cuBLAS in a graph, and a result must
round in the same way inside one and outside.
"""

from collections.abc import Callable
from functools import cache, cached_property
from importlib.resources import files
from typing import Any, Self

import numba
import numpy as np

from foreword.protocol.errors import DeviceError
from foreword.protocol.messages import Ids
from foreword.workers.compiling import CACHE
from foreword.workers.devices.base import Array, HostWork, Loss, Recorder, Running
from foreword.workers.devices.graph import Graphs
from foreword.workers.devices.host_side import HostSide

SOURCE = files("foreword.workers.kernels").joinpath("kernels.cu").read_text(encoding="utf-8")
BLOCK, TOKENS, ROWS, COLUMNS, WAYS, CHUNK = 128, 8, 32, 64, 8, 32  # As in kernels.cu.


def _blocks(items: int, each: int) -> int:
    return -(-items // each)


@numba.njit(cache=CACHE)
def _plan(rows: Ids, edges: Ids, room: int) -> Ids:
    """Group up to `room` tokens by stream, as `Plan` in kernels.cu reads them.

    It has as many streams as there are runs. Those left over are empty.
    """
    streams = len(rows)
    plan, stream, filled = np.zeros(2 * streams + 1 + room, np.int32), -1, 0
    starts, tokens = plan[streams:], plan[2 * streams + 1 :]
    for run in np.argsort(rows, kind="mergesort"):
        if stream < 0 or rows[run] != plan[stream]:
            stream += 1
            plan[stream], starts[stream] = rows[run], filled
        for token in range(edges[run], edges[run + 1]):
            tokens[filled], filled = token, filled + 1
    for later in range(stream + 1, streams + 1):
        starts[later] = filled
    return plan


class Cuda:
    """The GPU `Device`, built on the `cupy` module that it is given."""

    name = "cuda"
    rows_at_once = 1 << 20

    def __init__(self, cupy: Any) -> None:
        self.xp = cupy
        self._kernel = cache(cupy.RawModule(code=SOURCE).get_function)
        self._host = HostSide(cupy)

    @cached_property
    def _copy_stream(self) -> Any:
        """The CUDA stream on which results come back while the next kernels run."""
        return self.xp.cuda.Stream(non_blocking=True)

    def proven(self) -> Self:
        """Return this device after a trial run, as CuPy loads NVRTC only on use."""
        try:
            one = self.xp.ones((2, 2), np.float32)
            self.fetch(self.rbm_logits(one, self.product(one, one)))()
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]  # The rest lists every place searched.
            raise DeviceError(f"there is a GPU, but CuPy cannot use it: {reason}") from error
        return self

    def _launch(self, name: str, grid: tuple[int, ...], *args: Array | int | float) -> None:
        if all(grid):
            self._kernel(name)(grid, (BLOCK,), tuple(map(self._argument, args)))

    def _argument(self, value: Array | int | float) -> Any:
        # CuPy would pass a Python number as 64 bits, and an array without its strides.
        if isinstance(value, int):
            return np.int32(value)
        if isinstance(value, float):
            return np.float32(value)
        return self.xp.ascontiguousarray(value)

    def _empty(self, *shape: int) -> Array:
        return self.xp.empty(shape, np.float32)

    def _planned(self, runs: Running, tokens: int) -> tuple[Array, Array, int]:
        """Return the states, their plan on the device, and its number of streams."""
        states, rows, edges = runs
        return states, self.on_host(lambda: [_plan(rows, edges, tokens)])[0], len(rows)

    def recorder(self) -> Recorder:
        return Graphs(self.xp, self._host)

    def on_host(self, work: HostWork, room: int = 0) -> list[Array]:
        return self._host.before(work, room)

    def maybe(self, decide: Callable[[], bool]) -> Array:
        return self.on_host(lambda: [np.array([decide()])])[0]

    def afterwards(self, work: Callable[[], None]) -> None:
        self._host.after(work)

    def upload(self, array: Any) -> Array:
        """Queue a copy to the GPU without waiting. CuPy stages it in pinned memory."""
        return self.xp.asarray(np.ascontiguousarray(array))

    def fetch(self, array: Array) -> Callable[[], Any]:
        cuda, array = self.xp.cuda, self.xp.ascontiguousarray(array)
        if not array.size:
            return lambda: np.empty(array.shape, np.float32)
        memory = cuda.alloc_pinned_memory(4 * array.size)
        pinned = np.frombuffer(memory, np.float32, array.size).reshape(array.shape)
        self._copy_stream.wait_event(cuda.get_current_stream().record())
        array.get(stream=self._copy_stream, out=pinned, blocking=False)

        def wait(source: Array = array) -> Any:  # Its memory must not be used again until then.
            self._copy_stream.synchronize()
            return pinned.copy()

        return wait

    def download(self, array: Array) -> Any:
        return self.xp.asnumpy(array)

    def matmul(self, a: Array, b: Array) -> Array:
        (rows, depth), columns = a.shape, b.shape[1]
        out, turned = self._empty(rows, columns), [int(e.flags.f_contiguous) for e in (a, b)]
        stored = a.T if turned[0] else a, b.T if turned[1] else b
        grid = _blocks(rows, ROWS), _blocks(columns, COLUMNS)
        self._launch("matmul", grid, *stored, out, rows, columns, depth, *turned)
        return out

    def product(self, a: Array, b: Array) -> Array:
        return self.matmul(a, b)

    def dot_logits(self, hidden: Array, table: Array) -> Array:
        return self.matmul(hidden, table.T)

    def rbm_logits(self, on: Array, gain: Array, direct: Array = None) -> Array:
        out = self._empty(len(on), len(gain))
        grid = _blocks(len(gain), BLOCK), _blocks(len(on), TOKENS)
        self._launch("rbm_logits", grid, on, gain, out, len(on), *gain.shape)
        return out if direct is None else out + direct

    def rbm_logits_of_one(self, on: Array, gain: Array) -> Array:
        return self.rbm_logits(on[None], gain)[0]

    def rbm_moments(self, on: Array, gain: Array, weights: Array) -> tuple[Array, Array]:
        sums = self._empty(*on.shape), self._empty(*gain.shape)
        grid = (len(on) + len(gain),)
        self._launch("rbm_moments", grid, on, gain, weights, *sums, len(on), *gain.shape)
        return sums

    def rbm_filter(self, drive: Array, link: Array, runs: Running) -> Array:
        out, (*plan, streams) = self._empty(*drive.shape), self._planned(runs, len(drive))
        self._launch("rbm_filter", (streams,), drive, link, *plan, out, streams, len(link))
        return out

    def cell_scan(self, drive: Array, link: Array, runs: Running) -> Array:
        out = self._empty(len(drive), 7 * len(link))
        *plan, streams = self._planned(runs, len(drive))
        self._launch("cell_scan", (streams,), drive, link, *plan, out, streams, len(link))
        return out

    def cell_slopes(self, trace: Array, link: Array, d_outputs: Array, steps: int) -> Array:
        blocks, out = _blocks(len(trace), steps), self._empty(len(trace), 3 * len(link))
        arrays = trace, link.T, d_outputs, self._empty(blocks, len(link)), out
        self._launch("cell_slopes", (blocks,), *arrays, len(trace), len(link), steps)
        return out

    def fofe_scan(self, x: Array, alphas: Array, runs: Running) -> Array:
        (tokens, width), (*plan, streams) = x.shape, self._planned(runs, len(x))
        out, grid = self._empty(tokens, len(alphas) + 1, width), (streams, _blocks(width, BLOCK))
        self._launch("fofe_scan", grid, x, alphas, *plan, out, streams, len(alphas), width)
        return out

    def softmax_summary(self, logits: Array, bias: Array, targets: Array) -> Array:
        out = self._empty(len(logits), 4)
        self._launch("softmax_summary", (len(logits),), logits, bias, targets, out, len(bias))
        return out

    def echoes(
        self,
        logits: Array,
        bias: Array,
        log_totals: Array,
        history: Array,
        places: Array,
        fading: Array,
        power: float,
    ) -> Array:
        out = self._empty(len(places), 2)
        arrays = logits, bias, log_totals, history, places, fading, out
        self._launch("echoes", (len(out),), *arrays, len(bias), len(fading), float(power))
        return out

    def contrast(
        self, of_data: Array, of_noise: Array, offsets: Array, loss: Loss
    ) -> tuple[Array, Array]:
        slopes = self._empty(*of_data.shape), self._empty(*of_noise.shape)
        arrays = of_data, of_noise, offsets, *slopes
        self._launch("contrast", (len(of_data),), *arrays, *of_noise.shape, int(loss))
        return slopes

    def collect(self, table: Array, index: Array, shares: Array) -> Array:
        out = self._empty(len(index), len(shares), table.shape[1])
        sizes = index.shape[1], *out.shape[1:]
        self._launch("collect", out.shape[:2], table, index, shares, out, *sizes)
        return out

    def spread(self, out: Array, index: Array, shares: Array, rows: Array) -> None:
        count, (parts, width), length = index.size, rows.shape[1:], 1
        targets = entries = self.xp.ascontiguousarray(index)
        while length < max(count, 2):  # Even one entry needs its number.
            merged = [self.xp.empty(count, np.int32) for _ in range(2)]
            grid = (_blocks(count, BLOCK),)
            self._launch("spread_sort", grid, targets, entries, *merged, count, length)
            (targets, entries), length = merged, length * WAYS
        carried = self._empty(chunks := _blocks(count, CHUNK), width)
        arrays = out, carried, targets, entries, shares, rows
        self._launch("spread_sum", (chunks,), *arrays, count, index.shape[1], parts, width)
        self._launch("spread_carry", (max(chunks - 1, 0),), out, carried, targets, count, width)

    def adagrad(
        self,
        table: Array,
        energy: Array,
        index: Array,
        gradient: Array,
        rate: float,
        decay: float,
        pace: Array | float = 1,
    ) -> None:
        if isinstance(pace, int | float):
            pace = self.xp.full(1, pace, np.float32)
        numbers = table.shape[1], float(rate), float(decay)
        self._launch("adagrad", (len(index),), table, energy, index, gradient, pace, *numbers)
