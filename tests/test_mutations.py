"""The suite can fail: without a GPU it catches a broken rank, tail guard or bounds check."""

import shutil
import subprocess
import sys

import pytest

from tests.test_package import ROOT

pytest.importorskip("triton")

MUTATIONS = {
    "rank": ("ranks.py", "popcount(entry & (bit - 1))", "popcount(entry & (2 * bit - 1))", "masks"),
    "tail guard": ("tiles.py", "column < space.columns", "column <= space.columns", "masks"),
    "bounds check": ("keys.py", "(position < size)", "(position <= size)", "indexing"),
}


@pytest.mark.parametrize("name", MUTATIONS)
def test_mutation_is_caught(name, tmp_path):
    file, right, wrong, tests = MUTATIONS[name]
    for folder in ("maskops", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    kernel = tmp_path / "maskops" / "_kernels" / file
    assert kernel.read_text().count(right) == 1
    kernel.write_text(kernel.read_text().replace(right, wrong))
    command = [sys.executable, "-m", "pytest", "-xq", "-k", "interpreted", f"tests/test_{tests}.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == pytest.ExitCode.TESTS_FAILED, done.stdout
