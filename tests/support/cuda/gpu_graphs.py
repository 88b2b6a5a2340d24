"""A fused graph on the CUDA backend."""

import numpy as np
import torch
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
