"""A stand-in for CuPy that runs CUDA source on the CPU, and is at least as strict as the real one.

Its arrays refuse to mix with host arrays, to become float64, or to be read without a wait, and
waits and launches are counted. Capturing a graph runs nothing, and refuses waits and uploads. A
graph holds only addresses, and freed memory is used again, as CuPy's pools use it. With this folder
on the path, `--device cuda` runs without a GPU.
"""

import contextlib
import ctypes
import functools
import random
import re
import subprocess
import tempfile
import weakref
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np

FUNCTIONS = [
    *("abs", "arange", "ascontiguousarray", "clip", "concatenate", "empty", "exp", "full"),
    *("log", "maximum", "ones", "tanh", "where", "zeros"),
]
METHODS = ["copy", "max", "reshape", "sum", "view"]
OPERATORS = (
    "add radd iadd sub rsub isub mul rmul imul truediv rtruediv itruediv "
    "neg lt gt ge getitem setitem"
)
GUARD = 64
"""NaNs on either side of every array that a kernel gets, to show reads and writes out of bounds."""
JUNK = 0xFF
"""Fills memory that nothing has written. It reads as NaN, or as -1."""
__version__ = "emulated"

waits = launches = graph_launches = 0
allocated = 0
"""Bytes that the pools have taken from the device and not given back."""
graphs = weakref.WeakSet()
_order = random.Random(0)
"""Seeds the order of each launch's blocks and threads."""
_captured = None
"""While a graph is captured, the calls that it is to repeat."""


def _queue(call):
    """Run one launch, or add it to the graph that is being captured."""
    global launches
    if _captured is not None:
        assert _streams[-1].capturing, "a launch on another stream would not be captured"
        return _captured.append(call)
    launches += 1
    with np.errstate(all="ignore"):
        call()


class _Graph:
    def __init__(self, calls):
        self._calls = calls
        graphs.add(self)

    def launch(self):
        global graph_launches
        graph_launches += 1
        _queue(lambda: [each() for each in self._calls])


class _Stream:
    """A copy on it happens only when it is waited for, so a result that is read early is wrong."""

    def __init__(self, non_blocking=False):
        self.copies, self.ordered, self.capturing = [], False, False

    def __enter__(self):
        _streams.append(self)
        return self

    def __exit__(self, *_):
        _streams.pop()

    def begin_capture(self):
        global _captured
        assert _captured is None
        _captured, self.capturing = [], True

    def end_capture(self):
        global _captured
        calls, _captured, self.capturing = _captured, None, False
        return _Graph(calls)

    def record(self):
        return "an event"

    def wait_event(self, event):
        self.ordered = event == "an event"

    def synchronize(self):
        global waits
        waits += 1
        while self.copies:
            np.copyto(*self.copies.pop(), casting="no")


class _Pool:
    """Keeps freed blocks for the stream that asked for them. Dropping it frees nothing."""

    def __init__(self):
        self._free = defaultdict(list)

    def malloc(self, size):
        global allocated
        size += -size % 512
        if not (free := self._free[_streams[-1], size]):
            allocated += size
            free.append(np.empty(size, np.uint8))
        return _Block(free.pop(), free)

    def free_all_blocks(self):
        global allocated
        for free in self._free.values():
            while free:
                (memory := free.pop()).fill(JUNK)
                allocated -= len(memory)


class _Block:
    """Memory that goes back to its pool with the last array that uses it."""

    def __init__(self, memory, free):
        self.memory, self._free = memory, free

    def __del__(self):
        self._free.append(self.memory)


@contextlib.contextmanager
def _using_allocator(malloc):
    _allocators.append(malloc)
    try:
        yield
    finally:
        _allocators.pop()


_default_pool = _Pool()
_streams, _allocators = [_Stream()], [_default_pool.malloc]
cuda = SimpleNamespace(
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 1, getDeviceProperties=lambda _: {"name": b"an emulated GPU"}
    ),
    Stream=_Stream,
    get_current_stream=lambda: _streams[-1],
    MemoryPool=_Pool,
    using_allocator=_using_allocator,
    alloc_pinned_memory=bytearray,
    Device=lambda: SimpleNamespace(id=0),
)


def get_default_memory_pool():
    return _default_pool


class ndarray:
    __array_ufunc__ = None

    def __init__(self, data, block):
        assert data.dtype in (np.float32, np.int32, np.uint8, np.bool_), f"{data.dtype} on a GPU"
        self._data, self._block = data, block

    shape = property(lambda self: self._data.shape)
    dtype = property(lambda self: self._data.dtype)
    flags = property(lambda self: self._data.flags)
    size = property(lambda self: self._data.size)
    T = property(lambda self: ndarray(self._data.T, self._block))

    def get(self, *, stream, out, blocking):
        assert not blocking
        assert stream.ordered, "the copy may overtake the kernel that fills the array"
        stream.copies.append((out, self._data))
        stream.ordered = False

    def __len__(self):
        return len(self._data)

    def __array__(self, *_, **__):
        raise TypeError("a device array was read on the host")

    __bool__ = __float__ = __int__ = __iter__ = __array__


def _unwrapped(value):
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was used on the device")
    if isinstance(value, list | tuple):
        return tuple(map(_unwrapped, value))
    return value._data if isinstance(value, ndarray) else value


def _allocate(like):
    block = _allocators[-1](like.nbytes)
    return ndarray(block.memory[: like.nbytes].view(like.dtype).reshape(like.shape), block)


def _wrapped(function):
    name = function.__name__
    in_place = name.startswith("__i") or name == "__setitem__"

    def call(*given, **named):
        args, options = _unwrapped(given), {k: _unwrapped(v) for k, v in named.items()}
        if name == "concatenate" and _captured is not None:
            assert len(args[0]) <= 8, "CuPy would upload the arrays' addresses"
        run = functools.partial(function, *args, **options)
        if in_place or "out" in options:
            _queue(run)
            return None if name == "__setitem__" else named.get("out", given[0])
        with np.errstate(all="ignore"):
            result = np.asarray(run())  # Under capture, this is only for its shape.
        if isinstance(args[0], np.ndarray) and np.may_share_memory(result, args[0]):
            return ndarray(result, given[0]._block)
        data = (array := _allocate(result))._data
        if name == "empty":
            (spoil := functools.partial(data.reshape(-1).view(np.uint8).fill, JUNK))()
            if _captured is not None:
                _captured.append(spoil)
        elif _captured is None:
            _queue(lambda: np.copyto(data, result))
        else:
            _queue(lambda: np.copyto(data, run()))
            data[...] = 0
        return array

    return call


globals().update({name: _wrapped(getattr(np, name)) for name in FUNCTIONS})
for _name in METHODS + [f"__{name}__" for name in OPERATORS.split()]:
    setattr(ndarray, _name, _wrapped(getattr(np.ndarray, _name)))


def asarray(array):
    assert _captured is None, "an upload would not be repeated"
    placed = _allocate(array)
    _queue(functools.partial(np.copyto, placed._data, array))
    return placed


def asnumpy(array):
    global waits
    assert _captured is None, "a wait under capture"
    waits += 1
    return array._data.copy()


@functools.cache
def _compiled(code):
    kernels = dict(re.findall(r"__global__ void (\w+)\((.*?)\)", code, re.DOTALL))
    entries = [
        f'extern "C" bool run_{name}(unsigned* s, void** a) {{ return launch({name}, s, a); }}'
        for name in kernels
    ]
    with tempfile.TemporaryDirectory() as folder:
        library, header = Path(folder, "kernels.so"), Path(__file__).with_name("cuda.h")
        flags = ["-O1", "-shared", "-fPIC", "-include", header, "-o", library, "-x", "c++", "-"]
        subprocess.run(["g++", *flags], input="\n".join([code, *entries]), text=True, check=True)
        return ctypes.CDLL(str(library)), kernels


class RawModule:
    def __init__(self, *, code):
        self._library, self._kernels = _compiled(code)

    def get_function(self, name):
        entry = self._library[f"run_{name}"]
        entry.restype = ctypes.c_bool
        parameters = self._kernels[name].split(",")
        return lambda grid, block, args: _queue(
            functools.partial(_launch, entry, parameters, grid, block, _unwrapped(args))
        )


def _launch(entry, parameters, grid, block, args):
    assert all(grid), "CUDA refuses an empty grid"
    values, copies = [], []
    for parameter, arg in zip(parameters, args, strict=True):
        dtype = np.int32 if "int" in re.findall(r"\w+", parameter) else np.float32
        if "*" not in parameter:
            assert type(arg) is dtype, parameter
            values.append(np.array(arg))
            continue
        assert arg.dtype == dtype, parameter
        assert arg.flags.c_contiguous, parameter
        padded = np.full(arg.size + 2 * GUARD, np.nan, np.float32)
        inner = padded[GUARD:-GUARD].view(dtype).reshape(arg.shape)
        inner[...] = arg
        values.append(np.array(padded.ctypes.data + 4 * GUARD, np.uintp))
        copies.append((parameter, arg, padded, inner))
    shape = (ctypes.c_uint * 4)(*(*grid, 1)[:2], *block, _order.getrandbits(31))
    pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
    assert entry(shape, pointers), "some threads missed a barrier"
    for parameter, arg, padded, inner in copies:
        assert np.isnan(np.append(padded[:GUARD], padded[-GUARD:])).all(), parameter
        if "const" not in parameter:
            arg[...] = inner
