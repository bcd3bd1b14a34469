"""Programs that a release saved with `torch.export` still load and run.

All were saved by torch 2.13, take `calls.inputs()`, and return their results by name.

saved/version-1.pt2 comes from commit 4f7c9c9. It has that commit's `calls.ALL`, and two updates.
saved/version-2.pt2 comes from commit c2b6469. It has that commit's `calls.ALL`, and twelve calls
for the remaining options and kinds of argument. saved/version-2.npz has the results it gave there.
saved/version-3.pt2 has `calls.ALL`, with its arguments by name.
"""

from pathlib import Path

import numpy as np
import pytest

from maskops import Mask, at
from tests import calls
from tests.checks import assert_same_bits, fetch
from tests.test_package import python

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
SAVED = Path(__file__).with_name("saved")


def run_saved(version):
    import maskops.adapters.torch  # noqa: F401

    program = torch.export.load(SAVED / f"version-{version}.pt2").module()
    return fetch(torch.Tensor.numpy, program(*map(torch.from_numpy, calls.inputs(1))))


def test_version_1():
    (x, mask, index), got = calls.inputs(1), run_saved(1)
    assert_same_bits(got.pop("set"), at(x)[index, 1:4].set(2.5, mode="drop"))
    assert_same_bits(got.pop("min"), at(x)[3].min([1, 2, 3, 0, -1, -2]))
    assert len(got) == 22
    kept = Mask(mask)  # a missing rank was -1 by default
    assert_same_bits(got.pop("Mask"), (kept.count, (~kept).ranks(fill_value=-1), kept.offsets()))
    for name, result in got.items():
        assert_same_bits(result, calls.expected(name, 1))


def test_version_2():
    from torch.utils._pytree import keystr, tree_leaves_with_path

    leaves = tree_leaves_with_path(run_saved(2))
    got = {keystr(path): leaf for path, leaf in leaves if leaf is not None}
    with np.load(SAVED / "version-2.npz") as expected:
        assert_same_bits(got, dict(expected))


def test_version_3():
    got = run_saved(3)
    assert len(got) == 44
    for name, result in got.items():
        assert_same_bits(result, calls.expected(name, 1))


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
