"""The kernels of a row-wise loop. The arrays are its operands, its outputs, and any partial sums across the rows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from operator import add
from typing import NamedTuple

from opwright.backends.cpu.elementwise.expression_kernel import bits_of, value_of, with_quick_roundings
from opwright.backends.cpu.jit.control import chosen, rarely, require
from opwright.backends.cpu.jit.expressions import evaluate
from opwright.backends.cpu.jit.folds import State
from opwright.backends.cpu.jit.frame import read, read_rows, record, sizes, tensor, words_in
from opwright.backends.cpu.jit.masked import load_some, store_some
from opwright.backends.cpu.jit.paths import Variable
from opwright.backends.cpu.jit.simd import (
    address_of,
    divide,
    either_store,
    finish_streams,
    from_bits,
    join,
    least,
    load,
    load_bits,
    most,
    pointer,
    prefetch,
    splat,
    store,
    store_past_caches,
    view,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.target import register_bytes
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, any_lane, apply_primitive, select, stack_array, word
from opwright.backends.cpu.machine import CACHE_LINE, PREFETCH_BYTES
from opwright.backends.cpu.reductions.folds_kernel import Fold, arithmetic, first_lanes, fold_for
from opwright.backends.cpu.reductions.reduce_kernel import collapsed_lanes
from opwright.backends.cpu.reductions.rowwise import (
    MERGED_COLUMNS,
    MOST_SIDE_BY_SIDE,
    TINY_ROWS_AT_ONCE,
    Arrangement,
    Length,
    MergeSizes,
    Place,
    Sizes,
)
from opwright.backends.cpu.reductions.sweeps import Program, Sink, Sweep
from opwright.backends.cpu.reductions.tiling import ROWS_AT_ONCE
from opwright.backends.cpu.reductions.tiling_kernel import Totals, row_lanes, store_first, workspace
from opwright.backends.cpu.sum_order import CHAINS, LONGEST_CHAIN, ROW_VECTOR_BYTES
from opwright.core.dtypes import BY_NAME, UNSIGNED_BY_SIZE, DType, bfloat16, float32, int64, uint8
from opwright.loops.rowwise import Extent
from opwright.scalar.expression import Expr, from_rows, where
from opwright.scalar.floats import isnan

Elements = dict[int, Vector]
"""By slot."""

_FAR_LANES = 4
_FEWEST_ALIGNED = 12
# The registers that one value takes. Their instructions alternate, which hides the latency of a long formula.
_REGISTERS_AT_ONCE = 4


def sweep(program: Program, length: Length, arrangement: Arrangement) -> Callable[..., None]:
    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size, memory = sizes(call, Sizes), workspace(call, worker)
        chains = size.chains
        # Hosts leave the cache less to hold, but short rows would wait for their neighbours' stores.
        hosts = program.hosts() if length == "long" and arrangement == "rows" else {}
        slots = _Slots(
            call, program, hosts, size, memory, divide((last - first) * chains.rows, size.blocks_in_chain)[0]
        )
        for block in range(first, last):
            chain, in_band = divide(block, size.blocks_in_band)
            band, chain = divide(chain, size.chain_count)
            part = band * size.blocks_in_band + in_band
            slab, in_slab = divide(chain, chains.in_slab)
            start = slab * chains.slab + in_slab * chains.rows
            stop, own = least(start + chains.rows, (slab + 1) * chains.slab), part * size.patch_rows
            partials = slots.cleared_partials(chain * chains.lanes + own, least(size.patch_rows, chains.lanes))
            for row in range(start + own, stop, most(size.patch_rows, chains.lanes)):
                rows = least(size.patch_rows, stop - row)
                if arrangement == "rows":
                    patch = slots.of_rows(row, rows, partials)
                else:
                    patch = slots.of_columns(slab, row, rows) if arrangement == "columns" else slots.of_slabs(row, rows)
                for each in program.sweeps:
                    sweeper = _sweeper(each, slots, patch, length, arrangement != "rows")
                    sweeper.run()
                    sweeper.check_witnesses()
                if arrangement == "narrow columns":
                    for target, source in slots.results(patch, row):
                        _regroup(target, source, size, rows, into_slabs=True)
                elif arrangement == "rows" and size.buffers:
                    for target, source in slots.results(patch, row):
                        _stream_bytes(view(target, uint8), view(source, uint8), rows * size.length * target.dtype.size)
        finish_streams(size.streaming | size.buffers)

    return kernel


class _Patch(NamedTuple):
    """Its *lines* are contiguous in memory: they are its rows, or if those are strided, they cross them."""

    rows: Word
    places: Sequence[Pointer]
    pitches: Sequence[Word]
    """For each slot, where it starts, and how far apart its lines are."""


class _Slots:
    def __init__(
        self, call: Word, program: Program, hosts: dict[int, int], size: Sizes, memory: Pointer, rows: Word
    ) -> None:
        """For a turn of about so many rows."""
        self.call, self.program, self.size, self.memory = call, program, size, memory
        self.arrays, self._hosts = program.operands + program.outputs, hosts
        given = list(enumerate(program.slots[: program.operands]))
        self._shared = {number: self._found(number, 0, 1) for number, slot in given if slot.extent == "single"}
        self._shared |= {number: self._column(number, rows) for number, slot in given if slot.extent == "column"}

    def words(self, number: int) -> Place:
        return record(self.size.places + 8 * words_in(Place) * number, Place)

    def to_prefetch(self, number: int, places: Sequence[Pointer]) -> Pointer:
        """Given where a patch's slots start. What is written past the caches must not be fetched into them."""
        if number < self.program.operands:
            return places[number] + self.size.ahead
        read = next(place for place, slot in zip(places, self.program.slots, strict=True) if slot.extent == "each")
        is_written_early = number in self._hosts.values()
        own = places[number] + is_written_early * PREFETCH_BYTES // 2 // places[number].dtype.size
        return pointer(chosen(self.size.streaming > 0, *map(address_of, (read, own))), own.dtype)

    def _found(self, number: int, start: Word, count: Word) -> Pointer:
        dtype, words = self.program.slots[number].dtype, self.words(number)
        buffer = view(self.memory + words.buffer, dtype)
        if number >= self.arrays:
            return buffer
        array = tensor(self.call, number, dtype)
        if number < self.program.operands:
            return read(array, words.layout, start, count, buffer)
        if self.program.slots[number].extent != "each":
            return array + start
        return pointer(chosen(self.size.buffers > 0, address_of(buffer), address_of(array + start)), dtype)

    def results(self, patch: _Patch, row: Word) -> tuple[tuple[Pointer, Pointer], ...]:
        """For each output with an element for each position, where the patch's part belongs, and where it is."""
        return tuple(
            (tensor(self.call, number, slot.dtype) + row * self.size.length, patch.places[number])
            for number, slot in enumerate(self.program.slots[: self.arrays])
            if number >= self.program.operands and slot.extent == "each"
        )

    @staged
    def _column(self, number: int, rows: Word) -> Pointer:
        """Loads that straddle cache lines take twice as long, so one that many rows read is copied to start on one."""
        place, words = self._found(number, 0, self.size.length), self.words(number)
        if not self.size.aligns or rows < _FEWEST_ALIGNED or not address_of(place) & CACHE_LINE - 1:
            return place
        source, buffer = view(place, uint8), self.memory + words.buffer
        last = self.size.length * place.dtype.size - CACHE_LINE
        for at in range(0, last + CACHE_LINE, CACHE_LINE):
            store(buffer + least(at, last), load_bits(source + least(at, last), CACHE_LINE))
        return view(buffer, place.dtype)

    def cleared_partials(self, line: Word, lines: Word) -> dict[int, Pointer]:
        """By slot, these lines of the partial sums across the rows."""
        found, length = {}, self.size.length
        for slot, folding, *_ in (sink for each in self.program.sweeps for sink in each.sinks):
            if folding and self.program.slots[slot].extent == "column":
                found[slot] = tensor(self.call, self.arrays, folding.near) + (self.words(slot).states + line * length)
                _clear(found[slot], lines * length)
        return found

    def of_rows(self, row: Word, rows: Word, partials: dict[int, Pointer]) -> _Patch:
        known, length = self._shared | partials, self.size.length
        spans = {"each": (row * length, rows * length), "row": (row, rows)}
        places = [
            known[number] if number in known else self._found(number, *spans[extent])
            for number, (_, extent) in enumerate(self.program.slots)
        ]
        for kept, host in self._hosts.items():
            addresses = address_of(places[kept]), address_of(places[host])
            places[kept] = pointer(chosen(self.size.streaming > 0, *addresses), places[kept].dtype)
        return _Patch(rows, places, [length] * len(places))

    def of_columns(self, slab: Word, row: Word, rows: Word) -> _Patch:
        length, inner = self.size.length, self.size.chains.slab
        start = row + slab * inner * (length - 1)

        def found(number: int) -> tuple[Pointer, Word]:
            dtype, extent = self.program.slots[number]
            if extent != "each":
                return self._shared.get(number) or self._found(number, row, rows), 0
            if number >= self.program.operands:
                return self._found(number, start, 0), inner if number < self.arrays else self.size.patch_rows
            array, words = tensor(self.call, number, dtype), self.words(number)
            return read_rows(array, words.layout, start, length, inner, rows, view(self.memory + words.buffer, dtype))

        return _Patch(rows, *zip(*map(found, range(len(self.program.slots))), strict=True))

    def of_slabs(self, row: Word, rows: Word) -> _Patch:
        """Whole slabs, as one in the scratch."""

        def found(number: int) -> Pointer:
            (dtype, extent), words, length = self.program.slots[number], self.words(number), self.size.length
            if extent != "each":
                return self._shared.get(number) or self._found(number, row, rows)
            buffer = view(self.memory + words.buffer, dtype)
            if number < self.program.operands:
                array, gathered = tensor(self.call, number, dtype), view(self.memory + words.gathered, dtype)
                slabs = read(array, words.layout, row * length, rows * length, gathered)
                _regroup(slabs, buffer, self.size, rows, into_slabs=False)
            return buffer

        places = list(map(found, range(len(self.program.slots))))
        return _Patch(rows, places, [self.size.patch_rows] * len(places))


@staged
def _regroup(slabs: Pointer, patch: Pointer, size: Sizes, rows: Word, into_slabs: bool) -> None:
    """Copy between narrow slabs and their patch. Each line of a slab goes as pieces of one width, which may overlap."""
    widths = tuple(lanes for lanes in (16, 8, 4, 2) if lanes * slabs.dtype.size <= CACHE_LINE)
    for lanes in widths:
        if size.inner >= lanes and (lanes == widths[0] or size.inner < 2 * lanes):
            for piece in range(0, size.inner, lanes):
                at = least(piece, size.inner - lanes)
                for row in range(0, rows, size.inner):
                    for line in range(size.length):
                        places = (
                            slabs + (row * size.length + line * size.inner + at),
                            patch + (line * size.patch_rows + row + at),
                        )
                        target, source = (
                            view(x, UNSIGNED_BY_SIZE[x.dtype.size]) for x in places[:: 1 if into_slabs else -1]
                        )
                        store(target, load_bits(source, lanes))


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


@staged
def _stream_bytes(target: Pointer, source: Pointer, count: Word) -> None:
    """The whole cache lines go past the caches."""
    head = least(-address_of(target) & CACHE_LINE - 1, count)
    whole = count - (count - head & CACHE_LINE - 1)
    for at in range(head, whole, CACHE_LINE):
        store_past_caches(target + at, load_bits(source + at, CACHE_LINE))
    for start, stop in (0, head), (whole, count):
        for at in range(start, stop):
            store(target + at, load_bits(source + at, 1))


def _parts(whole: Vector, count: int) -> list[Vector]:
    lanes = whole.lanes // count
    return [whole.shuffle(range(at, at + lanes)) for at in range(0, whole.lanes, lanes)]


def _put_each(parts: Sequence[tuple[Pointer, Vector]], put: Callable[[Pointer, Vector], None]) -> None:
    for place, part in parts:
        put(place, part)


def _from_lane(lane: Word, state: State, single: State) -> State:
    """`state`, with `single` in this lane and the later ones."""
    pairs = zip(state, single, strict=True)
    return tuple(select(first_lanes(lane, old), old, new.shuffle([0] * old.lanes)) for old, new in pairs)


class _ByRank(Fold):
    """The greatest or least float, as the integer that counts its place in their order. So a merge is one instruction.

    The count starts at the infinity that loses, so the NaNs of either sign end up on top.
    """

    def __init__(self, dtype: DType, is_least: bool) -> None:
        self._float, self._is_least, self._nans = dtype, is_least, (1 << dtype.precision - 1) - 1
        self.near = BY_NAME[f"int{8 * dtype.size}"]
        self.far, self.identity = (self.near,), self.near.limits[0]

    def _mirrored(self, bits: Vector) -> Vector:
        return select(bits < 0, bits ^ self.near.limits[1], bits)

    def term(self, place: Pointer, lanes: int, index: Word) -> State:
        signed = self._mirrored(load(place, lanes).bitcast(self.near))
        return ((~signed if self._is_least else signed) - self._nans,)

    def combine(self, earlier: State, later: State) -> State:
        return (apply_primitive("maximum", earlier[0], later[0]),)

    def result(self, state: State) -> Vector:
        signed = state[0] + self._nans
        value = self._mirrored(~signed if self._is_least else signed).bitcast(self._float)
        return select(apply_primitive("equal", value, value), value, value.like(math.nan))


class _RowFold:
    """A fold along the rows of a patch."""

    def __init__(self, sink: Sink, slots: _Slots, results: Pointer, rows: Word) -> None:
        assert sink.folding is not None
        assert sink.term_type is not None
        self.words, self.folding, self._term_type = slots.words(sink.slot), sink.folding, sink.term_type
        operands = sink.folding.operands._replace(divisor=self.words.divisor, ddof=self.words.ddof)
        self.fold: Fold = fold_for(*sink.folding[:4], operands)
        if sink.folding.kind == "greatest" and sink.folding.near.kind == "float":
            self.fold = _ByRank(sink.folding.near, is_least=bool(sink.folding.operands.flip))
        self.near_types = [part.dtype for part in self.fold.nothing(1)]
        self._results, self._rows = view(results, sink.folding.result), rows

    def with_terms(self, near: State, terms: Vector, some: Word) -> State:
        """A fold loads its terms, so they pass through the stack, which LLVM then leaves out."""
        source, lanes = self.folding.source, near[0].lanes
        held = stack_array(source.compute if source.kind == "float" else self._term_type, terms.lanes)
        store(held, terms)
        for at in range(0, terms.lanes, lanes):
            near = self.fold.step(near, view(held + at, source.compute), 0, None if some is None else some - at)
        return near

    @staged
    def finish(self, first: Word, far: State) -> None:
        """Store the results of the rows from `first` on. The kernel returns 1 for a suspect one."""
        suspect = self.fold.suspect(far)
        if suspect is not None and rarely(any_lane(suspect)):
            require(~any_lane(suspect & first_lanes(self._rows - first, far[0])))
        store(self._results + first, self.fold.result(far))


def _tamed(program: Program) -> set[int]:
    """The slots for rows whose NaNs are stored with no payload, so that what follows from them rounds quickly."""
    if not any(row[0] == "rounded" and row[3] == bfloat16 for each in program.sweeps for row in each.rows):
        return set()
    own = range(program.operands + program.outputs, len(program.slots))
    return {number for number in own if program.slots[number] == (float32, "row")}


class _Sweeper(ABC):
    """One sweep over one patch. A vector has `lanes` positions of each of some lines, end to end."""

    def __init__(self, own: Sweep, slots: _Slots, patch: _Patch, lanes: int, length: Length) -> None:
        self.sweep, self.slots, self.lanes, self.length = own, slots, lanes, length
        rows, places, _ = self.rows, self.places, self._pitches = patch
        self.size, self.kinds = slots.size, slots.program.slots
        self._tamed = _tamed(slots.program)
        read_as = [bfloat16 if number in self._tamed else slot.dtype for number, slot in enumerate(self.kinds)]
        whole = with_quick_roundings(from_rows(own.rows), read_as)
        witnesses = whole.operands[len(own.sinks) :]
        self._values = [*map(self._as_stored, whole.operands, own.sinks), *witnesses]
        self._witnessed = {
            kind: Variable(splat(0, kind, math.gcd(lanes, register_bytes() // kind.size)))
            for kind in (each.dtype.compute for each in witnesses)
        }
        self.folds = tuple(_RowFold(sink, slots, places[sink.slot], rows) for sink in own.sinks if self._along(sink))
        words = pointer(self.size.constants, int64)
        constants = [(dtype, number) for kind, dtype, _, number in own.rows if kind == "constant"]
        self._constants = {number: from_bits(words[number], dtype, 1) for dtype, number in constants}
        self._singles = self.loaded("single", 0, 1, None)
        self._prefetched = {slot: slots.to_prefetch(slot, places) for slot in own.prefetched}

    @abstractmethod
    def run(self) -> None: ...

    def _along(self, sink: Sink) -> bool:
        return sink.folding is not None and self.kinds[sink.slot].extent == "row"

    def _as_stored(self, value: Expr, sink: Sink) -> Expr:
        """A store rounds by itself, except to bfloat16."""
        dtype = self.kinds[sink.slot].dtype
        if sink.slot in self._tamed and not sink.folding:
            return where(isnan(value), Expr("literal", dtype, payload=math.nan), value)
        is_rounded_twice = not sink.folding and value.kind == "rounded" and value.payload == dtype != bfloat16
        return value.operands[0] if is_rounded_twice else value

    def _room(self, slot: int, some: Word) -> Word:
        """What lies in the scratch has room for whole vectors."""
        return some if slot < self.slots.arrays or self.kinds[slot].extent != "row" else None

    def _at(self, slot: int, line: Word, at: Word) -> Pointer:
        return self.places[slot] + (line * self._pitches[slot] + at if self.kinds[slot].extent == "each" else at)

    def read(self, extent: Extent) -> list[int]:
        """The slots of this extent that the sweep reads."""
        return sorted(
            {row[3] for row in self.sweep.rows if row[0] == "element" and self.kinds[row[3]].extent == extent}
        )

    def loaded(self, extent: Extent, at: Word, lanes: int, some: Word, lines: Sequence[Word] = (0,)) -> Elements:
        return {
            slot: join([load_some(self._at(slot, line, at), lanes, self._room(slot, some)) for line in lines])
            for slot in self.read(extent)
        }

    def picked(self, extent: Extent, at: Word, picks: Sequence[int], some: Word = None) -> Elements:
        return {slot: value.shuffle(picks) for slot, value in self.loaded(extent, at, max(picks) + 1, some).items()}

    def put(
        self, elements: Elements, lines: Sequence[Word], at: Word, lanes: int, some: Word, paired: bool = False
    ) -> list[Vector]:
        """Compute a vector and store it, or add it across the rows. Gives the terms of the folds along them.

        An element with fewer lanes is spread over them all. A line may be given twice, and then counts once.
        """
        known, size, terms, total = elements | self._singles, self.size, [], lanes * len(lines)
        # LLVM takes a vector across a branch lane by lane, unless it has a power of two of them.
        padded = 1 << (total - 1).bit_length()

        def leaf(node: Expr) -> Vector:
            value = (known if node.kind == "element" else self._constants)[node.payload]
            return value.shuffle([lane % total * value.lanes // total for lane in range(padded)])

        values = [computed.shuffle(range(total)) for computed in evaluate(self._values, leaf, padded)]
        for witness in values[len(self.sweep.sinks) :]:
            self._note(_parts(witness, len(lines)), some)
        for sink, value in zip(self.sweep.sinks, values, strict=False):
            if self._along(sink):
                terms.append(value)
                continue
            places = [self._at(sink.slot, line, at) for line in lines]
            if sink.folding:
                places = [
                    x + (line & size.chains.lanes - 1) * size.length for x, line in zip(places, lines, strict=True)
                ]
                bits = join([load_some(place, lanes, some) for place in places]) + value
            else:
                bits = bits_of(value, places[0].dtype, paired).bitcast(UNSIGNED_BY_SIZE[places[0].dtype.size])
            parts = [(view(x, bits.dtype), part) for x, part in zip(places, _parts(bits, len(lines)), strict=True)]
            if sink.is_final and some is None and total == padded and not lanes * bits.dtype.size % 32:
                either_store(places[:1], size.streaming, partial(_put_each, parts))
            else:
                _put_each(parts, partial(store_some, count=self._room(sink.slot, some)))
        return terms

    def _note(self, lines: Sequence[Vector], some: Word) -> None:
        """A sum keeps a witness's NaN, and needs no branch."""
        seen = self._witnessed[lines[0].dtype]
        counted = [x if some is None else select(first_lanes(some, x), x, x.like(0)) for x in lines]
        parts = [part for x in counted for part in _parts(x, x.lanes // seen.value.lanes)]
        seen.value += reduce(add, parts)

    def check_witnesses(self) -> None:
        for seen in self._witnessed.values():
            require(~any_lane(apply_primitive("not_equal", seen.value, seen.value)))

    def prefetch(self, line: Word, at: Word, count: int) -> None:
        for slot, start in self._prefetched.items():
            prefetch(start + (line * self._pitches[slot] + at), 0, count * start.dtype.size)

    def at_positions(self, elements: Elements, line: Word, at: Word, some: Word) -> list[Vector]:
        self.prefetch(line, at, self.lanes)
        return self.put(elements | self.loaded("each", at, self.lanes, some, [line]), [line], at, self.lanes, some)

    def waiting(self, own: _RowFold, kinds: Sequence[DType], pitch: Word) -> Totals:
        """A fold's states in the scratch."""
        start, part_bytes = self.slots.memory + own.words.states, self.size.state_bytes
        return Totals(own.fold, tuple(view(start + part * part_bytes, kind) for part, kind in enumerate(kinds)), pitch)


class _ForEachRow(_Sweeper):
    """The maps that have one value for each row."""

    @staged
    def run(self) -> None:
        for row in range(0, self.rows, self.lanes):
            count = least(self.rows - row, self.lanes)
            self.put(self.loaded("row", row, self.lanes, count), [0], row, self.lanes, count)


class _TinyRows(_Sweeper):
    """A vector holds several rows, end to end."""

    @staged
    def run(self) -> None:
        length = int(self.length)
        columns = self.picked("column", 0, [lane % length for lane in range(self.lanes)])
        for row, count in _vectors(0, self.rows, self.lanes // length):
            elements = columns | self.picked("row", row, [lane // length for lane in range(self.lanes)], count)
            found = self.at_positions(elements, row, 0, None if count is None else count * length)
            for fold, terms in zip(self.folds, found, strict=True):
                fold.finish(row, self._folded(fold, terms, length))

    @staticmethod
    def _folded(own: _RowFold, terms: Vector, length: int) -> State:
        """What would be a lane of a short row's state is a vector, with a lane for each row."""
        states = [own.fold.nothing(terms.lanes // length)] * row_lanes(own.fold, long=False)
        for column in range(length):
            lane = column % len(states)
            states[lane] = own.with_terms(states[lane], terms.shuffle(range(column, terms.lanes, length)), None)
        return collapsed_lanes(own.fold, states, long=False)


class _AlongRows(_Sweeper):
    """Each row's states wait in the scratch, so that several rows are finished at once."""

    @property
    def at_once(self) -> int:
        """How many times `lanes` a value may have."""
        folded = [own.fold.near.size for own in self.folds]
        return min(max(_REGISTERS_AT_ONCE * register_bytes() // (self.lanes * max([4, *folded])), 1), MOST_SIDE_BY_SIDE)

    def of_rows(self, rows: Sequence[Word]) -> Elements:
        found = [self.picked("row", row, [0] * self.lanes) for row in rows]
        return {slot: join([each[slot] for each in found]) for slot in found[0]}

    def _is_all_bfloat16(self) -> bool:
        slots = [*self.read("column"), *self.read("each"), *(sink.slot for sink in self.sweep.sinks)]
        return all(self.kinds[x].dtype == bfloat16 for x in slots) and not any(x.folding for x in self.sweep.sinks)

    def _paired(self, of_rows: Elements, rows: Sequence[Word], at: Word, lanes: int) -> Elements:
        """The even lanes go before the odd ones, and so need no shuffles in or out."""
        count = lanes * len(rows)
        picks = [2 * lane % count // lanes * self.lanes for lane in range(count)]
        return {slot: value.shuffle(picks) for slot, value in of_rows.items()} | {
            slot: value_of(join([load_bits(self._at(slot, row, at), lanes) for row in rows]), bfloat16, paired=True)
            for slot in self.read("column") + self.read("each")
        }

    def nothing(self, rows: int) -> list[list[State]]:
        """The near states of each fold, for each of these rows."""
        lanes = [row_lanes(x.fold, self.length == "long") if x.folding.rounds else self.lanes for x in self.folds]
        return [[own.fold.nothing(count)] * rows for own, count in zip(self.folds, lanes, strict=True)]

    def stepped(
        self, nears: list[list[State]], rows: Sequence[Word], of_rows: Elements, at: Word, lanes: int, some: Word
    ) -> list[list[State]]:
        self.prefetch(rows[0], at * len(rows), lanes * len(rows))
        if paired := some is None and self._is_all_bfloat16():
            elements = self._paired(of_rows, rows, at, lanes)
        else:
            elements = (
                of_rows | self.loaded("column", at, lanes, some, rows) | self.loaded("each", at, lanes, some, rows)
            )
        found = self.put(elements, rows, at, lanes, some, paired)
        return [
            [own.with_terms(*pair, some) for pair in zip(near, _parts(terms, len(rows)), strict=True)]
            for own, near, terms in zip(self.folds, nears, found, strict=True)
        ]


class _ShortRows(_AlongRows):
    """Several rows go side by side. Where the patch has too few, its last stands in for the others."""

    @staged
    def run(self) -> None:
        waiting, count = [self._waiting(own) for own in self.folds], self.at_once
        for row in range(0, self.rows, count):
            rows = [least(row + later, self.rows - 1) for later in range(count)]
            nears, of_rows = self.nothing(count), self.of_rows(rows)
            for at, some in _vectors(0, self.size.length, self.lanes):
                nears = self.stepped(nears, rows, of_rows, at, self.lanes, some)
            for states, of_fold in zip(waiting, nears, strict=True):
                for later, near in enumerate(of_fold):
                    states.from_row(row + later).set(states.fold.halved(near, states.pitch))
        for own, states in zip(self.folds, waiting, strict=True):
            for first in range(0, self.rows, states.pitch):
                together = [states.from_row(first + row).get(states.pitch) for row in range(states.pitch)]
                own.finish(first, own.fold.each_collapsed(together, 0))

    def _waiting(self, own: _RowFold) -> Totals:
        lanes = min(ROWS_AT_ONCE, row_lanes(own.fold, long=False))
        return self.waiting(own, own.near_types, lanes)


class _LongRows(_AlongRows):
    @staged
    def run(self) -> None:
        for first in range(0, self.rows, _FAR_LANES):
            totals = [own.fold.widened(own.fold.nothing(_FAR_LANES), 0) for own in self.folds]
            for row in range(first, least(first + _FAR_LANES, self.rows)):
                found = self._row(row, self.of_rows([row]))
                totals = [_from_lane(row - first, *pair) for pair in zip(totals, found, strict=True)]
            for own, total in zip(self.folds, totals, strict=True):
                own.finish(first, total)

    @staged
    def span(self, row: Word, start: Word, stop: Word, of_row: Elements) -> list[State]:
        """The near states of these columns."""
        nears, wide = self.nothing(1), self.at_once * self.lanes
        whole = stop - (stop - start & wide - 1)
        for at in range(start, whole, wide):
            nears = self.stepped(nears, [row], of_row, at, wide, None)
        for at in range(whole, stop, self.lanes):
            nears = self.stepped(nears, [row], of_row, at, self.lanes, stop - at)
        return [near for (near,) in nears]

    @staged
    def _row(self, row: Word, of_row: Elements) -> list[State]:
        """Chains meet in their segment's total, and segments in the row's."""
        folds, length, chain = self.folds, self.size.length, self.lanes * LONGEST_CHAIN
        if not folds:
            head = self._before_alignment(row)
            for part in range(chosen(head > 0, 0, 1), 2):
                self.span(row, chosen(part < 1, 0, head), chosen(part < 1, head, length), of_row)
            return []
        if all(own.folding.kind == "greatest" for own in folds):
            return [x.fold.collapsed(near, 0) for x, near in zip(folds, self.span(row, 0, length, of_row), strict=True)]
        segment = next((own.words.segment for own in folds if own.folding.rounds), length)
        totals = nothing = [own.fold.widened(own.fold.nothing(1), 0) for own in folds]
        for start in range(0, length, segment):
            stop, parts = least(start + segment, length), nothing
            for done in range(start, stop, chain):
                nears = self.span(row, done, least(done + chain, stop), of_row)
                parts = self._combined(parts, [x.fold.collapsed(near, 0) for x, near in zip(folds, nears, strict=True)])
            totals = self._combined(totals, parts) if start else parts
        return totals

    def _before_alignment(self, row: Word) -> Word:
        """How many columns come before a result's first whole cache line, if it is written past the caches."""
        final = next((self._at(sink.slot, row, 0) for sink in self.sweep.sinks if sink.is_final), None)
        if final is None:
            return word(0)
        return chosen(self.size.streaming > 0, divide(-address_of(final) & CACHE_LINE - 1, final.dtype.size)[0], 0)

    def _combined(self, earlier: Sequence[State], later: Sequence[State]) -> list[State]:
        return [own.fold.combine(*pair) for own, *pair in zip(self.folds, earlier, later, strict=True)]


class _Columns(_Sweeper):
    """Strided rows of at most one chain. Each lane of a row's state becomes a line of states, one for each row."""

    @staged
    def run(self) -> None:
        waiting = [self.waiting(own, own.near_types, self.size.patch_rows) for own in self.folds]
        for own, states in zip(self.folds, waiting, strict=True):
            states.fill(self._lines(own), own.fold.nothing(self.lanes))
        for line in range(self.size.length):
            of_line = self.picked("column", line, [0] * self.lanes)
            for at, some in _vectors(0, self.rows, self.lanes):
                found = self.at_positions(of_line | self.loaded("row", at, self.lanes, some), line, at, some)
                for own, states, terms in zip(self.folds, waiting, found, strict=True):
                    near = states.from_row(line & self._lines(own) - 1) + at
                    near.set(own.with_terms(near.get(self.lanes), terms, None))
        for own, states in zip(self.folds, waiting, strict=True):
            for at in range(0, self.rows, ROWS_AT_ONCE):
                own.finish(at, self._total(own, states + at))

    def _lines(self, own: _RowFold) -> int:
        return row_lanes(own.fold, self.length == "long") if own.folding.rounds and self.length != "plain" else 1

    def _total(self, own: _RowFold, states: Totals) -> State:
        fold, lines = own.fold, [states.from_row(line).get(ROWS_AT_ONCE) for line in range(self._lines(own))]
        if self.length != "long" or len(lines) == 1:
            return collapsed_lanes(fold, lines, long=False)
        return fold.combine(fold.widened(fold.nothing(ROWS_AT_ONCE), 0), collapsed_lanes(fold, lines, long=True))


def _sweeper(own: Sweep, slots: _Slots, patch: _Patch, length: Length, strided: bool) -> _Sweeper:
    if own.extent == "row":
        # A load that is wider than the stores before it waits until they, and all earlier ones, reach the cache.
        return _ForEachRow(
            own, slots, patch, _FAR_LANES if length == "long" and not strided else 2 * ROWS_AT_ONCE, length
        )
    if isinstance(length, int):
        return _TinyRows(own, slots, patch, length * (TINY_ROWS_AT_ONCE if length <= 4 else ROWS_AT_ONCE), length)
    along = [x.folding for x in own.sinks if x.folding and slots.program.slots[x.slot].extent == "row"]
    lanes = ROW_VECTOR_BYTES // max([4, *(folding.near.size for folding in along)])
    if strided:
        return _Columns(own, slots, patch, CHAINS * lanes, length)
    if length == "long":
        return _LongRows(own, slots, patch, CHAINS * lanes, length)
    return _ShortRows(own, slots, patch, 2 * lanes, length)


def merge(near: DType, result: DType, long: bool) -> Callable[..., None]:
    """Finishes a sum across the rows, for each slab. Its arrays are the partial sums and the result."""

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        (length, chains, start, segment), fold = sizes(call, MergeSizes), arithmetic("sum", near, result)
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
                        states: list[State] = [(load_bits(lines + lane * length, width),) for lane in range(lanes)]
                        own = fold.combine(own, collapsed_lanes(fold, states, long))
                    total = fold.combine(total, own)
                store_first(tensor(call, 1, result) + (slab * length + column), fold.result(total), length - column)

    return kernel
