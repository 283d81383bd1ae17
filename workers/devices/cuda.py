"""The GPU device: CuPy arrays, cuBLAS for plain products, and the kernels of `kernels.cu`."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, cached_property, partial
from importlib.resources import files
from typing import Any, NamedTuple, Self

import numba
import numpy as np

from foreword.protocol.errors import DeviceError
from foreword.protocol.messages import Ids
from foreword.workers.compiling import CACHE
from foreword.workers.devices.base import Array, Recorder, Running
from foreword.workers.devices.graph import Graphs

SOURCE = files("foreword.workers.kernels").joinpath("kernels.cu").read_text(encoding="utf-8")
BLOCK, TOKENS, ROWS, COLUMNS = 128, 8, 32, 64  # As in kernels.cu.


def _blocks(items: int, each: int) -> int:
    return -(-items // each)


class _Placed(NamedTuple):
    """`Running` on the GPU: the states, the array that `_plan` made, and its number of streams."""

    states: Array
    plan: Array
    streams: int


@numba.njit(cache=CACHE)
def _plan(rows: Ids, edges: Ids, streams: int) -> Ids:
    """Group tokens by stream, as `Plan` in kernels.cu reads them. Pad with empty `streams`."""
    plan, stream, filled = np.zeros(2 * streams + 1 + edges[-1], np.int32), -1, 0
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
        self.without_cublas = False
        """Whether a CUDA graph's step is running, in which CuPy refuses to call cuBLAS."""

    @cached_property
    def _copy_stream(self) -> Any:
        """The CUDA stream on which results come back while the next kernels run."""
        return self.xp.cuda.Stream(non_blocking=True)

    def proven(self) -> Self:
        """Return this device after a trial run, as CuPy loads NVRTC and cuBLAS only on use."""
        try:
            one = self.xp.ones((2, 2), np.float32)
            self.fetch(self.rbm_logits(one, self.product(one, one)))()
        except Exception as error:
            raise DeviceError(f"there is a GPU, but CuPy cannot use it: {error}") from error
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

    def _placed(self, runs: Running | _Placed) -> _Placed:
        if isinstance(runs, _Placed):
            return runs
        states, rows, edges = runs
        return _Placed(states, self.upload(_plan(rows, edges, len(rows))), len(rows))

    def recorder(self) -> Recorder:
        return partial(self._record, Graphs(self.xp))

    def _record(
        self,
        graphs: Graphs,
        step: Callable[..., Array],
        form: Hashable,
        runs: Running,
        streams: int,
        arrays: Sequence[Any],
    ) -> Array:
        states, rows, edges = runs

        def planned(plan: Array, *placed: Array) -> Array:
            return step(_Placed(states, plan, streams), *placed)

        self.without_cublas = True
        try:  # A graph holds the states' address, which changes as streams are added.
            return graphs.run(
                planned, (form, states.data.ptr), [_plan(rows, edges, streams), *arrays]
            )
        finally:
            self.without_cublas = False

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
        if not self.without_cublas:
            return a @ b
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
        out, (*plan, streams) = self._empty(*drive.shape), self._placed(runs)
        self._launch("rbm_filter", (streams,), drive, link, *plan, out, streams, len(link))
        return out

    def cell_scan(self, drive: Array, link: Array, runs: Running) -> Array:
        out, (*plan, streams) = self._empty(len(drive), 7 * len(link)), self._placed(runs)
        self._launch("cell_scan", (streams,), drive, link, *plan, out, streams, len(link))
        return out

    def cell_slopes(self, trace: Array, link: Array, d_outputs: Array, steps: int) -> Array:
        blocks, out = _blocks(len(trace), steps), self._empty(len(trace), 3 * len(link))
        arrays = trace, link.T, d_outputs, self._empty(blocks, len(link)), out
        self._launch("cell_slopes", (blocks,), *arrays, len(trace), len(link), steps)
        return out

    def fofe_scan(self, x: Array, alphas: Array, runs: Running) -> Array:
        (tokens, width), (*plan, streams) = x.shape, self._placed(runs)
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
        self, of_data: Array, of_noise: Array, offsets: Array, sampled: bool
    ) -> tuple[Array, Array]:
        slopes = self._empty(*of_data.shape), self._empty(*of_noise.shape)
        arrays = of_data, of_noise, offsets, *slopes
        self._launch("contrast", (len(of_data),), *arrays, *of_noise.shape, int(sampled))
        return slopes

    def collect(self, table: Array, index: Array, shares: Array) -> Array:
        out = self._empty(len(index), len(shares), table.shape[1])
        sizes = index.shape[1], *out.shape[1:]
        self._launch("collect", out.shape[:2], table, index, shares, out, *sizes)
        return out

    def spread(self, out: Array, index: Array, shares: Array, rows: Array) -> None:
        sizes = index.shape[1], *rows.shape[1:]
        self._launch("spread", index.shape, out, index, shares, rows, *sizes)

    def adagrad(
        self, table: Array, energy: Array, index: Array, gradient: Array, rate: float, decay: float
    ) -> None:
        numbers = table.shape[1], float(rate), float(decay)
        self._launch("adagrad", (len(index),), table, energy, index, gradient, *numbers)
