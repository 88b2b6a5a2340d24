"""A fused graph on the CUDA backend."""

import tempfile

import numpy as np
import pytest
import torch
from gpu_calls import on_the_backend
from gpu_checks import DEVICE, dense, host, strided

import opwright as ow
from opwright.graph.running.on_torch import card
from opwright.graph.running.program import Program


def gives_the_cpus_answer():
    rng, graph = np.random.default_rng(0), ow.Graph()
    x, row = graph.input("x", (6, 24), "float16"), graph.input("row", (24,), "float16")
    centred = (x - row) * 0.3 + ow.broadcast_to(row, shape=(6, 24))
    outputs = [ow.compare_and_bitpack(centred, 0), ow.gather(centred * centred, [5, 0]).reshape(-1), x.reshape(24, 6)]
    arrays = [rng.standard_normal(each.shape).astype("float16") for each in (x, row)]
    expected = graph.run(dict(zip((x, row), arrays, strict=True)), outputs).values()
    for tensors in (dense(arrays), strided(arrays)):
        program = Program(card(torch.device(DEVICE)), [x, row], outputs, fuse=True, fresh=True)
        assert "subtract + multiply + broadcast_to + add" in [kernel.name for kernel in program.kernels]
        for got, wanted in zip(host(program(tensors)), expected, strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)


def _layer(x, ids):
    picked = ow.gather(ow.tanh(x + np.arange(4, dtype=np.float32)), ids)
    return ow.sum(picked.reshape(-1, 2), axis=0) + x.shape[0], ow.compress(ids, ids > 1), x


@on_the_backend()
def a_fused_function_serves_new_sizes():
    fused, rng = ow.fuse(_layer), np.random.default_rng(0)
    for rows in (11, 12, 14, 13):
        arrays = rng.standard_normal((rows, 4), np.float32), rng.integers(rows, size=2 * rows)
        (x, ids), expected = dense(arrays), _layer(*arrays)
        for got, wanted in zip(host(fused(x, ids)), expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6, strict=True)
        x.requires_grad_()
        torch.testing.assert_close(*(torch.autograd.grad(each(x, ids)[0].sum(), x) for each in (fused, _on_tensors)))
        ids[3] = rows
        with pytest.raises(ow.IndexRangeError, match=rf"gather.* holds {rows} at position 3"):
            fused(x.detach(), ids)


def _on_tensors(x, ids):
    return ((x + torch.arange(4, device=DEVICE)).tanh()[ids].reshape(-1, 2).sum(0) + len(x),)


@on_the_backend()
def a_graph_reads_its_open_sizes():
    from onnx import TensorProto, helper

    nodes = [helper.make_node("Shape", ["x"], ["shape"]), helper.make_node("Add", ["x", "shape"], ["y"])]
    x, y = ([helper.make_tensor_value_info(name, TensorProto.INT64, ["rows"])] for name in "xy")
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        file.write(helper.make_model(helper.make_graph(nodes, "model", x, y)).SerializeToString())
        file.flush()
        graph = ow.load(file.name)
    for rows in (11, 12, 14, 12):
        assert graph.run({"x": dense(np.ones(rows, np.int64))})["y"].tolist() == [1 + rows] * rows
