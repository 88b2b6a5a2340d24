"""An error scale for an oracle that comes with none, from how its answers move when its inputs do."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from opwright.core.parameters import Array

Oracle = Callable[[Sequence[Array]], Sequence[Any]]
"""From the input tensors, with floats widened, to the outputs."""

# With so many, the margins below are passed by about one right element in 10**8.
_TRIALS = 8
_SUM_MARGIN, _FORMULA_MARGIN = 8, 16
# Enough to round every step of a formula anew, and to keep a jump from counting as a steep slope.
_NUDGE = 2.0**-8
_FLOAT32_ROUNDING = 2.0**-24


def estimated_scales(oracle: Oracle, inputs: Sequence[Array], exact: Sequence[Array]) -> list[Array]:
    """For each output, what an `error_scale` would give.

    Nudging the inputs shows the size of the terms, even where they cancel. Running the oracle in float32 shows what
    its formula loses on the way.
    """
    rng = np.random.default_rng(0)
    slopes, losses = ([np.zeros(y.shape) for y in exact] for _ in range(2))
    for _ in range(_TRIALS):
        narrow = [_nudged(rng, x) for x in inputs]
        wide = _answers(oracle, [each.astype(x.dtype) for each, x in zip(narrow, inputs, strict=True)], exact)
        rough = _answers(oracle, narrow, exact)
        for place, y in enumerate(exact):
            if y.dtype.kind in "fc":
                slopes[place] += _finite_part(abs(wide[place] - y) / _NUDGE) ** 2 / _TRIALS
                losses[place] = np.maximum(losses[place], _finite_part(abs(rough[place] - wide[place])))
    return [
        _SUM_MARGIN * terms**0.5 * (abs(y) + np.sqrt(slope)) + _FORMULA_MARGIN * loss / _FLOAT32_ROUNDING
        if y.dtype.kind in "fc"
        else slope
        for y, slope, loss, terms in zip(exact, slopes, losses, _terms(oracle, inputs, exact), strict=True)
    ]


def _nudged(rng: np.random.Generator, x: Array) -> Array:
    if x.dtype.kind not in "fc":
        return x.copy()
    # Uniform, with a standard deviation of the nudge.
    factors = 1 + (rng.random(x.shape, np.float32) - np.float32(0.5)) * np.float32(_NUDGE * 12**0.5)
    return np.asarray(x * factors, np.complex64 if x.dtype.kind == "c" else np.float32)


def _finite_part(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0)


def _answers(oracle: Oracle, inputs: Sequence[Array], exact: Sequence[Array]) -> list[Array]:
    """NaNs where the changed inputs have no answer, or one of another shape."""
    try:
        answers = list(map(np.asarray, oracle(inputs)))
    except MemoryError:
        raise
    except Exception:  # It is the user's, and may refuse in any way.
        answers = []
    if [each.shape for each in answers] != [y.shape for y in exact]:
        return [np.full(y.shape, np.nan) for y in exact]
    return answers


def _terms(oracle: Oracle, inputs: Sequence[Array], exact: Sequence[Array]) -> list[float]:
    """About how many elements of one input each element of an output depends on, by how far one element reaches."""
    rng = np.random.default_rng(0)
    plain = [np.asarray(rng.uniform(0.5, 1, x.shape), x.dtype) if x.dtype.kind in "fc" else x for x in inputs]
    before, terms = _answers(oracle, [x.copy() for x in plain], exact), [1.0] * len(exact)
    for size, changed in _with_one_change(plain):
        for place, (old, new) in enumerate(zip(before, _answers(oracle, changed, exact), strict=True)):
            reached = np.count_nonzero((old != new) & (old == old))
            terms[place] = max(terms[place], reached * size / max(old.size, 1))
    return terms


def _with_one_change(inputs: Sequence[Array]) -> Iterator[tuple[int, list[Array]]]:
    for position, x in enumerate(inputs):
        for place in {0, x.size // 2} if x.dtype.kind in "fc" and x.size else ():
            changed = [each.copy() for each in inputs]
            changed[position].flat[place] /= 4
            yield x.size, changed
