"""The float8 types: converted as ml_dtypes converts them, moved bit for bit, and refused by arithmetic."""

import ml_dtypes
import numpy as np
import pytest
from support.map_samples import around_float8

import opwright as ow
from opwright.core.dtypes import as_dtype, parse_dtypes

pytestmark = [
    pytest.mark.parametrize("float8", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]),
    pytest.mark.filterwarnings("ignore:.*encountered in:RuntimeWarning"),
]
REAL = parse_dtypes("floats float8 integers bool")


def every(dtype):
    size = np.dtype(dtype).itemsize
    return np.arange(1 << 8 * size, dtype=f"u{size}").view(dtype)


def test_the_row_describes_the_type(float8):
    row, x = as_dtype(float8), around_float8(float8, np.float64)
    assert row.largest == float(ml_dtypes.finfo(float8).max)
    np.testing.assert_array_equal([row.round(each) for each in x.tolist()], x.astype(float8).astype(float))


@pytest.mark.parametrize("source", REAL, ids=str)
def test_every_real_dtype_rounds_once(float8, source):
    if source.kind == "bool":
        x = np.array([False, True])
    elif source.size <= 2:
        x = every(source.numpy)
    elif source.is_integer:
        x = np.concatenate([np.arange(-70_000, 70_000).astype(source.numpy), np.array(source.limits, source.numpy)])
    else:
        x = around_float8(float8, source.numpy.type)
    expected = x.astype(np.float64).astype(float8)
    for function in (ow.astype, ow.with_backend(ow.astype, "reference")):
        got = function(x, dtype=float8)
        np.testing.assert_array_equal(got.astype(float), expected.astype(float))
        assert np.array_equal(np.signbit(got.astype(float)), np.signbit(expected.astype(float)))


@pytest.mark.parametrize("target", parse_dtypes("floats integers bool"), ids=str)
def test_every_value_converts_as_its_float64_does(float8, target):
    got, expected = ow.astype(every(float8), dtype=target), ow.astype(every(float8).astype(float), dtype=target)
    assert got.dtype == target.numpy
    np.testing.assert_array_equal(got.astype(float), expected.astype(float))


def test_a_fused_round_trip_still_rounds(float8):
    x = around_float8(float8, np.float32)
    round_trip = ow.fuse(lambda x: ow.astype(ow.astype(x, dtype=float8), dtype="float32") * 2)
    np.testing.assert_array_equal(round_trip(x), x.astype(float8).astype(np.float32) * 2)


def test_quantizing_fills_the_range_and_never_overflows(float8):
    info, row = ml_dtypes.finfo(float8), np.random.default_rng(0).uniform(-1, 1, 300)
    # The smallest rows have subnormal scales, which may have been rounded down by much.
    x = np.float32(row * 10.0 ** np.arange(-42, 39)[:, None])
    q, scale = ow.quantize(x, dtype=float8)
    assert q.dtype == float8 and np.isfinite(q.astype(float)).all()
    usual = scale > np.finfo(np.float32).smallest_normal
    assert (abs(q.astype(float)).max(1)[usual] == float(info.max)).all()
    allowed = np.maximum(abs(x) * float(info.eps), scale[:, None] * float(info.smallest_subnormal)) * 0.501
    assert (abs(ow.dequantize(q, scale) - x) <= allowed)[usual].all()


def test_pytorch(float8):
    torch = pytest.importorskip("torch")
    x, dtype = around_float8(float8, np.float32), getattr(torch, float8.__name__)
    tensor = torch.from_numpy(x).requires_grad_()
    narrow = ow.astype(tensor, dtype=dtype)
    assert narrow.dtype == dtype
    assert narrow.detach().view(torch.uint8).numpy().tobytes() == x.astype(float8).tobytes()
    back = ow.astype(narrow, dtype=torch.float32)
    np.testing.assert_array_equal(back.detach().numpy(), x.astype(float8).astype(np.float32))
    back.backward(torch.full_like(back, 2))
    assert tensor.grad.unique().tolist() == [2]


def test_jax(float8):
    jax = pytest.importorskip("jax")
    x = around_float8(float8, np.float32)
    narrow = jax.jit(lambda x: ow.astype(x, dtype=float8))(x)
    assert np.asarray(narrow).tobytes() == x.astype(float8).tobytes()
    np.testing.assert_array_equal(ow.astype(narrow, dtype="float32"), x.astype(float8).astype(np.float32))
    slope = jax.grad(lambda x: 2 * ow.astype(ow.astype(x, dtype=float8), dtype="float32").sum())
    assert slope(jax.numpy.ones(3)).tolist() == [2, 2, 2]


def test_dask(float8):
    da = pytest.importorskip("dask.array")
    x = around_float8(float8, np.float64)
    narrow = ow.astype(da.from_array(x, chunks=500), dtype=float8)
    assert narrow.compute().tobytes() == x.astype(float8).tobytes()
    np.testing.assert_array_equal(ow.astype(narrow, dtype="float64").compute(), x.astype(float8).astype(float))


def test_a_saved_graph_moves_and_converts(float8, tmp_path):
    pytest.importorskip("onnx")
    graph, bits = ow.Graph(), every(float8)
    x = graph.input("x", (256,), float8)
    graph.output(ow.transpose(ow.concat([x, graph.constant(bits)]).reshape(2, 256)), "moved")
    graph.output(ow.astype(ow.astype(x, dtype="float32") * 2, dtype=float8), "doubled")
    graph.save(tmp_path / "graph.onnx")
    for each in (graph, ow.load(tmp_path / "graph.onnx")):
        found = each.run({"x": bits})
        assert found["moved"].dtype == found["doubled"].dtype == float8
        assert found["moved"].tobytes() == bits.repeat(2).tobytes()
        np.testing.assert_array_equal(
            found["doubled"].astype(float), (bits.astype(float) * 2).astype(float8).astype(float)
        )


def test_padding_rounds_its_value(float8):
    assert ow.pad(np.ones(1, float8), pads=(1, 0), value=0.3).tolist() == [0.3125, 1]


def test_arithmetic_refuses_it(float8):
    x = np.ones((2, 2), float8)
    calls = [(ow.add, x, 1), (ow.add, np.ones(2), x), (ow.exp, x), (ow.less, x, x), (ow.sum, x), (ow.matmul, x, x)]
    for function, *inputs in calls:
        with pytest.raises(ow.DTypeError, match=f"{function.__name__}: .* has dtype {float8.__name__}; expected"):
            function(*inputs)
