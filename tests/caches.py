import sys

from maskops._dispatch import dispatch


def package_caches(prefix="maskops"):
    """Every functools cache in the loaded modules, by qualified name."""
    return {
        f"{name}.{attribute}": value
        for name, module in list(sys.modules.items())
        if name.startswith(prefix)
        for attribute, value in vars(module).items()
        if hasattr(value, "cache_clear") and hasattr(value, "cache_info")
    }


def clear_programs():
    dispatch.forget()


def count_programs():
    return sum(tree.programs for tree in dispatch._trees.values())
