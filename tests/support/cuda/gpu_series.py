"""Series of calls whose sizes change, on a card that runs nothing."""

from functools import partial
from itertools import groupby
from unittest import mock

import numpy as np
import torch
from backends.cpu.runtime.test_changing_sizes import series_of
from gpu_calls import on_the_backend
from gpu_stub import stub_card

import opwright as ow
from opwright.arrays.torch_dtypes import from_numpy
from opwright.backends.cpu.runtime.rehearsal import Rehearsal
from opwright.backends.cpu.runtime.replay import Replayer
from opwright.core.symbols import Symbol


def _as_tensors(value):
    if isinstance(value, tuple | list):
        return [*map(_as_tensors, value)]
    return from_numpy(value) if isinstance(value, np.ndarray) else value


def calls_of(name, series, count, elements):
    calls = []
    for problem in series_of(name, series, count, elements):
        inputs = _as_tensors(problem.ours(list(problem.inputs)))
        out = {"out": inputs[0]} if problem.in_place else {}
        calls.append(partial(getattr(ow, name), *inputs, **problem.attributes, **out))
    return calls


def launches_of(calls):
    log, found = [], []
    with on_the_backend(), stub_card(log):
        for call in calls:
            call()
            # A replay that meets a new count starts again, and so counts again.
            found.append([x for x, run in groupby(log) for _ in ([x] if x.kernel == "_count_marks" else run)])
            log.clear()
    return found


def _compare(calls):
    """A fresh plan asks Triton for each variant, so this also finds one that a replay uses for the wrong sizes."""
    replayed = launches_of(calls)
    with mock.patch.object(Replayer, "run", lambda _, function, *arguments: function(*arguments)):
        for got, planned in zip(replayed, launches_of(calls), strict=True):
            assert got == planned


def replays_launch_what_plans_do(name, series, count):
    _compare(calls_of(name, series, count, (8, 300_000)))


def integers_of_every_kind():
    """Triton compiles differently for 1, for multiples of 16, and for 64 bits."""
    one, calls = torch.zeros(1), []
    for start in (0, 4096, 1 << 30, 1 << 31, (1 << 31) - 64, 4096, 0):
        for size in (start + 17, start + 18, start + 32, start + 1, start + 33):
            calls += partial(ow.sum, one.expand(size)), partial(ow.gather, one.expand(size), torch.zeros(9, dtype=int))
    _compare(calls)


def groups_and_gradients():
    def step(x, sources, targets, with_groups):
        edges = [ow.Groups(each.numpy(), size=len(x)) if with_groups else each for each in (sources, targets)]
        scores = ow.group_softmax(ow.gather_dot(x, edges[0], x, edges[1]), edges[1], size=len(x))
        y = ow.index_add(ow.gather_reduce(x, *edges, scores, size=len(x)), edges[1], ow.gather(x, edges[0]))
        torch.autograd.grad(y, x, y.detach())

    rng, calls = np.random.default_rng(0), []
    for turn, (nodes, edges) in enumerate((2 ** rng.uniform(3, 15, (24, 2))).astype(int).tolist()):
        x, ends = torch.zeros(nodes, 16, requires_grad=True), torch.tensor(rng.integers(nodes, size=(2, edges)))
        calls.append(partial(step, x, *ends, turn % 2))
    _compare(calls)


def fused_functions():
    @ow.fuse
    def normalised(x, scale):
        return x * ow.rsqrt(ow.mean(x * x, axis=1, keepdims=True) + 1e-6) * scale

    rows = np.random.default_rng(0).integers(1100, 2000, 30).tolist()
    calls = [partial(normalised, torch.zeros(each, 48), torch.zeros(48)) for each in rows]
    _compare(calls)
    with mock.patch.object(Rehearsal, "script", autospec=True, side_effect=Rehearsal.script) as script:
        launches_of([*calls[:20], script.reset_mock, *calls[20:]])
    assert not script.called


def no_long_axis_is_fixed(name):
    scripts, index, script = [], Symbol.__index__, Rehearsal.script

    def fixing(symbol):
        is_tile = symbol.example.bit_count() == 1
        assert symbol.example <= 300 or is_tile or symbol.low == symbol.high
        return index(symbol)

    def counted(*arguments):
        scripts.append(None)
        scripts[-1] = script(*arguments)
        return scripts[-1]

    calls = calls_of(name, 0, 6, (20_000, 100_000))
    with mock.patch.multiple(Symbol, __index__=fixing, __int__=fixing), mock.patch.object(Rehearsal, "script", counted):
        launches_of(calls)
    assert None not in scripts, "a step needs data"
