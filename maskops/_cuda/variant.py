"""All that decides a kernel's machine code."""

from typing import Any, NamedTuple

from maskops._core.trees import map_tree

Path = tuple[int, ...]  # to an argument, through the tuples that hold it


class Variant(NamedTuple):
    kernel: Any
    types: tuple[Any, ...]  # nested like the arguments
    constants: tuple[tuple[Path, Any], ...]
    multiples: tuple[tuple[Path, int], ...]  # promises to the compiler
    warps: int
    registers: int | None  # at most, for each thread

    @property
    def name(self) -> str:
        return str(self.kernel.fn.__name__)

    @property
    def parameter_types(self) -> list[str]:
        """Of those that are passed at run time."""
        kinds: list[str] = []
        map_tree(kinds.append, self.types)
        return [kind for kind in kinds if kind != "constexpr"]
