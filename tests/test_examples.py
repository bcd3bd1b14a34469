"""Each example runs, and gives what the plain code that it replaces gives."""

import importlib
import runpy

import numpy as np
import pytest

from tests.checks import fetch
from tests.paths import TORCH_PATHS, on

SIZES = {
    "prune_splats": (500,),
    "unpad_attention": (3, 20),
    "filter_graph": (50, 900),
    "constrained_decoding": (3, 1000),
    "mixture_of_experts": (70, 64),
    "graph_layer": (900,),
}
TOLERANCES = {"mixture_of_experts": 0.03, "graph_layer": 1e-5}
ARRAY_SIZES = {"particles": (3001,), "label_statistics": (70, 90), "sum_by_key": (5000, 37)}


@on(TORCH_PATHS)
@pytest.mark.parametrize("name", SIZES)
def test_torch_pipeline(path, name):
    import torch

    example, tolerance = importlib.import_module(f"examples.{name}"), TOLERANCES.get(name, 0)
    inputs = example.inputs(path.device, *SIZES[name])
    for peer in (example.plain, getattr(example, "workaround", example.plain)):
        got, expected = example.with_maskops(*inputs), peer(*inputs)
        torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", ARRAY_SIZES)
def test_array_program(name):
    """On CuPy where it is installed, and else on NumPy."""
    example = importlib.import_module(f"examples.{name}")
    inputs, leaves = example.inputs(*ARRAY_SIZES[name]), []
    for function in (example.with_maskops, example.plain):
        leaves.append([])
        fetch(leaves[-1].append, function(*inputs))
    assert leaves[0]
    for got, expected in zip(*leaves, strict=True):
        example.xp.testing.assert_allclose(got, expected, rtol=1e-5)


def test_neighbour_lists():
    jax = pytest.importorskip("jax")
    from examples.neighbour_lists import inputs, plain, with_maskops

    for got, expected in zip(jax.jit(with_maskops)(*inputs(70)), plain(*inputs(70)), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("name", [*SIZES, *ARRAY_SIZES, "neighbour_lists", "shards"])
def test_runs_as_a_script(name, capsys, request):
    pytest.importorskip("torch" if name in SIZES else "numpy" if name in ARRAY_SIZES else "jax")
    runpy.run_path(str(request.config.rootpath / "examples" / f"{name}.py"), run_name="__main__")
    assert any(character.isdigit() for character in capsys.readouterr().out)
