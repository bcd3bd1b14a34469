"""Kernels on disk: found again without compiling, and never stale."""

import os
import threading

import pytest

pytest.importorskip("triton")

from maskops._cuda import kernel_cache, triton_api
from maskops._cuda.kernel_cache import Request, fetch
from maskops._cuda.variant import Variant
from maskops._kernels import fill


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """The variants that a stand-in for the compiler has been given."""
    given = []

    def compile_variant(variant, architecture):
        given.append(variant)
        return triton_api.Binary("name", b"code\n%d" % len(given), 32, 0, {})

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(triton_api, "compile_variant", compile_variant)
    yield given
    kernel_cache._toolchain.cache_clear()


def request(warps=4, architecture=90, **changes):
    variant = Variant(fill.fill, ("i32", "constexpr"), (((1,), 1),), (), warps, None)
    return Request(variant._replace(**changes), architecture)


def test_a_new_process_neither_compiles_nor_hashes_triton(compiled, monkeypatch):
    kernel_cache._toolchain.cache_clear()
    first = fetch(request())
    kernel_cache._toolchain.cache_clear()
    monkeypatch.setattr(triton_api, "toolchain_hash", None)
    assert fetch(request()) == first == ("name", 32, 0, b"code\n1")


def test_all_that_decides_the_code_is_in_the_key(compiled, monkeypatch):
    others = [
        request(8),
        request(architecture=80),
        request(types=("i64", "constexpr")),
        request(constants=(((1,), True),)),
        request(multiples=(((0,), 16),)),
        request(registers=32),
    ]
    images = [fetch(one).image for one in (request(), *others)]
    monkeypatch.setenv("TRITON_DISABLE_LINE_INFO", "1")
    images.append(fetch(request()).image)
    monkeypatch.setattr(kernel_cache, "_SOURCES", "edited")
    images.append(fetch(request()).image)
    assert len(set(images)) == len(images)


def test_a_changed_triton_is_noticed_and_a_copied_one_is_not(compiled, monkeypatch, tmp_path):
    file = tmp_path / "libtriton.so"
    monkeypatch.setattr(triton_api, "installed_files", lambda: [file])
    monkeypatch.setattr(triton_api, "toolchain_hash", lambda _: file.read_text())

    def image_with(content, time):
        file.write_text(content)
        os.utime(file, (time, time))
        kernel_cache._toolchain.cache_clear()
        return fetch(request()).image

    assert image_with("old", 1) == image_with("old", 2) != image_with("new", 3)


def test_kernels_are_compiled_side_by_side(compiled, monkeypatch):
    all_started, compile_variant = threading.Barrier(2, timeout=20), triton_api.compile_variant
    monkeypatch.setattr(
        triton_api, "compile_variant", lambda *a: (all_started.wait(), compile_variant(*a))[1]
    )
    fetch(request(), [request(), request(8)])
    fetch(request(8))
    assert sorted(variant.warps for variant in compiled) == [4, 8]


def test_another_kernels_fault_waits_until_that_is_needed(compiled, monkeypatch):
    compile_variant = triton_api.compile_variant
    monkeypatch.setattr(
        triton_api, "compile_variant", lambda v, a: compile_variant(v, a // (8 - v.warps))
    )
    assert fetch(request(), [request(8)]).name == "name"
    with pytest.raises(ZeroDivisionError):
        fetch(request(8))
