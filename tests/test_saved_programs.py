"""Programs that a release saved with `torch.export` still load and run.

saved/version-1.pt2 comes from commit 4f7c9c9 and torch 2.13. It takes `calls.inputs()`, and returns
that commit's `calls.ALL` and the two updates below, by name.
"""

from pathlib import Path

import pytest

from maskops import at
from tests import calls
from tests.checks import assert_same_bits, fetch

torch = pytest.importorskip("torch")


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_version_1():
    import maskops.adapters._torch_compile  # noqa: F401

    program = torch.export.load(Path(__file__).parent / "saved" / "version-1.pt2").module()
    x, _, index = inputs = calls.inputs(1)
    got = fetch(torch.Tensor.numpy, program(*map(torch.from_numpy, inputs)))
    assert_same_bits(got.pop("set"), at(x)[index, 1:4].set(2.5, mode="drop"))
    assert_same_bits(got.pop("min"), at(x)[3].min([1, 2, 3, 0, -1, -2]))
    assert len(got) == 22
    for name, result in got.items():
        assert_same_bits(result, calls.expected(name, 1))
