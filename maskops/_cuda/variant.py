"""All that decides a kernel's machine code."""

from typing import Any, NamedTuple

Path = tuple[int, ...]  # to an argument, through the tuples that hold it


class Variant(NamedTuple):
    kernel: Any
    types: tuple[Any, ...]  # nested like the arguments
    constants: tuple[tuple[Path, Any], ...]
    multiples: tuple[tuple[Path, int], ...]  # promises to the compiler
    warps: int

    @property
    def name(self) -> str:
        return str(self.kernel.fn.__name__)
