"""Where a model's arrays live. Models are written once, against `Device`."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Protocol, runtime_checkable

from foreword.protocol.errors import DeviceError

Array = Any
"""A float32 or int32 array of the device's namespace: numpy or CuPy."""
Running = Sequence[tuple[Array, slice]]
"""Streams' running states, each with its tokens of a batch. A stream may come more than once."""


@runtime_checkable
class Device(Protocol):
    """An array namespace and its kernels. `kernels.reference` defines what each computes.

    An array that a kernel changes in place must be contiguous.
    """

    name: str
    xp: Any
    rows_at_once: int
    """Of a word table, for a chain of array operations. Few enough to stay in a CPU's cache."""

    def upload(self, array: Any) -> Array: ...

    def fetch(self, array: Array) -> Callable[[], Any]:
        """Start a copy to the host. The result waits for it, but not for work queued since."""

    def download(self, array: Array) -> Any:
        """Besides the result of `fetch`, the only call that waits for the device."""

    def product(self, a: Array, b: Array) -> Array:
        """`a @ b` for the scoring path: on the CPU a row's result does not depend on the others."""

    def dot_logits(self, hidden: Array, table: Array) -> Array: ...

    def rbm_logits(self, on: Array, gain: Array) -> Array:
        """Needs `log(1 + gain)` within +-5."""

    def rbm_moments(self, on: Array, gain: Array, weights: Array) -> tuple[Array, Array]: ...

    def rbm_filter(self, drive: Array, link: Array, runs: Running) -> Array: ...

    def fofe_scan(self, x: Array, alphas: Array, runs: Running) -> Array: ...

    def softmax_summary(self, logits: Array, bias: Array, targets: Array) -> Array: ...

    def echoes(
        self,
        logits: Array,
        bias: Array,
        log_totals: Array,
        history: Array,
        places: Array,
        fading: Array,
        power: float,
    ) -> Array: ...

    def contrast(
        self, of_data: Array, of_noise: Array, offsets: Array, sampled: bool
    ) -> tuple[Array, Array]: ...

    def collect(self, table: Array, index: Array, shares: Array) -> Array: ...

    def spread(self, out: Array, index: Array, shares: Array, rows: Array) -> None: ...

    def adagrad(
        self, table: Array, energy: Array, index: Array, gradient: Array, rate: float, decay: float
    ) -> None: ...


def open_device(name: str) -> Device:
    """The device called `cpu` or `cuda`; `auto` is the GPU if there is one that works."""
    return choose_device(name)[0]


def choose_device(name: str) -> tuple[Device, str]:
    """Return the device, and why it is not a GPU if `auto` found none that works."""
    from foreword.workers.kernels.cpu import Cpu
    from foreword.workers.kernels.cuda import Cuda

    if name == "cpu":
        return Cpu(), ""
    try:
        return Cuda(_import_cupy() if name == "auto" else find_cupy()).proven(), ""
    except DeviceError as error:
        if name == "cuda":
            raise
        return Cpu(), str(error)


def find_cupy() -> Any:
    """The `cupy` module for `--device cuda`, if it has a GPU to work with."""
    try:
        return _import_cupy()
    except DeviceError as error:
        raise DeviceError(f"--device cuda needs a GPU, but {error}: use --device cpu") from error


def _import_cupy() -> Any:
    from foreword.workers.compiling import private_folder

    # CuPy makes its cache folder as it is imported, by default in the home folder.
    homeless = not os.access(os.path.expanduser("~"), os.W_OK)
    if homeless and "CUPY_CACHE_DIR" not in os.environ and (folder := private_folder()):
        os.environ["CUPY_CACHE_DIR"] = os.path.join(folder, "cupy")
    try:
        import cupy
    except (ImportError, OSError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            raise DeviceError("CuPy, of Foreword's 'cuda' extra, is not installed") from error
        raise DeviceError(f"CuPy cannot be imported ({' '.join(str(error).split())})") from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise DeviceError(f"CUDA finds none ({error})") from error
    return cupy
