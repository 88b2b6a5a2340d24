"""Reductions, running totals and softmax along axes.

| Operators                        | Loop      | Planner      | Kernel                   |
|----------------------------------|-----------|--------------|--------------------------|
| sum, sum_to, mean, prod          | `Reduce`  | `reduce.py`  | `reduce_kernel.reduce`   |
| min, max, any, all               | `Reduce`  | `reduce.py`  | `reduce_kernel.reduce`   |
| argmin, argmax                   | `Reduce`  | `reduce.py`  | `reduce_kernel.reduce`   |
| var, std, norm, logsumexp        | `Reduce`  | `reduce.py`  | `reduce_kernel.reduce`   |
| cumsum, cumprod, cummin, cummax  | `Scan`    | `scan.py`    | `scan_kernel.scan`       |
| softmax, log_softmax             | `RowWise` | `rowwise.py` | `rowwise_kernel.sweep`   |

`folds_kernel.py` runs the folds of `scalar/folds.py`, or shortcuts for extremes, within one of these strategies:

| Strategy      | For                                       | Inner loop                   |
|---------------|-------------------------------------------|------------------------------|
| long          | Rows of 256 or more                       | `tiling_kernel._long_rows`   |
| short         | Shorter rows, eight at once               | `tiling_kernel._short_rows`  |
| columns       | Any other axis than the last              | `tiling_kernel._columns`     |
| ... across    | Float sums down columns, in a row's order | `reduce_kernel._fold_across` |

`cumsum` has loops of its own, `_Scanner.rows` and `_Scanner.columns`. Those planners see their input through
`views.py`, and divide the work by `tiling.py`, which defines tiles, segments and patches.

A `RowWise` loop is planned by `rowwise.py`, as the `sweeps.py` that `rowwise_kernel.sweep` makes over a few rows.
"""
