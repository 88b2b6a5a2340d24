"""Pooling and its gradients. `strategies.py` takes the first row that suits a loop, seen as `planes.py` describes.

A *plane* is the pooled axes of one item, and a *tap* is one element of a window.

| Loops | Regime | Planner | Kernel |
|---|---|---|---|
| Means, maxima | NaNs are skipped | `separable.prepare_pool` | `separable_kernel.pool` |
| All | Many planes of a few elements | `small_planes.py` | `small_planes_kernel.pool` |
| Means, maxima | Small windows at stride 1 on short rows | `short_rows.py` | `short_rows_kernel.pool` |
| Means, maxima | Up to 25 taps, 8 an axis; or size and stride 9 to 256 | `unrolled.py` | `unrolled_kernel.pool` |
| Means, maxima | Otherwise | `separable.prepare_pool` | `separable_kernel.pool` |
| `WindowSpread` | Otherwise | `separable.prepare_spread` | `spread_kernel.spread` |
| `WindowArgmax`, `WindowTake`, `WindowPut` | Otherwise | `separable.prepare_argmax` | `argmax_kernel.argmax` |

`avg_pool*`, `max_pool1d` and `max_pool2d` lower to `WindowReduce`, and the gradients of averages to `WindowSpread`.
`max_pool_indices`, `max_pool_take` and `max_pool_backward` lower to the three loops of the last row.

The last three kernels share a vertical pass, in `separable_kernel.py`, and a horizontal one, in `lines_kernel.py`.
`terms_kernel.py` has the arithmetic of all six. `channels_last.py` first reorders or transposes a channels-last batch.
"""
