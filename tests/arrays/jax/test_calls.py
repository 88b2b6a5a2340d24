"""Eager and compiled calls on JAX arrays."""

import gc

import numpy as np
import pytest
from support.declared import cases, drawn, each_array, in_declared_dtypes
from support.processes import run_python

import opwright as ow
from opwright.testing.judge import judge

jax = pytest.importorskip("jax")
jnp = jax.numpy

MODES = pytest.mark.parametrize("mode", [lambda function: function, jax.jit], ids=["eager", "jit"])
# Which of these a failed callback becomes depends on how JAX dispatched the computation.
CALLBACK_ERRORS = (jax.errors.JaxRuntimeError, ValueError)


@pytest.fixture(autouse=True)
def without_64_bits():
    with jax.enable_x64(False):
        yield


@pytest.mark.samples_elementwise
@MODES
@pytest.mark.parametrize(("function", "case"), cases())
def test_declared_case(function, case, mode):
    call, inputs, attributes = drawn(function, case)
    needs_64_bits = any(getattr(x, "dtype", None) == np.float64 for x in jax.tree.leaves(inputs))
    with jax.enable_x64(needs_64_bits):
        arrays = each_array(jnp.asarray, inputs)
        result = mode(lambda: function(*arrays, **attributes))()
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(result))
    result = each_array(np.asarray, result, jax.Array) if needs_64_bits else in_declared_dtypes(call, result)
    assert judge(call, inputs, result) is None


@MODES
def test_bfloat16_is_summed_in_float32(mode):
    ones = jnp.ones(1024, jnp.bfloat16)
    result = mode(ow.index_add)(jnp.zeros(1, jnp.bfloat16), jnp.zeros(1024, jnp.int32), ones)
    assert (result.dtype, result.tolist()) == (jnp.bfloat16, [1024])
    gradient = mode(jax.grad(lambda x: ow.gather(x, jnp.zeros(1024, jnp.int32)).sum()))(ones[:1])
    assert (gradient.dtype, gradient.tolist()) == (jnp.bfloat16, [1024])


@MODES
def test_subnormals_are_not_flushed(mode):
    # Large enough for XLA to run it on a thread of its own.
    x = jnp.asarray(np.full(1 << 16, 1e-45, np.float32))
    assert set(np.asarray(mode(lambda x: ow.compare_and_bitpack(x, 0))(x)).tolist()) == {255}


@MODES
def test_lists_and_numbers_take_the_arrays_dtype(mode):
    result = mode(lambda x: ow.index_add(x, [1, 0], [10, 20], alpha=2))(jnp.array([1, 2, 3], jnp.bfloat16))
    assert (result.dtype, result.tolist()) == (jnp.bfloat16, [41, 22, 3])
    result = mode(lambda indices: ow.gather([0.5, 1.5], indices))(jnp.array([1]))
    assert (result.dtype, result.tolist()) == (jnp.float32, [1.5])
    assert mode(lambda x: ow.pack([x, [3, 4]]))(jnp.array([1.0, 2.0])).tolist() == [[1, 2], [3, 4]]
    assert mode(ow.compare_and_bitpack)(jnp.arange(1, 9, dtype=jnp.float32), 6).tolist() == [3]


def test_a_kernel_works_on_the_arrays_own_memory(monkeypatch):
    from opwright.arrays.jax.site import Site

    seen, run = [], Site.run

    def spy(site, inputs, outputs):
        seen.extend(array.ctypes.data for array in (*inputs, *outputs))
        run(site, inputs, outputs)

    monkeypatch.setattr(Site, "run", spy)
    x = jnp.ones(1 << 18)
    for function in (ow.adjacent_difference, jax.jit(ow.adjacent_difference)):
        seen.clear()
        y = function(x).block_until_ready()
        assert seen == [x.unsafe_buffer_pointer(), y.unsafe_buffer_pointer()]


def test_recycled_memory_is_not_reused_while_jax_holds_it():
    results = [ow.gather(jnp.full(1 << 16, value, jnp.float32), jnp.arange(1 << 16)) for value in range(6)]
    gc.collect()
    assert [set(np.asarray(each).tolist()) for each in results] == [{value} for value in range(6)]


def test_a_donated_target_is_updated_in_place():
    x, indices, updates = jnp.zeros(1000) + 1, jnp.array([3, 3]), jnp.ones(2)
    address = x.unsafe_buffer_pointer()
    y = jax.jit(ow.index_add, donate_argnums=0)(x, indices, updates)
    assert (y.unsafe_buffer_pointer(), y[2:5].tolist()) == (address, [1, 3, 1])


def test_a_target_that_is_still_needed_is_left_alone():
    x, indices = jnp.array([1.0, 2.0, 3.0]), jnp.array([1, 2, 0])
    into_itself = lambda x: ow.index_add(x, indices, x)  # noqa: E731
    assert jax.jit(into_itself)(x).tolist() == [4, 3, 5]
    assert x.tolist() == [1, 2, 3]
    assert jax.jit(into_itself, donate_argnums=0)(x + 0).tolist() == [4, 3, 5]


@pytest.mark.parametrize("index", [3, -1])
def test_a_bad_index_is_an_error(index):
    x, indices, message = jnp.zeros(3), jnp.array([0, index]), f"indices holds {index} at position 1"
    with pytest.raises(ow.IndexRangeError, match=f"index_add: {message}"):
        ow.index_add(x, indices, jnp.ones(2))
    for failing in (
        lambda: jax.jit(ow.index_add)(x, indices, jnp.ones(2)),
        lambda: jax.vmap(ow.gather, (None, 0))(x, indices[None]),
        lambda: jax.jit(ow.index_add)(jnp.zeros((3, 0)), indices, jnp.ones((2, 0))),
    ):
        with pytest.raises(CALLBACK_ERRORS, match=message):
            failing().block_until_ready()
    with pytest.raises(CALLBACK_ERRORS, match=f"ids holds {index} at position 1"):  # Only the gradient is computed.
        jax.jit(jax.grad(lambda x: ow.gather(x, indices).sum()))(x).block_until_ready()


@MODES
def test_64_bits_need_enabling(mode):
    wide = lambda x: ow.adjacent_difference(x, y_dtype="int64")  # noqa: E731
    with pytest.raises(ow.DTypeError, match=r"y_dtype is int64.*jax_enable_x64"):
        mode(wide)(jnp.ones(2))
    with pytest.raises(ow.DTypeError, match=r"indices holds 4294967296.*jax_enable_x64"):
        mode(lambda x: ow.gather(x, [1 << 32]))(jnp.ones(2))
    with jax.enable_x64(True):
        result = mode(wide)(jnp.array([1, 2], jnp.float32))
        assert (result.dtype, result.tolist()) == (jnp.int64, [0, 1])


@MODES
def test_refusals_say_what_to_do(mode):
    x = jnp.ones(8)
    with pytest.raises(ow.DTypeError, match=r"avg_pool1d: out .*immutable"):
        mode(lambda x: ow.avg_pool1d(x, ksize=1, out=x))(x)
    with pytest.raises(ow.DTypeError, match=r"jax\.numpy\.asarray"):
        mode(lambda x: ow.gather(x, np.array([0])))(x)
    with pytest.raises(ow.ShapeError, match="avg_pool1d: ksize is 9"):
        mode(lambda x: ow.avg_pool1d(x, ksize=9))(x)
    with pytest.raises(ow.DTypeError, match="key_data"):
        mode(ow.unpack)(jax.random.split(jax.random.key(0)))


def test_compiling_for_another_platform_is_refused():
    traced = jax.jit(ow.adjacent_difference).trace(jnp.ones(2))
    with pytest.raises(ow.DTypeError, match=r"adjacent_difference: x is on a tpu device.*jax\.device_put"):
        traced.lower(lowering_platforms=("tpu",))


def test_several_cpu_devices():
    run_python(
        """
        import jax, jax.numpy as jnp, pytest, opwright as ow

        first, second = jax.devices()
        x, indices = jnp.arange(8.0).reshape(4, 2), jnp.array([1, 1, 0])
        assert ow.gather(jax.device_put(x, second), indices).devices() == {second}
        with pytest.raises(ow.DTypeError, match="gather: indices is on .*jax.device_put"):
            ow.gather(jax.device_put(x, second), jax.device_put(indices, first))

        mesh = jax.sharding.Mesh(jax.devices(), "rows")
        sharded = jax.device_put(x, jax.NamedSharding(mesh, jax.P("rows")))
        columns = lambda x: ow.gather(x, indices, axis=1)
        by_shard = jax.shard_map(columns, mesh=mesh, in_specs=jax.P("rows"), out_specs=jax.P("rows"))
        for function in (columns, jax.jit(columns), jax.jit(by_shard)):
            assert function(sharded).tolist() == x[:, indices].tolist()
            assert jax.grad(lambda x: function(x).sum())(sharded).tolist() == [[1, 2]] * 4
        """,
        XLA_FLAGS="--xla_force_host_platform_device_count=2",
        JAX_PLATFORMS="cpu",
    )
