"""Calls under `torch.compile`, `torch.export` and `torch.func`, as torch ops.

Dynamo traces `stage`, and imports this module when it first does, so eager calls never pay for it.

| Op in `maskops` | Use |
| --- | --- |
| `call` | Any call. It alone is in saved programs. |
| `choose` | What Dynamo records. It becomes `call`, or the best of the ops below. |
| `enqueue` | A call in a compiled graph |
| `update` | A small update of a large x |
| `reuse`, `write` | It in place, in Inductor's graph and in its code; see `_torch_inductor` |

The last four have an overload `waiting`, which stays out of CUDA graphs.
"""

from functools import partial
from typing import Any

import numpy as np
import torch

from maskops._core.errors import BadTypeError
from maskops._core.rank_table import PackedMask
from maskops._core.trees import first_leaf, map_operands
from maskops._dispatch.containers import plain_tree
from maskops._dispatch.registry import framework_of
from maskops._ops.operands import REQUIRES_GRAD
from maskops._ops.operation import Arguments
from maskops.adapters import _array_like, _torch_calls, _torch_private, _torch_recipes
from maskops.adapters._numpy import NumPy
from maskops.adapters._torch import carries_gradient, has_tangent

_ANY_CALL = "(str name, str recipe, Tensor[] tensors, SymInt[] integers) -> Tensor[]"
_UPDATE = "(str name, str recipe, Tensor{} x, Tensor[] others, SymInt[] integers) -> {}"
_COMMON_TAGS = torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides
_TAGS = {"default": _COMMON_TAGS, "waiting": (*_COMMON_TAGS, torch.Tag.cudagraph_unsafe)}
_ops = torch.ops.maskops


def stage(name: str, arguments: Arguments) -> list[Any]:
    """Make a call as a torch op."""
    tensors: list[torch.Tensor] = []
    integers: list[int] = []
    arguments = plain_tree(arguments)
    first, *_ = arguments
    if not torch.compiler.is_dynamo_compiling():
        if isinstance(x := first_leaf(arguments[first]), np.ndarray) and x.ndim:
            raise BadTypeError(
                "an argument is a meta tensor, or is transformed by torch.vmap or torch.func, "
                "so x must be a tensor too"
            )
        arguments = map_operands(_as_torch_takes_it, arguments)
    recipe = _torch_recipes.write_call(arguments, tensors, integers)
    if name == "nonzero":  # positions have no gradient to cut
        tensors = [tensor.detach() for tensor in tensors]
    _refuse_gradient(name, torch.is_grad_enabled() and any(t.requires_grad for t in tensors))
    is_compiled = torch.compiler.is_dynamo_compiling() and not _torch_private.is_exporting()
    op = torch.ops.maskops.choose if is_compiled else torch.ops.maskops.call
    results: list[Any] = op(name, recipe, tensors, integers)
    if name == "Mask.from_bits" and not results[0].dim():  # it made no table, only checks
        return []
    # The results are of x's kind; or of the source's, which follows the mask, if x is a scalar.
    subject = first_leaf(arguments[first])
    if isinstance(subject, int | float | complex) and name == "masked_scatter":
        subject = first_leaf(arguments["source"])
    if isinstance(subject, PackedMask):
        subject = subject._table
    return [result.numpy() for result in results] if isinstance(subject, np.ndarray) else results


def _as_torch_takes_it(leaf: Any) -> Any:
    is_on_host = isinstance(framework_of(leaf), NumPy) and not isinstance(leaf, np.generic)
    return _array_like.FRAMEWORK.describe(leaf)[1].copy() if is_on_host else leaf


def _refuse_gradient(name: str, is_present: bool) -> None:
    if is_present:
        raise RuntimeError(f"maskops.{name}: an argument {REQUIRES_GRAD}")


def _choose(name: str, recipe: str, tensors: list[torch.Tensor], integers: list[int]) -> Any:
    _refuse_gradient(name, any(map(carries_gradient, tensors)))
    outline, arguments = _torch_calls.examine(name, recipe, tensors, integers)
    waits = outline.needs_host or any(t.device != tensors[0].device for t in tensors)
    if not _torch_calls.is_worth_reusing_x(name, recipe, arguments, tensors):
        enqueue = _ops.enqueue.waiting if waits else _ops.enqueue.default
        return enqueue(name, recipe, tensors, integers)
    from maskops.adapters import _torch_inductor  # noqa: F401

    update = _ops.update.waiting if waits else _ops.update.default
    return [update(name, recipe, tensors[0], tensors[1:], integers)]


def _vmap(
    op: Any, _: Any, in_dims: Any, name: str, recipe: str, tensors: Any, integers: list[int]
) -> tuple[list[torch.Tensor], list[int | None]]:
    _refuse_gradient(name, name != "nonzero" and any(map(carries_gradient, tensors)))
    pairs = zip(tensors, in_dims[2], strict=True)
    leading = [tensor[None] if dim is None else tensor.movedim(dim, 0) for tensor, dim in pairs]
    results = op(name, _torch_recipes.mapped(recipe), leading, integers)
    return results, [0 if result.dim() else None for result in results]


def _refuse_tangents(keys: Any, name: str, recipe: str, tensors: Any, integers: list[int]) -> Any:
    """Refuse forward-mode gradients, which torch's own rule for a custom op would drop."""
    transformed = filter(_torch_private.is_transformed, tensors)
    _refuse_gradient(
        name, any(map(has_tangent, tensors)) or any(map(carries_gradient, transformed))
    )
    return _torchs_autograd_rule.call_boxed(keys, name, recipe, tensors, integers)


def _as_update(function: Any) -> Any:
    return lambda name, recipe, x, others, ints: function(name, recipe, [x, *others], ints)[0]


def _define(name: str, schema: str, tags: Any, run: Any, fake: Any) -> None:
    """Define an op that only compiled graphs call. `custom_op` would double its time."""
    _library.define(name + schema, tags=tags)
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"maskops::{name}", fake, lib=_library)


_torch_private.teach_dynamo_to_invert()
_library = torch.library.Library("maskops", "FRAGMENT")
_call = torch.library.custom_op(
    "maskops::call", _torch_calls.run, mutates_args=(), schema=_ANY_CALL, tags=_TAGS["waiting"]
)
_call.register_fake(_torch_calls.fake_results)
_call.register_vmap(partial(_vmap, _ops.call))
_torchs_autograd_rule = torch.library.get_kernel("maskops::call", "AutogradCPU")
for _key in ("AutogradCPU", "AutogradCUDA"):
    _library.impl("call", _refuse_tangents, _key, with_keyset=True)

_library.define("choose" + _ANY_CALL, tags=[torch.Tag.pt2_compliant_tag])
_library.impl("choose", _choose, "CompositeImplicitAutograd")
torch.library.register_vmap("maskops::choose", partial(_vmap, _ops.choose), lib=_library)

for _overload, _tags in _TAGS.items():
    _suffix = "" if _overload == "default" else f".{_overload}"
    _define(f"enqueue{_suffix}", _ANY_CALL, _tags, _torch_calls.run, _torch_calls.fake_results)
    _library.impl(f"enqueue{_suffix}", torch.library.fallthrough_kernel, "Autograd")
    _pure = map(_as_update, (_torch_calls.run, _torch_calls.fake_results))
    _define(f"update{_suffix}", _UPDATE.format("", "Tensor"), _tags, *_pure)
    _in_place = _torch_calls.run_in_place, lambda *_: None
    _define(f"write{_suffix}", _UPDATE.format("(a!)", "()"), _tags, *_in_place)
    _library.define(f"reuse{_suffix}{_UPDATE.format('(a!)', 'Tensor(a!)')}", tags=_tags)
    _library.impl(f"reuse{_suffix}", lambda _name, _recipe, x, *_: x, "Meta")
