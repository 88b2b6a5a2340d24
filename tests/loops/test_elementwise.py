"""The map family: broadcasting in every form, spans of a result, and expressions as graphs."""

import ctypes
import pickle

import ml_dtypes
import numpy as np
import pytest
from support.map_samples import random_operand, random_shape

import opwright as ow
from opwright.backends import cpu, reference
from opwright.backends.cpu.elementwise.map_layout import map_layout, operands_of
from opwright.backends.meta import Meta
from opwright.loops import Map
from opwright.scalar import cast, element, position, stored, substitute

BFLOAT16 = ml_dtypes.bfloat16


def run(backend, loop, **arrays):
    inputs, result = [arrays[spec.name] for spec in loop.inputs], np.empty(loop.result.sizes, loop.result.dtype.numpy)
    backend.prepare(loop, inputs, None)(*inputs, result)
    return result


def elements(**arrays):
    return [element(ow.Spec(array.shape, array.dtype, name)) for name, array in arrays.items()]


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float32", "int64"])
def test_any_broadcast_is_numpys(dtype):
    rng = np.random.default_rng(1)
    for _ in range(150):
        shape = random_shape(rng)
        a, b = (random_operand(rng, shape, dtype) for _ in range(2))
        np.testing.assert_array_equal(
            ow.subtract(a, b).view(f"u{a.itemsize}"), np.asarray(a - b).view(f"u{a.itemsize}"), f"{a.shape} {b.shape}"
        )


def test_lags_and_packed_bits_broadcast_too():
    rng = np.random.default_rng(2)
    for _ in range(40):
        shape = (*random_shape(rng)[:2], 8 * int(rng.integers(1, 9)))
        arrays = {name: random_operand(rng, shape, "int32") for name in "ab"}
        a, b = (
            element(ow.Spec(x.shape, "int32", name), lag=lag)
            for (name, x), lag in zip(arrays.items(), (0, 70), strict=True)
        )
        if np.prod(shape) < 300_000:
            packed = Map(elements(**arrays)[1] > a, ow.Spec((*shape[:-1], shape[-1] // 8), "uint8"), pack_bits=True)
            for loop in (Map(a - b, ow.Spec(shape, "int32")), packed):
                np.testing.assert_array_equal(run(cpu, loop, **arrays), run(reference, loop, **arrays))


def test_any_span_of_a_result_can_be_computed_alone():
    rng = np.random.default_rng(3)
    for _ in range(60):
        shape = random_shape(rng)
        arrays = {name: random_operand(rng, shape, "float32") for name in "ab"}
        a, b = elements(**arrays)
        loop = Map(a * b + cast(position(), "float32"), ow.Spec(shape, "float32"))
        expected = run(reference, loop, **arrays).ravel()
        layout = map_layout(loop, operands_of(loop, [*map(Meta.of, arrays.values())]))
        objects = np.empty(2, object)
        objects[0], objects[1] = arrays.values()
        rows = int(rng.integers(1, min(4, loop.size) + 1))
        pitch = loop.size // rows
        length = int(rng.integers(1, min(pitch, rng.choice([40, 2000, pitch])) + 1))
        start, buffer = int(rng.integers(pitch - length + 1)), np.full(rows * length + 64, -1, np.float32)
        evaluate = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 8)(int(layout.array[0]))
        words = layout.array.ctypes.data
        evaluate(words, objects.ctypes.data, 4 * start, rows, 4 * pitch, 4 * length, buffer.ctypes.data)
        spans = [expected[start + row * pitch :][:length] for row in range(rows)]
        np.testing.assert_array_equal(buffer, np.concatenate([*spans, [-1] * 64]))


@pytest.mark.parametrize("shape", [(5,), (70, 33), (3000, 100)])
def test_in_place(shape):
    x = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    for other in (x[..., :1].copy(), x[0], x, x[::-1]):
        expected = x + other
        assert ow.add(x, other, out=x) is x
        np.testing.assert_array_equal(x, expected)


def test_a_streamed_result_with_a_lag_and_a_broadcast(monkeypatch):
    monkeypatch.setattr("opwright.backends.cpu.runtime.jobs.STREAMING_BYTES", 0)
    arrays = {"a": np.arange(90_300, dtype=np.int32).reshape(300, 301), "b": np.arange(300, dtype=np.int32)[:, None]}
    loop = Map(element(ow.Spec((300, 301), "int32", "a"), lag=3) * elements(**arrays)[1], ow.Spec((300, 301), "int32"))
    result = cpu.allocator(loop.result)()
    cpu.prepare(loop, list(arrays.values()), None)(*arrays.values(), result)
    np.testing.assert_array_equal(result, run(reference, loop, **arrays))


def test_a_deep_expression_that_shares_its_nodes():
    """As a tree it would have 2 ** 1200 nodes."""
    x = np.arange(50, dtype=np.uint32)
    (value,), expected = elements(x=x), x + 1
    for _ in range(1200):
        value, expected = value * value + value, expected * expected + expected
    value = substitute(value, {"x": elements(z=x)[0] + 1})
    copy = pickle.loads(pickle.dumps(value))
    assert (copy, hash(copy), len(copy.walk())) == (value, hash(value), 2403)
    np.testing.assert_array_equal(run(reference, Map(copy, ow.Spec((50,), "uint32")), z=x), expected)


def test_a_substitute_follows_the_lag():
    x = np.array([1, 2, 4, 4, 7, 9], np.int64)
    spec = ow.Spec((6,), "int64", "y")
    value = substitute(element(spec) - element(spec, lag=1), {"y": elements(x=x)[0] * position()})
    assert run(cpu, Map(value, spec), x=x).tolist() == [0, *np.diff(x * np.arange(6))]
    with pytest.raises(TypeError, match="y is read as int64"):
        substitute(element(spec), {"y": position() > 0})


@pytest.mark.parametrize("backend", [cpu, reference])
@pytest.mark.parametrize("half", [np.float16, BFLOAT16])
def test_stored_rounds_as_a_store_does(backend, half):
    a = np.arange(1 << 16, dtype=np.uint16).view(half)
    b = np.random.default_rng(4).permutation(a)
    left, right = elements(a=a, b=b)
    got = run(backend, Map(stored(stored(left * right, half) + left, half) / right, ow.Spec(a.shape, half)), a=a, b=b)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(got.astype(np.float32), ((a * b + a) / b).astype(np.float32))
