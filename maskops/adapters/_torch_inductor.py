"""Make `cache.copy_(at(cache)[key].set(values))` an update in place, under Inductor.

The graph holds a pure op, which is right whatever Inductor does with it. Inductor's last pass finds
where nothing reads x afterwards, as it does for torch's `index_put`, and asks this file. The answer
is yes only if the result becomes x's content anyway. The one file that uses Inductor's internals.
"""

from functools import partial
from typing import Any

import torch
from torch._inductor.fx_passes.reinplace import InplaceableOp, inplaceable_ops
from torch._inductor.fx_utils import get_node_storage
from torch._inductor.lowering import fallback_handler, register_lowering
from torch._inductor.virtualized import V
from torch.fx import Node

from maskops.adapters import _torch_recipes

_ops = torch.ops.maskops
_RECIPE, _X, _INTEGERS = 1, 2, 4  # among an update's arguments


def _may_reuse_x(update: Node) -> bool:
    x: Any = update.args[_X]
    while getattr(x.target, "overloadpacket", None) is _ops.reuse:  # an earlier one of a chain
        x = x.args[_X]
    return x.op == "placeholder" and _is_copied_back(update, x)


def _is_copied_back(update: Node, x: Node) -> bool:
    """Tell whether the result becomes x's content, at once or by updates that cannot raise."""
    users = [*update.users]
    if len(users) == 1 and _cannot_raise(users[0]) and users[0].args[_X] is update:
        return _is_copied_back(users[0], x)
    copies = (user.args for user in users if user.target is torch.ops.aten.copy_.default)
    returned = map(get_node_storage, update.graph.output_node().all_input_nodes)
    is_private = get_node_storage(update) not in returned
    return (x, update) in copies and is_private and _layout(update) == _layout(x)


def _cannot_raise(node: Any) -> bool:
    """Tell whether it is an update with no check, and with no number that might not fit."""
    return (
        node.target is _ops.update.default
        and all(type(number) is int for number in node.args[_INTEGERS])
        and not _torch_recipes.has_varying_float(node.args[_RECIPE])
    )


def _layout(node: Node) -> str:
    """Describe a layout as text, which ties the graph to no size."""
    value = node.meta["val"]
    return str((value.stride(), value.storage_offset()))


def _lower_in_place(write: Any, name: str, recipe: str, x: Any, *others: Any) -> Any:
    V.graph.mark_buffer_mutated(x.get_name())  # or earlier, lazy reads of x would come afterwards
    fallback_handler(write, add_to_fallback_set=False)(name, recipe, x, *others)
    return x


for _overload in _ops.update.overloads():
    _pure, _reuse, _write = (getattr(op, _overload) for op in (_ops.update, _ops.reuse, _ops.write))
    inplaceable_ops[_pure] = InplaceableOp(_reuse, _X, extra_check=_may_reuse_x)
    register_lowering(_reuse, type_promotion_kind=None)(partial(_lower_in_place, _write))
