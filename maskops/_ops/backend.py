"""What an operation may ask of a back end. `_plan` answers with kernels, `_numpy` with NumPy."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from maskops._core.access import Access, plan_access
from maskops._core.dtypes import DType
from maskops._core.group_plan import Grouping, Reduction, Repetition, Segments
from maskops._core.index_plan import Bounds, plan_index
from maskops._core.mask_plan import FillPlan, MaskPlan
from maskops._core.shapes import Shape, is_contiguous
from maskops._core.view import View
from maskops._ops.operation import Input

UpdateKind = Literal["set", "add", "subtract", "multiply", "min", "max"]


class ScannedMask(NamedTuple):
    mask: View  # row-major, in the form that the back end reads best
    wait: Callable[[], int]  # for the count; only after a scan with `counted`, and only once


class Totals(NamedTuple):
    starts: View  # of each count's run, and then the end of the last; in the back end's own form
    wait: Callable[[], int]  # as `ScannedMask`'s, for the total; -1 if a count is negative


class Selection(NamedTuple):
    plan: MaskPlan
    padding: View | None  # None if `out` is as long as the hits make it
    out: View


class Transfer(NamedTuple):
    """One leaf of an indexed read or update."""

    access: Access
    out: View


class Update(NamedTuple):
    kind: UpdateKind
    unique: bool  # the caller promises that no target repeats
    deterministic: bool


class Backend(Protocol):
    """Each `out` is a view from `empty` or `temporary`, which the method fills."""

    subject: Input
    abstract: bool = False  # a compiler wants the results' shapes, and its arrays have no data
    is_batched: bool = False  # each view stands for a batch of them, so a mask has no one count

    def compute(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A pure function of run-time values. A result that is no integer may be opaque."""
        return function(*arguments)

    def specialize(self, value: Any) -> Any:
        """Look at an opaque result of `compute`, which ties a program to its value."""
        return value

    def setting(self, read: Callable[[], Any]) -> Any:
        """A setting of the process, which a program reads at each call and is tied to."""
        return read()

    def will_wait(self, advice: str) -> None:
        """Say so before the first launch. `advice` tells the user how to do without the wait."""
        return

    def will_shape_by_count(self, advice: str) -> None:
        self.will_wait(advice)

    def place(self, view: View, name: str) -> View:
        """`view` itself if the back end can read it where it lies, else a copy that it can."""

    def convert(self, view: View, dtype: DType) -> View:
        """A placed view's items in another dtype, for use as values."""
        return view.converted(dtype)

    def check_fit(self, view: View, dtype: DType, name: str) -> None:
        """Raise if an item of a placed view does not fit `dtype`, as a Python scalar would."""

    def empty(self, shape: Shape, dtype: DType, order: Shape | None = None) -> View:
        """A dense result. `order` lists its axes from slowest to fastest."""

    def temporary(self, shape: Shape, dtype: DType) -> View:
        """A row-major array that lasts for this call."""

    def scan(self, mask: View, counted: bool, upcoming: View | None = None) -> ScannedMask:
        """Find the non-zero items. `upcoming` is the array to be read once the count is known."""

    def count(self, hits: ScannedMask, scale: int, out: View) -> None:
        """Split the mask evenly among out's items, and store each part's hits times `scale`."""

    def count_misfits(
        self, hits: ScannedMask, batches: int, least: int, most: int
    ) -> Callable[[], int]:
        """A function that waits, and says how many equal parts have fewer or more hits."""

    def select(self, hits: ScannedMask, leaves: Sequence[Selection]) -> None: ...

    def select_batches(self, leaves: Sequence[Selection], counts: View | None) -> None:
        """Into padded results of a given length. Without `batch_dims` all is one batch."""

    def scatter(self, hits: ScannedMask, plan: MaskPlan, source: View, out: View) -> None:
        """Hits beyond the end of `source` keep x's values."""

    def fill(self, plan: FillPlan, out: View) -> None: ...

    def nonzero(
        self, hits: ScannedMask, paddings: Sequence[View], outs: Sequence[View], batch_dims: int = 0
    ) -> None:
        """Coordinates within each batch: an array for each axis, or one of rows."""

    def pack(self, mask: View, invert: bool, out: View) -> None:
        """Write a rank table for each of out's rows. Only a packed mask can be inverted."""

    def combine(self, left: View, right: View, operator: str, out: View) -> None:
        """`pack` of "and", "or" or "xor" of two `Mask`s."""

    def bits(self, words: View, length: int, offset: int) -> View:
        """The mask that the bits along the last axis of `words` make."""

    def list_ranks(
        self, hits: ScannedMask, fill_value: View, out: View, batch_dims: int = 0
    ) -> None: ...

    def list_offsets(self, hits: ScannedMask, out: View) -> None:
        """Each of out's rows starts from zero."""

    def gather(self, leaves: Sequence[Transfer]) -> None: ...

    def update(self, leaves: Sequence[Transfer], how: Update) -> None: ...

    def check(self, access: Access) -> Callable[[], None]:
        """A function that waits, and raises if an index is out of range."""

    def group(self, grouping: Grouping) -> None: ...

    def reduce_by_ids(
        self, leaves: Sequence[tuple[Access, Reduction]], deterministic: bool
    ) -> None:
        """In order. Each access is an update of the identity, with its leaf's x as the values."""

    def prefers_picks(self, entries: int, row_bytes: int) -> bool:
        """Whether ids beside indices go to `reduce_by_ids` with a `Pick`, rather than be sorted."""
        return False

    def reduce_by_offsets(self, segments: Segments, leaves: Sequence[Reduction]) -> None:
        """In order. Bad offsets are safe, and an index that is out of range is left out."""

    def count_bad_offsets(self, offsets: View, entries: int) -> Callable[[], int]:
        """A function that waits, and says how many segments are reversed or out of range."""

    def total(self, counts: View, counted: bool) -> Totals:
        """Along the last axis. A negative count adds nothing."""

    def repeat(self, runs: View | int, leaves: Sequence[Repetition], count: View | None) -> None:
        """`runs` is the starts from `total`, or one count for all items. `count` gets their sum."""

    def adopt(self, out: View, flat: View) -> None:
        """`flat`, a 1-D view of the row-major result `out`, has been filled in its place."""
        return


def empty_like(backend: Backend, x: View) -> View:
    return backend.empty(x.shape, x.dtype, x.permutation)


def flattened(backend: Backend, x: View) -> View:
    if not backend.abstract and not is_contiguous(x.shape, x.item_strides):
        whole = plan_index(x, (), Bounds("drop", True))
        assert whole is not None
        unused = backend.place(View.of_bits(0, x.dtype), "x")
        x = backend.temporary(x.shape, x.dtype)
        backend.gather([Transfer(plan_access(whole, unused, None), x)])
    return x.with_axes((x.size,), (x.dtype.itemsize,))
