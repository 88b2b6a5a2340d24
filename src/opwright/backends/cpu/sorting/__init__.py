"""Order: one sort of plain integer keys, and what is built on it.

- `quicksort.py` gives a planner the sort, and `quicksort_kernel.py` gives a kernel `sort_keys` and `select_keys`.
  Short ranges end in `network_kernel.py`.
- `keys_kernel.py` turns elements into keys and back, and sorts places by their keys.
"""
