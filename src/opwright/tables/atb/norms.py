"""RmsNormOperation and LayerNormOperation, without quantisation."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opwright.core.dtypes import float32
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.tables.atb.formulas import formulas, half_rounding, widened
from opwright.tables.atb.operation import FLOATS, HALVES, Operation, Request, Sample, ow, require_dtype, require_float
from opwright.tables.binding import Binding
from opwright.tables.errors import Unsupported

# The values of layerType. The last two first add a residual, and the one before the last returns that sum too.
_NORM, _PRE_NORM, _POST_NORM = 1, 2, 3
_SECTIONS = {_NORM: "normParam", _PRE_NORM: "preNormParam", _POST_NORM: "postNormParam"}
# For the root, the division and the products.
_ROUNDINGS = 16


def _rms_norm(request: Request) -> Binding:
    kind = request["layerType"]
    request.require(kind, "layerType", "a type of normalisation")
    added = () if kind == _NORM else ("residual", "bias") if request["hasBias"] else ("residual",)
    # Both are only added, so the shapes can tell which comes first.
    if len(request.specs) == 4 and request.specs[1].shape != request.specs[0].shape:
        added = added[::-1]
    specs = request.filled_inputs("x", *added, "gamma")
    return _normalised(request, specs, factors=[1.0] * (1 + len(added)), axis=-1, centred=False)


def _layer_norm(request: Request) -> Binding:
    kind = request["layerType"]
    request.require(kind, "layerType", "a type of normalisation")
    if kind != _NORM:
        specs, zoom = request.filled_inputs("x", "residual", "gamma", "beta"), float32.round(request["zoomScaleValue"])
        if not abs(zoom) < 2**16:
            raise Unsupported("OpParam", f"has zoomScaleValue {zoom}; expected a magnitude below 65536")
        return _normalised(request, specs, factors=[1.0, zoom], axis=-1, centred=True)
    specs = request.filled_inputs("x", "gamma", "beta")
    rank, axis = len(specs[0].sizes), request["beginNormAxis"]
    request.require(-rank <= axis < rank, "beginNormAxis", f"{-rank} to {rank - 1} for x of rank {rank}")
    if request["beginParamsAxis"] not in (axis % rank, axis % rank - rank):
        raise Unsupported("OpParam", "has a beginParamsAxis other than beginNormAxis, whose meaning is not confirmed")
    return _normalised(request, specs, factors=[1.0], axis=axis, centred=True)


def _check_tensors(request: Request, specs: Sequence[Spec], axis: int) -> None:
    x, *others = specs
    require_float(x)
    for spec in others:
        require_dtype(spec, x.dtype)
        if spec.name == "residual":
            spec.matching(x.shape, "that of x")
        else:
            ones = len(spec.sizes) - len(x.sizes[axis:])
            spec.matching((1,) * ones + x.sizes[axis:], "the sizes that are normalised together")
            request.assume(len(spec.sizes) <= len(x.sizes), f"a {spec.name} of higher rank than x")


def _normalised(request: Request, specs: Sequence[Spec], factors: Sequence[float], axis: int, centred: bool) -> Binding:
    """The leading inputs are added up with these factors. Then come gamma and, if `centred`, beta."""
    _check_tensors(request, specs, axis)
    if not 0 < (epsilon := float32.round(request["epsilon"])) < math.inf:
        raise Unsupported("OpParam", f"has epsilon {epsilon}; expected a positive number")
    x, count = specs[0], len(factors)
    dtype, width, outputs = x.dtype, math.prod(x.sizes[axis:]), 2 if request["layerType"] == _PRE_NORM else 1
    # Gemma stores a weight less 1.
    offset = request.parameters.get("modelType", 0)

    def in_rows(arrays: Sequence[Array]) -> list[Array]:
        return [each.reshape(-1, width) for each in arrays]

    def shaped(*results: Any) -> list[Any]:
        return [each.reshape(x.sizes) for each in results[:outputs]]

    def run(*arrays: Array) -> list[Any]:
        total, *rest = widened(dtype, *in_rows(arrays))
        for factor in factors[1:]:
            total = ow.add(total, ow.multiply(rest.pop(0), factor))
        gamma, *beta = (each[0] for each in rest)
        y = (ow.layer_norm if centred else ow.rms_norm)(total, ow.add(gamma, offset), *beta, eps=epsilon)
        return [ow.astype(each, dtype=dtype) for each in shaped(y, total)]

    def parts(arrays: Sequence[Array]) -> tuple[list[Array], Array, Array, Array, Any]:
        rows = in_rows(arrays)
        terms = [factor * each for factor, each in zip(factors, rows, strict=False)]
        total = sum(terms[1:], terms[0])
        deviations = total - total.mean(1, keepdims=True) if centred else total
        spread = np.sqrt((deviations**2).mean(1, keepdims=True) + epsilon)
        return terms, deviations / spread, spread, rows[count] + offset, sum(rows[count + 1 :])

    def oracle(*arrays: Array) -> list[Any]:
        terms, standard, _, gamma, beta = parts(arrays)
        return shaped(standard * gamma + beta, sum(terms))

    def scales(foreign: bool, *arrays: Array) -> list[Any]:
        terms, standard, spread, gamma, beta = parts(arrays)
        sizes = sum(map(abs, terms[1:]), abs(terms[0]))
        # A device may add the inputs in their own dtype.
        summed = (count - 1) * 2 * (sizes + foreign * half_rounding(dtype, sizes))
        slip = summed + centred * (summed + (width + 1) * sizes).mean(1, keepdims=True)
        passed_on = (slip + abs(standard) * np.sqrt((slip**2).mean(1, keepdims=True))) / spread
        own = (width + _ROUNDINGS) * abs(standard)
        if foreign and request.parameters.get("precisionMode"):
            own += 2 * half_rounding(dtype, standard)
        return shaped((passed_on + own) * abs(gamma) + 2 * abs(beta), summed)

    return replace(formulas([x] * outputs, run, oracle, scales), takes_extremes=False)


def _sample(kind: int, shapes: str, dtypes: str, **section: Any) -> Sample:
    parameters = {"layerType": kind, _SECTIONS[kind]: {"epsilon": 1e-5, **section}}
    return Sample(parameters, shapes, dtypes + ";0" * shapes.count(";"))


def _other_sections(parameters: dict[str, Any]) -> list[str]:
    return [section for kind, section in _SECTIONS.items() if kind != parameters.get("layerType")]


_COMMON = {"layerType": 0, "epsilon": 1e-5, "quantType": 0, "dynamicQuantType": 0}
_KNOWN = {"layerType": (0, *_SECTIONS), "quantType": (0,), "dynamicQuantType": (0,)}

RMS_NORM = Operation(
    "RmsNormOperation",
    _rms_norm,
    _COMMON | {"layerNormEps": 1e-5, "rstd": False, "precisionMode": 0, "modelType": 0, "hasBias": False},
    [
        _sample(_NORM, "5,48;48", FLOATS),
        _sample(_NORM, "3,5,48;1,48", FLOATS, modelType=1),
        *(_sample(kind, "5,48;5,48;1,48", HALVES) for kind in (_PRE_NORM, _POST_NORM)),
    ],
    ungenerated=[_sample(kind, "5,48;5,48;1,48;1,48", HALVES, hasBias=True) for kind in (_PRE_NORM, _POST_NORM)],
    selectors=("layerType",),
    known=_KNOWN | {"rstd": (False,), "precisionMode": (0, 1), "modelType": (0, 1)},
    nested={
        "normParam": ("epsilon", "quantType", "dynamicQuantType", "layerNormEps", "rstd", "precisionMode", "modelType"),
        **dict.fromkeys(("preNormParam", "postNormParam"), ("epsilon", "quantType", "hasBias")),
    },
    unused=_other_sections,
)
LAYER_NORM = Operation(
    "LayerNormOperation",
    _layer_norm,
    _COMMON | {"beginNormAxis": 0, "beginParamsAxis": 0, "opMode": 0, "zoomScaleValue": 1.0},
    [
        _sample(_NORM, "5,48;48;48", FLOATS, beginNormAxis=1, beginParamsAxis=1),
        _sample(_NORM, "3,5,16;5,16;5,16", FLOATS, beginNormAxis=1, beginParamsAxis=1),
        *(_sample(kind, "5,48;5,48;1,48;1,48", HALVES, zoomScaleValue=0.5) for kind in (_PRE_NORM, _POST_NORM)),
    ],
    selectors=("layerType",),
    known=_KNOWN | {"opMode": (0,)},
    nested={
        "normParam": ("epsilon", "quantType", "dynamicQuantType", "beginNormAxis", "beginParamsAxis"),
        **dict.fromkeys(("preNormParam", "postNormParam"), ("epsilon", "quantType", "opMode", "zoomScaleValue")),
    },
    unused=_other_sections,
)
