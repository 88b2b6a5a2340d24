"""One vector of results from the unrolled taps of small windows."""

from functools import cache, reduce
from typing import Any

from opwright.backends.cpu.jit.convert import narrow, widen
from opwright.backends.cpu.jit.simd import counting, join, load, load_bits, pointer, splat, store, view
from opwright.backends.cpu.jit.values import Pointer, Vector, apply_primitive, select
from opwright.backends.cpu.pooling.lines_kernel import table_at
from opwright.backends.cpu.pooling.planes import signed_like, totals_type
from opwright.backends.cpu.pooling.sums_kernel import sum_of_each
from opwright.backends.cpu.pooling.terms_kernel import load_keys, merged, neutral, reordered
from opwright.backends.cpu.pooling.unrolled import Form
from opwright.core.dtypes import DType, bfloat16, int32


def _lane_order(form: Form, dtype: DType, kind: DType) -> list[int]:
    """The result in each lane. Taps are cheaper to get in this order, which is put right once, at the end."""
    lanes, quarter = range(form.lanes), 8 // kind.size
    if dtype == bfloat16 and form.stride == 1 and form.lanes == 16:
        return [*lanes[::2], *lanes[1::2]]  # A shift widens the even elements, and a mask the odd ones.
    if dtype != bfloat16 and form.stride == 2 and form.lanes >= 4 * quarter:
        # Wide registers shuffle fastest within their 16-byte halves.
        return [lane + quarter * (0, 1, -1, 0)[lane // quarter % 4] for lane in lanes]
    return list(lanes)


class Taps:
    def __init__(self, task: str, dtype: DType, form: Form, size: Any, mask: Any, window: Any) -> None:
        """`mask` is where offset 0 lies in the plan's mask, and `window` the first of the line."""
        self.means, self.dtype, self.form, self.size = task == "mean", dtype, form, size
        self.kind = totals_type(task, dtype)
        self.order, self.mask = _lane_order(form, dtype, self.kind), pointer(size.mask, dtype) + mask
        self.divisors = table_at((size.table, size.head, size.cut), window, size.inner, self.kind)

    def row_divisor(self, row: Any) -> Vector:
        size, form = self.size, self.form
        if not (self.means and form.pads_rows):
            return splat(form.rows, self.kind, form.lanes)
        place = table_at((size.row_table, size.row_head, size.row_cut), row, 1, self.kind)
        return splat(load(place, 1), self.kind, form.lanes)

    def put(self, target: Pointer, rows: list[Pointer], offset: Any, row_divisor: Vector, edge: Any) -> None:
        """`edge` is None, or the result's place in its line if a tap may lie in the padding."""
        form, rows = self.form, [each + offset for each in rows]
        mask = None if edge is None else self.mask + offset
        total = self._dots(rows[0]) if form.method == "dots" else self._across(rows, mask)
        if not self.means:
            bits = reordered(total, self.dtype, self.size.code)
        else:
            divisor = splat(self.size.size if form.method == "dots" else form.taps, self.kind, form.lanes)
            if edge is not None:
                divisor = load(self.divisors + edge, form.lanes).shuffle(self.order)
            bits = narrow(total / (divisor * row_divisor), self.dtype).bitcast(signed_like(self.dtype))
        store(view(target, bits.dtype), bits.shuffle([self.order.index(lane) for lane in range(form.lanes)]))

    def _terms(self, place: Pointer, lanes: int) -> Vector:
        return load(place, lanes) if self.means else load_keys(place, lanes, self.size.code)

    def _masked(self, terms: Vector, mask: Vector) -> Vector:
        if self.means:
            return select(mask.bitcast(signed_like(self.kind)) < 0, terms.like(0), terms)
        return apply_primitive("minimum", terms, mask)

    def _across(self, rows: list[Pointer], mask: Pointer | None) -> Vector:
        form = self.form
        lanes = form.lanes * form.stride

        @cache
        def down(tap: int) -> Vector:
            offset = tap if form.method == "shuffles" else tap * self.size.step
            terms = reduce(merged, (self._terms(each + offset, lanes) for each in rows))
            return (
                terms
                if mask is None
                else self._masked(terms, load(view(mask + offset, self.dtype if self.means else self.kind), lanes))
            )

        def across(tap: int) -> Vector:
            # The taps of a stride share their loads.
            first = tap if form.method != "shuffles" else max(0, min(tap - tap % form.stride, form.taps - form.stride))
            picks = [tap - first + form.stride * lane for lane in self.order]
            if self.dtype != bfloat16:
                return down(first).shuffle(picks)
            # bfloat16 widens by moving bits, which merges with a shuffle that comes before.
            offset = first if form.method == "shuffles" else first * self.size.step

            def picked(place: Pointer) -> Vector:
                return widen(load_bits(place + offset, lanes).shuffle(picks))

            terms = reduce(merged, map(picked, rows))
            return terms if mask is None else self._masked(terms, picked(mask))

        return reduce(merged, map(across, range(form.taps)))

    def _dots(self, row: Pointer) -> Vector:
        size, vectors = self.size, self.form.taps
        fresh = counting(8, int32) >= splat(8 * vectors - size.size, int32, 8)

        def dot(start: Pointer) -> Vector:
            """The last vector overlaps the one before."""
            last = self._terms(start + (size.size - 8), 8)
            last = select(fresh, last, neutral(self.kind, 8)) if self.means else last
            return reduce(merged, [*(self._terms(start + 8 * each, 8) for each in range(vectors - 1)), last])

        return sum_of_each(join([dot(row + window * size.advance) for window in range(8)]))
