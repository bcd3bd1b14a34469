"""`python -m maskops`: versions, devices and a self-check of each path, for a bug report."""

import importlib.metadata
import importlib.util
import os
import platform
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import maskops
from maskops._core.errors import BadSettingError
from maskops._cuda import driver

_PACKAGES = ("maskops-triton", "numpy", "ml_dtypes", "triton", "torch", "cupy", "jax")
Move = Callable[[Any], Any]  # from a NumPy array to a path's


def main() -> int:
    print(f"Python {platform.python_version()} on {platform.platform()}")
    for package in _PACKAGES:
        print(f"{package} {_version(package)}")
    gpus = _print_gpus()
    os.environ.pop("TRITON_INTERPRET", None)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    failures = 0
    for name in ("numpy", "torch", *["cupy"] * bool(gpus), "jax", "triton"):
        if importlib.util.find_spec(name):
            try:
                for device, move in _paths(importlib.import_module(name)):
                    _check(move)
                    print(f"{name} on {device}: ok")
            except Exception as error:  # whatever went wrong is the report
                failures += 1
                print(f"{name}: FAILED, {type(error).__name__}: {error}")
    return 1 if failures else 0


def _version(package: str) -> str:
    """CuPy's distributions carry their CUDA version in their names."""
    for name in (package, f"{package}-cuda13x", f"{package}-cuda12x"):
        try:
            return importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
    return "is not installed"


def _print_gpus() -> int:
    try:
        names = driver.device_names()
    except BadSettingError as error:
        print(f"No GPU: {error}")
        return 0
    print("The driver supports CUDA {}.{}".format(*driver.cuda_version()))
    for ordinal, name in enumerate(names):
        print(f"cuda:{ordinal} is {name}, sm_{driver.compute_capability(ordinal)}")
    return len(names)


def _paths(module: Any) -> Iterator[tuple[str, Move]]:
    match module.__name__:
        case "numpy":
            yield "cpu", np.asarray
        case "torch":
            for device in ["cpu", *(f"cuda:{i}" for i in range(module.cuda.device_count()))]:
                yield device, partial(module.asarray, device=device)
        case "cupy":
            yield "cuda:0", module.asarray
        case "jax":
            yield str(module.devices()[0]), module.device_put
        case "triton":
            os.environ["TRITON_INTERPRET"] = "1"
            yield "the interpreter", np.asarray


def _check(move: Move) -> None:
    x = np.arange(20_000, dtype=np.int32)
    mask, index = x % 3 == 1, x[:50] % 7
    last_wins, sums = x.copy(), x.copy()
    last_wins[index] = -x[:50]
    np.add.at(sums, index, 1)
    results = {
        "masked_select": (maskops.masked_select(move(x), move(mask)), x[mask]),
        "masked_fill": (maskops.masked_fill(move(x), move(mask), -1), np.where(mask, -1, x)),
        "index_put": (maskops.index_put(move(x), move(index), move(-x[:50])), last_wins),
        "at[...].add": (maskops.at(move(x))[move(index)].add(1), sums),
    }
    for name, (got, expected) in results.items():
        if got.tolist() != expected.tolist():
            raise RuntimeError(f"{name} differs from NumPy")


if __name__ == "__main__":
    sys.exit(main())
