"""Copies by index, and what all families that take indices share.

`gather` (loop `Gather`), `take_along_axis` (`TakeAlong`), `put_along_axis` and `index_copy` (`PutAlong`) are planned in
`gather.py`. All run `gather_kernel.walk`, which moves what an index names with:

- `_move_directly` or `_move_by_offsets`, below 128 bytes;
- `_take_long` or `_put_long` otherwise. A put of whole long slices becomes a take, by way of `invert`.

On many threads, a put of short slices runs `put_parts`.
A gather that is fused into another loop runs `gather_kernel.gathered`.

Shared: `sort.py` and `sort_kernel.py` convert, check and sort indices. `slices.py` says where an input's slices are.
`partition.py` divides entries among the threads that own their slots.
`indexed_kernel.py` has the checks and prefetches that kernels make as they go.
"""
