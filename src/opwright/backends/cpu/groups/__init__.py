"""Reductions by group, and scatters, which are sums by group that start from a target.

A *slice* is the elements at one index of the axis, and an *entry* is one slice with its id. A *fold*
(`scalar/folds.py`) takes a group's entries into a small state, a *strip* of columns at a time, which is one vector
wide. In memory, the state of a strip is a *cell*.

| Operators | Planner | Runs |
|---|---|---|
| `group_reduce`, `gather_reduce` | `group_reduce.py` | A strategy below; for counts, `counts_kernel.counts` |
| `group_reduce` with several names | `statistics.py` | A strategy below, then `statistics_kernel.results` |
| `index_add`, also fused with a gather | `scatter.py` | A strategy below |
| `group_softmax` | `group_softmax.py` | `group_reduce`, then `group_softmax_kernel.shares` |
| `gather_dot` | `gather_dot.py` | `gather_dot_kernel.dots` |
| `group_order` | `group_reduce.py` | The sort in `indexing/` |
| `group_quantile`, `group_top_k`, `group_rank` | `group_sort.py` | That sort, then `group_sort_kernel.statistics` |
| `group_cumsum` | `group_scan.py` | `group_scan_kernel.scan`, or after a partition `scan_parts` |

| Strategy | For | Planner | Kernel |
|---|---|---|---|
| Tables: each entry goes to its group | Slices to 96 bytes, or few groups | `tables.py` | `tables_kernel.tables` |
| Segments: sort, then finish one group at a time | Others; sorted ids | `segments.py` | `segments_kernel.slices` |
| The same, with vectors along a group | Sorted single elements | `segments.py` | `segments_kernel.runs` |

`folding.py` and `folding_kernel.py` hold what the strategies share, and `cells_kernel.py` the tables themselves,
whose `finish` stores the results. With many entries, threads fill *partial tables*, which are then merged.
"""
