"""The constants that fix the order of a float sum. Changing one changes results' bits.

They may resemble a cache's size, but are never taken from the machine, so that a call gives the same bits everywhere.
"""

# Groups and scatters

# Tables and segments carry different sums in float64, so these choose between them by the shape alone.
NARROW_SLICE_BYTES = 96
"""Slices up to this wide go into tables, however many the groups are."""
LINE_FILLING_BYTES, CACHED_VALUE_BYTES = 48, 12 << 20
"""But if their order is given, and they are at least that wide, only if the values are larger than this."""
SMALL_TABLE_BYTES, WIDEST_TABLE = 256 << 10, 4096
"""Wider slices go into a table this small, if they have at most so many elements."""
WIDE_SLOT_BYTES, LARGE_TARGET_BYTES = 256, 24 << 20
"""A scatter sorts slices that wide into a target this large."""
CACHED_TABLE_BYTES = 512 << 10

MOST_PARTIAL_TABLES, LEAST_PARTIAL_TABLE_WORK = 16, 192 << 10
MOST_FREE_TABLES, ENTRIES_PER_FREE_SLOT = 64, 64
"""There may be more partial tables, if each gets so many entries for each of its slots."""
UNCACHED_ENTRY_BYTES = 16 << 20
PARTIAL_TABLE_CHUNK = 4096
"""Entries that are tested together for runs of one id. With runs, slices of one strip are taken out of order."""
ONE_STRIP_WIDTHS, FEWEST_IN_ONE_STRIP = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16), 4096
"""Sums of these widths have variants of their own, for calls of at least so many elements."""
TABLE_STRIP_BYTES = 128
JOINT_STATE_COST = 8
"""Several statistics share a pass if that saves reading so many bytes of values for each byte of their states."""
FEWEST_GROUPS_FOR_A_PAIR = 1024
"""With fewer, two sums or extremes take a pass each: steps would often wait for a store of their joint state."""

CACHED_COUNTERS = 16 << 10
"""More groups than this may share counters, and so seem longer than they are."""
COUNTING_SHARES, FEWEST_COUNTED_IN_SHARES = 4, 64 << 10

BATCH_ROWS, BATCH_BYTES = (8, 64), 24 << 10
"""The least and the most rows of a sorted group that are added in float32 before a long sum of halves widens them."""
SECTION_BYTES, SHORTEST_SECTION, LEAST_SECTIONED_BYTES = 256 << 10, 256, 4 << 20
"""In a call that reads at least the last, a long group is summed in sections of so many bytes, and entries."""

RUN_LANES, RUN_STATE_BYTES = (8, 16, 32), 128
"""For sorted single elements, each lane has its own state."""
RUN_TERMS_BUFFERED, RUN_TILE = 1024, 8192
DOT_LANES = (32, 16, 8, 4, 2, 1)

GROUP_SCAN_COLUMNS = 64
SHORTEST_GROUP_SCAN_SEGMENT, GROUP_SCAN_ENTRIES_PER_GROUP = 16 << 10, 8
"""A segment of a running sum by group has so many entries, and so many more for each total in its table."""


# Reductions and scans. `reductions/tiling.py` defines tiles, segments, patches and bands.

ROW_VECTOR_BYTES = 32
CHAINS = 4
"""The vectors side by side along a long row, which hide the latency of an operation."""
LONGEST_CHAIN = 32
"""The most terms that meet in one lane before it is widened."""
LONGEST_SHORT_ROW = 255
LONGEST_PLAIN_COLUMN = 16
"""A sum down a longer column takes its terms in the order of a row."""
FEW_COLUMNS = 16
"""With fewer columns, several lines go end to end in a vector."""
LONGEST_BAND, SHORTEST_BAND = 32, 8
PATCH_BYTES, TILE_BYTES = 16 << 10, 64 << 10
TILE_RESULTS = 1024
WIDEST_REDUCE_TILE, WIDEST_TILE = 2048, 1024
"""In columns. The second is for scans."""
SEGMENTED_BLOCKS = 64
"""Segments are cut until there are this many blocks."""
ENOUGH_TILES = 4
"""A scan reads its segments twice, which does not pay beside this many tiles."""
SHORTEST_REDUCE_SEGMENT, SHORTEST_SCAN_SEGMENT = 64, 128
LONGEST_SEGMENT = {"long": 1 << 20, "short": 1 << 14, "columns": 1 << 14}
"""This bounds the chains of additions in a float64 sum, which has no wider type to fall back on."""
FEW_ROWS, FEW_ROWS_SEGMENT, MANY_ROWS_SEGMENT = 16, 8 << 10, 32 << 10
"""Long rows may lie in memory as columns, which make only one tile. So they get segments of these many terms."""
ROWS_BLOCK, FEWEST_MANY_ROWS_SEGMENTS = 16 << 10, 8
"""The least elements in such a segment of all the rows, and the fewest segments that many rows are cut into."""
FEWEST_IN_TWO_PASSES = 1 << 16
FIRST_PASS_LENGTHS = 900, LONGEST_SHORT_ROW + 1
"""The least length of the rows that the first of two passes sums: the one preferred, then the one accepted."""
LEAST_SEGMENTED_SCAN = 1 << 20
"""In bytes streamed."""


# Matrix products

PRODUCT_CHAIN = 256
"""So many terms are added up in turn, from 0. Those sums are then added up in turn."""
SHORTEST_VECTOR_PRODUCT, PRODUCT_LANE_BYTES = 8, 64
"""But a matrix times a vector of at least so many terms deals them out to the lanes of that many bytes."""
SHORTEST_PRODUCT_SEGMENT, MOST_PARTIAL_PRODUCTS = 4096, 1 << 21
"""Long sums with few results are cut into segments, which threads share. The second counts all their results."""
SHORTEST_SMALL_PRODUCT_SEGMENT, SEGMENT_TERMS_PER_LINE = 512, 4
"""Two matrices of few lines, as for a weight's gradient, get shorter ones. Each thread then reads only the
terms that it has just written, and not those in the others' caches."""


# Pooling

POOLING_CHAIN = 128
"""The most terms that meet in one lane of float32. With the few roundings that follow, that keeps within 1e-5."""
POOLING_LINE_CHAIN = 96
"""How many of those a horizontal pass may add before it carries in float64."""
POOLING_SCAN_RUN = 64
"""The same, for a scan."""
POOLING_TILE_BYTES = 12 << 10
"""The lines of a tile. Scans start afresh in each tile."""
POOLING_WINDOW_ELEMENTS = 4096
"""About the most that one window's taps have in a tile, over all its columns."""
