"""The few CUDA driver calls that maskops needs, through ctypes.

Triton's own launcher follows torch's current stream, needs torch and a C compiler, and builds a C
module for each signature. The driver needs none of that, and is as quick: on an H100's host a
launch took 5 microseconds this way and 5.5 through Triton.
"""

import contextlib
import ctypes
import struct
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache, partial
from typing import Any, NamedTuple

from numpy.typing import NDArray

from maskops._core.errors import BadSettingError
from maskops._core.locks import cached_property

_NO_CONTEXT, _STREAM_CAPTURE_IMPLICIT = 201, 906
_UNREADABLE_CODE = (200, 209, 218, 222)
_COMPUTE_CAPABILITY_MAJOR, _COMPUTE_CAPABILITY_MINOR, _MEMORY_POOLS_SUPPORTED = 75, 76, 115
_MULTIPROCESSOR_COUNT, _L2_CACHE_SIZE = 16, 38
_HOST_ALLOC_PORTABLE_AND_MAPPED = 3
_EVENT_DISABLE_TIMING = 2
_NO_DESTRUCTOR_SYNC = _MOVE_REFERENCE = 1
_MAX_DYNAMIC_SHARED_BYTES, _DEFAULT_SHARED_BYTES = 8, 48 * 1024  # a kernel must ask for more
_POOL_RELEASE_THRESHOLD = 4
_POOL_KEEPS_BYTES = 2**30  # what exceeds this goes back to the driver at the next synchronisation

_free_events: defaultdict[int, list[c_void_p]] = defaultdict(list)


@cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise BadSettingError(
            f"GPU arrays need the NVIDIA driver (libcuda.so.1): {error}"
        ) from None
    if status := library.cuInit(0):
        raise BadSettingError(f"the NVIDIA driver (libcuda.so.1) did not start: error {status}")
    return library


@cache
def _queries() -> ctypes.PyDLL:
    """Open the driver for calls that never block. They keep the GIL, which is quicker."""
    return ctypes.PyDLL("libcuda.so.1", handle=_library()._handle)


def _failure(function: str, status: int) -> BadSettingError:
    text = c_char_p(b"unknown error")
    _library().cuGetErrorString(status, byref(text))
    message = f"{function} failed with CUDA error {status}: {(text.value or b'').decode()}"
    if status in _UNREADABLE_CODE:
        message += (
            ". Triton's code needs NVIDIA driver 525 or later; and 580 on Blackwell, or from "
            "Triton 3.9 on Hopper. Update the driver, or install 'triton<3.9'"
        )
    return BadSettingError(message)


def _call(function: str, *arguments: Any) -> None:
    if status := getattr(_library(), function)(*arguments):
        raise _failure(function, status)


def _fetch(kind: Any, function: str, *arguments: Any) -> Any:
    """Call a function whose first parameter receives the result."""
    result = kind()
    _call(function, byref(result), *arguments)
    return result.value


@cache
def _primary_context(ordinal: int) -> int:
    return int(_fetch(c_void_p, "cuDevicePrimaryCtxRetain", _fetch(c_int, "cuDeviceGet", ordinal)))


class _ThisThread(threading.local):
    @cached_property
    def context_query(self) -> tuple[Callable[[], int], c_void_p]:
        """A function that puts the current context into the second item."""
        current = c_void_p()
        return partial(_queries().cuCtxGetCurrent, byref(current)), current


_this_thread = _ThisThread()


def is_current(ordinal: int) -> Callable[[], bool]:
    """Make a function that tells whether a device's primary context is the current one."""
    wanted, this_thread = _primary_context(ordinal), _this_thread

    def test() -> bool:
        ask, current = this_thread.context_query
        ask()
        return current.value == wanted

    return test


def enter_device(ordinal: int) -> bool:
    """Make the device current on this thread. If this returns True, call `leave_device` after."""
    ask, current = _this_thread.context_query
    ask()
    wanted = _primary_context(ordinal)
    if current.value == wanted:
        return False
    if current.value and _fetch(c_int, "cuCtxGetDevice") == _fetch(c_int, "cuDeviceGet", ordinal):
        raise BadSettingError(
            "a CUDA context other than the device's primary one is current, such as a green "
            "context, and its work would not be ordered with this call; leave that context first"
        )
    _call("cuCtxPushCurrent_v2", c_void_p(wanted))
    return True


def leave_device() -> None:
    _fetch(c_void_p, "cuCtxPopCurrent_v2")


@contextlib.contextmanager
def on_device(ordinal: int) -> Iterator[None]:
    entered = enter_device(ordinal)
    try:
        yield
    finally:
        if entered:
            leave_device()


@cache
def compute_capability(ordinal: int) -> int:
    major = _attribute(ordinal, _COMPUTE_CAPABILITY_MAJOR)
    return 10 * major + _attribute(ordinal, _COMPUTE_CAPABILITY_MINOR)


class Hardware(NamedTuple):
    """The sizes of a GPU that plans depend on."""

    l2_bytes: int
    multiprocessors: int


@cache
def hardware(ordinal: int) -> Hardware:
    return Hardware(_attribute(ordinal, _L2_CACHE_SIZE), _attribute(ordinal, _MULTIPROCESSOR_COUNT))


def _attribute(ordinal: int, number: int) -> int:
    return int(_fetch(c_int, "cuDeviceGetAttribute", number, _fetch(c_int, "cuDeviceGet", ordinal)))


def device_names() -> list[str]:
    names = []
    for ordinal in range(_fetch(c_int, "cuDeviceGetCount")):
        name = ctypes.create_string_buffer(256)
        _call("cuDeviceGetName", name, len(name), _fetch(c_int, "cuDeviceGet", ordinal))
        names.append(name.value.decode())
    return names


def cuda_version() -> tuple[int, int]:
    """Give the newest version of CUDA that the driver supports."""
    major, rest = divmod(_fetch(c_int, "cuDriverGetVersion"), 1000)
    return major, rest // 10


def is_capturing(stream: int) -> bool:
    if not stream:  # which CPU calls and traces have too, cannot be captured
        return False
    state = c_int()
    status = _queries().cuStreamIsCapturing(c_void_p(stream), byref(state))
    if status not in (0, _NO_CONTEXT, _STREAM_CAPTURE_IMPLICIT):
        raise _failure("cuStreamIsCapturing", status)
    return bool(status == _STREAM_CAPTURE_IMPLICIT or state.value)


def synchronize(stream: int) -> None:
    _call("cuStreamSynchronize", c_void_p(stream))


def allocate_pinned(nbytes: int) -> int:
    """Allocate host memory that every GPU can write at the same address, for good."""
    flags = c_uint(_HOST_ALLOC_PORTABLE_AND_MAPPED)
    return int(_fetch(c_void_p, "cuMemHostAlloc", c_size_t(nbytes), flags))


def allocate_zeroed(nbytes: int, stream: int) -> int:
    """Allocate zeros on the current device, ready for any stream, for good."""
    address = int(_fetch(c_uint64, "cuMemAlloc_v2", c_size_t(nbytes)))
    _call("cuMemsetD8Async", c_uint64(address), 0, c_size_t(nbytes), c_void_p(stream))
    synchronize(stream)
    return address


def upload(address: int, pageable: bytes, stream: int) -> None:
    """Copy to the device. The driver has read `pageable` on return, unlike pinned memory."""
    nbytes = c_size_t(len(pageable))
    _call("cuMemcpyHtoDAsync_v2", c_uint64(address), pageable, nbytes, c_void_p(stream))


def download(pageable: NDArray[Any], address: int, stream: int) -> None:
    target, nbytes = c_void_p(pageable.ctypes.data), c_size_t(pageable.nbytes)
    _call("cuMemcpyDtoHAsync_v2", target, c_uint64(address), nbytes, c_void_p(stream))
    synchronize(stream)


def record_event(ordinal: int, stream: int | None) -> c_void_p:
    """Mark the point that `stream`, or with None every stream, has reached. Wait just once."""
    try:
        event = _free_events[ordinal].pop()
    except IndexError:
        event = c_void_p(_fetch(c_void_p, "cuEventCreate", _EVENT_DISABLE_TIMING))
    if stream is None:
        _call("cuCtxRecordEvent", c_void_p(_primary_context(ordinal)), event)
    else:
        _call("cuEventRecord", event, c_void_p(stream))
    return event


def wait_for_event(ordinal: int, event: c_void_p) -> None:
    _call("cuEventSynchronize", event)
    _free_events[ordinal].append(event)


def order_streams(ordinal: int, earlier: int | None, later: int) -> None:
    """Make further work on `later` wait for what `earlier` now holds. The host does not wait."""
    event = record_event(ordinal, earlier)
    _call("cuStreamWaitEvent", c_void_p(later), event, 0)
    _free_events[ordinal].append(event)


def order_after_device(ordinal: int, stream: int) -> None:
    if hasattr(_library(), "cuCtxRecordEvent"):  # CUDA 12.5 and later
        order_streams(ordinal, None, stream)
    else:
        _call("cuCtxSynchronize")


def current_capture(stream: int) -> tuple[int, c_void_p]:
    """Give a capture's number, which the process never uses again, and its graph."""
    number, graph = c_uint64(), c_void_p()
    answers = byref(c_int()), byref(number), byref(graph), None, None
    _call("cuStreamGetCaptureInfo_v2", c_void_p(stream), *answers)
    return number.value, graph


def call_when_graph_ends(graph: c_void_p, function: Any, argument: c_void_p) -> None:
    """Have a C function called when the graph is destroyed. It must not call CUDA."""
    handle = _fetch(c_void_p, "cuUserObjectCreate", argument, function, 1, _NO_DESTRUCTOR_SYNC)
    _call("cuGraphRetainUserObject", graph, c_void_p(handle), 1, _MOVE_REFERENCE)


@cache
def _memory_pool(ordinal: int) -> c_void_p:
    if not _attribute(ordinal, _MEMORY_POOLS_SUPPORTED):
        raise BadSettingError(
            "this GPU has no stream-ordered memory pools, as is common for virtual ones, and calls "
            "on JAX or bare DLPack arrays need them; pass torch or CuPy arrays"
        )
    # CUmemPoolProps: pinned device memory, not exported, on this device; the rest is zero.
    properties = struct.pack("4i72x", 1, 0, 1, ordinal)
    pool = c_void_p(_fetch(c_void_p, "cuMemPoolCreate", properties))
    _call(
        "cuMemPoolSetAttribute", pool, _POOL_RELEASE_THRESHOLD, byref(c_uint64(_POOL_KEEPS_BYTES))
    )
    return pool


def allocate(nbytes: int, ordinal: int, stream: int) -> int:
    arguments = (c_size_t(nbytes), _memory_pool(ordinal), c_void_p(stream))
    return int(_fetch(c_uint64, "cuMemAllocFromPoolAsync", *arguments))


def free(address: int, stream: int) -> None:
    _call("cuMemFreeAsync", c_uint64(address), c_void_p(stream))


def load_function(cubin: bytes, name: str, shared_bytes: int) -> int:
    """Load a kernel on the current device, for good: a CUDA graph may refer to it at any time."""
    module = _fetch(c_void_p, "cuModuleLoadData", cubin)
    function = int(_fetch(c_void_p, "cuModuleGetFunction", c_void_p(module), name.encode()))
    if shared_bytes > _DEFAULT_SHARED_BYTES:
        _call("cuFuncSetAttribute", c_void_p(function), _MAX_DYNAMIC_SHARED_BYTES, shared_bytes)
    return function


class Function(NamedTuple):
    handle: int
    threads: int
    shared_bytes: int
    starts_early: bool = False  # it waits for the kernel before it by itself


# A CUlaunchConfig: grid, block and shared bytes; the stream; the attributes and their number.
_CONFIG = struct.Struct("7I4xPPI4x")
# A CUlaunchAttribute that allows programmatic stream serialization.
_START_EARLY = ctypes.create_string_buffer(struct.pack("i4xi60x", 6, 1))
_STREAM_WORD = 4
_Form = tuple[memoryview, memoryview, Callable[..., None], Callable[[], int]]


def bind_launch(
    load: Callable[[], Function], parameters: Sequence[tuple[Any, int | None]]
) -> Callable[..., None]:
    """Prepare `launch(grid, stream, *varying)`. A parameter is (_, slot) or (constant, None).

    Each value lies in a 64-bit word, of which a narrower parameter takes the low bytes.
    """
    count = len({slot for _, slot in parameters if slot is not None})
    pack_into = struct.Struct(f"{count}P").pack_into

    def new_form() -> _Form:
        """Where the grid and the stream go, a function that writes the rest, and the launch."""
        handle, threads, shared_bytes, starts_early = load()
        fixed = [value % 2**64 for value, slot in parameters if slot is None]
        attributes = ctypes.addressof(_START_EARLY), starts_early
        image = _CONFIG.pack(1, 1, 1, threads, 1, 1, shared_bytes, 0, *attributes)
        image += struct.pack(f"{8 * count}x{len(fixed)}Q", *fixed)
        words = (c_uint64 * (len(image) // 8)).from_buffer_copy(image)
        first, later = ctypes.addressof(words) + _CONFIG.size, iter(range(count, len(words)))
        slots = [next(later) if slot is None else slot for _, slot in parameters]
        pointers = (c_void_p * len(slots))(*(first + 8 * slot for slot in slots))
        # Arguments that are converted already save ctypes a quarter of a microsecond.
        converted = (byref(words), c_void_p.from_param(handle), byref(pointers), None)
        octets = memoryview(words).cast("B")
        submit = partial(_library().cuLaunchKernelEx, *converted)
        return octets.cast("I"), octets.cast("P"), partial(pack_into, octets, _CONFIG.size), submit

    # A thread has a form to itself while it launches. A lock would cost a tenth of the launch.
    idle_forms: list[_Form] = []

    def launch(grid: int, stream: int, *values: int) -> None:
        try:
            form = idle_forms.pop()
        except IndexError:
            form = new_form()
        dimensions, words, write, submit = form
        dimensions[0], words[_STREAM_WORD] = grid, stream
        write(*values)
        status = submit()
        idle_forms.append(form)
        if status:
            raise _failure("cuLaunchKernelEx", status)

    return launch
