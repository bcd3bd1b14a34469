"""Dask arrays. A call builds a graph whose tasks call the public functions on chunks."""

from collections.abc import Callable
from typing import Any, NoReturn

import dask.array as da

from maskops._core.errors import BadSettingError, BadTypeError
from maskops._dask import filling, segments, selecting
from maskops._dask.intake import result_dtypes
from maskops._dispatch.containers import plain_tree
from maskops._dispatch.framework import NO_GRAPH, DaskFound, Framework
from maskops._ops import masks as mask_ops
from maskops._ops import segments as segment_ops
from maskops._ops.operation import Arguments, Operation

# Each takes the results' dtypes, and then its operation's arguments.
_BUILDERS: dict[Operation, Callable[..., list[Any]]] = {
    mask_ops.select: selecting.select,
    mask_ops.nonzero: selecting.nonzero,
    mask_ops.fill: filling.fill,
    mask_ops.scatter: filling.scatter,
    segment_ops.segment_reduce: segments.segment_reduce,
}


class Dask(Framework):
    """The framework that hands any call with a Dask array to `build_graph`."""

    def describe(self, array: Any) -> NoReturn:
        raise DaskFound(build_graph)

    def array_type(self, key: Any) -> NoReturn:
        raise DaskFound(build_graph)


def build_graph(operation: Operation, arguments: Arguments) -> list[Any]:
    if operation not in _BUILDERS:
        raise BadTypeError(NO_GRAPH)
    if da.array_expr_enabled():
        raise BadSettingError(
            "Dask's experimental array.query-planning is on, and its arrays cannot be built from "
            "tasks; turn that setting off, or call maskops on each chunk with map_blocks"
        )
    arguments = plain_tree(arguments)
    if operation is segment_ops.segment_reduce:
        segments.require_ids(arguments["offsets"], arguments["indices"])
    return _BUILDERS[operation](result_dtypes(operation, arguments), **arguments)


FRAMEWORK = Dask()
