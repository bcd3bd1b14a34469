"""Any DLPack producer in, and `maskops.Array` or the producer's own kind out."""

import ctypes
import gc
import sys

import numpy as np
import pytest

import maskops
from maskops._dispatch.signature import flatten, unflatten
from maskops.adapters import _dlpack
from tests import calls
from tests.checks import assert_same_bits, fetch
from tests.data import DTYPES, LAYOUTS, random_bits
from tests.paths import GPU_PATHS, TORCH_PATHS, Bare, needs_gpu, on


def described(*arguments):
    signature, values = [], []
    flatten(arguments, signature, values)
    return unflatten(signature, values)


def import_to(path, array):
    assert type(array) is maskops.Array
    module = {"cupy": "cupy", "torch": "torch"}.get(path.name.partition("-")[0], "numpy")
    return path.numpy(sys.modules[module].from_dlpack(array))


@pytest.mark.parametrize("name", calls.ALL)
def test_every_function_on_a_bare_producer(path, name):
    result = calls.ALL[name](*(Bare(path.array(array)) for array in calls.inputs()))
    assert_same_bits(fetch(lambda array: import_to(path, array), result), calls.expected(name))


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "straddling"])
def test_dlpack_gives_the_same_view_as_the_native_adapter(path, layout):
    array = path.array(LAYOUTS[layout](random_bits((3, 4, 5))))
    native, foreign = (given.view for given in described(array, Bare(array)))
    for part in ("address", "shape", "strides", "dtype", "device"):
        assert getattr(native, part) == getattr(foreign, part)


@on(TORCH_PATHS)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_in_and_out(path, dtype):
    if not path.has_dtype(dtype):
        pytest.skip(f"torch has no {dtype}")
    x = random_bits((4, 3), dtype)
    result = maskops.masked_select(Bare(path.array(x)), [1, 0, 0, 1], axis=0)
    assert (result.shape, result.dtype, result.device[:3]) == ((2, 3), dtype, path.device[:3])
    again = maskops.masked_select(result, True)
    assert_same_bits(import_to(path, again), x[::3].ravel())


class Edited(Bare):
    """A producer whose capsule has had some 32-bit fields changed."""

    def __init__(self, array, fields):
        super().__init__(array)
        self._fields = fields

    def __dlpack__(self, **options):
        capsule = super().__dlpack__(**options)
        address = _dlpack._capsule_pointer(capsule, b"dltensor_versioned")
        for offset, change in self._fields.items():
            field = ctypes.c_uint32.from_address(address + offset)
            field.value = change(field.value)
        return capsule


def test_null_strides_and_byte_offset():
    fields = {64: lambda _: 0, 68: lambda _: 0, 72: lambda _: 16}
    x = Edited(np.arange(8)[:6].reshape(2, 3), fields)
    assert np.from_dlpack(maskops.masked_select(x, True)).tolist() == [2, 3, 4, 5, 6, 7]


def test_unversioned_producer_and_consumer():
    class Old(Bare):
        def __dlpack__(self, stream=None):
            return self._array.__dlpack__()

    assert np.from_dlpack(Old(maskops.nonzero(Old(np.arange(2))))).tolist() == [[1]]


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({0: lambda _: 2}, TypeError, r"x uses DLPack 2\."),
        ({40: lambda _: 8}, ValueError, "x is on DLPack device type 8"),
        ({52: lambda dtype: dtype + (3 << 16)}, TypeError, "4 lanes"),
    ],
)
def test_unsupported_capsule(fields, error, message):
    with pytest.raises(error, match=message):
        maskops.nonzero(Edited(np.arange(2), fields))


def test_result_comes_through_the_namespace_or_the_registration():
    class Standard(Bare):
        def __array_namespace__(self):
            return np

    class Registered(Bare):
        pass

    assert type(maskops.nonzero(Standard(np.arange(2)))) is np.ndarray
    assert type(maskops.nonzero(Registered(np.arange(2)))) is maskops.Array
    maskops.adapters.register(Registered, Registered)
    assert type(maskops.nonzero(Registered(np.arange(2)))) is Registered
    with pytest.raises(TypeError, match="must be a class with __dlpack__"):
        maskops.adapters.register(list, list)


def test_array_is_copied_when_asked(path):
    array = maskops.masked_fill(Bare(path.array(np.eye(2, 3).T)), False, 0)
    capsule = array.__dlpack__(copy=True, max_version=(1, 0))
    tensor = _dlpack._tensor_in(capsule)
    assert ctypes.c_uint64.from_address(tensor).value != array._view.address
    assert ctypes.c_uint64.from_address(tensor - 8).value == 2  # DLPack's flag for a copy

    class Copying(Bare):
        def __dlpack__(self, **options):
            return super().__dlpack__(**options | {"copy": True})

    for copy in (array, maskops.masked_fill(Copying(array), False, 0)):
        assert_same_bits(np.from_dlpack(copy, device="cpu"), np.eye(2, 3).T)
    with pytest.raises(BufferError, match="nowhere else but to the CPU"):
        array.__dlpack__(dl_device=(2, 7))
    if path.on_gpu:
        with pytest.raises(BufferError, match="as a copy"):
            np.from_dlpack(array, device="cpu", copy=False)


def test_input_is_released(path):
    array = path.array(np.arange(4.0))
    before = sys.getrefcount(array)
    maskops.masked_fill(Bare(array), True, 0)
    assert sys.getrefcount(array) == before


@needs_gpu
def test_array_is_freed_after_its_last_consumer(monkeypatch):
    import torch

    from maskops._cuda import driver

    freed, free = [], driver.free
    monkeypatch.setattr(
        driver, "free", lambda address, stream: (freed.append(address), free(address, stream))
    )
    array = maskops.masked_fill(Bare(torch.ones(2**20, device="cuda")), True, 2)
    freed.clear()
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.from_dlpack(array)
        address = tensor.data_ptr()
        del array
        gc.collect()
        maskops.nonzero(Bare(tensor[:1]))  # which frees what has died
        assert (address in freed, tensor.sum().item()) == (False, 2**21)
    del tensor
    maskops.nonzero(Bare(torch.ones(1, device="cuda")))
    assert address in freed


# The calls whose results all take after x.
OF_X = calls.ALL.keys() - {
    *("nonzero", "nonzero all", "batch nonzero", "Mask", "algebra", "tree get", "tree set"),
    *("group_by", "aligned groups", "bool groups", "checked groups", "by ids", "repeat"),
    *("unique", "unique by sorting", "unique all", "checked keys"),
}


@on(TORCH_PATHS)
def test_numpy_operands_beside_a_tensor(path):
    x, mask, index = calls.inputs()
    for name in OF_X:
        result = calls.ALL[name](path.array(x), mask, index)
        assert_same_bits(fetch(path.numpy, result), calls.expected(name))


@on(GPU_PATHS)
@pytest.mark.parametrize("other", ["torch", "cupy", "jax", "bare"])
def test_mixed_frameworks(path, other):
    module = pytest.importorskip({"jax": "jax.numpy", "bare": "cupy"}.get(other, other))

    def foreign(host):
        array = module.asarray(host, device="cuda") if other == "torch" else module.asarray(host)
        return Bare(array) if other == "bare" else array

    x, mask, index = calls.inputs()
    for name in OF_X:
        result = calls.ALL[name](path.array(x), foreign(mask), foreign(index))
        assert_same_bits(fetch(path.numpy, result), calls.expected(name))
