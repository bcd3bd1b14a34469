import os
from itertools import chain

import pytest
from hypothesis import HealthCheck, settings

from maskops._dispatch import staging
from maskops._plan import tuning
from tests import guards
from tests.caches import clear_programs
from tests.paths import ALL_PATHS, installed, name_of

# Kernels that are imported under this cannot compile, so they load before any test sets it.
os.environ.pop("TRITON_INTERPRET", None)
if installed("triton"):
    import maskops._cuda.launcher
    import maskops._plan.lowerings  # noqa: F401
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
    if "torch" in request.param.name:
        pytest.importorskip("torch")  # before its allocations are watched
    if request.config.getoption("sanitized"):
        pytest.importorskip("cupy").cuda.set_allocator(None)
        monkeypatch.setattr("maskops._program.emit.SHARES_SCRATCH", False)
    else:
        guards.watch_allocations(monkeypatch, guards.poison)
    if request.param.interpreted:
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
    """Change tuned numbers, such as a tile's size, so that small inputs fill many tiles.

    Each change forgets the cached programs, even an empty one, and so does the end of the test.
    """

    def move(**numbers):
        for name, value in numbers.items():
            monkeypatch.setattr(tuning, name, value)
        clear_programs()

    yield move
    clear_programs()


@pytest.fixture
def force(monkeypatch, tune):
    """Overrule the chooser, so that small updates take the strategies meant for large ones.

    `force("winners, ranked", "sorted")` gives each update the first of those that is right for it.
    Failing that, it gets its usual one, or the next if that is "one launch". The call returns a
    list that collects the names of the strategies taken.
    """

    def overrule(*wanted, replicas=None):
        taken = []
        if not installed("triton"):
            return taken
        from maskops._plan import strategy, update

        def choose(task):
            options = [*strategy.options(task)]
            named = {name_of(option): option for option, _ in options}
            usual = (option for option, pays in options if pays and option.method != "one launch")
            chosen = next(chain((named[name] for name in wanted if name in named), usual))
            taken.append(name_of(chosen))
            return chosen._replace(replicas=replicas) if replicas else chosen

        monkeypatch.setattr(update, "choose", choose)
        tune()
        return taken

    return overrule
