"""Programs that a release saved with `torch.export` still load and run.

saved/version-1.pt2 comes from commit 4f7c9c9 and torch 2.13. It takes `calls.inputs()`, and returns
that commit's `calls.ALL` and the two updates below, by name.
"""

from pathlib import Path

import pytest

from maskops import at
from tests import calls
from tests.checks import assert_same_bits, fetch
from tests.test_package import python

torch = pytest.importorskip("torch")


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_version_1():
    import maskops.adapters.torch  # noqa: F401

    program = torch.export.load(Path(__file__).parent / "saved" / "version-1.pt2").module()
    x, _, index = inputs = calls.inputs(1)
    got = fetch(torch.Tensor.numpy, program(*map(torch.from_numpy, inputs)))
    assert_same_bits(got.pop("set"), at(x)[index, 1:4].set(2.5, mode="drop"))
    assert_same_bits(got.pop("min"), at(x)[3].min([1, 2, 3, 0, -1, -2]))
    assert len(got) == 22
    for name, result in got.items():
        assert_same_bits(result, calls.expected(name, 1))


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_a_new_process_loads_after_one_import(tmp_path):
    class Put(torch.nn.Module):
        def forward(self, x):
            return at(x)[0].set(2)

    torch.export.save(torch.export.export(Put(), (torch.zeros(2**18),)), tmp_path / "put.pt2")
    script = (
        "import sys, torch, maskops.adapters.torch\n"
        "print(torch.export.load(sys.argv[1]).module()(torch.zeros(2**18)).sum().item())"
    )
    assert python("-c", script, tmp_path / "put.pt2") == "2.0\n"
