"""The package as a whole: imports, docstrings and the demo."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import maskops
from maskops import __main__ as report
from maskops.adapters import _register
from maskops.functional import _groups, _indexing, _jit, _mask_class, _masks
from tests.checks import run
from tests.paths import has_gpu, installed

ROOT = Path(__file__).parents[1]


def python(*arguments):
    """Run Python in a fresh process, and return what it printed."""
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def without(*modules):
    return (
        f"import sys; sys.modules.update(dict.fromkeys({modules})); import maskops, numpy as np\n"
    )


def test_import_loads_no_framework_and_no_back_end():
    loaded = python("-c", "import sys, maskops; print(*sys.modules)").split()
    assert not {"torch", "cupy", "jax", "triton", "ml_dtypes"} & set(loaded)
    assert not {"maskops._numpy", "maskops._plan"} & set(loaded)


def test_cpu_path_needs_no_triton():
    assert python("-c", without("triton") + "print(maskops.nonzero(np.arange(2)))") == "[[1]]\n"


def test_interpreter_set_before_import_needs_no_torch(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    script = "print(maskops.nonzero(np.arange(2)), 'triton' in sys.modules)"
    assert python("-c", without("torch") + script) == "[[1]] True\n"


def test_both_namespaces_export_the_same_functions():
    for name in maskops.functional.__all__:
        assert getattr(maskops, name) is getattr(maskops.functional, name)


@pytest.mark.parametrize("module", [_jit, _masks, _indexing, _groups, _mask_class, _register])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert (failed, attempted > 0) == (0, True)


def snippets(page, on_gpu=False):
    """Without a GPU, they get NumPy for CuPy, and those that need CUDA are left out."""
    found = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)
    on_cpu = [own.replace("import cupy", "import numpy") for own in found if ".cuda." not in own]
    return found if on_gpu else on_cpu


@pytest.mark.parametrize(
    "page", ["README.md", *(f"docs/{name}.md" for name in ("api", "guide", "interop", "jit"))]
)
def test_documented_example(page):
    assert snippets(page)
    for example in snippets(page, has_gpu() and installed("cupy")):
        assert "assert " in example
        python("-c", example)


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md", "docs/jit.md"])
def test_the_examples_of_jit_can_be_traced(page, monkeypatch, caplog):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    caplog.set_level("DEBUG", "maskops")
    examples = [example for example in snippets(page) if "@maskops.jit" in example]
    for example in examples:
        exec(example, {})
    traced = {message.partition(",")[0] for message in caplog.messages if "jit of" in message}
    assert len(traced) == "".join(examples).count("@maskops.jit") > 0


def test_the_links_between_pages_hold():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "benchmarks/results/README.md"]
    for page in pages:
        prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / (file or page.name)
            assert target.exists(), (page, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", own).replace(" ", "-") for own in headings]


def test_public_docstrings_give_numpy_the_wait_and_an_example():
    selection, mask = type(maskops.at(None)[0]), maskops.Mask
    documented = [getattr(maskops, name) for name in maskops.functional.__all__]
    documented += [getattr(selection, name) for name in vars(selection) if name[0] != "_"]
    documented += [
        maskops.at(None).along,
        mask.from_bits,
        mask.count,
        mask.ranks,
        mask.offsets,
        mask.__invert__,
    ]
    for item in documented:
        assert all(part in item.__doc__ for part in ("NumPy: `", "wait", ">>>")), item


def test_report_checks_each_path():
    printed = python("-m", "maskops")
    assert f"numpy {np.__version__}" in printed
    assert "numpy on cpu: ok" in printed
    assert ("triton on the interpreter: ok" in printed) == installed("triton")
    assert ("cupy on cuda:0: ok" in printed) == (has_gpu() and installed("cupy"))


def test_report_fails_on_a_wrong_result(monkeypatch, capsys):
    monkeypatch.setattr(report, "_paths", lambda _: [("cpu", np.asarray)])
    monkeypatch.setattr(maskops, "masked_fill", lambda x, *_: x)
    assert report.main() == 1
    assert "FAILED, RuntimeError: masked_fill differs" in capsys.readouterr().out


def test_report_goes_on_past_a_broken_framework(monkeypatch, capsys):
    monkeypatch.setattr(
        report, "_paths", lambda module: [("cpu", np.asarray)] if module is not np else 1 / 0
    )
    assert report.main() == 1
    assert re.search(r"numpy: FAILED, ZeroDivisionError.*: ok", capsys.readouterr().out, re.S)


def test_log_names_the_path_and_the_kernels(path, caplog):
    arguments = np.arange(3), np.array([True, False, True])
    run(path, maskops.masked_select, *arguments)
    with caplog.at_level("DEBUG", "maskops"):
        run(path, maskops.masked_select, *arguments)
    (message,) = caplog.messages
    assert message.startswith("masked_select, ")
    assert message.endswith("kernels: pack, select" if path.on_gpu or path.interpreted else "NumPy")


def test_demo(tmp_path):
    printed = python("-m", "examples.demo", tmp_path / "demo.png")
    assert ("CuPy arrays" in printed) == (has_gpu() and installed("cupy"))
    assert "match NumPy's" in printed
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


def test_the_suite_runs_without_triton():
    arguments = ["-q", "-k", "test_distributions and numpy", "-p", "no:cacheprovider"]
    printed = python("-c", without("triton") + f"import pytest; sys.exit(pytest.main({arguments}))")
    assert re.search(r"\d+ passed", printed)
