"""Make `cache.copy_(at(cache)[key].set(values))` an update in place, under Inductor.

The graph holds a pure op, which is right whatever Inductor does with it. Inductor's last pass asks
this file whether to use the op's form in place, and the answer is yes only where the graph shows
that no one could tell. The one file that uses Inductor's internals.
"""

from typing import Any

import torch
from torch._inductor.fx_passes.reinplace import InplaceableOp, inplaceable_ops
from torch._inductor.fx_utils import get_node_storage
from torch.fx import Node

_ops = torch.ops.maskops
_X = 2  # among an update's arguments


def _take_over_x(update: Node) -> bool:
    """Inductor has found that x is not read afterwards. From here on, x stands for the result."""
    x: Any = update.args[_X]
    if x.op != "placeholder" or not _is_copied_back(update, x):
        return False
    update.replace_all_uses_with(x)
    update.meta["val"] = None  # the form in place returns nothing
    return True


def _is_copied_back(update: Node, x: Node) -> bool:
    """Whether the result becomes x's content, at once or through updates that cannot raise."""
    users = [*update.users]
    if len(users) == 1 and users[0].target is _ops.update.default and users[0].args[_X] is update:
        return _is_copied_back(users[0], x)
    is_copied = any(
        u.target is torch.ops.aten.copy_.default and u.args == (x, update) for u in users
    )
    returned = update.graph.output_node().all_input_nodes
    is_returned = get_node_storage(update) in map(get_node_storage, returned)
    return is_copied and not is_returned and _layout(update) == _layout(x)


def _layout(node: Node) -> str:
    """Its readers may count on the result's. As text, which ties the graph to no size."""
    value = node.meta["val"]
    return str((value.stride(), value.storage_offset()))


for _overload in _ops.update.overloads():
    _in_place = InplaceableOp(getattr(_ops.update_, _overload), _X, extra_check=_take_over_x)
    inplaceable_ops[getattr(_ops.update, _overload)] = _in_place
