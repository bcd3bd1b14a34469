"""Notice a compiler, without importing its framework."""

import importlib
import sys
from typing import Any

from maskops._core.errors import BadSettingError
from maskops._core.trees import leaves_in, split_operands
from maskops._dispatch.containers import plain_tree


def torch_is_tracing(arguments: Any) -> bool:
    """Tell whether Dynamo, or a mode such as `make_fx`'s, must see the call as a torch op."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    if torch.compiler.is_dynamo_compiling():
        return True
    from maskops.adapters import _torch_private

    if not (_torch_private.count_dispatch_modes() or _torch_private.is_jit_tracing()):
        return False
    leaves = leaves_in(plain_tree(arguments), split_operands)
    if _torch_private.is_jit_tracing() and any(isinstance(leaf, torch.Tensor) for leaf in leaves):
        raise BadSettingError("torch.jit.trace cannot see maskops; use torch.export")
    first_array = next((leaf for leaf in leaves if hasattr(leaf, "__dlpack__")), None)
    return isinstance(first_array, torch.Tensor)


def let_compilers_see_inside(kind: Any, table: Any) -> None:
    """Make a class of masks a JAX pytree, once it holds a JAX array; and let Dynamo invert it."""
    if torch_is_tracing(()):
        return
    if "torch._dynamo" in sys.modules and "maskops.adapters._torch_compile" not in sys.modules:
        importlib.import_module("maskops.adapters._torch_compile")
    if (jax := sys.modules.get("jax")) is not None and isinstance(table, jax.Array):
        importlib.import_module("maskops.adapters._jax").register_pytree(kind)
