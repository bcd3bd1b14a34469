"""Find a kernel's machine code on disk, or else compile it.

Triton's own cache would do, but each process would first hash all of Triton, and parse the kernel's
source. This one lies in the same folder, under a key of all that decides the code: Triton's files
and settings, this package's kernels, the GPU and the variant.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from maskops._core.locks import LANGUAGE
from maskops._cuda import triton_api
from maskops._cuda.variant import Variant

_PACKAGE = Path(__file__).parent.parent


class Request(NamedTuple):
    """A kernel to build."""

    variant: Variant
    architecture: int
    bases: tuple[int | None, ...] | None = None  # for XLA; see `triton_api.compile_for_buffers`


class Code(NamedTuple):
    """A kernel that is ready to load."""

    name: str
    threads: int
    shared_bytes: int
    image: bytes  # a cubin, or for XLA its PTX


def fetch(request: Request, others: Iterable[Request] = ()) -> Code:
    """Give a kernel's code. If that takes compiling, `others` are compiled beside it."""
    with LANGUAGE:  # the threads below work under this one's hold
        if _path_of(request) is None:
            missing = [r for r in dict.fromkeys([request, *others]) if _path_of(r) is None]
            # Python starts no thread while it exits. A kernel's fault recurs when it is needed.
            with suppress(RuntimeError), ThreadPoolExecutor(os.cpu_count()) as threads:
                threads.map(_compile, missing[1:])
                _compile(request)
        content = Path(_path_of(request) or _compile(request)).read_bytes()
    header, _, image = content.partition(b"\n")
    return Code(**json.loads(header), image=image)


def _compile(request: Request) -> str:
    variant, architecture, bases = request
    if bases is None:
        image = (binary := triton_api.compile_variant(variant, architecture)).code
    else:
        binary = triton_api.compile_for_buffers(variant, architecture, bases)
        image = triton_api.bare_ptx(binary).encode()  # XLA looks the whole text up at each launch
    header = json.dumps({field: getattr(binary, field) for field in Code._fields[:-1]}).encode()
    path: str = _folder(architecture).put(header + b"\n" + image, _file_name(request))
    return path


def _path_of(request: Request) -> str | None:
    path: str | None = _folder(request.architecture).get_file(_file_name(request))
    return path


def _file_name(request: Request) -> str:
    variant = request.variant
    return f"{variant.name}-{_digest(variant.kernel.fn.__module__, variant[1:], request.bases)}"


def _folder(architecture: int) -> Any:
    toolchain = _toolchain(architecture, tuple(triton_api.assemblers()))
    return triton_api.cache_folder(_digest(toolchain, triton_api.settings(), _SOURCES))


@cache
def _toolchain(architecture: int, assemblers: tuple[Path, ...]) -> str:
    """Hash Triton's contents. That is kept on disk too, for as long as its files are untouched."""
    files = [*triton_api.installed_files(), *assemblers]
    marks = [(str(f), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for f in files for s in [f.stat()]]
    folder = triton_api.cache_folder(_digest(architecture, marks))
    path = folder.get_file("toolchain")
    return Path(
        path or folder.put(triton_api.toolchain_hash(architecture), "toolchain")
    ).read_text()


def _digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


# Read as the kernels are imported, since the files may change while the process runs.
_SOURCES = _digest(
    [
        file.read_bytes()
        for name in ("_core", "_cuda", "_kernels")
        for file in sorted((_PACKAGE / name).glob("*.py"))
    ]
)
