"""Trace a jitted function: from its arguments to tracers, and from its results to a program."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from maskops._core.errors import BadValueError, type_name
from maskops._core.rank_table import PackedMask
from maskops._core.trees import CONTAINERS, Parts, leaves_in, map_tree
from maskops._core.view import View
from maskops._dispatch.program_tree import ProgramTree
from maskops._dispatch.signature import arguments_of, inputs_in
from maskops._jit import calls, elementwise, reductions  # noqa: F401  (they fill the table)
from maskops._jit.arrays import Traced
from maskops._jit.graph import Graph
from maskops._jit.intake import is_static
from maskops._jit.numbers import Number
from maskops._jit.schedule import foresee
from maskops._jit.trace import LazyTrace
from maskops._jit.tracers import Undecided, begin, is_number, refuse, refuse_other_arrays
from maskops._jit.trees import split_whole
from maskops._ops.operands import require_array
from maskops._program.program import Program
from maskops._symbolic.values import example_of


class JitTree(ProgramTree):
    """The programs of a jitted function, for one signature."""

    def _trace(self, known: Mapping[int, Any]) -> Program:
        trace = LazyTrace(self.device, known, self._inputs)
        *leaves, call = arguments_of(self.signature, trace.inputs).values()
        jitted, arguments, keywords = example_of(call)
        subject = inputs_in(leaves)[0]
        graph = Graph(trace, subject, jitted.ties)
        try:
            if graph.dialect.settings:
                trace.setting(graph.dialect.settings)
            graph.begin("jit")
            given = partial(_tracer, graph, iter(leaves))
            arguments, keywords = map_tree(given, (arguments, keywords), _split_arguments)
            result = jitted.trace(graph, arguments, keywords)
            return trace.finish([self._finish(graph, result)])
        except (Exception, Undecided) as error:
            if (program := trace.finish_at_guess()) is not None:
                return program
            if type(error) is TypeError and _is_from_cupy(error):
                error.add_note("maskops.jit cannot trace this function of CuPy's; try NumPy's")
            raise
        finally:
            graph.close()

    def _finish(self, graph: Graph, result: Any) -> Any:
        """Compute the results, and give what the program returns."""
        trace, leaves = graph.trace, leaves_in(result, _open)
        refuse_other_arrays(leaves)
        begin("jit", leaves, graph)
        if trace.has_failed:
            refuse("the function has caught an error about a number; test that number beforehand")
        for leaf in leaves:
            if not (type(leaf) is Traced or is_number(leaf) or is_static(type(leaf))):
                refuse(f"the function returns a {type_name(leaf)}; return a tuple, list or dict")
        arrays = [leaf for leaf in leaves if type(leaf) is Traced]
        views = {i: _own(graph, array.items) for i, array in enumerate(arrays) if not array.mask}
        trace.knows_results = True
        masks = [array.mask for array in arrays if array.mask]
        foresee([*views.values()], [array.rows for array in arrays if array.mask], masks)
        for mask in masks:
            graph.count(mask)  # all start before the first wait
        views |= {i: _own(graph, array.items) for i, array in enumerate(arrays) if i not in views}
        numbers = [leaf.value if type(leaf) is Number else leaf for leaf in leaves]
        graph.compute([], [*views.values()])
        trace.settle()
        trace.origin = None
        memories = [views[i].owner.memory for i in range(len(arrays))]
        for memory in memories:
            trace.keep_promise(memory)  # no launch has touched one that is empty
        exported = iter([self._exported(trace, graph.subject, memory.array) for memory in memories])
        supply = (next(exported) if type(leaf) is Traced else leaf for leaf in numbers)
        return map_tree(lambda _: next(supply), result, partial(_split_for_program, trace))


def _tracer(graph: Graph, leaves: Any, given: Any) -> Any:
    if is_static(type(given)):
        return given
    if isinstance(leaf := next(leaves), PackedMask):
        lengths = map_tree(
            lambda n: n if n is None else Number(graph, n), (leaf._shape, leaf._offset)
        )
        return type(given)(PackedMask(_array(graph, leaf._table), *lengths))
    return Number(graph, leaf) if is_number(given) else _array(graph, leaf)


def _array(graph: Graph, given: Any) -> Traced:
    array = require_array(given, "an argument")
    if array.view.device != graph.trace.device:
        raise BadValueError(
            f"an argument is on {array.view.device}, but the first is on {graph.trace.device}; "
            "move it there, or pass it as a number"
        )
    return Traced(graph, graph.place(array.view, "an argument"), is_weak=array.type.is_weak)


def _own(graph: Graph, view: View) -> View:
    """Claim a whole new array as a result. Anything else is copied into one."""
    memory = view.owner.memory
    if not (memory.is_array and not memory.is_result and view.is_same(memory.whole)):
        view = graph.copy(view, view.permutation)
    view.owner.memory.is_result = True
    return view


def _split_arguments(node: Any) -> Parts | None:
    return None if is_static(type(node)) else split_whole(node)


def _split_masks(node: Any) -> Parts | None:
    """Open a user's container or a `Mask`."""
    if isinstance(node, PackedMask):
        return (node._table, node._shape, node._offset), partial(_mask_from, type(node))
    if type(node) is dict:  # hashing has tied the trace to any number in a key
        return {map_tree(_as_value, key): child for key, child in node.items()}, dict
    return None if type(node) in (Number, Traced) else _split_arguments(node)


def _as_value(key: Any) -> Any:
    return example_of(key.value) if type(key) is Number else key


def _open(node: Any) -> Parts | None:
    """Open the same, to be rebuilt as a plain container."""
    return (parts := _split_masks(node)) and (parts[0], lambda children: children)


def _mask_from(kind: Any, parts: Any) -> Any:
    return kind(PackedMask(*parts))


def _split_for_program(trace: LazyTrace, node: Any) -> Parts | None:
    """Open a result's container, which the program will build anew for each call."""
    if (parts := _split_masks(node)) is None or type(node) in CONTAINERS:
        return _open(node)
    return parts[0], lambda children: trace.call(parts[1], children, like=None)


def _is_from_cupy(error: BaseException) -> bool:
    step = error.__traceback__
    while step and step.tb_next:
        step = step.tb_next
    return step is not None and "cupy" in step.tb_frame.f_code.co_filename
