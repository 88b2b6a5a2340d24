"""Checking each load and store against the table that `../bounds.py` keeps."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from opwright.backends.cpu.jit.bounds import SINK_BYTES, STACK_SLOTS, SYMBOL, Word
from opwright.backends.cpu.jit.simd import pointer
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import ADDRESS, WORD, Pointer, Vector, builder, word
from opwright.core.dtypes import bool_, int64

_OWNER, _START, _END = range(3)
_FLOAT_BITS = {ir.HalfType: 16, ir.FloatType: 32, ir.DoubleType: 64}


def _table_in(module: Any) -> Any:
    return (module.globals.get(SYMBOL) or ir.GlobalVariable(module, WORD, SYMBOL)).bitcast(ADDRESS)


def _table() -> Pointer:
    return Pointer(int64, _table_in(builder().module))


def _slot(number: int) -> Pointer:
    return _table() + Word.SLOTS + 3 * number


def _atomically(operation: str, place: Pointer, value: int) -> Any:
    return word(0).having(builder().atomic_rmw(operation, place.to(WORD), word(value).ir, "seq_cst"))


def _claims(slot: Pointer, owner: int) -> Vector:
    outcome = builder().cmpxchg((slot + _OWNER).to(WORD), WORD(0), word(owner).ir, "seq_cst")
    return Vector(bool_, 0, builder().extract_value(outcome, 1))


def allows() -> Callable[..., int]:
    @staged
    def kernel(address: int, size: int, stores: int, name: int) -> int:
        table = _table()
        extents, low, high = pointer(table[Word.EXTENTS], int64), 0, table[Word.COUNT]
        while low + 1 < high:
            middle = low + high >> 1
            low, high = (middle, high) if extents[2 * middle] <= address else (low, middle)
        if not size or (size > 0 and extents[2 * low] <= address <= extents[2 * low + 1] - size):
            return 1
        for number in range(table[Word.SLOTS_USED]):
            if size > 0 and _slot(number)[_START] <= address <= _slot(number)[_END] - size:
                return 1
        if not _atomically("add", table + Word.FAULTS, 1):
            table[Word.KERNEL], table[Word.ADDRESS], table[Word.SIZE], table[Word.STORES] = name, address, size, stores
        return 0

    return kernel


def hold() -> Callable[..., None]:
    @staged
    def kernel(owner: int, start: int, end: int) -> None:
        for number in range(STACK_SLOTS):
            slot = _slot(number)
            if not slot[_OWNER] and _claims(slot, owner):
                slot[_START], slot[_END] = start, end
                _atomically("max", _table() + Word.SLOTS_USED, number + 1)
                return

    return kernel


def release() -> Callable[..., None]:
    @staged
    def kernel(owner: int) -> None:
        for number in range(_table()[Word.SLOTS_USED]):
            slot = _slot(number)
            if slot[_OWNER] == owner:
                slot[_END] = 0
                _atomically("xchg", slot + _OWNER, 0)

    return kernel


def _bits_in(kind: Any) -> int:
    if isinstance(kind, ir.VectorType):
        return kind.count * _bits_in(kind.element)
    return _FLOAT_BITS.get(type(kind)) or kind.width


class StackListing(ir.IRBuilder):
    """Lists a kernel's stack arrays in the table for as long as it runs."""

    def __init__(self, block: Any) -> None:
        super().__init__(block)
        self.owner = self.ptrtoint(super().alloca(WORD), WORD)

    def ask(self, name: str, *words: Any) -> Any:
        symbol, signature = f"{SYMBOL}_{name}", ir.FunctionType(WORD, [WORD] * len(words))
        return super().call(self.module.globals.get(symbol) or ir.Function(self.module, signature, symbol), words)

    def alloca(self, typ: Any, size: Any = None, name: str = "") -> Any:
        if size is None and not isinstance(typ, ir.ArrayType):
            return super().alloca(typ, size, name)  # A variable, whose address goes nowhere.
        count = size if isinstance(size, ir.Value) else WORD(size or 1)
        # The second half is a gap, or an overrun could land in the next array.
        space = super().alloca(typ, self.add(count, count) if isinstance(size, ir.Value) else 2 * (size or 1), name)
        self.ask("hold", self.owner, self.ptrtoint(space, WORD), self.ptrtoint(self.gep(space, [count]), WORD))
        return space

    def ret(self, value: Any) -> Any:
        self.ask("release", self.owner)
        return super().ret(value)


class Checking(StackListing):
    """Also checks every access. Prefetches may go anywhere."""

    def __init__(self, block: Any, kernel: str) -> None:
        super().__init__(block)
        text = bytearray(f"{kernel}\0".encode())
        self.kernel = ir.GlobalVariable(self.module, ir.ArrayType(ir.IntType(8), len(text)), "kernel")
        self.kernel.initializer = self.kernel.value_type(text)
        self.kernel.linkage, self.kernel.global_constant = "private", True

    def allowed(self, place: Any, size: Any, *, stores: bool) -> Any:
        answer = self.ask("allows", self.ptrtoint(place, WORD), size, WORD(int(stores)), self.kernel.ptrtoint(WORD))
        return self.icmp_unsigned("!=", answer, WORD(0))

    def checked(self, place: Any, kind: Any, *, stores: bool) -> Any:
        if isinstance(place, ir.AllocaInstr) and not place.operands:
            return place
        size = -(-_bits_in(kind) // 8)
        assert size + 64 <= SINK_BYTES
        sink = self.and_(self.add(_table_in(self.module).ptrtoint(WORD), WORD(8 * Word.SINK + 63)), WORD(-64))
        return self.select(self.allowed(place, WORD(size), stores=stores), place, self.inttoptr(sink, place.type))

    def load(self, ptr: Any, *others: Any, **keywords: Any) -> Any:
        return super().load(self.checked(ptr, ptr.type.pointee, stores=False), *others, **keywords)

    def load_atomic(self, ptr: Any, *others: Any, **keywords: Any) -> Any:
        return super().load_atomic(self.checked(ptr, ptr.type.pointee, stores=False), *others, **keywords)

    def store(self, value: Any, ptr: Any, *others: Any, **keywords: Any) -> Any:
        return super().store(value, self.checked(ptr, value.type, stores=True), *others, **keywords)

    def atomic_rmw(self, op: str, ptr: Any, val: Any, *others: Any) -> Any:
        return super().atomic_rmw(op, self.checked(ptr, val.type, stores=True), val, *others)

    def within_bounds(self, args: Sequence[Any], *, stores: bool) -> list[Any]:
        """The arguments of a masked load or store, which takes a vector's first lanes."""
        place, mask, values = (args[1], args[3], args[0]) if stores else (args[0], args[2], args[3])
        count = self.zext(self.ctpop(self.bitcast(mask, ir.IntType(mask.type.count))), WORD)
        fits = self.allowed(place, self.mul(count, WORD(_bits_in(values.type.element) // 8)), stores=stores)
        return [self.select(fits, mask, mask.type(None)) if each is mask else each for each in args]

    def call(self, fn: Any, args: Sequence[Any], *others: Any, **keywords: Any) -> Any:
        kinds = [getattr(each.type, "element", each.type) for each in args]
        if fn.name.startswith("llvm.memcpy"):
            target, source, size, volatile = args
            fits = self.and_(self.allowed(target, size, stores=True), self.allowed(source, size, stores=False))
            args = target, source, self.select(fits, size, WORD(0)), volatile
        elif fn.name.startswith("llvm.masked."):
            args = self.within_bounds(args, stores=".store." in fn.name)
        elif any(kind.is_pointer for kind in kinds) and not fn.name.startswith("llvm.prefetch"):
            raise NotImplementedError(f"{fn.name} has no bounds check")
        return super().call(fn, args, *others, **keywords)
