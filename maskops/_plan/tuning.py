"""Every tuned number, with its evidence.

Times are in microseconds, on an H100 80GB with Triton 3.6, and for whole calls unless they say
otherwise. They compare the choices beside them and are not current figures. A pair such as (4, 8)
is a TileConfig. A number without a time is reasoned, not swept.
"""

from dataclasses import dataclass

from maskops._core.limits import REPORT_BITS


@dataclass(frozen=True)
class TileConfig:
    warps: int
    per_thread: int  # items for each thread, or vectors where accesses are vectorised

    @property
    def threads(self) -> int:
        return 32 * self.warps

    @property
    def items(self) -> int:
        return self.threads * self.per_thread


# Tiles

# Offsets are 32-bit below this. The margin is for the lanes of a last tile that overhang.
NARROW_LIMIT = 2**31 - 2**20
# Where 16 bytes do not fit, a vector is two items, and at least this long. Fill of f32 rows of 6:
# 263 with pairs, 330 without.
SHORT_VECTOR_BYTES = 4
# Vectors run through odd rows of items this narrow. With them and without, in rows of 1001: fill of
# f16 178, 196; scatter 203, 267. Scatter of f32 rows of 32001: 117, 114. Short vectors come first:
# fill of int8 rows of 300 takes 45 with those, and 62 with these.
THROUGH_ITEM_BYTES = 2
SCALAR_TILE = TileConfig(4, 8)
# Fill of f32 rows of 32001, and index_fill of columns of 8191: (8, 4) 95, 201; (4, 8) 105, 222.
ROW_TILE = TileConfig(8, 4)
# Select of rows: (4, 1) 156, (4, 2) 150, (4, 4) 150. Fill: 201, 202, 204.
VECTOR_TILE = TileConfig(4, 2)
# Select f32, f16 and i64: (2, 16) 183, 252, 168; (4, 8) 183, 252, 165; (4, 16) 191, 268, 168.
# The first is quicker on narrow rows: 240 against 243.
SELECT_TILE = TileConfig(2, 16)
# Scatter f32 without vectors: (4, 4) 280, (4, 8) 289, (4, 16) 351. With vectors 269.
SCATTER_TILE = TileConfig(4, 4)
# Accumulate into 1M and 256 bins: (4, 4) 241, 186; (4, 2) 248, 191; (8, 2) 241, 185.
INDEX_TILE = TileConfig(4, 4)
# A gather along an axis reads within a row, which one large tile finds in its L1. Permuted rows of
# 4096: (32, 4) 182, (8, 8) 195, (16, 8) 202, (8, 16) 230, (4, 4) 234.
ALONG_TILE = TileConfig(32, 4)
# So does a gather of many of a long row's columns. All 4096 of f32: (8, 8) 110, (32, 4) 124; in the
# usual tiles 248. All 100 of int8: 69, 80; 65.
COLUMN_TILE, FEWEST_COLUMNS, COLUMNS_PER_READ = TileConfig(8, 8), 256, 8
# Transposed select: (4, 16) 203, (4, 8) 207, (4, 32) 275; with 16 rows 210.
TRANSPOSED_TILE = TileConfig(4, 16)
TRANSPOSED_ROWS = 32
# For long and for short rows; of wider items, and of bytes. With 4, 8 and 16 to a thread: f32 rows
# of 4096 at 0.9 take 148, 189, 251; int8 rows of 17 at 0.02 take 171, 139, 105.
TRANSPOSED_SCATTER = (TileConfig(4, 4), TileConfig(4, 8)), (TileConfig(4, 8), TileConfig(4, 16))
# Columns of a transposed x, gathered without and with transposing tiles: 33 of them 145, 302;
# 4096 229, 132.
TRANSPOSED_READS = 64
# Rows this narrow get a tile of their own, which spares a division for each item. Select of
# 32M x 3: 238, and 255 in flat tiles. Pairs have theirs: fill of bf16 75, and 118 in that of four.
NARROW_COLUMNS = 4
FLAT_PER_THREAD = 8  # the same select: 4 272, 8 255, 16 286
# A tile's side, for an axis up to this long. Get of 17 columns: 38 by 16, 50 by 32, 84 by 64. Of
# 2: 118 by 2, 150 by 4. Combining 8 with their totals: 212 by 8, 273 by 4.
TRANSPOSED_SHORT_SIDES = ((2, 2), (4, 4), (8, 8), (16, 48))

# Masks

REPORT_LIMIT = 2**REPORT_BITS  # a longer mask's count needs a launch of its own
# By item size, for 64 to 128 bytes a thread. Select with a bool mask: 4 warps 192, 8 192, 16 193.
PACK_WARPS = {1: 8, 2: 8, 4: 16, 8: 32, 16: 32}
# A shorter mask is packed before the host could launch a scan, so the pack does that too.
LONG_MASK = 2**24
# Select f32: (16, 8) 190, (32, 4) 192.
SCAN = TileConfig(16, 8)
# The start of x, read into the L2 while the host allocates the result. Select of f32 at 0.5: none
# 184, 8 MiB 181, 16 MiB 178, 24 MiB 181. At 0.01: 10 MiB 55, 16 MiB 57.
PREFETCH_BYTES = 10 * 2**20
# At density 0.01, select of f32 takes 70 if it looks this far for hits, and 75 if at 16 MiB.
PREFETCH_REACH = 128 * 2**20
# Nonzero at density 0.1: (8, 4) 118, (16, 4) 124, (16, 2) 126.
HITS = TileConfig(8, 4)
SPARSE_HITS = TileConfig(16, 2)  # select at 0.01: 61; (8, 4) 64, (16, 4) 64, (32, 1) 72
COORDINATE_ROWS = TileConfig(16, 4)  # nonzero of six axes: 172; (8, 4) 187, (16, 2) 190
# With more items than this for each hit, select gives each lane a hit. By hit and by tile: 79 and
# 115 at density 0.01, 252 and 192 at 0.5. The lines cross at 0.19; runs move that down.
SPARSE_RATIO = 8
# Longer rows that start aligned could move in vectors, so x must also have this many bytes for each
# selected item. Of 512 MiB, by tile 97; by hit, int8 at 0.03 85, at 0.06 131; f32 at 0.12 73.
SPARSE_ROW, SPARSE_BYTES = 64, 32
# Narrow items move in words, unless very sparse. Half of int8 and f16: 142, 207; by tile 196, 243.
NARROW_ITEM_BYTES, NARROW_SPARSE_RATIO = 2, 16
# Select of int8 in runs: (4, 4) 107, (2, 8) 107, (4, 2) 111. The limit lets an SM hold 12 programs.
NARROW_SELECT, NARROW_SELECT_REGISTERS = TileConfig(4, 4), 40
# Batches of up to 16 << level items are compacted in one pass, with up to two entries to a lane.
WARP_BATCH_LEVELS = (2, 5, 6)
# Neighbour lists: (4, 2) 105, (2, 4) 105, (4, 8) 107, (8, 2) 108; by way of a rank table 152.
BATCHES = TileConfig(4, 2)
# Longer ones too, where launches cost more than building a batch's table in several programs.
SHARED_BATCH_LEVEL, SHARED_BATCH_ITEMS = 10, 2**21
SHARED_BATCH = TileConfig(16, 4)
# A tree's leaves share a launch if each reads and writes this many words, on average.
SMALL_LEAF_WORDS = 2**22
LEAVES_PER_LAUNCH = 8  # each is code to compile
LEAVES = TileConfig(4, 8)

# Bounds checks

# Work that the GPU should have left when the host learns of the check: a call's host time or more.
# Accumulate into 1M: 2**21 236, 2**22 246, 2**23 258. Into 256: 2**20 215, 2**21 202, 2**22 186.
UNWAITED_ITEMS = 2**21
UNWAITED_REPLICATED_ITEMS = 2**22
# A pass over all indices is negligible beside work of this many items for each.
CHECK_AHEAD_RATIO = 8

# Updates in one launch

# Put into 4K, 64K and 256K, on the GPU alone: (8, 16) 2.9, 3.6, 7.3; (8, 8) 2.6, 4.2, 10.1;
# (16, 16) 4.0, 4.6, 6.6; (32, 8) 4.8, 6.2, 9.9.
ONE_LAUNCH = TileConfig(8, 16)
ONE_LAUNCH_UPDATES = 2**15  # each program reads them all
# Blocks of x times blocks of updates. Put in one launch and in three: 1024 17, 28; 4096 52, 27.
ONE_LAUNCH_VISITS = 1024
ONE_LAUNCH_PLACES = 2**20  # bounds the scratch
ONE_LAUNCH_ATOMICS = 2**13  # if all hit one target, they take about as long as the host
ONE_LAUNCH_WORDS = 2**20
ONE_LAUNCH_SHARES = 8  # at least, since one program issues its atomics slowly

# Sets

# One pass costs a launch more than copy-then-write, so it needs a large x, partly overwritten.
ONE_PASS_BYTES = 2**24
# The second is for a slow merge. A fiftieth of unaligned int8 rows: 77 in one pass, 38 in two.
ONE_PASS_RATIO, SLOW_ONE_PASS_RATIO = 64, 8
# A winner for every target is affordable if rows are this wide, or targets are this few. Put of a
# sixteenth of f32, on the GPU alone, by target and by rank: 4M 25, 33; 8M 60, 57; 16M 134, 102.
# By rank takes twice the launches, which is 85 on the host.
WIDE_ROW_BYTES = 64
WINNER_TABLE_TARGETS = 2**23
TARGETS_PER_UPDATE = 2
# With more, the updates go into a hash table. Put of 512 into each of 256 long rows: 124; 134
# if the copy does not hide the hashing, and 217 by rank.
SPARSE_TARGETS_PER_UPDATE = 16
# More updates need this many times the targets. Put of a fiftieth of 21M: 197 hashed, 165 by rank.
FEW_HASHES, MANY_HASHES_COST = 2**16, 4
# A set of bytes merges slowly. Into int8, by rank and hashed: 340K 52, 35; 650K of Zipf 88, 96.
FEW_HASHES_OF_BYTES = 2**19
# Where rows of values cross the result's, vectors run through it only for few updates. Set of
# 2M x 17 f16, transposed, with and without: an eighth 84, 99; a quarter 131, 108; all 536, 109.
TARGETS_PER_CROSSING_UPDATE = 5
# From a column of values this large on, such tiles go by bands of targets. Set of a quarter of f32,
# without and with: 1M x 33 168, 135; 30K x 1001 106, 121.
BANDED_CROSSING_BYTES = 3 * 2**18
# Values that lie this far apart within a row are not merged. Set of 64 bf16 rows: 168; merged 599.
SPREAD_BYTES = 32
SLOTS_PER_UPDATE = 2  # at least. The same put: 2 123, 4 124
ROOMY_SLOTS_PER_UPDATE, ROOMY_SLOTS = 16, 2**17  # a small table can afford shorter probes
HASHING = TileConfig(4, 1)  # a tile takes as many rounds as its longest probe
# The part of a table of winners or totals that stays in the L2. Put of 10M into 160M: 8 MiB 1313,
# 16 MiB 1137, 24 MiB 1099; with no bands 1786. Add of f32 60M: 24 MiB 4090, 30 MiB 3633.
TARGET_BAND_BYTES = 30 * 2**20
# All these programs must fit the GPU at once, even with 64 registers. Put of 52M sorted indices:
# 759; (8, 8) in 396 programs 860.
BANDS, BAND_PROGRAMS = TileConfig(8, 4), 528
# With more bands, a pass of the sort brings each one's updates together. With it and without: 40M
# into 640M, with 305 MiB of tables, 5349 and 6629; 24M into 60M, with 107 MiB, 2145 and 1972.
SPLIT_BANDS = 4
MOST_BANDS = 32  # each reads all indices again, which in the end costs more than the misses
# Along axis 0 of f32 40001 x 1001, without and with bands of columns: get 1277, 493; add 2732, 816;
# set 2557, 1467. Some lose: a get by sorted indices 323, 414, and their i64 max 668, 704; an int8
# multiply 1707, 1766; a set of f16 230001 x 100 1009, 1217.
BAND_COLUMNS = 32  # get of f32 200001 x 128: 16 337, 32 344, 64 582
FEW_BAND_ROWS = 4  # in a wider tile. Get of 2 x 16M: 174, and 772 in the usual one
COLUMN_BANDS = TileConfig(8, 4)  # get of i64: 462; (8, 8) 588
# A band's hot targets share few lines, so a tile must merge many rows. Add with Zipf, and of 2
# rows: (32, 4) 1450, 376; (16, 4) 1925, 385; (32, 8) 1092, 570. Without bands 1525, 431.
ATOMIC_COLUMN_BANDS = TileConfig(32, 4)

# Reductions

# Zipf add, and three means into 1,000: (16, 4) 201, 526; (8, 8) 206, 585; (4, 4) 235, 772.
ATOMICS = TileConfig(16, 4)
VECTOR_ATOMICS = TileConfig(8, 4)  # Zipf add of rows: 419; (4, 4) 492, (4, 2) 645, (8, 8) 886
# A tile takes as many rounds as its unluckiest product, but a large one merges more repeats. Of 4M
# int32, uniform and Zipf: (2, 1) 151, 384; (4, 2) 155, 244; (4, 4) 158, 223.
PRODUCTS = TileConfig(4, 2)
PRODUCT_TARGETS = 2**16  # products into fewer would meet often, and are sorted
PRODUCTS_PER_COLUMN = 4  # unless as few go into columns. One for each of 768: 951; sorted 2125
# All of x gets an accumulator if it is this small, or has this few items for each updated one.
WIDENED_ITEMS, ITEMS_PER_UPDATED_ITEM = 2**20, 2
# Likewise for fixed point, whose 12 bytes for each item must also stay in the L2.
SMALL_FIXED_POINT_ITEMS, FIXED_POINT_ITEMS = 2**18, 2**22
# A larger x of narrow integers is updated within its words. Add of as many updates as int8 items,
# widened and in words: 4M 66, 80; 43M 2909, 1460. Of a fiftieth as many, into 48M: 124, 86.
WIDENED_INTEGERS = 2**23
# Totals of single items are visited in bands between these sizes, if each sector has an update. Add
# of as many f32 as targets, without and with: 8.5M 247, 204; 17M 881, 498; 60M 4323, 3633. Indices
# that need no bands pay for the loop: Zipf into 17M 465, 505; sorted into 30M 290, 316.
BANDED_SUM_BYTES, BYTES_PER_BANDED_UPDATE = (2**25, 2**28), 32
ATOMIC_COLUMNS = (4, 32)  # in a tile of narrow rows, and of others
# A few long rows would leave such tiles nearly empty, and get flat ones. Add of 4 rows of int8 and
# 3 of f32: 32, 98; in tiles of rows 85, 124.
LONG_ROW, FEW_LONG_ROWS = 2**14, 32
# Rows whose items lie apart in x are totalled row-major. Add into transposed f32, directly and so:
# a quarter of 2.7M x 17 868, 354; all of 6.5M x 8, but sorted, 484, 537.
REARRANGED_BYTES, BYTES_PER_REARRANGED_UPDATE = 2**22, 32
# So are rows in runs this short, given about as many updates as targets. In runs of 2: 1120, 334;
# a quarter 347, 661. In runs of 3: 769, 338. Of int8 in runs of 8: 309, 368.
# Sorted indices gain less, or lose: f16 370, 333; f64 492, 603.
REARRANGED_RUN = 3
# From this size on, the GPU hides the eight launches that total them by rank. Add into 1M x 33 f32,
# directly and so: a fiftieth 134, 125; a tenth 294, 148. A quarter, by item and so: 241, 188.
RANKED_BYTES, ITEMS_PER_RANKED_ITEM = 2**26, 16
REPLICATED_ITEMS = 2**19  # fewer queue for less time than the two more launches would take
# Accumulate into 256 bins: 1024 replicas 254, 256 replicas 284.
FEWEST_REPLICAS, MOST_REPLICAS = 4, 1024
REPLICA_WORDS = 2**19  # all replicas stay in the L2
UPDATES_PER_REPLICA_WORD = 16  # so that clearing and folding them costs little
FOLD, FOLDED_REPLICAS = TileConfig(4, 16), 16
# So many items are sorted into segments, which takes the host about 90. The second is for sums in
# f32, whose atomics come in vectors. By atomics and so, f32: 36M 83, 113; 56M 505, 330. bf16 into a
# large x, which atomics must widen: 15M 104, 111; 27M 191, 108. Into a small one: 28M 66, 84.
SEGMENTED_ITEMS = (24 * 2**20, 48 * 2**20)
SEGMENTED_ROW = 32  # at least. Sums of 34M f32 in rows of 16: 96, 168
VECTOR_SEGMENTS_PER_UPDATE = 4  # without vectors, one. With four, max of rows of 33: 551, 736
UPDATES_PER_TRANSPOSED_SEGMENT = 2  # with one, 1103 and 1622; with four, 557 and 410
RUNS = TileConfig(4, 1)  # a run is a serial loop, so threads matter more than items in flight
# Threads read a run apart, so long runs waste the cache; short ones add levels, and so launches.
# Multiply of 4M: 32 331, 16 282, 8 245, 4 245.
RUN_LENGTH, SHORT_RUN_LENGTH, SHORT_RUNS_FROM = 32, 8, 2**17
RUN_UNROLL = 4  # the same in runs of 32: 1 442, 2 385, 4 331. In runs of 8: 4 245, 8 241
CARRY_WORDS = 2**20  # or a word for each update

# Sorting

# group_by of 32M into 1M, and of 16M into 256: (8, 16) 1929, 221; (8, 8) 2070, 272; (4, 16) 2140,
# 286; (16, 8) 2149, 304.
SORT = TileConfig(8, 16)
# Two programs then fit an SM. group_by of 32M into 1M: 1762; with no limit 1938, with 80 2069.
SORT_REGISTERS = 128
ONE_LAUNCH_SORT = 2**14  # on the GPU alone, 8K ids take 9 and 32K take 29; three launches take 11
DIGIT_SCAN = TileConfig(8, 4)
PLACES = TileConfig(4, 4)
SEARCH = TileConfig(4, 2)

# Segments and repeats

TOTALS = TileConfig(4, 4)  # repeat of 16M: 372; (8, 4) 376, (4, 8) 382
TOTAL_RUNS = 2048  # each program adds up the runs before its own
REPEAT = TileConfig(4, 16)  # the same repeat: 365; (4, 8) 372, (8, 8) 379
OWNER_SHIFT = 6  # rows are searched from the owner of every 2**this-th
# Lanes run along the entries of rows narrower than this, and else along the row.
NARROW_SEGMENT_ROW = 8
SEGMENT_BLOCK_BITS = (9, 7)  # at least; for narrow rows, and for others
SLOT_WORDS = 2**22  # blocks grow to keep the slots within this
FEW_LANES, MANY_LANES, MANY_LANES_FROM = 4, 32, 48  # the last is a mean length
# Sum of short segments, and Zipf max: (4, 4) 208, 166; (4, 2) 240, 140; (8, 2) 258, 148.
SEGMENTS = TileConfig(4, 4)
# Wide rows without vectors, in short and in long segments. Add of int32 rows of 33, with 1 and
# 8,000 to a target: (4, 4) 251, 164; (4, 2) 224, 128; (4, 1), unrolled by 8, 282, 106.
# Short ones of narrow items do without: max of bf16 (4, 4) 180, (4, 2) 198.
ROW_SEGMENTS, LONG_ROW_SEGMENTS = TileConfig(4, 2), TileConfig(4, 1)
SEGMENT_UNROLL = 4  # sum of short segments: 4 200, 8 210
WAITING_SEGMENT_UNROLL = 8  # where there are too few lanes to hide the wait for each load
# An SM holds too few programs of one warp, but a tile lasts as long as its longest segment. Uniform
# and Zipf edges, on an H200: (2, 1) 442, 622; (1, 1) 488, 586.
VECTOR_SEGMENTS = TileConfig(2, 1)
VECTOR_SLOTS = TileConfig(4, 2)  # for the later levels, which have few segments to work on
# Told no limit, the assembler saves registers by issuing these loads one at a time. The second
# level of Zipf edges, on an H200 and the GPU alone: 23; 89 with no limit, and unrolled by 4.
VECTOR_SEGMENT_REGISTERS = 255
# Gathered rows are read a cache line of each at a time, if x outgrows the L2 and its rows are few
# and read often. Without and with, for 16 reads of each: f32 100K x 256 471, 279; 512K x 64 686,
# 602; 1M x 64 1489, 1446. For 2 reads of 312K x 64: 118, 121. Half a line is slower than no bands.
LINE_BYTES, BANDED_FROM_BYTES, BANDED_ROWS, BANDED_READS = 128, 2**25, 2**20, 4
# Beside indices, ids use atomics if rows are this narrow, or all entries this small. By atomics and
# sorted, the mean of f32: 5M x 4 268, 327; 5M x 8 376, 290; 500K x 64 88, 110; 1M x 64 167, 115.
PICKED_ROW_BYTES, PICKED_BYTES = 16, 2**27
CHECKING_PROGRAMS = 1024
