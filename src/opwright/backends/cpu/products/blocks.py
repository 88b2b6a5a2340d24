"""Planning the blocks of a matrix product.

A *tile* is the part of the result that the registers hold: a few rows of a few vectors. A *panel* is the columns of the
right factor that one tile needs. A block takes its terms a *step* at a time: it *packs* the panels, so that each is
dense and has the type that is computed in, and then passes each tile's rows of the left factor along them.

Each element of the result has a lane of its own, so the order of its sum depends on none of these sizes.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from opwright.backends.cpu.indexing.slices import copier
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.machine import CACHE_LINE, L1_BYTES, L2_BYTES, L3_BYTES
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, round_up, threads_for
from opwright.backends.cpu.runtime.words import Address
from opwright.backends.cpu.sum_order import PRODUCT_CHAIN
from opwright.backends.meta import Meta
from opwright.core import forks
from opwright.core.dtypes import DType, bfloat16, float32, int16, int32, int64
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.core.symbols import greater, lesser

TILE_ROWS = 6
PACKED_ROWS = 8 * TILE_ROWS
"""Of the left factor, at a time."""
FEW_ROWS = PACKED_ROWS
"""So few do not repay packing the right factor. They go through it in short steps, as it lies in memory."""
MOST_STREAMED_BYTES = 16 << 10
"""Of a row of sums, where the right factor is read only once."""

_MOST_ROWS = 16 * PACKED_ROWS
_BYTES_PER_TURN = 8 << 20
_MOST_TURNS = 4
_NARROWEST_TURN = 512


class Arithmetic(NamedTuple):
    """How a tile multiplies. A lane of `total` takes `group` terms at once, if the factors are that much narrower."""

    left: DType
    right: DType
    total: DType
    lanes: int
    vectors: int

    @property
    def group(self) -> int:
        return self.total.size // self.left.size

    @property
    def panel(self) -> int:
        return self.lanes * self.vectors

    @property
    def flushes(self) -> bool:
        """Whether it would lose subnormals. A job stops, with status 1, at factors so small that any could arise."""
        return self.left == bfloat16

    @property
    def widened(self) -> "Arithmetic":
        """One that flushes nothing, and otherwise gives the same bits."""
        return self._replace(left=self.total, right=self.total) if self.flushes else self

    @property
    def shape(self) -> tuple[int, int, int, int, bool]:
        """What `blocks_kernel.py` needs to know."""
        return self.total.size, self.group, self.lanes, self.panel, self.flushes


class Matrix(NamedTuple):
    """A factor's lines are the left one's rows or the right one's columns. Strides are in bytes."""

    dtype: DType
    line_stride: int
    term_stride: int


class Factor(NamedTuple):
    pack: Address
    line_stride: int
    term_stride: int
    in_place: int
    """Whether a tile can read it where it lies."""


class Result(NamedTuple):
    convert: Address
    row_stride: int
    column_stride: int
    in_place: int


class Scratch(NamedTuple):
    """Where its parts start. The packed panels are first."""

    left: int
    chains: int
    """Sums that the next step goes on with."""
    totals: int
    """For results that are not in place."""
    end: int


class Blocks(NamedTuple):
    tile: Address
    left: Factor
    right: Factor
    result: Result
    scratch: Scratch
    row_blocks: int
    column_blocks: int
    short_step: int
    """The terms in a step, for few rows."""
    is_by_columns: int
    """Whether the right factor's columns are what lies together in memory."""
    is_packed: int
    """Whether it comes as panels."""
    stops_at_nan: int


def total_for(result: DType) -> DType:
    """The type of the sums. Floats that count the true terms of a bool never wrap to 0."""
    if result.is_integer:
        return int64 if result.size == 8 else int32
    return float32 if result.kind == "bool" else result.compute


@cache
def arithmetic_for(left: DType, right: DType, result: DType) -> Arithmetic:
    with forks.lock:
        from opwright.backends.cpu.jit import target

        total = total_for(result)
        factors = total, total
        if total == int32:
            if target.byte_dot(left.name, right.name) or target.byte_dot(right.name, left.name):
                factors = left, right
            elif target.multiplies_pairs() and (
                result.size <= 2 or all(x.size < 2 or x == int16 for x in (left, right))
            ):
                factors = int16, int16
        elif left == right == bfloat16 and total == float32 and target.bfloat16_dot():
            factors = left, right
        vectors = target.register_count() // (TILE_ROWS + 2)
        return Arithmetic(*factors, total, target.register_bytes() // total.size, vectors)


def work_of(how: Arithmetic, rows: int, terms: int, columns: int) -> int:
    """For one matrix."""
    products = (rows + 4) * ceil_div(terms, how.group) * round_up(columns, how.lanes) // 8
    return (products + rows * (terms + columns) + 128) * how.total.size


def _is_readable(left: Matrix, how: Arithmetic) -> bool:
    """Whether a tile can take its words as they lie."""
    return left.dtype == how.left and left.term_stride == left.dtype.size and not how.flushes


def cut(
    how: Arithmetic, left: Matrix, rows: int, columns: int, matrices: int, work: int, is_streamed: bool
) -> tuple[int, int]:
    """The blocks along each matrix's rows and along its columns.

    Each block packs its own panels, so threads share the columns before they share the rows.
    """
    threads, panels = threads_for(work), ceil_div(columns, how.panel)
    widest = MOST_STREAMED_BYTES if is_streamed else L2_BYTES // 2 // PRODUCT_CHAIN
    down, across = ceil_div(rows, _MOST_ROWS), ceil_div(panels, widest // (how.panel * how.total.size))
    turns = lesser(ceil_div(work, threads * _BYTES_PER_TURN), _MOST_TURNS)
    if not _is_readable(left, how):  # Each block along the columns packs it again.
        turns = lesser(turns, ceil_div(columns, threads * _NARROWEST_TURN))
    wanted = ceil_div(round_up(greater(matrices * down * across, threads * turns), threads), matrices)
    across = lesser(panels, ceil_div(wanted, down))
    return lesser(ceil_div(rows, TILE_ROWS), ceil_div(wanted, across)), across


def most_rows(rows: int, count: int) -> int:
    """In one of so many blocks."""
    return lesser(rows, ceil_div(ceil_div(rows, TILE_ROWS), count) * TILE_ROWS)


def packer(source: DType, packed: DType, group: int) -> Variant:
    return Variant("products.packing_kernel.pack", (source, packed, group))


def tile_for(how: Arithmetic, absorbing: bool) -> Variant:
    return Variant("products.tile_kernel.tile", (*how, absorbing))


def _short_step(rows: int, right_bytes: int, is_by_columns: bool, in_place: bool) -> int:
    """Memory serves a few long runs best, but each step has to store its sums and load them again."""
    if right_bytes <= L1_BYTES:
        return PRODUCT_CHAIN
    if is_by_columns:
        return 128
    return 4 if in_place and rows <= TILE_ROWS and right_bytes > L3_BYTES else 64


def blocks_for(
    left: Matrix,
    right: Matrix,
    result: Matrix,
    extent: tuple[int, int, int],
    counts: tuple[int, int],
    how: Arithmetic,
    *,
    scatters: bool = False,
    is_packed: bool = False,
) -> Blocks:
    """`extent` has a block's most rows, and a matrix's most terms and columns. The result's lines are its rows."""
    (rows, terms, columns), item = extent, how.total.size
    width = ceil_div(ceil_div(columns, how.panel), counts[1]) * how.panel * item
    words = lesser(ceil_div(terms, how.group), PRODUCT_CHAIN)
    left_in_place = _is_readable(left, how) and terms % how.group == 0
    right_in_place = right.dtype == how.total == how.right and right.line_stride == item
    result_in_place = result.dtype == how.total and result.term_stride == item and not scatters
    is_by_columns = right.line_stride != right.dtype.size and right.term_stride == right.dtype.size
    right_bytes = terms * columns * right.dtype.size
    short_step = PRODUCT_CHAIN if is_packed else _short_step(rows, right_bytes, is_by_columns, right_in_place)
    panels_end = 0 if is_packed else words * width
    left_end = panels_end + lesser(rows, PACKED_ROWS) * (words * item + CACHE_LINE) * (not left_in_place)
    chains_start = round_up(left_end, CACHE_LINE)
    chains_end = chains_start + round_up(lesser(rows, FEW_ROWS), TILE_ROWS) * width * (short_step < PRODUCT_CHAIN)
    kept_rows = rows if terms > PRODUCT_CHAIN * how.group else lesser(rows, PACKED_ROWS)
    kept_width = how.panel * item if result_in_place else width
    return Blocks(
        tile=tile_for(how, False),
        left=Factor(None if left_in_place else packer(left.dtype, how.left, 1), *left[1:], left_in_place),
        right=Factor(None if is_packed else packer(right.dtype, how.right, how.group), *right[1:], right_in_place),
        result=Result(
            Variant("products.packing_kernel.unpack", (how.total, result.dtype)), *result[1:], result_in_place
        ),
        scratch=Scratch(panels_end, chains_start, chains_end, chains_end + kept_rows * kept_width),
        row_blocks=counts[0],
        column_blocks=counts[1],
        short_step=short_step * how.group,
        is_by_columns=is_by_columns,
        is_packed=is_packed,
        stops_at_nan=False,
    )


def in_tries(
    how: Arithmetic, plan: Callable[[Arithmetic], Blocks], job_for: Callable[[Arithmetic, Blocks], Job], absorbing: bool
) -> Job:
    """A slower job follows if the first stops: at factors that are too small for it, or at a NaN where zeros absorb."""
    first = job_for(how, plan(how)._replace(stops_at_nan=absorbing))
    if not absorbing and not how.flushes:
        return first
    wide = how.widened
    return lambda *arrays: (
        first(*arrays) and job_for(wide, plan(wide)._replace(tile=tile_for(wide, absorbing)))(*arrays)
    )


def readable(model: Meta, spec: Spec) -> tuple[Meta, Callable[[Array], Array]]:
    """What to plan for, and how to get it. Packing follows any strides, but swaps no bytes."""
    if model.dtype.isnative:
        return model, lambda array: array
    return Meta(spec.sizes, spec.dtype.numpy), copier(model, spec)
