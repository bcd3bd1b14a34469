"""`Mask`, from arrays and from bits."""

from operator import and_, or_, xor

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
    return (
        np.asarray(flags.sum()),
        ranks(flags, -(2**31)),
        ranks(~flags, 7),
        np.cumsum(rows, dtype="i4"),
    )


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
    monkeypatch.setattr("maskops._plan.ranks.build_table", lambda *_: pytest.fail("scanned again"))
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


@pytest.mark.parametrize("operator", [and_, or_, xor])
@pytest.mark.parametrize("shape", [(), (0,), (3, 7), (2 * CHUNK + 5,)])
def test_algebra(path, operator, shape):
    left, right = random_mask(shape), random_mask(shape, 0.3, 1)
    got = run(path, lambda a, b: operator(Mask(a), ~Mask(b)).ranks(dtype=np.int32), left, right)
    hits = operator(left, ~right)
    assert_same_bits(got, np.where(hits, hits.cumsum().reshape(shape) - 1, -(2**31)).astype("i4"))


def test_algebra_needs_two_masks_of_one_shape(path):
    flags = path.array(np.ones(3, bool))
    with pytest.raises(TypeError, match=r"__and__: the other operand must be a Mask.* Mask\(\)"):
        Mask(flags) & flags
    with pytest.raises(ValueError, match=r"__or__: the Masks have shapes \(3,\) and \(1, 3\)"):
        Mask(flags) | Mask(flags[None])


@pytest.mark.parametrize("layout", ["row-major", "column-major", "cropped"])
@pytest.mark.parametrize(("length", "offset"), [(128, 0), (77, 11)])
def test_bits_in_place(path, layout, length, offset):
    words, x = random_bits((5, 4), "int32"), random_bits((5, length))
    flags = np.unpackbits(words.view("u1"), -1, bitorder="little")[:, offset:][:, :length]

    def calls(x, mask):
        return (
            maskops.masked_fill(x, mask, 1),
            maskops.masked_select(x, mask),
            maskops.at(x)[:].get(where=mask),
            maskops.at(x)[mask].add(1),
            (~Mask(mask)).offsets(),
        )

    def in_place(x, words):
        return calls(x, Mask.from_bits(words, length, offset=offset, copy=False))

    expected = run(path, calls, x, flags.astype(bool))
    assert_same_bits(run(path, in_place, x, LAYOUTS[layout](words)), expected)
    with pytest.raises(ValueError, match=r"from_bits: words has 4 int32 .* need 129"):
        Mask.from_bits(path.array(words), 129, copy=False)


@on(KERNEL_PATHS)
def test_bits_in_place_need_no_pass(path, caplog):
    x, words = path.array(np.zeros(9)), path.array(np.array([5]))
    with caplog.at_level("DEBUG", "maskops"):
        maskops.masked_fill(x, Mask.from_bits(words, 9, copy=False), 1)
    assert [message.rpartition(": ")[2] for message in caplog.messages] == ["none", "fill"]


def test_dtype_of_positions(path):
    huge = np.broadcast_to(np.zeros(1, bool), 2**31)
    with pytest.raises(ValueError, match="positions up to 2147483648 do not fit dtype int32"):
        maskops.nonzero(path.array(huge), dtype="int32")
    with pytest.raises(TypeError, match="dtype must be int32 or int64, got float32"):
        Mask(path.array(huge[:2])).ranks(dtype=np.float32)
    got = run(path, maskops.nonzero, np.eye(2), dtype=np.int32, as_tuple=True)
    assert_same_bits(got, (np.arange(2, dtype="i4"),) * 2)
