"""`Mask`, from arrays and from bits."""

import numpy as np
import pytest

import maskops
from maskops import Mask
from tests import index_reference, reference
from tests.caches import clear_programs
from tests.checks import assert_same_bits, run
from tests.data import CHUNK, LAYOUTS, random_bits, random_mask
from tests.paths import KERNEL_PATHS, on


def describe(mask):
    return mask.count, mask.ranks(), (~mask).ranks(fill_value=7), mask.offsets(dtype=np.int32)


def description(flags):
    def ranks(flags, fill_value):
        result = np.full(flags.shape, fill_value)
        result[flags] = np.arange(flags.sum())
        return result

    rows = [0, *np.ravel(flags.sum(-1))]
    return np.asarray(flags.sum()), ranks(flags, -1), ranks(~flags, 7), np.cumsum(rows, dtype="i4")


@pytest.mark.parametrize("layout", ["row-major", "column-major"])
@pytest.mark.parametrize("shape", [(1,), (37,), (CHUNK,), (3, 5, 1200), (0, 4), (4, 0)])
def test_count_ranks_offsets_and_complement(path, shape, layout):
    flags = LAYOUTS[layout](random_mask(shape))
    assert_same_bits(run(path, lambda m: describe(Mask(m)), flags), description(flags))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((3, 4, 32), None),
        ((32,), None),
        ((4, 1), None),
        ((3, 1, 32), None),
        ((3, 4), 0),
        ((), None),
    ],
)
def test_accepted_wherever_a_mask_is(path, shape, axis):
    x, flags = random_bits((3, 4, 32)), random_mask(shape, 0.7)
    for name, rest in [
        ("masked_select", ()),
        ("masked_fill", (1,)),
        ("masked_scatter", (x.reshape(12, 32),)),
    ]:
        got = run(
            path,
            lambda x, m, *r, f=name: getattr(maskops, f)(x, Mask(m), *r, axis=axis),
            x,
            flags,
            *rest,
        )
        assert_same_bits(got, getattr(reference, name)(x, flags, *rest, axis=axis))
    assert_same_bits(run(path, lambda m: maskops.nonzero(Mask(m)), flags), reference.nonzero(flags))


def test_as_a_key_and_as_where(path):
    x, flags, index = random_bits((5, 7), "int32"), random_mask((5, 7)), np.array([4, 0, 4, 1, 0])

    def function(x, flags, index):
        by_mask, by_index = maskops.at(x)[Mask(flags)], maskops.at(x)[index]
        return by_mask.get(), by_mask.add(3), by_index.set(x, where=Mask(flags))

    expected = (
        x[flags],
        x + 3 * flags.astype("i4"),
        index_reference.update("set", x, index, x, where=flags),
    )
    assert_same_bits(run(path, function, x, flags, index), expected)


def test_later_changes_do_not_reach_it():
    flags, words = np.array([True, False]), np.array([1], np.uint8)
    masks = Mask(flags), Mask.from_bits(words, 2)
    flags[:], words[:] = True, 255
    assert [mask.count for mask in masks] == [1, 1]


@on(KERNEL_PATHS)
def test_scanned_once(path, monkeypatch):
    x = path.array(random_bits((6, 5)))
    mask = Mask(path.array(random_mask(6)))
    clear_programs()
    monkeypatch.setattr(
        "maskops._plan.masks.ranks.build_table", lambda *_: pytest.fail("scanned again")
    )
    rows = maskops.masked_select(x, mask, axis=0)
    assert maskops.masked_scatter(0, mask, rows, axis=0).shape == (6, 5)
    assert len(rows) == int(mask.count)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "uint64"])
@pytest.mark.parametrize("layout", ["row-major", "cropped", "column-major"])
@pytest.mark.parametrize(
    ("rows", "length", "offset"),
    [
        ((), 20000, 0),
        ((), 40000, 8),
        ((3,), 12800, 0),
        ((), 9, 71),
        ((3,), 64, 5),
        ((2, 3), 77, 0),
        ((2,), 0, 0),
    ],
)
def test_from_bits(path, rows, length, offset, layout, dtype):
    width = 8 * np.dtype(dtype).itemsize
    words = LAYOUTS[layout](random_bits((*rows, -(-(length + offset) // width)), dtype))
    bit = np.arange(offset, offset + length)
    flags = (words[..., bit // width] >> (bit % width).astype(dtype)) & 1 != 0
    got = run(path, lambda words: describe(Mask.from_bits(words, length, offset=offset)), words)
    assert_same_bits(got, description(flags))


@pytest.mark.parametrize("start", [0, 3, 64, 101])
def test_arrow_validity_bitmap(path, start):
    pyarrow = pytest.importorskip("pyarrow")
    column = pyarrow.array(np.arange(300), mask=random_mask(300, 0.3)).slice(start, 170)
    bitmap, data = (
        np.frombuffer(b, d) for b, d in zip(column.buffers(), ["u1", "i8"], strict=True)
    )

    def drop_null(data, bitmap):
        return maskops.masked_select(
            data, Mask.from_bits(bitmap, len(column), offset=column.offset)
        )

    assert (
        run(path, drop_null, data[start : start + 170], bitmap).tolist()
        == column.drop_null().to_pylist()
    )


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (
            lambda w: Mask.from_bits(w, 60, offset=5),
            ValueError,
            "64 bits; offset 5 and length 60 need 65",
        ),
        (lambda w: Mask.from_bits(w, -1), ValueError, "length must not be negative"),
        (lambda w: Mask.from_bits(w > 0, 1), TypeError, "words has dtype bool"),
        (lambda w: Mask(w * 0.5), TypeError, "Mask: mask has dtype float"),
        (
            lambda w: Mask(w).offsets(dtype=float),
            TypeError,
            "must be an integer dtype, got float64",
        ),
        (
            lambda w: maskops.masked_select(w, Mask.from_bits(w, 3)),
            ValueError,
            r"mask of shape \(3,\)",
        ),
    ],
)
def test_refused(path, function, error, message):
    with pytest.raises(error, match=message):
        run(path, function, np.zeros(2, "i4"))


def test_mask_from_a_list_and_a_dtype_from_a_code():
    assert_same_bits(Mask([[1, 0], [1, 1]]).offsets(dtype="i4"), np.array([0, 1, 3], "i4"))
