"""Sizes and integers that come from the data flow from call to call, compiled and exported."""

import pytest

import maskops as mo
from maskops import Mask, at
from tests import calls
from tests.paths import TORCH_PATHS, on

torch = pytest.importorskip("torch")
pytestmark = [on(TORCH_PATHS), pytest.mark.filterwarnings("ignore::DeprecationWarning")]


def rows(x, m):
    return mo.masked_select(x, m[:, 0], axis=0)


def _on_selected_rows(function):
    def chain(x, m, i):
        return function(*mo.masked_select((x, m, i % 7), m[:, 0], axis=0))

    return chain


# These need a certain number of rows, and so would torch's own ops.
NEED_ROWS = ("bits", "bits in place")
# fmt: off
CHAINS = {
    **{name: _on_selected_rows(call) for name, call in calls.ALL.items() if name not in NEED_ROWS},
    "get by positions": lambda x, m, i: at(x)[mo.nonzero(m, as_tuple=True)].get(),
    "set by positions": lambda x, m, i: at(x)[mo.nonzero(m, as_tuple=True)].set(at(x)[m].get() * 2),
    "scatter back": lambda x, m, i: mo.masked_scatter(x, m, -mo.masked_select(x, m)),
    "set each hit": lambda x, m, i: at(x)[m].set(mo.masked_select(x, m) + 1),
    "selected apart": lambda x, m, i: mo.segment_reduce(
        rows(x, m), "sum", ids=rows(i, m), num_segments=40
    ),
    "filled apart": lambda x, m, i: mo.masked_fill(rows(x, m), rows(m, m), rows(-x, m)) * 2,
    "slices": lambda x, m, i: [
        at(rows(x, m))[key].get() for key in (slice(1, None), slice(3), slice(None, None, -2), -1)
    ],
    "transposed": lambda x, m, i: mo.masked_fill(rows(x, m).T, m[0], 0, axis=0) + 1,
    "flat rows": lambda x, m, i: mo.masked_select(x, m[:, :1]).view(-1, 6).sum(0),
    "Mask": lambda x, m, i: (kept := Mask(rows(m, m)), kept.ranks(), (~kept).offsets())[1:],
    "beside a bool key": lambda x, m, i: at(x)[m[:, 0], i[:1] % 6].get(),
    "tensor as size": lambda x, m, i: mo.masked_select(x, m, size=m.sum() + 1),
    "count as size": lambda x, m, i: mo.nonzero(m, size=Mask(m).count),
    "tensor as a bound": lambda x, m, i: at(x)[i[0] // 2 : i[1] : i[2] % 3 - 3].get(),
    "tensor as a number of groups": lambda x, m, i: (
        *mo.group_by(i, i.max() + 1), mo.segment_reduce(x, "max", ids=i, num_segments=i.max() + 1)
    ),
    "item as size": lambda x, m, i: mo.masked_select(x, m, size=m.sum().item()),
    "item as an index": lambda x, m, i: at(x)[i[0].item()].set(i[1].item()),
    "item as a count": lambda x, m, i: mo.repeat(x, i[0].item() % 3, 0),
    "list of one count": lambda x, m, i: mo.repeat(rows(x, m), [2], 0),
    "tensor as a length of bits": lambda x, m, i: Mask.from_bits(i, i[0] + 2).ranks(),
    "length as size": lambda x, m, i: mo.masked_select(x, m, size=rows(x, m).shape[0]),
}
# fmt: on


def prepared(how, function, inputs):
    class Module(torch.nn.Module):
        def forward(self, *inputs):
            return function(*inputs)

    if how == "export":
        return torch.export.export(Module(), inputs).module()
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend=how)


def assert_as_in_eager_code(how, function, *all_inputs):
    program = prepared(how, function, all_inputs[0])
    for inputs in all_inputs:
        torch.testing.assert_close(
            program(*inputs), function(*inputs), rtol=0, atol=0, equal_nan=True
        )


@pytest.mark.parametrize("how", ["aot_eager", "export"])
@pytest.mark.parametrize("name", CHAINS)
def test_chains(path, name, how):
    all_inputs = (tuple(map(path.array, calls.inputs(seed))) for seed in range(3))
    assert_as_in_eager_code(how, CHAINS[name], *all_inputs)


@pytest.mark.parametrize("how", ["inductor", "export"])
def test_lengths_of_zero_and_one(path, how):
    """Inductor also checks that each result has the shape and the layout that was promised."""

    def function(x, m):
        kept, other = rows(x, m), rows(x, m.flip(1))
        return (
            mo.masked_fill(kept.T, kept.T > 0, 1),
            at(kept)[1:4].get(),
            mo.segment_reduce(kept, "sum", ids=kept[:, 0] > 0, num_segments=2),
            mo.masked_fill(other, kept > 0, 5),  # `other` has one row, and broadcasts
            mo.masked_fill(other[:, :1], x > 0, 5),
        )

    x, count = path.array(calls.inputs()[0]), torch.arange(40, device=path.device)
    masks = (torch.stack([count < n, count == 3], 1) for n in (9, 0, 1, 40))
    assert_as_in_eager_code(how, function, *((x, mask) for mask in masks))


@pytest.mark.parametrize("how", ["aot_eager", "export"])
def test_a_wrong_length_raises_when_the_program_runs(path, how):
    x, mask, index = inputs = tuple(map(path.array, calls.inputs()))
    program = prepared(how, lambda x, m, i: at(x)[rows(i, m)].set(rows(x, ~m)), inputs)
    with pytest.raises(ValueError, match="does not broadcast"):
        program(x, mask | True, index)


def test_an_axis_from_the_data_is_refused(path):
    inputs = tuple(map(path.array, calls.inputs()))
    with pytest.raises(TypeError, match=r"an axis, .* depends on the data; pass a Python integer"):
        prepared("export", lambda x, m, i: mo.repeat(x, 2, i[0] % 2), inputs)
