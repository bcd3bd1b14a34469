"""The ways to run a call (a framework on a back end), and arrays of any layout on each."""

import importlib.util
from functools import cache

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

import maskops
from maskops._core.errors import BadSettingError
from maskops._cuda import driver


def installed(module):
    return importlib.util.find_spec(module) is not None


@cache
def has_gpu():
    try:
        driver.compute_capability(0)
    except BadSettingError:
        return False
    return True


def _backing_bytes(array):
    """The bytes that `array` spans from a 16-byte boundary on, and its offset among them."""
    if array.size == 0:
        return np.zeros(16, np.uint8), 0
    low, high = byte_bounds(array)
    lead = low % 16
    data = np.zeros(lead + high - low, np.uint8)
    offset = array.ctypes.data - low + lead
    raw = f"V{array.itemsize}"
    np.ndarray(array.shape, raw, data, offset, array.strides)[...] = array.view(raw)
    return data, offset


class NumPyPath:
    name = "numpy"
    on_gpu = False
    interpreted = False

    def array(self, host):
        """A copy of `host` with the same strides and alignment, where the framework has them."""
        data, offset = _backing_bytes(host)
        array = np.ndarray(host.shape, host.dtype, data, offset, host.strides)
        array.flags.writeable = False
        return array

    def numpy(self, array):
        assert type(array) is np.ndarray
        return array

    def address(self, array):
        return array.ctypes.data

    def strides(self, array):
        return array.strides

    def has_dtype(self, dtype):
        return True


class InterpretedPath(NumPyPath):
    name = "interpreted"
    interpreted = True


class TorchPath:
    interpreted = False

    def __init__(self, device):
        self.name, self.device, self.on_gpu = f"torch-{device}", device, device == "cuda"

    def array(self, host):
        import torch

        if any(s < 0 or s % host.itemsize for s in (*host.strides, host.ctypes.data)):
            host = host.copy()
        data, offset = _backing_bytes(host)
        items = torch.from_numpy(data).to(self.device).view(getattr(torch, host.dtype.name))
        strides = [stride // host.itemsize for stride in host.strides]
        return items.as_strided(host.shape, strides, offset // host.itemsize)

    def numpy(self, array):
        import torch

        assert type(array) is torch.Tensor
        assert array.device.type == self.device
        name = str(array.dtype).removeprefix("torch.")
        bits = getattr(torch, "complex128" if array.itemsize == 16 else f"int{8 * array.itemsize}")
        return array.view(bits).cpu().numpy().view(getattr(ml_dtypes, name, name))

    def address(self, array):
        return array.data_ptr()

    def strides(self, array):
        return tuple(stride * array.itemsize for stride in array.stride())

    def has_dtype(self, dtype):
        import torch

        return hasattr(torch, np.dtype(dtype).name)


class InterpretedTorchPath(TorchPath):
    interpreted = True

    def __init__(self):
        super().__init__("cpu")
        self.name = "interpreted-torch"


class CuPyPath:
    name = "cupy"
    on_gpu = True
    interpreted = False

    def array(self, host):
        import cupy

        data, offset = _backing_bytes(host)
        return cupy.ndarray(host.shape, host.dtype, cupy.asarray(data).data + offset, host.strides)

    def numpy(self, array):
        """Copies the spanned bytes, which needs no CuPy kernel and so works for any layout."""
        import cupy

        assert type(array) is cupy.ndarray
        if array.size == 0:
            return np.empty(array.shape, array.dtype)
        reaches = [stride * (n - 1) for n, stride in zip(array.shape, array.strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        nbytes = sum(map(abs, reaches)) + array.itemsize
        data = cupy.ndarray((nbytes,), np.uint8, array.data - before).get()
        return np.ndarray(array.shape, array.dtype, data, before, array.strides)

    def address(self, array):
        return array.data.ptr

    def strides(self, array):
        return array.strides

    def has_dtype(self, dtype):
        return not np.dtype(dtype).name.startswith("float8")


class Bare:
    """An array that speaks DLPack and nothing else."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class BarePath:
    """Another path's arrays, seen through DLPack alone."""

    interpreted = False

    def __init__(self, inner):
        self._inner, self.name, self.on_gpu = inner, f"bare-{inner.name}", inner.on_gpu
        self.has_dtype = inner.has_dtype

    def array(self, host):
        whole_items = not any(stride % host.itemsize for stride in host.strides)
        return Bare(self._inner.array(host if whole_items else host.copy()))

    def numpy(self, array):
        return self._inner.numpy(self._unwrap(array))

    def address(self, array):
        return self._inner.address(self._unwrap(array))

    def _unwrap(self, array):
        if type(array) is Bare:
            return array._array
        assert type(array) is maskops.Array
        return importlib.import_module(self._inner.name).from_dlpack(array)


class JaxPath:
    """Eager, on the default device. Needs x64."""

    name = "jax-eager"
    interpreted = False

    def __init__(self):
        self.on_gpu = has_gpu()

    def array(self, host):
        import jax

        return jax.device_put(host.copy())

    def numpy(self, array):
        import jax

        assert isinstance(array, jax.Array)
        return np.asarray(array)

    def address(self, array):
        return array.unsafe_buffer_pointer()

    def has_dtype(self, dtype):
        return True


def _under_jit(path):
    """The same path, on which `checks.run` puts each call under `maskops.jit`."""
    path.name, path.is_jitted = f"{path.name}-jit", True
    return path


def _param(path, *modules):
    absent = pytest.mark.skipif(not all(map(installed, modules)), reason=f"needs {modules}")
    return pytest.param(path, id=path.name, marks=absent)


INTERPRETED = [_param(InterpretedPath(), "triton")]
GPU_PATHS = [_param(CuPyPath(), "cupy"), _param(TorchPath("cuda"), "torch")] if has_gpu() else []
TORCH_PATHS = [_param(TorchPath("cpu"), "torch"), *GPU_PATHS[1:]]
KERNEL_PATHS = INTERPRETED + GPU_PATHS[:1]
ALL_PATHS = [_param(NumPyPath(), "numpy"), TORCH_PATHS[0], *INTERPRETED, *GPU_PATHS]
JIT_PATHS = [*INTERPRETED, _param(InterpretedTorchPath(), "torch", "triton"), *GPU_PATHS]
TORCH_JIT_PATHS = [param for param in JIT_PATHS if "torch" in param.id]
UNDER_JIT = [_param(_under_jit(InterpretedPath()), "triton")]
UNDER_JIT += [_param(_under_jit(CuPyPath()), "cupy")] * has_gpu()
DLPACK_PATHS = [
    _param(BarePath(CuPyPath()), "cupy") if has_gpu() else _param(BarePath(NumPyPath()), "numpy"),
    _param(JaxPath(), "jax"),
]

needs_gpu = pytest.mark.skipif(not has_gpu(), reason="needs a GPU")


def on(paths):
    """Run a test on these paths only."""
    if not paths:
        return pytest.mark.skip(reason="needs a GPU")
    return pytest.mark.parametrize("path", paths, indirect=True)


def name_of(strategy):
    """Such as "atomics, dense, row-major"."""
    return ", ".join(
        filter(None, [strategy.method, strategy.table, "row-major" * strategy.row_major])
    )


def small_gpu(cached_bytes, multiprocessors=1):
    """For `tune`: a GPU whose L2 keeps so few bytes, and has short lines to match."""
    hardware = driver.Hardware(-(-cached_bytes * 5 // 3), multiprocessors)
    return {"hardware": lambda _: hardware, "LINE_BYTES": 4}
