"""One scalar expression for each position, and loops that compute their inputs as they read them.

Map (every elementwise operator, adjacent_difference, compare_and_bitpack) is divided into blocks in `map.py`:
    in C order                                      map_kernel.blocks
    with transposed operands, by tiles              map_kernel.tiles
    with each value stored many times               map_kernel.repeated
Each of those asks the map's layout, from `map_layout.py`, for spans of the result:
    dense, broadcast or gathered operands           map_kernel.by_spans
    rows that lie apart, read in place              map_kernel.by_lines
Those find the operands, and call the one variant that depends on the expression: expression_kernel.vectors.

Fused, in `fused.py`, hands a map's layout to another family's loop in place of an input.
UnpackBits (unpack_bits) is in `unpack_bits.py`, with unpack_bits_kernel.unpack_bits.
"""
