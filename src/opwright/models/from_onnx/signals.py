"""ONNX's window functions, as polynomials in the Hann window, which do not cancel near the ends."""

from collections.abc import Callable

import numpy as np

from opwright.core.parameters import Array
from opwright.graph.building.value import Value
from opwright.models.compose.resampling import as_fraction, new_elements
from opwright.models.compose.shapes import constant, scalar
from opwright.models.from_onnx.specs import our_dtype
from opwright.models.translation import Table


def _window(size: Value, periodic: int, output_datatype: int, shape: Callable[[Array], Array]) -> Value:
    steps, dtype = new_elements(scalar(size)), our_dtype(output_datatype)
    period = len(steps) - (not periodic)
    hann = np.sin(np.pi * np.minimum(steps, period - steps) / period) ** 2 if period else np.ones_like(steps)
    return constant(size, shape(hann).astype(dtype.numpy), dtype)


def _hann(size: Value, /, *, periodic: int, output_datatype: int) -> Value:
    return _window(size, periodic, output_datatype, lambda hann: hann)


def _hamming(
    size: Value, /, *, periodic: int, output_datatype: int, alpha: float = 25 / 46, beta: float = 21 / 46
) -> Value:
    middle, swing = as_fraction(alpha), as_fraction(beta)
    return _window(size, periodic, output_datatype, lambda hann: float(middle - swing) + float(2 * swing) * hann)


def _blackman(size: Value, /, *, periodic: int, output_datatype: int) -> Value:
    return _window(size, periodic, output_datatype, lambda hann: (0.36 + 0.64 * hann) * hann)


TABLE: Table = {"BlackmanWindow": _blackman, "HammingWindow": _hamming, "HannWindow": _hann}
