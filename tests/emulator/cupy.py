"""A stand-in for CuPy that runs CUDA source on the CPU, and is at least as strict as the real one.

Its arrays refuse to mix with host arrays, to become float64, or to be read without a wait, and
waits and launches are counted. Capturing a graph runs nothing, and refuses waits, uploads and
cuBLAS. With this folder on the path, `--device cuda` runs without a GPU.
"""

import contextlib
import ctypes
import functools
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

FUNCTIONS = [
    *("abs", "arange", "ascontiguousarray", "clip", "concatenate", "empty", "exp", "full"),
    *("log", "maximum", "ones", "tanh", "zeros"),
]
METHODS = ["copy", "max", "reshape", "sum", "view"]
OPERATORS = (
    "add radd iadd sub rsub isub mul rmul imul truediv itruediv matmul neg lt gt getitem setitem"
)
GUARD = 64
"""NaNs on either side of every array that a kernel gets, to show reads and writes out of bounds."""

waits = launches = 0
_captured = None
"""While a graph is captured, the calls that it is to repeat."""
cuda = SimpleNamespace(
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 1, getDeviceProperties=lambda _: {"name": b"an emulated GPU"}
    ),
    Stream=lambda non_blocking: _Stream(),
    get_current_stream=lambda: _Stream(),
    MemoryPool=lambda: SimpleNamespace(malloc=None),
    using_allocator=lambda _: contextlib.nullcontext(),
    alloc_pinned_memory=bytearray,
    Device=lambda: SimpleNamespace(id=0),
)
__version__ = "emulated"


def _queue(call):
    """Run one launch, or add it to the graph that is being captured."""
    global launches
    if _captured is not None:
        return _captured.append(call)
    launches += 1
    call()


class _Stream:
    """A copy on it happens only when it is waited for, so a result that is read early is wrong."""

    def __init__(self):
        self.copies, self.ordered = [], False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        global _captured
        _captured = None

    def begin_capture(self):
        global _captured
        _captured = []

    def end_capture(self):
        calls = _captured
        return SimpleNamespace(launch=lambda: _queue(lambda: [each() for each in calls]))

    def record(self):
        return "an event"

    def wait_event(self, event):
        self.ordered = event == "an event"

    def synchronize(self):
        global waits
        waits += 1
        while self.copies:
            np.copyto(*self.copies.pop(), casting="no")


class ndarray:
    __array_ufunc__ = None

    def __init__(self, data):
        assert data.dtype in (np.float32, np.int32, np.bool_), f"{data.dtype} on the device"
        self._data = data

    shape = property(lambda self: self._data.shape)
    dtype = property(lambda self: self._data.dtype)
    flags = property(lambda self: self._data.flags)
    size = property(lambda self: self._data.size)
    T = property(lambda self: ndarray(self._data.T))

    @property
    def data(self):
        assert self._data.flags.c_contiguous
        return SimpleNamespace(ptr=self._data.ctypes.data)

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


def _wrapped(function):
    name = function.__name__
    in_place = name.startswith("__i") or name == "__setitem__"

    def call(*given, **named):
        assert name != "__matmul__" or _captured is None, "cuBLAS was called under capture"
        args, options = _unwrapped(given), {k: _unwrapped(v) for k, v in named.items()}
        run = functools.partial(function, *args, **options)
        if in_place or "out" in options:
            _queue(run)
            return None if name == "__setitem__" else named.get("out", given[0])
        with np.errstate(all="ignore" if _captured is not None else None):
            result = np.asarray(run())  # Under capture, this is only for its shape.
        is_view = isinstance(args[0], np.ndarray) and np.may_share_memory(result, args[0])
        if not (is_view or name == "empty"):
            _queue(lambda: np.copyto(result, run()))
            if _captured is not None:
                result[...] = 0
        elif name == "empty":
            result[...] = np.nan if result.dtype == np.float32 else -1
        return ndarray(result)

    return call


globals().update({name: _wrapped(getattr(np, name)) for name in FUNCTIONS})
for _name in METHODS + [f"__{name}__" for name in OPERATORS.split()]:
    setattr(ndarray, _name, _wrapped(getattr(np.ndarray, _name)))


def asarray(array):
    assert _captured is None, "an upload would not be repeated"
    _queue(lambda: None)
    return ndarray(array.copy())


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
        return lambda *args: _queue(lambda: _launch(entry, parameters, *args))


def _launch(entry, parameters, grid, block, args):
    assert all(grid), "CUDA refuses an empty grid"
    values, copies = [], []
    for parameter, arg in zip(parameters, args, strict=True):
        dtype = np.int32 if "int" in re.findall(r"\w+", parameter) else np.float32
        if "*" not in parameter:
            assert type(arg) is dtype, parameter
            values.append(np.array(arg))
            continue
        assert arg._data.dtype == dtype, parameter
        assert arg._data.flags.c_contiguous, parameter
        padded = np.full(arg.size + 2 * GUARD, np.nan, np.float32)
        inner = padded[GUARD:-GUARD].view(dtype).reshape(arg.shape)
        inner[...] = arg._data
        values.append(np.array(padded.ctypes.data + 4 * GUARD, np.uintp))
        copies.append((parameter, arg, padded, inner))
    shape = (ctypes.c_uint * 3)(*(*grid, 1)[:2], *block)
    pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
    assert entry(shape, pointers), "some threads missed a barrier"
    for parameter, arg, padded, inner in copies:
        assert np.isnan(np.append(padded[:GUARD], padded[-GUARD:])).all(), parameter
        if "const" not in parameter:
            arg._data[...] = inner
