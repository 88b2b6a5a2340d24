"""The checks that run kernels, on the card or in the interpreter."""

from itertools import zip_longest
from unittest import mock

import numpy as np
import pytest
import torch
from gpu_calls import DEVICE, dense, on_the_backend, run, strided
from gpu_memory import guarded_allocations, watch_accesses, wide_offsets
from gpu_scenarios import Scenario

import opwright as ow
from opwright.arrays.coercion import coerce_inputs
from opwright.arrays.ndarray import spec_of
from opwright.arrays.torch_dtypes import to_numpy
from opwright.backends.cuda.indexing import indices
from opwright.backends.cuda.runtime import launch
from opwright.backends.cuda.search import best
from opwright.core.cases import Example, Refusal
from opwright.testing.data import call_for, covering_combinations, draw_input
from opwright.testing.judge import flatten, judge

if launch.INTERPRETED:
    watch_accesses()


def has_card():
    return DEVICE == "cuda"


def host(tensors):
    return tuple(to_numpy(each.cpu()) for each in tensors)


def bits(tensors):
    """NaNs are made alike, since a sum's payload is not part of the contract."""
    return [np.where(each != each, np.zeros_like(each), each).tobytes() for each in host(tensors)]


def call_of(function, *inputs, **attributes):
    operator = ow.declaration(function)
    return operator.check(dict(zip(operator.inputs, map(spec_of, inputs), strict=True)) | attributes)


def judged(call, arrays, tensors, out=None):
    with guarded_allocations():
        results = run(call, tensors, out)
    assert out is None or results[0] is out
    assert not (mismatch := judge(call, arrays, host(results))), f"{call.arguments}: {mismatch}"
    return results


def _literal(operator, case):
    arguments = dict(zip_longest(operator.inputs, case.inputs)) | case.attributes
    inputs = coerce_inputs(operator, arguments)
    call = operator.check(arguments | {name: spec_of(value) for name, value in inputs.items()})
    return host(run(call, dense(list(inputs.values()))))


def declared_case(name, place, every_dtype):
    operator = ow.declaration(getattr(ow, name))
    case, rng = operator.cases[place], np.random.default_rng(0)
    if isinstance(case, Refusal):
        with pytest.raises(case.error, match=name if case.error is ow.IndexRangeError else None):
            _literal(operator, case)
    elif isinstance(case, Example):
        for got, expected in zip(_literal(operator, case), flatten(case.result), strict=True):
            np.testing.assert_array_equal(got, np.asarray(expected, got.dtype), strict=True)
    else:
        # The interpreter is slow, so by default an operator's cases take turns at its dtypes.
        combinations = covering_combinations(operator, case)
        randoms = [each for each in operator.cases if type(each) is type(case)]
        turn, turns = [*map(id, randoms)].index(id(case)), 1 if every_dtype else len(randoms)
        for dtypes in combinations[turn % turns :: turns] or combinations[:1]:
            call = call_for(operator, case, dtypes)
            arrays = [draw_input(rng, call, name) for name in operator.inputs]
            judged(call, arrays, dense(arrays))


def scenario(chosen):
    """Right on dense inputs, and the same bits on strided ones with 64-bit offsets. These sort as large ones do."""
    call, arrays = chosen.draw()
    tensors = dense(arrays)
    expected = bits(judged(call, arrays, tensors, tensors[0] if chosen.in_place else None))
    tensors = strided(arrays)
    with wide_offsets(), mock.patch.object(indices, "_MOST_PAIRS", 0), mock.patch.object(best, "_MOST_VISITS", 0):
        assert bits(judged(call, arrays, tensors, tensors[0] if chosen.in_place else None)) == expected


def bad_index(dtype, index):
    x, ids = np.arange(6.0), np.zeros(1500, dtype)
    ids[1300] = index
    for function, arrays in [(ow.index_add, (x, ids, np.ones(1500))), (ow.gather, (x, ids))]:
        call, tensors = call_of(function, *arrays), dense(arrays)
        for out in [dense(np.full(call.outputs[0].sizes, 7.0)), *tensors[:1] * (function is ow.index_add)]:
            before = bits([out])
            with pytest.raises(
                ow.IndexRangeError, match=f"{function.__name__}: indices holds {index} at position 1300"
            ):
                run(call, tensors, out)
            assert bits([out]) == before


def untouched_slices():
    """Reading and rewriting a signalling NaN would quiet it."""
    x = np.full((6, 20), 0x7C01, np.uint16).view(np.float16)
    x[[1, 4]] = -0.0
    arrays = x, np.array([4, 1] * 50), np.full((100, 20), -0.0, np.float16)
    tensors = dense(arrays)
    assert host(run(call_of(ow.index_add, *arrays), tensors, tensors[0]))[0].tobytes() == x.tobytes()


def rounding(dtype):
    """Sums are rounded once, ties to even, and tiny values are kept."""
    dtype = ow.Spec((), dtype).dtype
    ones = np.zeros(1, dtype.numpy), np.zeros(3000, np.int32), np.ones(3000, dtype.numpy)
    assert host(run(call_of(ow.index_add, *ones), dense(ones)))[0] == dtype.round(3000)
    x = np.arange(1 << 11, dtype=f"u{dtype.size}").view(dtype.numpy)
    call = call_of(ow.avg_pool1d, x, ksize=2, strides=1)
    wide = x.astype(np.float32)
    expected = ((wide[1:] + wide[:-1]) / np.float32(2)).astype(dtype.numpy)
    assert host(run(call, dense([x])))[0].tobytes() == expected.tobytes()


def half_products_are_summed_widely():
    """cuBLAS reads these settings as it is called."""
    blas, seen = torch.backends.cuda.matmul, []

    def note(*_, out):
        seen.append((blas.allow_fp16_reduced_precision_reduction, blas.allow_bf16_reduced_precision_reduction))

    with mock.patch.object(torch, "matmul", note):
        for dtype in ("float16", "bfloat16", "float32"):
            arrays = [np.ones((2, 2), ow.Spec((), dtype).dtype.numpy)] * 2
            run(call_of(ow.matmul, *arrays), dense(arrays))
    assert seen == [(False, True), (True, False), (True, True)]


def overlapping_out():
    x = np.array([1, 2, 3])
    tensor, arrays = dense(x), (x, np.array([1, 2, 0]), x)
    judged(call_of(ow.index_add, *arrays), arrays, (tensor, dense(arrays[1]), tensor), tensor)
    x = np.arange(3001, dtype=np.int32) // 3
    tensor = dense(x)
    judged(call_of(ow.adjacent_difference, x[:-1]), [x[:-1]], (tensor[:-1],), tensor[1:])
    x = x[:12].reshape(3, 4)
    judged(call_of(ow.adjacent_difference, x), [x], dense([x]), strided(x))


def lazy_views():
    """Broadcast, conjugated and negated views."""
    x = np.arange(6) * (1 + 2j)
    expanded = np.broadcast_to(x.conj(), (2, 6))
    with on_the_backend():
        np.testing.assert_array_equal(host(ow.unpack(dense(x).conj().expand(2, 6))), expanded)
        np.testing.assert_array_equal(host([ow.avg_pool1d(dense(x).conj().imag, ksize=2)]), [[-1, -5, -9]])
    arrays = np.zeros((3, 6)), np.broadcast_to(np.array(1), 70), np.broadcast_to(x.real, (70, 6))
    tensors = dense(arrays[0]), dense(np.array(1)).expand(70), dense(x.real).expand(70, 6)
    judged(call_of(ow.index_add, *arrays), arrays, tensors)


def far_offsets():
    """Rows 2**31 elements apart. Memory that is never touched costs nothing on the host."""
    x = np.arange(48, dtype=np.uint8).reshape(3, 16)
    far = torch.empty((1 << 31) + 80, dtype=torch.uint8, device=DEVICE).as_strided(x.shape, ((1 << 30) + 16, 1))
    far.copy_(dense(x))
    ids = np.array([2, 0, 2])
    for function, rest in [(ow.adjacent_difference, ()), (ow.unpack, ()), (ow.gather, (ids,))]:
        judged(call_of(function, x, *rest), (x, *rest), (far, *dense(rest)))
    judged(call_of(ow.index_add, x, ids, x), (x, ids, x), (far, dense(ids), dense(x)), far)


def loads_per_output(function, ksize):
    """The kernels' work at stride 1, as elements loaded for each output."""
    width, loads = 1 << 22, []

    def count(self, _, programs, arguments, *tensors):
        taps, options = arguments[-3], self.constants
        loads.append(programs * options["BLOCK"] * (taps + 2 * options["GROUP"]))

    attributes = {"ksize": ksize, "strides": 1, "pads": (ksize - 1, 0)}
    call = Scenario(function, "float32", ((width,),) * (1 + function.endswith("backward")), attributes).call()
    with mock.patch.object(launch.Launcher, "__call__", count):
        run(call, (torch.empty(width, device=DEVICE),) * 2)
    return sum(loads) / width


def repeats_on_a_side_stream(chosen):
    """The first input is ready only on that stream, behind a delay, so a launch on another would read zeros."""
    call, arrays = chosen.draw()
    ready, side = dense(arrays), torch.cuda.Stream()
    expected = bits(judged(call, arrays, ready))
    for _ in range(3):
        late = torch.zeros_like(ready[0])
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(10_000_000)
            late.copy_(ready[0])
            assert bits(run(call, (late, *ready[1:]))) == expected


def many_elements():
    """More than 2**31 positions, checked against PyTorch on the card."""
    size = (1 << 31) + 4096
    x = torch.randint(0, 2, (size,), dtype=torch.int8, device=DEVICE)

    def applied(function, tensor, **attributes):
        spec = ow.Spec(tensor.shape, str(tensor.dtype).removeprefix("torch."))
        return run(ow.declaration(function).check({"x": spec} | attributes), (tensor,))

    assert torch.equal(applied(ow.adjacent_difference, x)[0][1:].bool(), x[1:] != x[:-1])
    assert torch.equal(applied(ow.unpack, x.view(-1, 2), axis=1)[1], x[1::2])
    assert torch.equal(applied(ow.avg_pool1d, x.half(), ksize=2)[0], (x[::2] + x[1::2]).half() / 2)


def long_sum(name):
    """Equal terms round the same way at every step, so a float32 total would drift by far more than 1e-5."""
    term, ids = np.float32(101325), np.zeros(10_000, np.int32)

    def full(*shape):
        return np.full(shape, term)

    function, arrays, attributes, exact = {
        "mean": (ow.group_reduce, (full(10_000, 8), ids), {"size": 1, "reduce": "mean"}, term),
        "one large group": (ow.group_reduce, (full(7000), ids[:7000]), {"size": 2000}, [term * 7000.0] + [0] * 1999),
        "ones": (ow.index_add, (np.float32([2**24]), ids[:8000], full(8000) / term), {}, 2**24 + 8000),
        "dot": (ow.gather_dot, (full(1, 600_000), ids[:1], full(1, 600_000) / term, ids[:1]), {}, term * 600_000.0),
        "window": (ow.avg_pool1d, (full(1024, 8),), {"ksize": 1024, "axis": 0}, term),
        "dilated": (ow.avg_pool2d, (full(1, 4000),), {"ksize": (1, 2000), "dilations": (1, 2)}, term),
    }[name]
    operator = ow.declaration(function)
    call = operator.check(dict(zip(operator.inputs, map(spec_of, arrays), strict=False)) | attributes)
    with mock.patch.object(indices, "_MOST_PAIRS", 0):  # Which takes the interpreter long.
        (result,) = host(run(call, dense(arrays)))
    np.testing.assert_allclose(result, np.broadcast_to(exact, result.shape), rtol=2e-6)


def zeros_absorb_in_products():
    rng = np.random.default_rng(0)
    for shapes in [((2, 1, 40, 5), (3, 5, 33)), ((5,), (2, 5, 3)), ((4, 5), (5,))]:
        arrays = [rng.choice([0, 0, 0, 1, -2, 3, np.inf, np.nan], shape).astype(np.float16) for shape in shapes]
        for placed in (dense, strided):
            judged(call_of(ow.matmul_absorbing, *arrays), arrays, placed(arrays))


def parts_out_of_range(dtype):
    """Products and means that are in range, though the first half of their terms, taken together, is not."""

    def applied(function, *arrays, **attributes):
        return host(run(call_of(function, *arrays, **attributes), dense(arrays)))[0]

    large = 2.0 ** (np.finfo(dtype).maxexp - 2)
    x = np.repeat(np.array([[large, large, large], [1 / large, 1 / large, large]], dtype), 600, axis=0)
    x[-1] = 3 / large, 0, -1
    ids, products = np.zeros(len(x), np.int32), [3, 0, -np.inf]
    assert applied(ow.prod, x, axis=0).tolist() == applied(ow.prod, x.T.copy(), axis=1).tolist() == products
    assert applied(ow.prod, np.tile(x[:, :1], (1, 200)), axis=0).tolist() == [3] * 200
    assert applied(ow.prod, np.repeat(x[:-1, 0][1:], 120)) == 1
    assert applied(ow.group_reduce, x[500:700], ids[:200], size=1, reduce="prod").tolist() == [[1, 1, np.inf]]
    if dtype == "float32":
        assert applied(ow.mean, x[:600]) == large
        assert applied(ow.group_reduce, x[:200, 0], ids[:200], size=1, reduce="mean") == large
        spread = np.float32([3e19, -3e19] + [0] * 20)
        variance = applied(ow.group_reduce, spread, ids[:22], size=1, reduce="var")
        np.testing.assert_allclose(variance, spread.astype(float).var(), 1e-6)
