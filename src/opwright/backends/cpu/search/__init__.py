"""The best k of many.

- `top_k` (loop `TopK`) is planned in `top_k.py`, and its kernels are in `top_k_kernel.py`.
  - The very few best of short rows: `insert`.
  - A small part of each row: `search` keeps candidates, it or `rank` sorts them, and `fetch` copies the elements.
  - Others: `sorting/rows.py` finds the places, for `fetch`.
- `hamming_topk` (`NearestCodes`) is planned in `hamming.py`. It runs `hamming_kernel.search`, and then `rank`.
  - Few queries: `_compare_rows`.
  - Many: `_nearer_by_planes`, with the arithmetic of `bit_planes_kernel.py`, and `_compare_marked`.
  - A sparse mask that the queries share: `_allowed_tiles`. Any other: `_mark_allowed`.
"""
