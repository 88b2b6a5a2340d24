"""Elementwise operators on random shapes. Where there are two operands, half the cases broadcast along the axis."""

from typing import Any

from opwright.bench.drawn import FLAGS, FLOATS, INTEGERS, NUMBERS, RandomDraw
from opwright.bench.suites.elementwise import REGIMES, values_within
from opwright.bench.workloads import Problem


def _operands(draw: RandomDraw, *operands: Any) -> Problem:
    shape = draw.shape()
    shapes = shape, draw.one_of(shape, draw.along(shape, 1)), shape
    pairs = zip(operands, shapes, strict=False)
    return Problem(tuple(x if isinstance(x, int) else values_within(draw, each, draw.dtype, x) for x, each in pairs))


def _choice(draw: RandomDraw) -> Problem:
    x1, x2 = _operands(draw, None, None).inputs
    return Problem((values_within(draw, x1.shape, "bool"), x1, x2))


def _converted(draw: RandomDraw) -> Problem:
    target = draw.one_of(
        *(each for each in ("float16", "bfloat16", "float32", "float64", "int32") if each != draw.dtype)
    )
    return Problem(_operands(draw, None).inputs, {"dtype": target})


_OF_INTEGERS_TOO = (
    "negative abs sign square relu add subtract multiply minimum maximum equal not_equal less less_equal greater "
    "greater_equal floor_divide remainder fmod"
)


def _like_its_first_regime(name: str) -> tuple[Any, ...]:
    _, dtype, *operands = next(iter(REGIMES[name].values()))
    dtypes = NUMBERS if name in _OF_INTEGERS_TOO.split() else {"bool": FLAGS, "int32": INTEGERS}.get(dtype, FLOATS)
    return _operands, dtypes, *operands


SWEPT: dict[str, tuple[Any, ...]] = {name: _like_its_first_regime(name) for name in REGIMES} | {
    "where": (_choice, NUMBERS),
    "astype": (_converted, NUMBERS),
}
