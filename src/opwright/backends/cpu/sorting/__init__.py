"""Order: one sort of plain integer keys, and what is built on it.

- `quicksort.py` gives a planner the sort, and `quicksort_kernel.py` gives a kernel `sort_keys` and `select_keys`.
  Short ranges end in `network_kernel.py`.
- `keys_kernel.py` turns elements into keys and back, and sorts places by their keys.
- `sort` and `argsort` (loop `Sort`), and `quantile` and `median` (`Quantile`), are planned in `rows.py`.
  - Many rows, or short ones: `rows_kernel.py`, with a thread for each row.
  - A few long rows: `buckets_kernel.py`. It `sample`s splitters, `split`s chunks by them, and `finish`es each bucket.
  - A few quantiles of very long rows: `brackets_kernel.py`, or else one of those two.
  - All three pick a quantile's elements with `ranks_kernel.py`.
- `searchsorted` (`SearchSorted`) is in `searchsorted.py` and `searchsorted_kernel.py`.
"""
