"""`Groups` under JAX's transforms."""

import numpy as np
import pytest

import opwright as ow

jax = pytest.importorskip("jax")
jnp = jax.numpy

IDS, SOURCES = np.array([3, 0, 3, 3, 0, 1, 3]), np.array([2, 0, 0, 4, 1, 1, 3])


@pytest.mark.parametrize("reduce", ["mean", "max"])
@pytest.mark.parametrize("how", ["closed over", "argument", "made within"])
@jax.enable_x64(False)
def test_groups_under_jit_and_grad(how, reduce):
    rng = np.random.default_rng(0)
    inputs = jnp.asarray(rng.standard_normal((5, 3))), jnp.asarray(rng.standard_normal(7))

    def ours(x, weights, groups):
        return (ow.gather_reduce(x, jnp.asarray(SOURCES), groups, weights, reduce=reduce) ** 2).sum()

    def theirs(x, weights):
        messages, counts = x[SOURCES] * weights[:, None], np.bincount(IDS)[:, None]
        sums, peaks = jax.ops.segment_sum(messages, IDS, 4), jax.ops.segment_max(messages, IDS, 4)
        return (jnp.where(counts > 0, sums / counts.clip(1) if reduce == "mean" else peaks, 0) ** 2).sum()

    both, on_host = jax.value_and_grad(ours, (0, 1)), ow.Groups(IDS, size=4)
    if how == "closed over":
        got = jax.jit(lambda *inputs: both(*inputs, on_host))(*inputs)
        both(*inputs, on_host)  # What it kept is no tracer.
    elif how == "argument":
        got = jax.jit(both)(*inputs, ow.Groups(jnp.asarray(IDS), size=4))
    else:
        got = jax.jit(lambda x, weights, ids: both(x, weights, ow.Groups(ids, size=4)))(*inputs, IDS)
    for pair in zip(*map(jax.tree.leaves, (got, jax.value_and_grad(theirs, (0, 1))(*inputs))), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-5)


def test_offsets_must_not_be_traced():
    groups = ow.Groups.from_offsets(jnp.array([0, 2, 3]))
    assert jax.jit(ow.group_reduce)(jnp.ones(3), groups).tolist() == [2, 1]
    with pytest.raises(ow.DTypeError, match="offsets is traced"):
        jax.jit(ow.Groups.from_offsets)(jnp.array([0, 2, 3]))
