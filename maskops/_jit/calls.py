"""maskops' own functions on traced arrays.

A selection of rows is put off. Arithmetic on it is done on all rows, and a gather, an update or a
reduction by it takes its mask as `where`. So it is stored only if something needs it as it is.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

from maskops._core.dtypes import BOOL, INTEGERS
from maskops._core.rank_table import PackedMask
from maskops._core.trees import keys_of, leaves_in, map_tree, split_operands
from maskops._core.view import View
from maskops._dispatch.containers import plain_tree
from maskops._dispatch.framework import Framework, JitFound
from maskops._dispatch.registry import add_framework
from maskops._jit.arrays import Traced
from maskops._jit.context import LazyContext
from maskops._jit.formulas import Formulas
from maskops._jit.graph import Graph
from maskops._jit.numbers import value_of
from maskops._jit.shapes import reshaped
from maskops._jit.spellings import Call, traces
from maskops._jit.torch_keys import in_torchs_order
from maskops._jit.tracers import Tracer, begin, refuse_other_arrays
from maskops._ops import indexing, masks, segments
from maskops._ops.inputs import Input
from maskops._ops.operation import Arguments, Operation

Shortcut = Callable[[Graph, Operation, Arguments], list[Traced] | None]

_GET = {"along": False, "where": None, "mode": "raise", "fill_value": 0}


class _Tracing(Framework):
    """The framework that hands any call with a traced value to `stage`."""

    def describe(self, array: Any) -> NoReturn:
        raise JitFound(stage)

    def array_type(self, key: Any) -> NoReturn:
        raise JitFound(stage)


add_framework(Tracer, _Tracing())


def stage(operation: Operation, arguments: Arguments) -> list[Traced]:
    """Trace a call."""
    arguments = plain_tree(arguments)
    refuse_other_arrays(arguments)
    return _shortened(begin(operation.name, arguments), operation, arguments)


@traces("getitem")
def _getitem(call: Call, x: Traced, key: Any, /) -> Traced:
    for own in in_torchs_order(key, x.ndim) if call.graph.dialect.is_torch else [key]:
        x = _indexed(call.graph, x, own)
    return x


def _indexed(graph: Graph, x: Traced, key: Any) -> Traced:
    parts = key if type(key) is tuple else (key,)
    is_basic = all(p is None or p is ... or isinstance(p, slice | int) for p in parts)
    taken = sum(part is not None and part is not ... for part in parts)
    keeps_rows = parts[:1] and (_is_all(parts[0]) or (parts[0] is ... and taken < x.ndim))
    if x.mask is not None and is_basic and keeps_rows and bool not in map(type, parts):
        (rows,) = _run(graph, indexing.get, {"x": _all_rows(x), "key": key, **_GET})
        return Traced(graph, rows.items, x, x.is_weak)
    (result,) = _shortened(graph, indexing.get, plain_tree({"x": x, "key": key, **_GET}))
    result.is_weak = x.is_weak
    return result


def _shortened(graph: Graph, operation: Operation, arguments: Arguments) -> list[Traced]:
    shortcut = _SHORTCUTS.get(operation)
    return (shortcut and shortcut(graph, operation, arguments)) or _run(graph, operation, arguments)


def _run(graph: Graph, operation: Operation, arguments: Arguments) -> list[Traced]:
    inputs: list[View] = []

    def apply() -> list[View]:
        first = operation.subject(given)[1]
        context = LazyContext(first if type(first) is Input else graph.subject, graph, inputs)
        return context.close(operation.apply(context, given))

    given = map_tree(partial(_operand, inputs), arguments)
    views = graph.share([operation.name, *_parts_of(given)], apply)
    return [Traced(graph, view) for view in views]


def _operand(inputs: list[View], leaf: Any) -> Any:
    """Turn a tracer into what an operation takes, and list its view among the `inputs`."""
    convert = partial(_operand, inputs)
    if isinstance(leaf, PackedMask):
        return PackedMask(*map_tree(convert, (leaf._table, leaf._shape, leaf._offset)))
    if type(leaf) is slice:
        return slice(*map(convert, (leaf.start, leaf.stop, leaf.step)))
    if type(leaf) is not Traced:
        return value_of(leaf)
    inputs.append(leaf.items)
    return Input(leaf.items, leaf.array_type, leaf.graph.subject.framework)


def _parts_of(node: Any) -> Iterator[Any]:
    """List all that tells some arguments from others."""
    if isinstance(node, PackedMask):
        node = {"table": node._table, "shape": node._shape, "offset": node._offset}
        yield PackedMask
    if type(node) is Input:
        yield from (node.view, node.type)
    elif parts := split_operands(node):
        yield type(node), *keys_of(parts[0])
        for key in keys_of(parts[0]):
            yield from _parts_of(parts[0][key])
    else:
        yield node


# Selections


def _put_off(graph: Graph, tree: Any, mask: Any, is_flat: bool) -> list[Traced] | None:
    """Select the rows of each leaf under a mask that matches its first axes, or `is_flat` all."""
    leaves = _arrays_in(tree)
    if not leaves or type(mask) is not Traced or mask.rows.dtype != BOOL or not mask.ndim:
        return None
    # A second mask joins the first. A third would keep working on rows that are long gone.
    arrays = [*leaves, mask]
    joins = mask.ndim == 1 and not mask.masks_joined and all(_share_mask(a, mask) for a in arrays)
    *views, flags = (array.rows if joins else array.items for array in arrays)
    rank = len(flags.shape)
    if any(v.shape[:rank] != flags.shape or (is_flat and len(v.shape) > rank) for v in views):
        return None
    flags = reshaped(graph, flags, (flags.size,))
    if joins:
        flags = Formulas(graph, flags.shape).of("bitwise_and", BOOL, mask.mask, flags)
    results = [Traced(graph, reshaped(graph, v, (flags.size, *v.shape[rank:]))) for v in views]
    for result in results:
        result.mask, result.masks_joined = flags, joins
    return results


def _select(graph: Graph, _: Operation, arguments: Arguments) -> list[Traced] | None:
    is_plain = _are(arguments, size=None, batch_dims=0, return_count=False)
    if not is_plain or not (_are(arguments, axis=None) or _are(arguments, axis=0)):
        return None
    return _put_off(graph, arguments["x"], arguments["mask"], arguments["axis"] is None)


def _get(graph: Graph, operation: Operation, arguments: Arguments) -> list[Traced] | None:
    key, leaves = _lone_part(arguments["key"]), _arrays_in(arguments["x"])
    if not _are(arguments, along=False, where=None, mode="raise") or type(key) is not Traced:
        return None
    if key.rows.dtype == BOOL:
        return _put_off(graph, arguments["x"], key, is_flat=False)
    if not (_is_selected_index(key) and leaves and all(leaf.ndim == 1 for leaf in leaves)):
        return None
    if any(leaf.mask is not None for leaf in leaves):
        return None
    if not all(leaf.rows.dtype in INTEGERS or leaf.rows.dtype.kind in "bf" for leaf in leaves):
        return None  # 0 may be no fill value
    under_mask = {"key": _all_rows(key), "where": _mask_of(key), "fill_value": 0}
    return [Traced(graph, got.items, key) for got in _run(graph, operation, arguments | under_mask)]


def _update(graph: Graph, operation: Operation, arguments: Arguments) -> list[Traced] | None:
    x, key, values = arguments["x"], _lone_part(arguments["key"]), arguments["values"]
    is_plain = _are(arguments, along=False, where=None) and _is_checked_or_dropped(arguments)
    if not (is_plain and type(x) is Traced and x.ndim == 1 and _is_selected_index(key)):
        return None
    if x.mask is not None or type(values) in (list, tuple, range, dict):
        return None
    if type(values) is Traced and values.ndim:
        if values.ndim > 1 or not _share_mask(values, key):
            return None
        values = _all_rows(values)
    under_mask = {"key": _all_rows(key), "values": values, "where": _mask_of(key)}
    return _run(graph, operation, arguments | under_mask)


def _reduce(graph: Graph, operation: Operation, arguments: Arguments) -> list[Traced] | None:
    ids, where, leaves = arguments["ids"], arguments["where"], _arrays_in(arguments["x"])
    is_plain = _are(arguments, offsets=None, indices=None, axis=0, deterministic=False)
    if not (is_plain and leaves and type(ids) is Traced and ids.ndim == 1):
        return None
    has_positions = any(str(op).startswith("arg") for op in leaves_in(arguments["op"]))
    if has_positions or not all(_share_mask(array, ids) for array in leaves):
        return None
    factors = [leaf for leaf in leaves_in(arguments["weights"]) if leaf is not None]
    if not all(_share_mask(array, ids) for array in factors):
        return None
    mask = _mask_of(ids)
    if where is not None:
        if not (_share_mask(where, ids) and where.ndim == 1 and where.rows.dtype == BOOL):
            return None
        both = Formulas(graph, where.rows.shape).of("bitwise_and", BOOL, mask.items, where.rows)
        mask = Traced(graph, both)
    selected = {name: arguments[name] for name in ("x", "ids", "weights")}
    whole = map_tree(lambda leaf: leaf if leaf is None else _all_rows(leaf), selected)
    return _run(graph, operation, arguments | whole | {"where": mask})


_UPDATES = indexing.at_set, indexing.at_add, indexing.at_subtract, indexing.at_min, indexing.at_max
_SHORTCUTS: dict[Operation, Shortcut] = {
    masks.select: _select,
    indexing.get: _get,
    segments.segment_reduce: _reduce,
    **dict.fromkeys(_UPDATES, _update),
}


def _are(arguments: Arguments, **wanted: Any) -> bool:
    """Tell whether some options are these very constants."""
    return all(type(arguments[n]) is type(v) and arguments[n] == v for n, v in wanted.items())


def _is_checked_or_dropped(arguments: Arguments) -> bool:
    return _are(arguments, mode="raise") or _are(arguments, mode="drop")


def _arrays_in(tree: Any) -> list[Traced]:
    """List a tree's leaves, or nothing unless all are arrays."""
    leaves = [leaf for leaf in leaves_in(tree) if leaf is not None]
    return leaves if all(type(leaf) is Traced for leaf in leaves) else []


def _lone_part(key: Any) -> Any:
    return key[0] if type(key) is tuple and len(key) == 1 else key


def _is_all(part: Any) -> bool:
    return type(part) is slice and part.start is part.stop is part.step is None


def _is_selected_index(key: Any) -> bool:
    return (
        type(key) is Traced
        and key.mask is not None
        and key.ndim == 1
        and key.rows.dtype.kind in "iu"
    )


def _share_mask(array: Any, other: Traced) -> bool:
    return type(array) is Traced and bool(
        array.mask and other.mask and array.mask.is_same(other.mask)
    )


def _all_rows(array: Traced) -> Traced:
    return Traced(array.graph, array.rows, is_weak=array.is_weak)


def _mask_of(array: Traced) -> Traced:
    assert array.mask is not None
    return Traced(array.graph, array.mask)
