"""Bindings that are more than one call of one of our operators."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from opwright.core.dtypes import DType
from opwright.core.errors import IndexRangeError
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.tables.atb.operation import ow
from opwright.tables.binding import Binding, Draw
from opwright.tables.leeway import approximated
from opwright.testing.bounds import Expected, widen


def formula(
    output: Spec,
    run: Callable[..., Array],
    oracle: Callable[..., Any],
    scale: Callable[..., Any] | None = None,
    transcendental: bool = False,
) -> Binding:
    """`run` is written in our operators, and the others in NumPy, as a declaration's are. No `scale` means a copy."""

    def expect(arrays: Sequence[Array], foreign: bool) -> list[Expected]:
        wide = widen(tuple(arrays))
        with np.errstate(all="ignore"):
            exact = np.asarray(oracle(*wide))
        if scale is None:
            return [Expected(output.dtype, exact, moved=True)]
        expected = Expected(output.dtype, exact, lambda: scale(*wide))
        return [approximated(expected) if foreign and transcendental else expected]

    return Binding([output], lambda arrays: [run(*arrays)], expect)


def formulas(
    outputs: Sequence[Spec],
    run: Callable[..., list[Any]],
    oracle: Callable[..., list[Any]],
    scales: Callable[..., list[Any]] | None = None,
    check: Callable[..., None] = lambda *arrays: None,
) -> Binding:
    """`formula` for any number of outputs, and for data that `check` may refuse.

    `scales` first gets whether the kernels are another's.
    """

    def checked_run(arrays: Sequence[Array]) -> list[Any]:
        check(*arrays)
        return run(*arrays)

    def expect(arrays: Sequence[Array], foreign: bool) -> list[Expected]:
        check(*arrays)
        wide = widen(tuple(arrays))
        with np.errstate(all="ignore"):
            answers = list(zip(outputs, map(np.asarray, oracle(*wide)), strict=True))
        if scales is None:
            return [Expected(spec.dtype, exact, moved=True) for spec, exact in answers]
        found = cache(partial(scales, foreign, *wide))

        def scale(place: int) -> Any:
            return found()[place]

        return [Expected(spec.dtype, exact, partial(scale, place)) for place, (spec, exact) in enumerate(answers)]

    return Binding([Spec(y.shape, y.dtype) for y in outputs], checked_run, expect, check_data=lambda each: check(*each))


def require_within(name: str, values: Array, least: int, most: int) -> None:
    for value in (int(values.min()), int(values.max())):
        if not least <= value <= most:
            raise IndexRangeError(name, f"holds {value}", f"{least} to {most}")


def half_rounding(dtype: DType, values: Array) -> Any:
    """What it adds to an error scale if a device keeps these intermediate values in `dtype`."""
    return np.maximum(abs(values), 2.0 ** (1 - dtype.bias)) * 2.0 ** (dtype.compute.precision - dtype.precision)


def widened(dtype: DType, *arrays: Array) -> list[Any]:
    return [ow.astype(x, dtype=dtype.compute) for x in arrays]


def in_compute_type(dtype: DType, run: Callable[..., Array]) -> Callable[..., Array]:
    """Several operators in a row, with halves rounded only at the end."""
    if dtype.compute == dtype:
        return run
    return lambda *arrays: ow.astype(run(*widened(dtype, *arrays)), dtype=dtype)


def giving(binding: Binding, dtype: DType) -> Binding:
    """The binding with its last output, of integers or bools, wrapped into another such dtype."""
    *others, output = binding.outputs
    if output.dtype == dtype:
        return binding

    def run(arrays: Sequence[Array]) -> list[Any]:
        *rest, last = binding.run(arrays)
        return [*rest, ow.astype(last, dtype=dtype)]

    def expect(arrays: Sequence[Array], foreign: bool) -> list[Expected]:
        *rest, last = binding.expect(arrays, foreign)
        return [*rest, Expected(dtype, last.exact.astype(dtype.numpy))]

    return replace(binding, outputs=[*others, Spec(output.shape, dtype)], run=run, expect=expect)


def integers_below(bound: int, spec: Spec) -> Draw:
    """From 0, and no more than the dtype holds."""
    most = spec.dtype.limits[1] if spec.dtype.is_integer else 1
    return lambda rng: rng.integers(0, min(max(bound - 1, 0), most), spec.sizes, endpoint=True).astype(spec.dtype.numpy)
