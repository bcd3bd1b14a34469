"""Every tuned number, with its evidence.

Evidence names a case, and then each choice with its time in microseconds: of whole calls, on an
H100 80GB with Triton 3.6. The times compare those choices, and are not current figures. A pair such
as (4, 8) is a TileConfig. A number without a time is reasoned, not measured.
"""

from dataclasses import dataclass

from maskops._core.view import CPU, Device
from maskops._cuda import driver


@dataclass(frozen=True)
class TileConfig:
    """How many threads a program has, and how much each of them takes."""

    warps: int
    per_thread: int  # items, or vectors where accesses are vectorised

    @property
    def threads(self) -> int:
        return 32 * self.warps

    @property
    def items(self) -> int:
        return self.threads * self.per_thread


# Sizes that come from the device

H100 = driver.Hardware(l2_bytes=50 * 2**20, multiprocessors=132)
LINE_BYTES = 128  # of the caches


def hardware(device: Device) -> driver.Hardware:
    """Describe the GPU to plan for. The interpreter plans as for an H100."""
    return H100 if device == CPU else driver.hardware(device.ordinal)


def cached_bytes(device: Device) -> int:
    """Give the size of a table that stays in the L2, while other data stream through that."""
    # Add of 60M f32 in cache blocks: 24 MiB 4090, 30 MiB 3633, none 4323.
    return hardware(device).l2_bytes * 3 // 5


def prefetched_bytes(device: Device) -> int:
    """Give how much of x to read into the L2, while the host allocates a selection."""
    # Select of 64M f32 at 0.5: none 184, 8 MiB 181, 16 MiB 178. At 0.01: 10 MiB 55, 16 MiB 57.
    return hardware(device).l2_bytes // 5


def resident_programs(device: Device) -> int:
    """Give how many programs of `LOOPING_TILE` run at once, even with 64 registers to a thread."""
    return 4 * hardware(device).multiprocessors


# Tiles

# Offsets are 32-bit below this. The margin is for the lanes of a last tile that overhang.
NARROW_LIMIT = 2**31 - 2**20
SCALAR_TILE = TileConfig(4, 8)
# Fill of f32 rows of 32001: (8, 4) 95, (4, 8) 105.
ROW_TILE = TileConfig(8, 4)
# Select of f16 rows of 4096: (4, 1) 156, (4, 2) 150, (4, 4) 150.
VECTOR_TILE = TileConfig(4, 2)
# Select of 64M f32: (2, 16) 183, (4, 8) 183, (4, 16) 191. In rows of 3: (2, 16) 240, (4, 8) 243.
SELECT_TILE = TileConfig(2, 16)
# Scatter into 64M unaligned f32: (4, 4) 280, (4, 8) 289, (4, 16) 351.
# Add of 16M f32 into 1M: (4, 4) 241, (4, 2) 248, (8, 2) 241.
INDEX_TILE = TileConfig(4, 4)
# A gather along an axis reads within a row, which one large tile finds in its L1.
# Permuted f32 rows of 4096: (32, 4) 182, (8, 8) 195, (4, 4) 234.
ALONG_TILE = TileConfig(32, 4)
# So does a gather of at least an eighth of this many columns, or more.
# All 4096 columns of f32: (8, 8) 110, (32, 4) 124, the usual tiles 248.
COLUMN_TILE, FEWEST_COLUMNS = TileConfig(8, 8), 256
# Select of transposed f32 8192 x 8192: (4, 16) 203, (4, 8) 207, (4, 32) 275; 16 rows 210.
TRANSPOSED_TILE, TRANSPOSED_ROWS = TileConfig(4, 16), 32
# A transposing tile's side, for an axis up to this long. Get of 17 columns: side 16 38, side 32 50.
TRANSPOSED_SHORT_SIDES = ((2, 2), (4, 4), (8, 8), (16, 48))
# A gather transposes from this many columns on. Get of 33 columns of a transposed x: plain tiles
# 145, transposing 302. Of 4096 columns: plain 229, transposing 132.
TRANSPOSED_READS = 64
# Rows this narrow get a tile of their own, which spares a division for each item.
# Select of f32 points, 32M x 3: own tile 241, flat tile 257.
NARROW_COLUMNS = 4
FLAT_PER_THREAD = 8  # The same select in flat tiles: 4 272, 8 255, 16 286.
# For kernels in which a few programs take many tiles each.
# Put of 52M sorted indices: (8, 4) 759, (8, 8) 860.
LOOPING_TILE = TileConfig(8, 4)

# Masks

# By item size, for 64 to 128 bytes a thread. Select of 64M f32: 4 warps 192, 8 192, 16 193.
PACK_WARPS = {1: 8, 2: 8, 4: 16, 8: 32, 16: 32}
# A shorter mask is packed before the host could launch a scan, so the pack scans it too.
# Scatter into 16K f32: one launch 26, two 31.
LONG_MASK = 2**24
SCAN = TileConfig(16, 8)  # Select of 64M f32: (16, 8) 190, (32, 4) 192.
# How far the prefetch looks for hits. Select of 64M f32 at 0.01: 128 MiB 70, 16 MiB 75.
PREFETCH_REACH = 128 * 2**20
HITS = TileConfig(8, 4)  # Nonzero of 128M at 0.1: (8, 4) 118, (16, 4) 124, (16, 2) 126.
SPARSE_HITS = TileConfig(16, 2)  # Select of 64M f32 at 0.01: (16, 2) 61, (8, 4) 64, (32, 1) 72.
COORDINATE_ROWS = TileConfig(16, 4)  # Nonzero of six axes: (16, 4) 172, (8, 4) 187, (16, 2) 190.
# With more items than this for each hit, select gives each lane a hit.
# 64M f32 at 0.01: by hit 56, by tile 85. At 0.5: by hit 252, by tile 192.
SPARSE_RATIO = 8
# Longer rows that start aligned could move in vectors, so x must also have this many bytes for each
# selected item. 512 MiB of int8 rows: by tile 97; by hit 85 at 0.03, and 131 at 0.06.
SPARSE_ROW, SPARSE_BYTES = 64, 32
# Items this narrow move in words, unless there are this many for each hit.
# Select of half of 128M f16: in words 207, by tile 243. Of 256M int8: 288, 380.
NARROW_ITEM_BYTES, NARROW_SPARSE_RATIO = 2, 16
# Select of int8 in runs: (4, 4) 107, (4, 2) 111. With these registers, an SM holds 12 programs.
NARROW_SELECT, NARROW_SELECT_REGISTERS = TileConfig(4, 4), 40
# Batches of up to 16 << level items are compacted in one pass, by a warp or less.
# Neighbour lists: (4, 2) 105, (4, 8) 107, (8, 2) 108; by way of a rank table 152.
WARP_BATCH_LEVELS, BATCHES = (2, 5, 6), TileConfig(4, 2)
# So are longer ones of a small mask, where launches cost more than building each table repeatedly.
SHARED_BATCH_LEVEL, SHARED_BATCH_ITEMS, SHARED_BATCH = 10, 2**21, TileConfig(16, 4)
# A tree's leaves share a launch if each moves this many words at most.
# Get of 10,000 rows of 8 f32 columns: together 58, apart 79.
SMALL_LEAF_WORDS = 2**22
LEAVES_PER_LAUNCH = 8  # Each is code to compile.

# Bounds checks

# Work that the GPU should have left when the host learns of a check: a call's host time or more.
# Add of 16M f32 into 1M: 2**21 236, 2**22 246. Into 256, with replicas: 2**21 202, 2**22 186.
UNWAITED_ITEMS = 2**21
# A pass over all indices is negligible beside work of this many items for each.
CHECK_AHEAD_RATIO = 8

# Updates in one launch

# Put into 64K, on the GPU alone: (8, 16) 3.6, (8, 8) 4.2, (16, 16) 4.6, (32, 8) 6.2.
ONE_LAUNCH = TileConfig(8, 16)
# Each program reads them all. With a fused key, it can afford one tile of them.
ONE_LAUNCH_UPDATES = 2**15
# Tiles of x times tiles of updates. Put with 1024: one launch 17, three 28. With 4096: 52, 27.
ONE_LAUNCH_VISITS = 1024
ONE_LAUNCH_WORDS = 2**20  # of a sum's result, or of a set's scratch
ONE_LAUNCH_ATOMICS = 2**13  # If all hit one target, they take about as long as the host.
ONE_LAUNCH_SHARES = 8  # at least, since one program issues its atomics slowly

# Tables of targets

# A set writes each item once, where x is this large and has at most so many items for each that is
# set; the second ratio is for a slow merge. Index_fill of 2048 of 8192 columns: in one pass 190, a
# copy and then writes 934. A fiftieth of unaligned int8 rows: one pass 77, two 38.
ONE_PASS_BYTES, ONE_PASS_RATIO, SLOW_ONE_PASS_RATIO = 2**24, 64, 8
# Beside rows this wide, a word for each target costs little.
WIDE_ROW_BYTES = 64
# A table is dense if it has at most this many slots for each update. Put of a sixteenth of 4M f32,
# on the GPU alone: dense 25, ranked 33. Of 16M, whose dense table outgrows the L2: 134, 102.
SLOTS_PER_UPDATE = 2
SMALL_TABLE_ITEMS = 2**20  # An accumulator this small is dense anyway.
# With more targets for each update, a table is hashed.
# Put of 512 into each of 256 rows of 151936: hashed 126, ranked 211, dense 434.
SPARSE_TARGETS_PER_UPDATE = 16
# More updates need this many times the targets. Put of a fiftieth of 21M: hashed 197, ranked 165.
FEW_HASHES, MANY_HASHES_COST = 2**16, 4
# A hash table has at least two buckets for each update. A small one has this many, up to a limit.
ROOMY_BUCKETS_PER_UPDATE, ROOMY_BUCKETS = 16, 2**17
HASHING = TileConfig(4, 1)  # A tile takes as many rounds as its longest probe.
# A merge would fetch a sector for each value of a row whose values lie this far apart.
# Set of 64 bf16 rows from transposed values: hashed 168, merged 599.
SPREAD_BYTES = 32
# Rows whose items lie apart in x get a row-major accumulator, if x is this large and has at most so
# many items for each that is updated. Add of a quarter of transposed f32 2.7M x 17: into x 868,
# row-major 354. Of a fiftieth of 1M x 33: into x 134, row-major 241.
ROW_MAJOR_BYTES, ITEMS_PER_ROW_MAJOR_UPDATE = 2**22, 10
# So do rows that lie in runs this short, where a dense table pays anyway.
# Add of as many rows as x has, in runs of 2: into x 1120, row-major 334. Of a quarter: 347, 661.
ROW_MAJOR_RUN = 3

# The L2

# Each cache block reads all indices again, which in the end costs more than the misses.
# Put of 40M f32 into 640M, in 11 blocks: 7099; in none 9148.
MOST_BLOCKS = 32
# A sum has cache blocks only up to this many, and if each sector gets an update.
# Max of 19M f16 into as many: in blocks 609, in none 1085. Add of 60M f32, in 8 blocks: 3633, 4323.
MOST_ACCUMULATOR_BLOCKS = 8
# A key along an earlier axis finishes this many columns at a time. Get along axis 0 of f32
# 40001 x 1001: in bands 498, without 1305. Of 200001 x 128: 16 columns 337, 32 344, 64 582.
BAND_COLUMNS = 32
FEW_BAND_ROWS = 4  # in a wider tile. Get of 2 x 16M: wider 174, the usual 772.
BAND_TILE = TileConfig(8, 4)  # Get of i64 in bands: (8, 4) 462, (8, 8) 588.
# A band's hot targets share few lines, so a tile must merge many rows.
# Add by Zipf indices: (32, 4) 1450, (16, 4) 1925, (32, 8) 1092. Into 2 rows: 376, 385, 570.
ATOMIC_BAND_TILE = TileConfig(32, 4)
# Gathered rows are reduced a cache line of each at a time, if each is read this often, and their
# lines fill the L2 at most this many times. Sum over 16 edges for each f32 node of 100K x 256: in
# bands 279, without 471. Of 1M x 64: 1446, 1489.
BANDED_READS, BANDED_CACHES = 4, 4

# Private accumulators

PRIVATE_BYTES = 44 * 2**10  # of a program's 48 KiB. The rest is for Triton's own use.
PRIVATE_ROW = 8  # items at most. Wider rows seldom conflict within a warp, and have vector atomics.
# By the bytes of an update's values in all leaves, at most. They also serve leaves that share a
# pass of atomics. Mean of three f32 columns of 16M into 1000: as here 143; two programs to an SM,
# with 64 registers, 161; those with twice the tile 152.
LEAF_TILES = ((8, TileConfig(16, 4)), (24, TileConfig(16, 2)), (64, TileConfig(16, 1)))
PRIVATE_PROGRAMS_PER_SM, PRIVATE_REGISTERS, MOST_PRIVATE_PROGRAMS = 3, 40, 512
# A tile of partials has the fewest of these rows that hold all programs' totals, or all replicas.
PARTIAL_MERGE, PARTIAL_ROWS = TileConfig(8, 16), (8, 64, 512, 1024)

# Atomics

# Add of 16M f32 by Zipf indices: (16, 4) 201, (8, 8) 206, (4, 4) 235.
ATOMICS = TileConfig(16, 4)
VECTOR_ATOMICS = TileConfig(8, 4)  # The same of rows: (8, 4) 419, (4, 4) 492, (8, 8) 886.
ATOMIC_COLUMNS = (4, 32)  # in a tile of narrow rows, and of others
# A few long rows would leave such tiles nearly empty. Add of 4 int8 rows: flat 32, in rows 85.
LONG_ROW, FEW_LONG_ROWS = 2**14, 32
# A tile takes as many rounds as its unluckiest product, but a large one merges more conflicts.
# Multiply of 4M int32 by Zipf indices: (2, 1) 384, (4, 2) 244. By uniform ones: 151, 155.
PRODUCTS = TileConfig(4, 2)
# Integer products into fewer targets would meet often, and are sorted, unless each column gets this
# few. Multiply of 5.5M int32 into 22M: atomics 175, sorted 605.
PRODUCT_TARGETS, PRODUCTS_PER_COLUMN = 2**16, 4
# A small accumulator has replicas from this many updated items on; fewer would not pay for two more
# launches. Add of 16M f32 into 256, if not private: none 698, replicas 128.
REPLICATED_ITEMS = 2**19
FEWEST_REPLICAS, MOST_REPLICAS = 4, 1024  # The same add: 256 replicas 284, 1024 replicas 254.
REPLICA_WORDS = 2**19  # All replicas stay in the smallest L2.
UPDATES_PER_REPLICA_WORD = 16  # so that clearing and merging them costs little
# Fixed point takes 12 bytes for each item of x, which must be this few, or pay as a dense table.
# Deterministic add of 16M f32 into 1M: fixed point 574, sorted 1167.
SMALL_FIXED_POINT_ITEMS = 2**18

# Sorting

# Wide rows are sorted from this many items on, as that takes the host about 90. The second is for
# f32 sums, whose atomics come in vectors. Add of 36M f32: atomics 83, sorted 113. Of 56M: 505, 330.
# Of 15M bf16 into a large x, which atomics must widen: 104, 111. Of 27M: 191, 108.
SORTED_ITEMS = (24 * 2**20, 48 * 2**20)
SORTED_ROW = 32  # at least. Add of 34M f32 in rows of 16: atomics 96, sorted 168.
# With aligned rows, a segment for each target pays up to this many targets for each update.
# Max of a quarter of unaligned rows of 33: atomics 551, sorted 736.
VECTOR_TARGETS_PER_UPDATE = 4
# Rows that lie across x's need so many updates for each target, to pay for two transposing copies.
# Add with one for each: atomics 1103, sorted 1622. With four: atomics 557, sorted 410.
UPDATES_PER_TRANSPOSED_TARGET = 2
# Beside indices, ids use atomics if rows are this narrow, or all entries this small. Mean of f32
# 5M x 4: atomics 268, sorted 327. Of 5M x 8: 376, 290. Of 500K x 64: 88, 110. Of 1M x 64: 167, 115.
PICKED_ROW_BYTES, PICKED_BYTES = 16, 2**27
# Group_by of 32M into 1M: (8, 16) 1929, (8, 8) 2070, (4, 16) 2140, (16, 8) 2149.
SORT = TileConfig(8, 16)
# Two programs then fit an SM. The same group_by: 128 registers 1762, 80 2069, no limit 1938.
SORT_REGISTERS = 128
# On the GPU alone, one launch sorts 8K ids in 9 and 32K in 29. Three launches take 11.
ONE_LAUNCH_SORT = 2**14
DIGIT_SCAN = TileConfig(8, 4)
SEARCH = TileConfig(4, 2)

# Indices and weights are put in the sorted order first, if a row has this many items for each of
# its weights. Sum over 2.3M edges of f32 rows of 128, on the GPU alone: first 290, in place 505.
ITEMS_PER_SORTED_WEIGHT = 8
# Distinct keys go by a rank table, which takes a quarter of a byte for each possible key, if those
# are this few, or at most so many for each that is given.
SMALL_KEY_RANGE, RANGE_PER_KEY = 2**26, 32

# Segments and repeats

TOTALS = TileConfig(4, 4)  # Repeat of 16M: (4, 4) 372, (8, 4) 376, (4, 8) 382.
TOTAL_PARTS = 2048  # at most. Each program adds up the parts before its own.
REPEAT = TileConfig(4, 16)  # The same repeat: (4, 16) 365, (4, 8) 372, (8, 8) 379.
OWNER_SHIFT = 6  # Repeated rows are searched from the owner of every 2**this-th.
# Lanes run along the entries of rows narrower than this, and else along the row.
NARROW_SEGMENT_ROW = 8
# How many lanes share a segment of narrow rows, from each mean length on.
SEGMENT_LANES = ((48, 32), (2, 4), (0, 1))
SEGMENT_BLOCK_BITS = (9, 7)  # at least; for narrow rows, and for others
PARTIAL_WORDS = 2**22  # Blocks grow to keep the partial totals within this.
# Sum of 16M f32 in short segments: (4, 4) 208, (4, 2) 240, (8, 2) 258.
SEGMENTS = TileConfig(4, 4)
SEGMENT_UNROLL = 4  # The same sum: 4 200, 8 210. Later levels of vectors take twice this.
# Count, sum and max of 32M f32 in segments of 8, on an H200: (4, 2) 253, (4, 4) 287.
# Three sums of 16M in segments of 16: 76, 81. In segments of 2: 236, 209.
SEGMENTS_OF_LEAVES = TileConfig(4, 2)
LEAVES_PER_FOLD = 4  # More would not fit a thread's registers.
# An SM holds too few programs of one warp, but a tile lasts as long as its longest segment.
# Sum over uniform edges, on an H200: (2, 1) 442, (1, 1) 488. Over Zipf edges: 622, 586.
VECTOR_SEGMENTS = TileConfig(2, 1)
VECTOR_PARTIALS = TileConfig(4, 2)  # for the later levels, which have few segments to work on
# Told no limit, the assembler saves registers by issuing these loads one at a time.
# The second level of Zipf edges, on an H200 and the GPU alone: 255 registers 23, no limit 89.
VECTOR_SEGMENT_REGISTERS = 255


# Expressions. In these, `per_thread` counts the bytes that a thread loads.

STORE = TileConfig(4, 64)
TOTAL = TileConfig(8, 128)
PREDICATE = TileConfig(16, 128)
# A thread's items times an expression's steps, and those items, at most. They bound compile time.
UNROLLED_STEPS, MOST_UNROLLED = 256, 16
TILE_SIDES = (2, 4, 32, 256)  # for totals over a short axis, or beside short ones
