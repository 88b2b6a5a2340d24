"""Moving elements without looking at them, and reading inputs that are not dense for every other family.

Copy, Reshape (transpose, flip, roll, slice, pad, tile, broadcast_to, format_cast, reshape), in `copy.py`:
    each box in tiles, a plane at a time    copy_kernel.tiles, which calls a microkernel
    one box with a few short inner axes     copy_kernel.gathered, which calls strided_kernel.gather_cells
Concat, Split, Stack, Unstack (concat, split, pack, unpack), in `concat.py`:
    equal pieces of 1 to 8 bytes            concat_kernel.stack and unstack, by shuffles
    other dense parts                       concat_kernel.rows
    strided parts                           as a Copy
    computed, small or very many parts      concat_kernel.stack and unstack, piece by piece
Any strided or byte-swapped input, in `strided.py`:
    a plane at a time                       strided_kernel.gather, which calls a microkernel
    a few short inner axes                  strided_kernel.gather_cells

`microkernels.py` chooses among those of `bytes_kernel.py` and `shuffles_kernel.py`.
"""
