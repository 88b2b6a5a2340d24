"""Moving a vector's lanes in ways that are known only at run time."""

from llvmlite import ir

from opwright.backends.cpu.jit.convert import convert, fenced
from opwright.backends.cpu.jit.simd import lane_mask
from opwright.backends.cpu.jit.values import WORD, Vector, builder, call_intrinsic, llvm_type
from opwright.core.dtypes import UNSIGNED_BY_SIZE, float32, uint8

_MOST_LANES_BY_TABLE = 8
# What the registers of each width are permuted in.
_UNIT_BYTES = {16: 1, 32: 4, 64: 8}


def looked_up(values: Vector, picks: Vector) -> Vector:
    """LLVM makes one instruction of this, where the CPU has it."""
    # It would otherwise load the lanes one by one.
    values, picks = (fenced(each.bitcast(float32)).bitcast(each.dtype) for each in (values, picks))
    result = values.ir.type(ir.Undefined)
    for lane in map(WORD, range(picks.lanes)):
        place = builder().zext(builder().extract_element(picks.ir, lane), WORD)
        result = builder().insert_element(result, builder().extract_element(values.ir, place), lane)
    return values.having(result)


def flagged_first(values: Vector, flags: Vector) -> Vector:
    """The flagged lanes, and then the others in any order. The values are integers that fill one register."""
    if values.lanes > _MOST_LANES_BY_TABLE:
        others = _compressed(values, ~flags, values).shuffle(range(values.lanes)[::-1])
        return _compressed(values, flags, others)
    units = values.bitcast(UNSIGNED_BY_SIZE[_UNIT_BYTES[values.lanes * values.dtype.size]])
    return looked_up(units, convert(_picks(flags, units.lanes), units.dtype)).bitcast(values.dtype)


def _compressed(values: Vector, flags: Vector, rest: Vector) -> Vector:
    kind, name = values.ir.type, "llvm.experimental.vector.compress"
    return values.having(call_intrinsic(name, kind, values.ir, flags.ir, rest.ir, overloads=[kind]))


def _picks(flags: Vector, units: int) -> Vector:
    """From a table with a row for each value of the flags."""
    module, name, row = builder().module, f"picks_{flags.lanes}_{units}", llvm_type(uint8, units)
    if name not in module.globals:
        rows = [
            row(sorted(range(units), key=lambda unit: not mask >> unit * flags.lanes // units & 1))
            for mask in range(1 << flags.lanes)
        ]
        table = ir.GlobalVariable(module, ir.ArrayType(row, len(rows)), name)
        table.initializer, table.linkage, table.global_constant = table.value_type(rows), "private", True
    place = builder().gep(module.globals[name], [WORD(0), lane_mask(flags).ir])
    # The bounds check knows only a job's own tables, and no flags lead past this one.
    return Vector(uint8, units, ir.IRBuilder.load(builder(), place))
