"""A bitonic sorting network over a power of two of vectors.

Each key is on a numbered *wire*, and a stage compares the wires whose numbers differ in one bit. Some of the bits
choose the vector, and the others the lane. A stage on a bit of the first kind is a minimum and a maximum of whole
vectors, so a bit of the second kind first trades places with one of the first, at one shuffle for each vector.
"""

from collections.abc import Sequence
from itertools import product

from opwright.backends.cpu.jit.simd import least, most
from opwright.backends.cpu.jit.values import Vector

Wires = tuple[int, ...]


def _numbers(bits: Sequence[int]) -> list[int]:
    """All that have only these bits. The first bit changes fastest."""
    return [sum(each) for each in product(*((0, 1 << bit) for bit in reversed(bits)))]


def _laid_out(held: dict[Wires, Vector], vector_bits: Sequence[int], lane_bits: Sequence[int]) -> dict[Wires, Vector]:
    """Each new vector must come from at most two of the old."""
    home = {wire: wires for wires in held for wire in wires}
    result = {}
    for first in _numbers(vector_bits):
        wanted = tuple(first + each for each in _numbers(lane_bits))
        one, *others = dict.fromkeys(home[wire] for wire in wanted)
        (other,) = others or [one]
        picks = [(one + other).index(wire) for wire in wanted]
        result[wanted] = held[one] if wanted == one else held[one].shuffle(picks, held[other])
    return result


def _exchanged(held: dict[Wires, Vector], bit: int) -> dict[Wires, Vector]:
    result = {}
    for lower in (wires for wires in held if not wires[0] >> bit & 1):
        upper = tuple(wire | 1 << bit for wire in lower)
        result[lower], result[upper] = least(held[lower], held[upper]), most(held[lower], held[upper])
    return result


def sorted_vectors(vectors: Sequence[Vector], run: int | None = None) -> list[Vector]:
    """Two or more vectors, end to end, with each `run` keys in order. By default all are one run."""
    across, within = (each.bit_length() - 1 for each in (len(vectors), vectors[0].lanes))
    bits = list(range(across + within))
    depth = len(bits) if run is None else run.bit_length() - 1
    # Within a run any key may start on any wire, so the busiest bits start by choosing vectors.
    start = bits[:depth][::-1] + bits[depth:]
    lane_bits, vector_bits = start[:within], start[within:]
    numbers = _numbers(lane_bits)
    held = {
        tuple(first + each for each in numbers): vector
        for first, vector in zip(_numbers(vector_bits), vectors, strict=True)
    }
    stages = [(bit, bit == top) for top in range(depth) for bit in range(top, -1, -1)]
    for number, (bit, starts_merge) in enumerate(stages):
        if starts_merge:
            # The upper of two sorted halves is read backwards.
            held = {
                tuple(wire ^ (1 << bit) - 1 if wire >> bit & 1 else wire for wire in wires): vector
                for wires, vector in held.items()
            }
        if bit in lane_bits:
            needed = [each for each, _ in stages[number:]] + bits[::-1]
            idlest = max(vector_bits, key=needed.index)
            vector_bits[vector_bits.index(idlest)], lane_bits[lane_bits.index(bit)] = bit, idlest
        held = _exchanged(_laid_out(held, vector_bits, lane_bits), bit)
    for bit in [each for each in vector_bits if each < within]:
        other = lane_bits[bit] if lane_bits[bit] >= within else max(lane_bits)
        vector_bits[vector_bits.index(bit)], lane_bits[lane_bits.index(other)] = other, bit
        held = _laid_out(held, vector_bits, lane_bits if min(vector_bits) < within else bits[:within])
    return list(_laid_out(held, bits[within:], bits[:within]).values())
