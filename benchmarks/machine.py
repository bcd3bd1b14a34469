"""Describe the hardware and the software that a run is on."""

import datetime
import importlib.util
import platform
import re
import subprocess
import sys
from pathlib import Path

_FRAMEWORKS = ("numpy", "torch", "triton", "cupy", "jax", "flag_gems")


def _output(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parent)
    except FileNotFoundError:
        return ""
    return done.stdout.strip()


def date() -> str:
    return f"{datetime.datetime.now(datetime.UTC):%Y-%m-%d}"


def commit() -> str | None:
    return _output("git", "describe", "--always", "--dirty") or None


def gpu() -> str:
    import torch

    return torch.cuda.get_device_name()


def processor() -> str:
    model = re.search(r"Model name: *(.+)", _output("lscpu"))
    return model[1] if model else platform.machine()


def cuda_toolkit() -> str | None:
    release = re.search(r"release ([\d.]+)", _output("nvcc", "--version"))
    return release and release[1]


def versions() -> dict[str, str]:
    """The versions of Python and of the frameworks imported so far."""
    imported = {name: sys.modules[name].__version__ for name in _FRAMEWORKS if name in sys.modules}
    return {"python": platform.python_version(), **imported}


def lacking(needs_gpu: bool, modules: tuple[str, ...]) -> list[str]:
    """Those of a suite's needs that this machine does not meet."""
    import torch

    absent = [module for module in modules if not importlib.util.find_spec(module)]
    if needs_gpu and not torch.cuda.is_available():
        absent.append("a GPU with a CUDA build of torch")
    return absent
