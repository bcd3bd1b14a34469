import os

import pytest
from hypothesis import HealthCheck, settings

from maskops._dispatch import staging
from maskops._plan import tuning
from tests import guards
from tests.caches import clear_programs
from tests.paths import ALL_PATHS

# Triton must be imported without this, so that one process can both interpret and compile.
os.environ.pop("TRITON_INTERPRET", None)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="make the random tests' long run")
    parser.addoption(
        "--sanitized",
        action="store_true",
        help="give each CuPy array its own unwritten allocation, for compute-sanitizer",
    )


def pytest_collection_modifyitems(items):
    """Tests marked `sampled` look for a GPU's miscompiles, so the interpreter runs one in three."""
    slow = [i for i in items if i.get_closest_marker("sampled") and "interpreted" in i.name]
    left_out = set(slow) - set(slow[::3])
    items[:] = [item for item in items if item not in left_out]


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.getreports("passed")
    if calls := sum(dict(report.user_properties).get("random calls", 0) for report in reports):
        terminalreporter.write_line(f"{calls} random calls matched the references")


@pytest.fixture(params=ALL_PATHS)
def path(request, monkeypatch):
    if request.config.getoption("sanitized"):
        pytest.importorskip("cupy").cuda.set_allocator(None)
    else:
        guards.watch_allocations(monkeypatch, guards.poison)
    if request.param.interpreted:
        import maskops._cuda.launcher
        import maskops._plan.backend  # noqa: F401

        monkeypatch.setenv("TRITON_INTERPRET", "1")
        guards.confine_interpreter(monkeypatch)
    return request.param


@pytest.fixture
def always_reuse(monkeypatch):
    """Let compilers offer x's memory for every update, however small x is."""
    monkeypatch.setattr(staging, "_FEWEST_ITEMS", 0)
    monkeypatch.setattr(staging, "_REUSE_RATIO", 0)


@pytest.fixture
def tune(monkeypatch):
    """Move thresholds, so that small inputs take the paths meant for large ones.

    Each move forgets the cached programs, even with no thresholds, and so does the end of the test.
    """

    def move(**thresholds):
        for name, value in thresholds.items():
            monkeypatch.setattr(tuning, name, value)
        clear_programs()

    yield move
    clear_programs()
