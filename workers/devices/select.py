"""Opens the device that `--device` names."""

import os
from typing import Any

from foreword.protocol.errors import DeviceError
from foreword.workers.devices.base import Device


def open_device(name: str) -> Device:
    """Return the device `cpu` or `cuda`. `auto` is the GPU if there is one that works."""
    return choose_device(name)[0]


def choose_device(name: str) -> tuple[Device, str]:
    """Return the device, and why it is not a GPU if `auto` found none that works."""
    from foreword.workers.devices.cpu import Cpu
    from foreword.workers.devices.cuda import Cuda

    if name == "cpu":
        return Cpu(), ""
    try:
        return Cuda(_import_cupy() if name == "auto" else find_cupy()).proven(), ""
    except DeviceError as error:
        if name == "cuda":
            raise
        return Cpu(), str(error)


def find_cupy() -> Any:
    """Return the `cupy` module for `--device cuda`. Raise `DeviceError` if it has no GPU."""
    try:
        return _import_cupy()
    except DeviceError as error:
        raise DeviceError(f"--device cuda needs a GPU, but {error}: use --device cpu") from error


def _import_cupy() -> Any:
    from foreword.workers.compiling import private_folder

    # CuPy makes its cache folder as it is imported, by default in the home folder.
    no_home = not os.access(os.path.expanduser("~"), os.W_OK)
    if no_home and "CUPY_CACHE_DIR" not in os.environ and (folder := private_folder()):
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
