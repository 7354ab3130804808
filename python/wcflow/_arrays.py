"""Takes arrays of NumPy, PyTorch and CuPy to a kernel, and its results back to their library."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
from typing import Any

import numpy as np
from wcflow_command import torch_folder

from ._command import to_json
from ._masks import refuse_masked
from ._warnings import warnings_of

# An array of any library.
Array = Any

# DLPack's numbers for memory that the host can read.
HOST_MEMORY = (1, 3)
CUDA_MEMORY = 2

# The element types that every device takes through DLPack, besides bfloat16 as float32.
DTYPES = (
    "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64"
    " float16 float32 float64 complex64 complex128"
).split()
# What the libraries raise for an array that DLPack or its reader cannot hold.
DLPACK_ERRORS = (BufferError, RuntimeError, TypeError)
# From so many bytes on, a copy to the host is worth sharing among threads.
LARGE_DOWNLOAD = 1 << 20


def threads() -> int:
    """WCFLOW_THREADS, or else one per processor that this process may use."""
    text = os.environ.get("WCFLOW_THREADS")
    if text is None:
        return len(os.sched_getaffinity(0))
    if not (text.isdecimal() and 1 <= int(text) <= 4096):
        raise ValueError(f"WCFLOW_THREADS is {text!r}; expected 1 to 4096")
    return int(text)


def is_foreign(array: Array) -> bool:
    return hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray)


def is_remote(array: Array) -> bool:
    return is_foreign(array) and array.__dlpack_device__()[0] not in HOST_MEMORY


# Finding it reads files, which takes longer than many a kernel on a GPU.
@functools.cache
def torch() -> Any:
    if torch_folder() is None:
        raise ImportError("devices need PyTorch 2.11: install wcflow[torch] with pip")
    return importlib.import_module("torch")


def plain(array: Array) -> Array:
    """Without what DLPack or NumPy cannot carry of a PyTorch tensor."""
    if not hasattr(array, "resolve_conj"):
        return array
    array = array.detach().resolve_conj().resolve_neg()
    return array.float() if dtype_of(array) == "bfloat16" else array


def unreadable(name: str, array: Array, error: Exception) -> ValueError:
    dtype = getattr(array, "dtype", type(array).__name__)
    return ValueError(f"{name} is {dtype}, and cannot be read through DLPack: {error}")


def on_its_gpu(array: Array) -> contextlib.AbstractContextManager[object]:
    """Makes an array's GPU the current one, since DLPack refuses to export from any other."""
    memory, index = array.__dlpack_device__()
    return torch().cuda.device(index) if memory == CUDA_MEMORY else contextlib.nullcontext()


def to_torch(name: str, array: Array) -> Array:
    """A PyTorch tensor on a foreign array's memory. Here and below, `name` is for errors."""
    try:
        with on_its_gpu(array):
            tensor = plain(torch().from_dlpack(plain(array)))
    except DLPACK_ERRORS as error:
        raise unreadable(name, array, error) from error
    if dtype_of(tensor) not in DTYPES:
        raise ValueError(f"{name} is {tensor.dtype}; expected bfloat16 or {', '.join(DTYPES)}")
    return tensor


def foreign_to_host(name: str, array: Array) -> Array:
    if not is_remote(array):
        try:
            return np.from_dlpack(plain(array))
        except DLPACK_ERRORS as error:
            # PyTorch reads more types than NumPy, and what a device takes must work here too.
            if torch_folder() is None:
                raise unreadable(name, array, error) from error
    tensor = to_torch(name, array)
    if not tensor.is_cuda or tensor.nbytes < LARGE_DOWNLOAD:
        return tensor.cpu().numpy()
    native = importlib.import_module("._native_torch", __package__)
    with on_its_gpu(tensor):
        lent = (torch().to_dlpack(tensor.contiguous()), str(tensor.device))
        # The copy waits only for the default stream.
        torch().cuda.current_stream().synchronize()
        return native.download(lent, threads())


def to_host(name: str, array: Array) -> Array:
    """A NumPy array in this machine's byte order; a view wherever that can be."""
    array = foreign_to_host(name, array) if is_foreign(array) else read(array)
    refuse_masked(**{name: array})
    array = np.asarray(array)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def read(array: Array) -> Array:
    """The values of a lazy array, such as a netCDF variable, which may come with a mask."""
    return np.asanyarray(array) if hasattr(array, "__array__") and not is_foreign(array) else array


def cast(array: Array, dtype: str) -> Array:
    if isinstance(array, np.ndarray):
        return array.astype(dtype, order="C", copy=False)
    return array.to(getattr(torch(), dtype))


def dtype_of(array: Array) -> str:
    return str(array.dtype).removeprefix("torch.")


def library_of(array: Array) -> Any:
    """The module that makes such arrays."""
    libraries = (sys.modules[kind.__module__.split(".")[0]] for kind in type(array).__mro__)
    return next((own for own in libraries if hasattr(own, "from_dlpack")), np)


class Call:
    """One call of a kernel. By default it runs, and its result lives, where `first` does."""

    def __init__(self, name: str, first: Array, device: object) -> None:
        self.first = first
        self.home = str(to_torch(name, first).device) if is_remote(first) else "cpu"
        self.device = self.home if device is None else str(device).lower()
        if self.device == "auto":
            self.device = "cuda" if torch_folder() and torch().cuda.is_available() else "cpu"
        if self.device != "cpu":
            torch()
        module = "._native" if self.device == "cpu" else "._native_torch"
        self.native: Any = importlib.import_module(module, __package__)

    def how(self, **keys: Any) -> dict[str, Any]:
        refuse_masked(**keys)
        return {"keys": to_json(keys), "device": self.device, "threads": threads()}

    def run(self, function: str, *arguments: Any) -> Any:
        """Calls a function of the extension module, and raises its warnings."""
        with warnings_of(self.native):
            return getattr(self.native, function)(*arguments)

    def take(self, name: str, array: Array) -> Array:
        """A PyTorch tensor if a device will read it, and otherwise a NumPy array."""
        if self.device != "cpu" and is_foreign(array):
            return to_torch(name, array)
        return to_host(name, array)

    def lend(self, name: str, array: Array) -> Any:
        """The form that the extension module reads. Only other layouts than rows are copied."""
        if array is None:
            return None
        array = self.take(name, array)
        if isinstance(array, np.ndarray):
            return np.asarray(array, order="C")
        device = "torch-cpu" if array.device.type == "cpu" else str(array.device)
        return torch().to_dlpack(array.contiguous()), device

    def result(self, given: Any, out: Array = None) -> Array:
        array = given
        if isinstance(given, tuple):
            capsule, dtype = given
            array = cast(torch().from_dlpack(capsule), dtype)
        array = self.like(array, self.first if out is None else out)
        if out is None:
            return array
        self.require_fit(array, out)
        out[...] = array
        return out

    @staticmethod
    def require_fit(array: Array, out: Array) -> None:
        if tuple(out.shape) != tuple(array.shape) or out.dtype != array.dtype:
            raise ValueError(
                f"out is {out.dtype} of shape {tuple(out.shape)};"
                f" expected {array.dtype} of shape {tuple(array.shape)}"
            )
        if getattr(out, "hardmask", False):
            refuse_masked(out=out)

    @staticmethod
    def like(array: Array, model: Array) -> Array:
        if is_remote(model):
            array = torch().as_tensor(array).to(to_torch("out", model).device)
        else:
            array = to_host("the result", array)
        if not is_foreign(model):
            return array
        with on_its_gpu(array):
            return library_of(model).from_dlpack(array)
