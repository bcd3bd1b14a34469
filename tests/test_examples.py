"""Each example runs, and gives what the plain code that it replaces gives.

The benchmark's pipelines hold the peers of the others: see `test_benchmarks.py`.
"""

import runpy
from pathlib import Path

import numpy as np
import pytest

from tests.paths import TORCH_PATHS, on

SCRIPTS = {path.stem: path for path in (Path(__file__).parents[1] / "examples").glob("*.py")}


@on(TORCH_PATHS)
def test_subgraph(path):
    import torch

    from examples.filter_graph import subgraph

    with torch.device(path.device):
        ends, attributes, keep = torch.randint(0, 50, (2, 900)), torch.randn(900, 8), torch.rand(50)
    keep = keep < 0.7
    kept = keep[ends].all(0)
    expected = (keep.cumsum(0) - 1)[ends[:, kept]], attributes[kept]
    torch.testing.assert_close(subgraph(ends, attributes, keep), expected, rtol=0, atol=0)


@on(TORCH_PATHS)
def test_unpadded_attention(path):
    import torch

    from examples.unpad_attention import attend_in_turn, unpadded

    with torch.device(path.device):
        operands, valid = torch.randn(3, 2, 20, 8), torch.arange(20) < torch.tensor([[20], [7]])
    padded = torch.nn.functional.scaled_dot_product_attention(*operands, attn_mask=valid[:, None])
    got = unpadded(attend_in_turn, *operands, valid)
    torch.testing.assert_close(got, padded * valid[..., None], rtol=1e-3, atol=1e-3)


@on(TORCH_PATHS)
def test_constrained_decoding(path):
    from examples.constrained_decoding import constrain

    random = np.random.default_rng(0)
    logits, allowed = random.random((3, 1000), "f"), random.random((3, 1024)) < 0.5
    words = np.packbits(allowed, 1, bitorder="little").view("i4")
    got = constrain(*map(path.array, (logits, words, np.array(-np.inf, "f"))))
    np.testing.assert_array_equal(path.numpy(got), np.where(allowed[:, :1000], logits, -np.inf))


def test_neighbour_lists():
    pytest.importorskip("jax")
    from examples.neighbour_lists import CAPACITY, NOBODY, list_neighbours

    random = np.random.default_rng(0)
    candidates, near = random.integers(0, 70, (70, 512), "i4"), random.random((70, 512)) < 0.18
    lists, counts = list_neighbours(candidates, near)
    assert counts.tolist() == near.sum(1).tolist()
    for got, row, hits in zip(lists.tolist(), candidates, near, strict=True):
        assert got == [*row[hits], *[NOBODY] * CAPACITY][:CAPACITY]


@pytest.mark.parametrize("name", sorted(SCRIPTS.keys() - {"demo"}))
def test_runs_as_a_script(name, capsys):
    for framework in ("torch", "jax"):
        if f"import {framework}" in SCRIPTS[name].read_text():
            pytest.importorskip(framework)
    runpy.run_path(str(SCRIPTS[name]), run_name="__main__")
    assert any(character.isdigit() for character in capsys.readouterr().out)
