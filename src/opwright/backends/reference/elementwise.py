"""The elementwise family in plain NumPy."""

from collections import Counter
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from opwright.core.dtypes import DType
from opwright.core.parameters import Array
from opwright.loops import Map
from opwright.loops.elementwise import UnpackBits
from opwright.scalar.expression import Expr, together
from opwright.scalar.functions import REFERENCES


def _map(loop: Map, *arrays: Array) -> None:
    *inputs, out = arrays
    if not out.size:
        return
    flat = {
        spec.name: (np.broadcast_to(array, loop.shape) if loop.broadcasts(spec) else array).ravel()
        for spec, array in zip(loop.inputs, inputs, strict=True)
    }
    (values,) = evaluate([loop.stored], lambda node: _leaf(node, flat, loop.size))
    if loop.pack_bits:
        out[...] = np.packbits(values).reshape(out.shape)
        return
    values[: loop.lag] = 0
    out.reshape(loop.repeat[0], loop.size, loop.repeat[1])[...] = values[:, None]


def evaluate(values: Sequence[Expr], leaf: Callable[[Expr], Any]) -> list[Array]:
    """`leaf` gives the value of each of their leaves, constants included."""
    *nodes, root = together(values).walk()
    users = Counter(id(operand) for node in (*nodes, root) for operand in node.operands)
    known: dict[int, Array] = {}

    def used(operand: Expr) -> Array:
        users[id(operand)] -= 1
        return known[id(operand)] if users[id(operand)] else known.pop(id(operand))

    for node in nodes:
        value = _computed(node, *map(used, node.operands)) if node.operands else leaf(node)
        known[id(node)] = np.asarray(value, node.dtype.numpy)
    return list(map(used, values))


def _leaf(node: Expr, flat: dict[str, Array], size: int) -> Array:
    if node.kind == "element":
        tensor, lag = node.payload
        return np.roll(np.broadcast_to(flat[tensor.name], size), lag)
    return np.arange(size) if node.kind == "position" else np.full(size, node.payload, node.dtype.numpy)


def _computed(node: Expr, *operands: Array) -> Any:
    match node.kind:
        case "cast":
            return _cast(operands[0], node.dtype)
        case "bitcast":
            return operands[0].view(node.dtype.numpy)
        case "rounded":
            return operands[0].astype(node.payload.numpy)
        case "rarely":
            return np.where(*operands)
        case "quotient":
            return (operands[0] - np.fmod(*operands)) // operands[1]
        case "fma":
            return np.vectorize(_fma, "O")(*(each.astype(object) for each in operands), node.dtype)
        case "function":
            wide = (each.astype(np.float64) if each.dtype.kind == "f" else each for each in operands)
            return REFERENCES[node.payload.name](*wide)
    return getattr(np, node.kind)(*operands)


def _fma(a: float, b: float, c: float, dtype: DType) -> float:
    if not np.isfinite([a, b, c]).all():
        return c if np.isfinite([a, b]).all() else a * b + c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    if not exact:
        return a * b + c
    # The denominator is a power of two, so the numerator's length tells the binade.
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length() + 1
    exponent = max(exponent, 2 - dtype.max_exponent) - dtype.precision
    return float(np.copysign(np.ldexp(float(round(exact / Fraction(2) ** exponent)), exponent), 1 if exact > 0 else -1))


def _cast(values: Array, dtype: DType) -> Array:
    if values.dtype.kind != "f" or not dtype.is_integer:
        return values.astype(dtype.numpy)
    low, high = dtype.limits
    result = np.where(np.isnan(values), 0, values).astype(dtype.numpy)
    result[values <= float(low)] = low
    result[values >= float(high)] = high
    return result


def _unpack_bits(loop: UnpackBits, source: Array, out: Array) -> None:
    out[...] = np.unpackbits(source, axis=-1)


LOOPS = {Map: _map, UnpackBits: _unpack_bits}
