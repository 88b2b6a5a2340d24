"""Conversions between dtypes, lane by lane."""

from llvmlite import ir

from opwright.backends.cpu.jit.target import converts_float16
from opwright.backends.cpu.jit.values import Vector, apply_primitive, builder, call_intrinsic, llvm_type, select
from opwright.core.dtypes import (
    UNSIGNED_BY_SIZE,
    DType,
    bfloat16,
    float16,
    float32,
    float64,
    int32,
    int64,
    uint16,
    uint32,
)

_INFINITY = 0xFF << 23


def convert(value: Vector, dtype: DType) -> Vector:
    """As `scalar.cast` defines it, for types that are computed in."""
    source, target = value.dtype, llvm_type(dtype, value.lanes)
    if source == dtype:
        return value
    if dtype.kind == "bool":
        return apply_primitive("not_equal", value, value.like(0))
    if source.kind == "float" and dtype.is_integer:
        return _saturated(value, dtype)
    if source.kind == "float":
        instruction = "fpext" if dtype.size > source.size else "fptrunc"
    elif dtype.kind == "float":
        instruction = "sitofp" if source.kind == "int" else "uitofp"
    elif dtype.size < source.size:
        instruction = "trunc"
    else:
        instruction = "sext" if source.kind == "int" else "zext"
    return Vector(dtype, value.lanes, getattr(builder(), instruction)(value.ir, target))


def _saturated(value: Vector, dtype: DType) -> Vector:
    """LLVM has intrinsics for this, but on x86 they go lane by lane."""
    low, high = dtype.limits
    # The greatest float that fits.
    ceiling = high >> (lost := max(0, high.bit_length() - value.dtype.precision)) << lost
    inside = select(apply_primitive("equal", value, value), value, value.like(0))
    inside = select(inside > low, inside, value.like(low))
    inside = select(inside < ceiling, inside, value.like(ceiling))
    wide = dtype if dtype.size >= 4 else int32
    truncate = builder().fptosi if wide.kind == "int" else builder().fptoui
    whole = convert(Vector(wide, value.lanes, truncate(inside.ir, llvm_type(wide, value.lanes))), dtype)
    return select(value > ceiling, whole.like(high), whole) if lost else whole


def fenced(value: Vector) -> Vector:
    """The same floats, whose origin LLVM does not look into."""
    return value.having(call_intrinsic("llvm.arithmetic.fence", value.ir.type, value.ir, overloads=[value.ir.type]))


def widen(stored: Vector) -> Vector:
    """A half or a float8 as float32, exactly; anything else as it is."""
    if stored.dtype == stored.dtype.compute:
        return stored
    if stored.dtype == float16 and converts_float16():
        if stored.lanes == 1:
            # x86 would insert it into a register that is in use, and so wait for whatever that last held.
            return widen(fenced(convert(stored.bitcast(uint16), uint32).bitcast(float32)).bitcast(float16)).shuffle([0])
        halves = builder().bitcast(stored.ir, ir.VectorType(ir.HalfType(), stored.lanes))
        return Vector(float32, stored.lanes, builder().fpext(halves, llvm_type(float32, stored.lanes)))
    dtype = stored.dtype
    bits = convert(stored.bitcast(UNSIGNED_BY_SIZE[dtype.size]), uint32)
    if dtype == bfloat16:
        return (bits << 16).bitcast(float32)
    sign, lost, bias_gap = _beside_float32(dtype)
    moved = (bits & sign - 1) << lost
    subnormal = ((moved + (bias_gap + (1 << 23))).bitcast(float32) - 2.0 ** (1 - dtype.bias)).bitcast(uint32)
    finite = select(moved < 1 << 23, subnormal, moved + bias_gap)
    magnitude = select(moved >= dtype.overflow_bits << lost, moved | _INFINITY, finite)
    return (magnitude | (bits & sign) << 32 - 8 * dtype.size).bitcast(float32)


def _beside_float32(dtype: DType) -> tuple[int, int, int]:
    """A narrower float's sign bit, how many digits it lacks, and the gap between the biases as float32's bits."""
    return 1 << 8 * dtype.size - 1, float32.precision - dtype.precision, float32.bias - dtype.bias << 23


def round_to_bfloat16(value: Vector) -> Vector:
    """Words whose upper halves are the nearest bfloat16s."""
    bits = value.bitcast(uint32)
    return select(apply_primitive("not_equal", value, value), bits | 0x40_0000, bits + 0x7FFF + (bits >> 16 & 1))


def _round_to_odd(wide: Vector) -> Vector:
    """A float32 whose last digit says that something was lost, so that rounding it again is as good as rounding once.

    It has two digits more than a float16, which are few enough to be exact even among bfloat16's subnormals.
    """
    bits, lost = wide.bitcast(int64), (1 << float64.precision - float16.precision - 2) - 1
    return convert(((bits | (bits & lost) + lost) & ~lost).bitcast(float64), float32)


def narrow(value: Vector, dtype: DType) -> Vector:
    """The value as `dtype` stores it. Floats round to nearest, ties to even."""
    if dtype == dtype.compute:
        return convert(value, dtype)
    value = _round_to_odd(value) if value.dtype == float64 else convert(value, float32)
    if dtype == float16 and converts_float16():
        halves = builder().fptrunc(value.ir, ir.VectorType(ir.HalfType(), value.lanes))
        return Vector(dtype, value.lanes, builder().bitcast(halves, llvm_type(dtype, value.lanes)))
    if dtype == bfloat16:
        return convert(round_to_bfloat16(value) >> 16, uint16).bitcast(dtype)
    bits, (sign, lost, bias_gap) = value.bitcast(uint32), _beside_float32(dtype)
    size, overflow = bits & 0x7FFF_FFFF, bits.like(dtype.overflow_bits)
    # Adding this leaves a subnormal's digits at the bottom, rounded by the hardware.
    shifter = size.bitcast(float32).like(2.0 ** (1 - dtype.bias + lost))
    subnormal = (size.bitcast(float32) + shifter).bitcast(uint32) - shifter.bitcast(uint32)
    normal = (size - bias_gap + ((1 << lost - 1) - 1) + (size >> lost & 1)) >> lost
    finite = select(size < bias_gap + (1 << 23), subnormal, apply_primitive("minimum", normal, overflow))
    payload = 0 if dtype.is_float8 else size >> lost & sign - 1
    magnitude = select(size > _INFINITY, overflow | 1 << dtype.precision - 2 | payload, finite)
    return convert(magnitude | bits >> 32 - 8 * dtype.size & sign, UNSIGNED_BY_SIZE[dtype.size]).bitcast(dtype)


def rounded(value: Vector, half: DType) -> Vector:
    """The nearest value of a half or a float8, as float32."""
    if half == bfloat16 and value.dtype == float32:
        return (round_to_bfloat16(value) & 0xFFFF_0000).bitcast(float32)
    return widen(narrow(value, half))
