"""Row-wise loops on the CUDA backend, beside the reference."""

from typing import NamedTuple
from unittest import mock

import numpy as np

from opwright.core.spec import Spec
from opwright.loops import Map, Reduce
from opwright.loops.rowwise import Operand, RowWise, Stage
from opwright.scalar import apply, element, where
from opwright.scalar.exponential import exp


class Rows(NamedTuple):
    formula: str
    dtype: str
    around: tuple

    def __str__(self):
        return "-".join(map(str, (self.formula, self.dtype, *self.around)))

    def loop(self):
        stages = _Stages(self)
        outputs = globals()[f"_{self.formula}"](stages)
        return RowWise(self.around, tuple(stages.operands), tuple(stages.stages), tuple(outputs))


class _Stages:
    def __init__(self, rows):
        self.operands, self.stages, self.dtype = [], [], rows.dtype
        outer, self.length, inner = rows.around
        self.shapes = {"each": rows.around, "row": (outer, 1, inner), "column": (self.length, 1), "single": ()}

    def given(self, extent, shape=None):
        spec = Spec(shape or self.shapes[extent], self.dtype, f"x{len(self.operands)}")
        self.operands.append(Operand(spec, extent, shape and self.shapes[extent]))
        return spec

    def _add(self, make, extent, dtype):
        result = Spec(self.shapes[extent], dtype or self.dtype, f"y{len(self.stages)}")
        self.stages.append(Stage(make(result), extent))
        return result

    def map(self, function, *inputs, extent="each", dtype=None):
        return self._add(lambda y: Map(function(*map(element, inputs)), y), extent, dtype)

    def fold(self, combine, x, extent="row", dtype=None, **options):
        return self._add(lambda y: Reduce(x, y, (1,) if extent == "row" else (0,), combine, **options), extent, dtype)


def _softmax(s):
    x = s.given("each")
    powers = s.map(lambda x, top: exp(x - top), x, s.fold("maximum", x), dtype="float32")
    return [s.map(lambda power, total: power / total, powers, s.fold("add", powers, dtype="float32"))]


def _norm(s):
    """It reads every extent, and writes a map's and a mean's results for each row."""
    x = s.map(lambda x, y, z: x + y * z, s.given("each"), s.given("row"), s.given("single"))
    mean = s.fold("add", s.map(lambda x: x * x, x), divisor=s.length)
    scale = s.map(lambda mean: 1 / apply("sqrt", mean + 0.5), mean, extent="row")
    return [s.map(lambda x, scale, weight: x * scale * weight, x, scale, s.given("column")), x, scale, mean]


def _backward(s):
    x, grad = s.given("each"), s.given("each")
    product = s.map(lambda x, grad: x * grad, x, grad)
    mean = s.fold("add", product, divisor=s.length)
    centred = s.map(lambda x, grad, mean: grad - x * mean, x, grad, mean)
    return [centred, s.fold("add", product, "column"), s.fold("add", centred, "column", divisor=7)]


def _flags(s):
    x, mask = s.given("each"), s.given("each", (s.length, s.shapes["each"][2]))
    is_least = s.map(lambda x, mask, low: (x <= low) & (mask > 0), x, mask, s.fold("minimum", x), dtype="bool")
    found, total = s.fold("maximum", is_least, dtype="bool"), s.fold("add", x)
    return [is_least, found, s.map(lambda found, total: where(found, total, 1), found, total, extent="row")]


def _statistics(s):
    """The folds whose states have several fields."""
    x = s.map(lambda x: 1 + x * 0.01, s.given("each"))
    holed = s.map(lambda x: where(x > 1.01, np.nan, x), x)
    spread, least = s.fold("std", x, ddof=1), s.fold("minimum", holed, skip_nan=True)
    scaled = s.map(lambda x, spread, least: (x - least) / spread, x, spread, least)
    return [scaled, s.fold("logsumexp", scaled), s.fold("multiply", x), s.fold("mean", holed, skip_nan=True)]


def _standardised(s):
    x = s.given("each")
    return [s.map(lambda x, spread: x / spread, x, s.fold("std", x))]


def _step(loop, tensors):
    import torch
    from gpu_calls import DEVICE

    from opwright.arrays import cuda

    outputs = [cuda.allocator(torch.device(DEVICE), spec)() for spec in loop.outputs]
    cuda.prepare(loop, tensors)(*tensors, *outputs)
    return outputs


def agrees_with_the_reference(rows):
    """And gives the same bits on strided inputs with 64-bit offsets."""
    from gpu_checks import bits, dense, host, strided
    from gpu_memory import guarded_allocations, wide_offsets

    from opwright.backends import reference

    loop, rng = rows.loop(), np.random.default_rng(0)
    scale = 20 if loop.inputs[0].dtype.is_integer else 1
    arrays = [np.asarray(rng.standard_normal(x.sizes) * scale).astype(x.dtype.numpy) for x in loop.inputs]
    if rows.formula == "softmax":
        arrays[0][0, -1, 0], arrays[0][1, 0, 0] = np.nan, -np.inf
    expected = [np.empty(spec.sizes, spec.dtype.numpy) for spec in loop.outputs]
    with np.errstate(all="ignore"):
        reference.prepare(loop, arrays)(*arrays, *expected)
    with guarded_allocations():
        results = _step(loop, dense(arrays))
        with wide_offsets():
            assert bits(_step(loop, strided(arrays))) == bits(results)
    for got, wanted, spec in zip(host(results), expected, loop.outputs, strict=True):
        got, wanted = got.astype(float), wanted.astype(float)
        tolerance = 0 if spec.dtype.kind != "float" else 2.0 ** (min(4, spec.dtype.size) - spec.dtype.precision)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * np.nanmax(abs(wanted)))


def _centred(x, weight):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred * centred).sum(-1, keepdim=True) * weight


def a_fused_function_serves_new_sizes():
    """Forward it takes one launch, and backward one more for the weight's gradient."""
    import torch
    from gpu_calls import dense, on_the_backend

    import opwright as ow
    from opwright.backends.cuda.reductions import rowwise
    from opwright.backends.cuda.runtime.launch import Launcher

    fused, rng, launch, names = ow.fuse(_centred), np.random.default_rng(0), Launcher.__call__, []

    def noted(self, *arguments):
        names.append(self.kernel.__name__)
        launch(self, *arguments)

    def with_gradients(function, x, weight, grad):
        y = function(x.requires_grad_(), weight.requires_grad_())
        return y, *torch.autograd.grad(y, (x, weight), grad)

    with (
        on_the_backend(),
        mock.patch.object(Launcher, "__call__", noted),
        mock.patch.object(rowwise, "_tile_for", wraps=rowwise._tile_for) as planning,
    ):
        for shape in [(11, 41), (12, 43), (13, 45), (14, 47)]:
            tensors = dense([rng.standard_normal(each) for each in (shape, shape[1:], shape)])
            names.clear()
            planning.reset_mock()
            torch.testing.assert_close(with_gradients(fused, *tensors), with_gradients(_centred, *tensors))
            assert names == ["each_row", "each_row", "_fold"]
    assert not planning.called


def with_few_programs(rows):
    with mock.patch("opwright.backends.cuda.reductions.rowwise._ENOUGH_PROGRAMS", 2):
        agrees_with_the_reference(rows)


def compiled(rows, target="cuda"):
    """The name, the assembly and the resources of each launch's kernel."""
    from gpu_compiler import _blank, _resources, use_target

    from opwright.backends.cuda.runtime.launch import Launcher

    kernels, loop = [], rows.loop()

    def compile_only(self, _, programs, arguments, *leading):
        kernels.append(self.compiled(programs, arguments, *leading))

    use_target(*{"cuda": ("cuda", 90, 32), "hip": ("hip", "gfx942", 64)}[target])
    try:
        with mock.patch.object(Launcher, "__call__", compile_only):
            _step(loop, _blank(loop.inputs))
    finally:
        use_target("cuda", 90, 32)
    return [(x.name, x.asm["ptx"], _resources(x)) if target == "cuda" else (x.name, x.asm["amdgcn"]) for x in kernels]
