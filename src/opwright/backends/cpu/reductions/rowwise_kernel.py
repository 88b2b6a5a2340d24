"""The kernels of a row-wise loop. The arrays are its operands, its outputs, and any partial sums across the rows."""

from collections.abc import Callable, Iterator, Sequence

from opwright.backends.cpu.elementwise.expression_kernel import bits_of, with_quick_roundings
from opwright.backends.cpu.jit.control import rarely, require
from opwright.backends.cpu.jit.expressions import evaluate
from opwright.backends.cpu.jit.frame import read, record, sizes, tensor, words_in
from opwright.backends.cpu.jit.masked import load_some, store_some
from opwright.backends.cpu.jit.simd import (
    divide,
    finish_streams,
    from_bits,
    least,
    load,
    load_bits,
    most,
    pointer,
    prefetch,
    splat,
    store,
    stream,
    view,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, any_lane, stack_array
from opwright.backends.cpu.reductions.folds_kernel import Arithmetic, Fold, State, first_lanes, fold_for
from opwright.backends.cpu.reductions.reduce_kernel import collapsed_lanes
from opwright.backends.cpu.reductions.rowwise import MERGED_COLUMNS, MergeSizes, Place, Sizes
from opwright.backends.cpu.reductions.sweeps import Program, Sink, Sweep
from opwright.backends.cpu.reductions.tiling import ROWS_AT_ONCE
from opwright.backends.cpu.reductions.tiling_kernel import Totals, row_lanes, store_first, workspace
from opwright.backends.cpu.sum_order import CHAINS, LONGEST_CHAIN, ROW_VECTOR_BYTES
from opwright.core.dtypes import DType, bfloat16, int64
from opwright.scalar.expression import Expr, from_rows


def sweep(program: Program, long: bool) -> Callable[..., None]:
    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size, memory = sizes(call, Sizes), workspace(call, worker)
        chains, slots = size.chains, _Slots(call, program, size, memory)
        for block in range(first, last):
            chain, part = divide(block, size.blocks_in_chain)
            slab, in_slab = divide(chain, chains.in_slab)
            start = slab * chains.slab + in_slab * chains.rows
            stop, own = least(start + chains.rows, (slab + 1) * chains.slab), part * size.patch_rows
            partials = slots.cleared_partials(chain * chains.lanes + own, least(size.patch_rows, chains.lanes))
            for row in range(start + own, stop, most(size.patch_rows, chains.lanes)):
                rows = least(size.patch_rows, stop - row)
                places = slots.of_patch(row, rows, partials)
                for each in program.sweeps:
                    _Sweeper(each, slots, places, rows, long).run()
        finish_streams(size.streaming)

    return kernel


class _Slots:
    def __init__(self, call: Word, program: Program, size: Sizes, memory: Pointer) -> None:
        self.call, self.program, self.size, self.memory = call, program, size, memory
        self.arrays = program.operands + program.outputs
        self._shared = {
            number: self._found(number, 0, size.length if extent == "column" else 1)
            for number, (_, extent) in enumerate(program.slots[: program.operands])
            if extent in ("column", "single")
        }

    def words(self, number: int) -> Place:
        return record(self.size.places + 8 * words_in(Place) * number, Place)

    def _found(self, number: int, start: Word, count: Word) -> Pointer:
        dtype, words = self.program.slots[number].dtype, self.words(number)
        buffer = view(self.memory + words.buffer, dtype)
        if number >= self.arrays:
            return buffer
        array = tensor(self.call, number, dtype)
        return read(array, words.layout, start, count, buffer) if number < self.program.operands else array + start

    def cleared_partials(self, line: Word, lines: Word) -> dict[int, Pointer]:
        """By slot, these lines of the partial sums across the rows."""
        found, length = {}, self.size.length
        for slot, folding, *_ in (sink for each in self.program.sweeps for sink in each.sinks):
            if folding and self.program.slots[slot].extent == "column":
                found[slot] = tensor(self.call, self.arrays, folding.near) + (self.words(slot).states + line * length)
                _clear(found[slot], lines * length)
        return found

    def of_patch(self, row: Word, rows: Word, partials: dict[int, Pointer]) -> list[Pointer]:
        known, length = self._shared | partials, self.size.length
        spans = {"each": (row * length, rows * length), "row": (row, rows)}
        return [
            known[number] if number in known else self._found(number, *spans[extent])
            for number, (_, extent) in enumerate(self.program.slots)
        ]


@staged
def _vectors(start: Word, stop: Word, lanes: int) -> Iterator[tuple[Word, Word]]:
    """The start of each, and None, or for a last one that is not whole, how many of its lanes count."""
    whole = stop - (stop - start & lanes - 1)
    for at in range(start, whole, lanes):
        yield at, None
    if whole < stop:
        yield whole, stop - whole


@staged
def _clear(place: Pointer, count: Word) -> None:
    for at, some in _vectors(0, count, 16):
        store_some(place + at, splat(0, place.dtype, 16), some)


class _RowFold:
    """A fold along the rows of a patch. Between the sweep and `finish`, each row's state waits in the scratch."""

    def __init__(self, sink: Sink, slots: _Slots, rows: Word, lanes: int, long: bool) -> None:
        assert sink.folding is not None
        self.folding, self.rows, self.long, words = sink.folding, rows, long, slots.words(sink.slot)
        self.fold: Fold = fold_for(*sink.folding[:4], words.operands)
        self.slot, self.segment, self.term_type = sink.slot, words.segment, sink.term_type or sink.folding.source
        self.stored_lanes = 1 if long else min(ROWS_AT_ONCE, row_lanes(self.fold, long))
        self.lanes = row_lanes(self.fold, long) if sink.folding.rounds else lanes
        part_bytes = (rows + ROWS_AT_ONCE - 1 & -ROWS_AT_ONCE) * ROW_VECTOR_BYTES
        kinds = self.fold.far if long else [part.dtype for part in self.fold.nothing(1)]
        starts = [view(slots.memory + (words.states + part * part_bytes), kind) for part, kind in enumerate(kinds)]
        self.states = Totals(self.fold, tuple(starts), self.stored_lanes)

    def no_total(self) -> State:
        return self.fold.widened(self.fold.nothing(1), 0)

    def with_terms(self, near: State, terms: Vector, some: Word) -> State:
        """A fold loads its terms, so they pass through the stack, which LLVM then leaves out."""
        source = self.folding.source
        held = stack_array(source.compute if source.kind == "float" else self.term_type, terms.lanes)
        store(held, terms)
        for at in range(0, terms.lanes, self.lanes):
            place, left = view(held + at, source.compute), None if some is None else some - at
            near = self.fold.step(near, place, 0, left)
        return near

    @staged
    def finish(self, results: Pointer) -> None:
        fold, lanes = self.fold, ROWS_AT_ONCE // 2 if self.long else self.stored_lanes
        for first in range(0, self.rows, lanes):
            if self.long:
                far = (self.states + first).get(lanes)
            else:
                far = fold.each_collapsed([self.states.from_row(first + row).get(lanes) for row in range(lanes)], 0)
            suspect = fold.suspect(far)
            if suspect is not None and rarely(any_lane(suspect)):
                require(~any_lane(suspect & first_lanes(self.rows - first, far[0])))
            store(view(results, self.folding.result) + first, fold.result(far))


class _Sweeper:
    """One sweep over one patch, whose slots lie at `places`."""

    def __init__(self, own: Sweep, slots: _Slots, places: Sequence[Pointer], rows: Word, long: bool) -> None:
        self.sweep, self.slots, self.places, self.rows, self.long = own, slots, places, rows, long
        self.size, self.kinds = slots.size, slots.program.slots
        whole = with_quick_roundings(from_rows(own.rows), [slot.dtype for slot in self.kinds])
        self.values = [self._as_stored(value, sink) for value, sink in zip(whole.operands, own.sinks, strict=True)]
        along = [sink for sink in own.sinks if sink.folding and self.kinds[sink.slot].extent == "row"]
        widest = max([4, *(sink.folding.near.size for sink in along if sink.folding)])
        self.lanes = ROWS_AT_ONCE if own.extent == "row" else (CHAINS if long else 2) * ROW_VECTOR_BYTES // widest
        self.folds = tuple(_RowFold(sink, slots, rows, self.lanes, long) for sink in along)
        self.elements = sorted({row[3] for row in own.rows if row[0] == "element"})
        words = pointer(self.size.constants, int64)
        self.constants = {
            number: from_bits(words[number], dtype, self.lanes)
            for kind, dtype, _, number in own.rows
            if kind == "constant"
        }
        self.singles = self._repeated("single", 0)

    def _as_stored(self, value: Expr, sink: Sink) -> Expr:
        """A store rounds to float16 by itself."""
        dtype = self.kinds[sink.slot].dtype
        is_rounded_twice = not sink.folding and value.kind == "rounded" and value.payload == dtype != bfloat16
        return value.operands[0] if is_rounded_twice else value

    def _repeated(self, extent: str, at: Word) -> dict[int, Vector]:
        found = {slot: load(self.places[slot] + at, 1) for slot in self.elements if self.kinds[slot].extent == extent}
        return {slot: splat(value, value.dtype, self.lanes) for slot, value in found.items()}

    def _evaluated(self, elements: dict[int, Vector]) -> list[tuple[Sink, Vector]]:
        def leaf(node: Expr) -> Vector:
            return (elements if node.kind == "element" else self.constants)[node.payload]

        return list(zip(self.sweep.sinks, evaluate(self.values, leaf, self.lanes), strict=True))

    def run(self) -> None:
        if self.sweep.extent == "row":
            self._for_each_row()
            return
        self._along_rows()
        for fold in self.folds:
            fold.finish(self.places[fold.slot])

    @staged
    def _for_each_row(self) -> None:
        for at in range(0, self.rows, self.lanes):
            self._at_rows(at, least(self.rows - at, self.lanes))

    def _at_rows(self, at: Word, count: Word) -> None:
        def some(slot: int) -> Word:
            """What lies in the scratch has room for whole vectors."""
            return count if slot < self.slots.arrays else None

        varying = [slot for slot in self.elements if slot not in self.singles]
        elements = {slot: load_some(self.places[slot] + at, self.lanes, some(slot)) for slot in varying}
        for sink, value in self._evaluated(elements | self.singles):
            place = self.places[sink.slot] + at
            store_some(place, bits_of(value, place.dtype), some(sink.slot))

    @staged
    def _along_rows(self) -> None:
        folds, length = self.folds, self.size.length
        for row in range(self.rows):
            repeated = self._repeated("row", row) | self.singles
            if self.long and len(folds) > 0:
                states = self._long_row(row, repeated)
            else:
                nears = self._span(row, 0, length, repeated)
                states = [each.fold.halved(near, each.stored_lanes) for each, near in zip(folds, nears, strict=True)]
            for fold, state in zip(folds, states, strict=True):
                fold.states.from_row(row).set(state)

    @staged
    def _long_row(self, row: Word, repeated: dict[int, Vector]) -> list[State]:
        """Chains meet in their segment's total, and segments in the row's."""
        folds, length, chain = self.folds, self.size.length, self.lanes * LONGEST_CHAIN
        segment, totals = next((each.segment for each in folds if each.folding.rounds), length), self._no_totals()
        for start in range(0, length, segment):
            stop, own = least(start + segment, length), self._no_totals()
            for done in range(start, stop, chain):
                nears = self._span(row, done, least(done + chain, stop), repeated)
                own = self._combined(own, [each.fold.collapsed(x, 0) for each, x in zip(folds, nears, strict=True)])
            totals = self._combined(totals, own)
        return totals

    def _no_totals(self) -> list[State]:
        return [each.no_total() for each in self.folds]

    def _combined(self, earlier: Sequence[State], later: Sequence[State]) -> list[State]:
        return [each.fold.combine(*pair) for each, *pair in zip(self.folds, earlier, later, strict=True)]

    @staged
    def _span(self, row: Word, start: Word, stop: Word, repeated: dict[int, Vector]) -> list[State]:
        nears = [each.fold.nothing(each.lanes) for each in self.folds]
        for at, some in _vectors(start, stop, self.lanes):
            nears = self._at(row, at, some, repeated, nears)
        return nears

    def _at(self, row: Word, at: Word, some: Word, repeated: dict[int, Vector], nears: list[State]) -> list[State]:
        size, lanes, states = self.size, self.lanes, zip(self.folds, nears, strict=True)
        offsets = {"each": row * size.length + at, "column": at}
        varying = [slot for slot in self.elements if slot not in repeated]
        elements = {x: load_some(self.places[x] + offsets[self.kinds[x].extent], lanes, some) for x in varying}
        self._prefetch(offsets["each"])
        later = []
        for sink, value in self._evaluated(elements | repeated):
            place = self.places[sink.slot]
            if sink.folding and self.kinds[sink.slot].extent == "row":
                fold, near = next(states)
                later.append(fold.with_terms(near, value, some))
            elif sink.folding:
                place += (row & size.chains.lanes - 1) * size.length + at
                store_some(place, load_some(place, lanes, some) + value, some)
            elif sink.is_final and some is None:
                bits = bits_of(value, place.dtype)
                stream(view(place + offsets["each"], bits.dtype), bits, size.streaming)
            else:
                store_some(place + offsets["each"], bits_of(value, place.dtype), some)
        return later

    def _prefetch(self, position: Word) -> None:
        """The next patch of the operands comes from memory while the longest sweep works on this one."""
        program = self.slots.program
        longest = max((each for each in reversed(program.sweeps) if each.extent == "each"), key=_cost)
        for place, slot in zip(self.places, self.kinds[: program.operands], strict=False):
            if self.sweep is longest and slot.extent == "each":
                prefetch(place + (position + self.size.ahead), 0, self.lanes * slot.dtype.size)


def _cost(own: Sweep) -> int:
    return sum(16 if row[0] == "function" else 1 for row in own.rows)


def merge(near: DType, result: DType, long: bool) -> Callable[..., None]:
    """Finishes a sum across the rows, for each slab. Its arrays are the partial sums and the result."""

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        (length, chains, start, segment), fold = sizes(call, MergeSizes), Arithmetic("add", near, result)
        lanes, width = row_lanes(fold, long), ROW_VECTOR_BYTES // near.size
        for block in range(first, last):
            slab, part = divide(block, divide(length + MERGED_COLUMNS - 1, MERGED_COLUMNS)[0])
            partials = tensor(call, 0, near) + (start + slab * chains.in_slab * lanes * length)
            for column in range(part * MERGED_COLUMNS, least((part + 1) * MERGED_COLUMNS, length), width):
                total = fold.widened(fold.nothing(width), 0)
                for begin in range(0, chains.in_slab, segment):
                    own = fold.widened(fold.nothing(width), 0)
                    for chain in range(begin, least(begin + segment, chains.in_slab)):
                        lines = partials + (chain * lanes * length + column)
                        states = [(load_bits(lines + lane * length, width),) for lane in range(lanes)]
                        own = fold.combine(own, collapsed_lanes(fold, states, long))
                    total = fold.combine(total, own)
                store_first(tensor(call, 1, result) + (slab * length + column), fold.result(total), length - column)

    return kernel
