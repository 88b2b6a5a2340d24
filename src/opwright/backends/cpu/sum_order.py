"""The constants that fix the order of a float sum. Changing one changes results' bits.

They may resemble a cache's size, but are never taken from the machine, so that a call gives the same bits everywhere.
"""

# Groups and scatters


# Reductions, scans and softmax. `reductions/tiling.py` defines tiles, segments, patches and bands.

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
"""In columns. The second is for scans and softmax."""
SEGMENTED_BLOCKS = 64
"""Segments are cut until there are this many blocks."""
ENOUGH_TILES = 4
"""A scan or a softmax reads its segments twice, which does not pay beside this many tiles."""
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
SOFTMAX_PATCH, SOFTMAX_SEGMENT, SOFTMAX_READ_ONCE = 4 << 10, 16 << 10, 256 << 10
"""In elements."""


# Pooling
