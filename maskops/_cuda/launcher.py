"""Turn a kernel's variant into a function of (grid, stream, *varying parameters)."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from maskops._core.view import CPU, Device
from maskops._cuda import driver, kernel_cache, triton_api
from maskops._cuda.variant import Path, Variant

_loaded: dict[tuple[Variant, int], driver.Function] = {}  # by variant and device, for good


def bind(
    variant: Variant,
    device: Device,
    parameters: Sequence[Any],
    slots: Sequence[int | None],
    together: Sequence[Variant] = (),
) -> Callable[..., None]:
    """Prepare a launch, whose parameter `i` is its varying one at `slots[i]`, or else a constant.

    The kernel is compiled at its first launch, beside any others that are launched `together`.
    """
    pairs = list(zip(parameters, slots, strict=True))
    if device == CPU:
        return lambda grid, _stream, *varying: _interpret(
            variant, grid, [fixed if slot is None else varying[slot] for fixed, slot in pairs]
        )
    pairs += [(0, None)] * triton_api.HIDDEN_PARAMETERS
    return driver.bind_launch(partial(_load, variant, device.ordinal, together), pairs)


def _load(variant: Variant, ordinal: int, together: Sequence[Variant] = ()) -> driver.Function:
    if (variant, ordinal) not in _loaded:
        _loaded[variant, ordinal] = _load_anew(variant, ordinal, together)
    return _loaded[variant, ordinal]


def _load_anew(variant: Variant, ordinal: int, together: Sequence[Variant]) -> driver.Function:
    architecture = driver.compute_capability(ordinal)
    others = (kernel_cache.Request(other, architecture) for other in together)
    code = kernel_cache.fetch(kernel_cache.Request(variant, architecture), others)
    handle = driver.load_function(code.image, code.name, code.shared_bytes)
    is_early = (  # before CUDA 12.3, a graph has no edge for such a launch
        architecture >= triton_api.EARLY_START_ARCHITECTURE and driver.cuda_version() >= (12, 3)
    )
    return driver.Function(handle, code.threads, code.shared_bytes, is_early)


def _interpret(variant: Variant, grid: int, parameters: Sequence[int]) -> None:
    constants, multiples = dict(variant.constants), dict(variant.multiples)
    arguments = _supply(variant.types, (), constants, multiples, iter(parameters))
    triton_api.interpret(variant.kernel, grid, arguments)


def _supply(
    kind: Any,
    path: Path,
    constants: dict[Path, Any],
    multiples: dict[Path, int],
    parameters: Iterator[int],
) -> Any:
    if isinstance(kind, tuple):
        items = [
            _supply(item, (*path, i), constants, multiples, parameters)
            for i, item in enumerate(kind)
        ]
        return type(kind)(*items) if hasattr(kind, "_fields") else tuple(items)
    if kind == "constexpr":
        return constants[path]
    value = operator.index(next(parameters))
    # The interpreter would get the right answer where a GPU, trusting the promise, faults.
    if value % multiples.get(path, 1):
        raise AssertionError(f"argument {path} is {value}, no multiple of {multiples[path]}")
    return triton_api.interpreter_value(value, kind)
