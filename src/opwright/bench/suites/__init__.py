"""What is timed, one folder for each family of operators.

A suite's `REGIMES` maps each operator to its cases, and each case to a function of a `Draw` and its further
arguments. In its `swept.py`, `SWEPT` maps each operator to a function of a `RandomDraw`, the dtypes to sweep, and
further arguments. Beside them stands a `with_<library>.py` for each peer, as `peers` describes.
"""
