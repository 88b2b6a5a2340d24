"""Results whose size the data decides. Each is counted and then written, as `sized.py` describes.

- `compress` (loop `Compress`), `run_length_encode` (`FindRuns`) and `argwhere` (`Coordinates`) are planned in
  `select.py`. They run `select_kernel.mark`, and then `write`, or for `argwhere` `write_coordinates`.
- `run_length_decode` and `run_ids` (`Repeat`) are planned in `repeat.py`. They run `repeat_kernel.count`, and then
  `fill` for slices of 1, 2, 4 or 8 bytes, or `fill_listed` for other slices and for several rows of short runs.

`write` and `fill_listed` copy with `sized_kernel.copy_listed`.
Where several rows each give few slices, `write_coordinates` or `fill` only lists their places,
and the indexing family gathers them.
"""
