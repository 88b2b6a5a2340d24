"""A fused function follows what it reads from outside, and repeats nothing that the plain one would not."""

import contextvars
import copy
import dataclasses
import enum
import functools
import gc
import itertools
import logging
import math
import os
import random
import sys
import textwrap
import threading
import time
import types
import warnings
import weakref
from collections import ChainMap, defaultdict, deque, namedtuple

import numpy as np
import pytest

import opwright as ow

X = np.array([1.0, -2.0, 3.0])
MODULES = contextvars, copy, dataclasses, enum, functools, itertools, logging, math, os, random, threading, time, types
NAMES = {each.__name__: each for each in (*MODULES, ChainMap, defaultdict, deque, namedtuple)}
NAMES |= {"np": np, "ow": ow, "NS": types.SimpleNamespace}


def program(source):
    """The globals of code that has no file, as at a prompt."""
    scope = {"__name__": "program", "traces": [], **NAMES}
    exec(textwrap.dedent(source), scope)
    return scope


def counted(scope):
    def function(x):
        scope["traces"].append(None)
        return scope["f"](x)

    return ow.fuse(function)


CLASS = "class C:\n k = 2\n"
ITERABLE = "class C:\n def __iter__(s): return iter(L)\nc = C(); "
CHANGES = [
    ("K = 2; f = lambda x: x * K", "K = 0.5"),
    ("K = 0.0; f = lambda x: x * K", "K = -0.0"),
    ("K = 1; f = lambda x: (x > 0) * K", "K = 1.0"),
    ("K = np.float32(2); f = lambda x: x * K", "K = np.float32(3)"),
    ("K = 2; g = lambda: K; f = lambda x: x * g()", "K = 3"),
    ("g = lambda x: x; f = lambda x: g(x)", "g = lambda x: -x"),
    ("g = lambda x: x; f = lambda x: g(x)", "g.__code__ = (lambda x: -x).__code__"),
    ("g = ow.abs; f = lambda x: g(x)", "g = ow.negative"),
    ("f = lambda x: abs(x)", "abs = lambda x: -x"),
    ("K = 2; g = ow.fuse(lambda x: x * K); f = lambda x: g(x) + 1", "K = 3"),
    ("K = 2; g = ow.fuse(lambda x: x * K); W = np.ones(3); g(W), g(W); f = lambda x: x + g(W)", "K = 3"),
    ("f = (lambda k: lambda x: x * k)(2)", "f.__closure__[0].cell_contents = 3"),
    ("f = (lambda k: lambda x: sum(x * k for _ in 'ab'))(2)", "f.__closure__[0].cell_contents = 3"),
    ("D = {'k': 2}\ndef f(x, d=D): return x * d['k']", "D['k'] = 3"),
    ("def f(x, *, k=2): return x * k", "f.__kwdefaults__['k'] = 3"),
    ("D = {'k': 2}; f = functools.partial(lambda x, d: x * d['k'], d=D)", "D['k'] = 3"),
    ("D = {'a': {'k': [1, 2]}}; f = lambda x: x * D['a']['k'][-1]", "D['a']['k'].append(5)"),
    ("D = {}; f = lambda x: x * D.get('k', 2)", "D['k'] = 3"),
    ("D = {}; f = lambda x: x if 'k' in D else -x", "D['k'] = 3"),
    ("D = defaultdict(int, k=2); f = lambda x: x * D['k']", "del D['k']"),
    ("D = {'k': 2}; E = ChainMap({}, D); f = lambda x: x * E['k']", "D['k'] = 3"),
    ("D = {'a': 1}; f = lambda x: x * sum(D.values())", "D['b'] = 3"),
    ("D = {'axis': 0}; f = lambda x: ow.sum(x[None], **D)", "D['axis'] = 1"),
    ("D = {'k': 2}; f = lambda x: (lambda k: x * k)(**D)", "D['k'] = 1"),
    ("L = []; f = lambda x: x if L else -x", "L.append(0)"),
    ("L = [1]; f = lambda x: x * len(L)", "L.append(0)"),
    ("L = [1, 2, 3]; f = lambda x: x * L", "L[1] = 7"),
    ("L = [1, 2, 3]; f = lambda x: x * max(*L[1:])", "L[1] = 7"),
    ("L = [0, 1]; f = lambda x: x[L]", "L[1] = 2"),
    ("L = [1, 2]; f = lambda x: (x, L)[1]", "L[1] = 3"),
    ("L = [1, 2]\ndef f(x):\n a, b = L\n return x * a + b", "L[1] = 7"),
    ("L = deque([1]); f = lambda x: x * L[0]", "L.appendleft(4)"),
    ("S = {1}; f = lambda x: x * (2 in S)", "S.add(2)"),
    ("c = NS(k=2); f = lambda x: x * getattr(c, 'k')", "c.k = 3"),
    ("c = NS(); f = lambda x: x * getattr(c, 'k', 2)", "c.k = 3"),
    ("c = NS(); f = lambda x: x * hasattr(c, 'k')", "c.k = 3"),
    ("c = NS(k=2); f = lambda x: x * vars(c)['k']", "c.k = 3"),
    ("c = NS(k=2); f = lambda x: x * copy.copy(c).k", "c.k = 3"),
    ("c = NS(k=2); f = lambda x: x * int('{0.k}'.format(c))", "c.k = 3"),
    ("c = NS(k=2); g = lambda: c; f = lambda x: x * g().k", "c.k = 3"),
    ("c = NS(k=2); f = lambda x: x * (None or c).k", "c.k = 3"),
    ("c = NS(k=2)\ndef f(x):\n d = c\n return x * d.k", "c.k = 3"),
    ("L = [NS(k=2), NS(k=1)]; f = lambda x: x * max(L, key=lambda c: c.k).k", "L[1].k = 3"),
    ("L = [NS(k=2), NS(k=1)]; f = lambda x: [x * c.k for _, c in enumerate(L)][1]", "L[1].k = 3"),
    ("L = [NS(k=2)]\ndef g(): yield from L\nf = lambda x: x * next(g()).k", "L[0].k = 3"),
    ("a = b = NS(); f = lambda x: x if a is b else -x", "b = NS()"),
    ("a, b = [], []; f = lambda x: x if a is b else -x", "b = a"),
    ("m = types.ModuleType('m'); m.k = 2; f = lambda x: x * m.k", "m.k = 3"),
    ("c = threading.local(); c.k = 2; f = lambda x: x * c.k", "c.k = 3"),
    ("c = namedtuple('P', 'k')(2); f = lambda x: x * c.k", "c = c._replace(k=3)"),
    ("c = dataclasses.make_dataclass('C', 'k', slots=True)(2); f = lambda x: x * c.k", "c.k = 3"),
    ("c = dataclasses.make_dataclass('C', 'k')(2); f = lambda x: x * dataclasses.astuple(c)[0]", "c.k = 3"),
    (CLASS + "c = C(); f = lambda x: x * c.k", "C.k = 3"),
    (CLASS + "c = C(); f = lambda x: x * c.k", "c.k = 3"),
    (CLASS + "f = lambda x: x * C().k", "C.k = 3"),
    (CLASS + "def f(x):\n c = C()\n return x * c.k", "C.k = 3"),
    (CLASS + " p = property(lambda self: self.k)\nc = C(); f = lambda x: x * c.p", "c.k = 3"),
    (CLASS + " def __getattr__(self, _): return self.k\nc = C(); f = lambda x: x * c.p", "c.p = 3"),
    (CLASS + " def __getitem__(self, _): return self.k\nc = C(); f = lambda x: x * c[0]", "c.k = 3"),
    (CLASS + " def __rmul__(self, x): return x * self.k\nc = C(); f = lambda x: x * (1 * c)", "c.k = 3"),
    (CLASS + " def __call__(self, x): return x * self.k\nf = C()", "f.k = 3"),
    (CLASS + " def m(self, x): return x\nc = C(); f = lambda x: c.m(x)", "C.m = lambda self, x: -x"),
    (CLASS + " m = classmethod(lambda cls: cls.k)\nf = lambda x: x * C.m()", "C.k = 3"),
    (
        CLASS + " def m(s): return s.k\nclass D(C):\n def m(s): return super().m()\nd = D(); f = lambda x: x * d.m()",
        "d.k = 3",
    ),
    (
        CLASS
        + " def __enter__(s): return s.k\n def __exit__(*_): pass\nc = C()\ndef f(x):\n with c as k: return x * k",
        "c.k = 3",
    ),
    ("D = {}\ndef f(x):\n try: return x * D['k']\n except KeyError: return x", "D['k'] = 3"),
    ("def f(x):\n global K\n K = 2\n return x * K\nK = 2", None),
    ("W = np.ones(3); f = lambda x: x * (W * 2)", "W[1] = 5"),
    ("W = np.ones(3); f = lambda x: x * W + W.sum()", "W[1] = 5"),
    ("W = np.ones(3); f = lambda x: x * ow.exp(W)", "W[1] = 5"),
    ("W = np.ones(3); f = lambda x: x if W[1] > 2 else -x", "W[1] = 5"),
    ("W = np.ones(3); f = lambda x: x * W[[2, 1, 0]]", "W[1] = 5"),
    ("W = np.ones(3); f = lambda x: x * len(W)", "W = np.ones(4)"),
    ("W = np.ones(3); f = lambda x: x * W", "W = np.full((2, 1), 2, 'f4')"),
    ("W = np.ones(3); f = lambda x: x * W", "W.resize((3, 1), refcheck=False)"),
    ("W = np.ones(3); f = lambda x: sum(x * w for w in W)", "W[1] = 5"),
    ("L = [np.ones(3)]; f = lambda x: x * np.stack(L)", "L[0][1] = 5"),
    ("L = [np.ones(3)]; f = lambda x: x * sum(w for w in L)", "L[0][1] = 5"),
    ("L = [np.ones(3)]; f = lambda x: x * np.stack([w for w in L])", "L[0][1] = 5"),
    ("L = [np.ones(3)]\ndef f(x):\n for s in map(np.sum, L): x = x * s\n return x", "L[0][1] = 5"),
    ("A = B = np.ones(3); f = lambda x: x * A + B", "B = np.zeros(3)"),
    ("A = np.ones((1, 3)); B = A[:]; f = lambda x: x * A[0] + B[0]", "B = np.zeros((1, 3))"),
    ("g = functools.cache(lambda: np.ones(3)); g(); f = lambda x: x * g()", "g()[1] = 5"),
    ("g = functools.cache(lambda: NS(k=2)); f = lambda x: x * g().k", "g().k = 3"),
    ("K = 2; g = functools.cache(lambda: K); f = lambda x: x * g()", "K = 3; g.cache_clear()"),
    ("K = 2; f = np.errstate(all='ignore')(lambda x: x * K)", "K = 3"),
    ("c = NS(k=2); g = np.vectorize(lambda v: v * c.k); f = lambda x: x * g([1, 2, 3])", "c.k = 3"),
    ("def f(x):\n from random import TWOPI\n return x * TWOPI", None),
    ("c = NS(k=2)\ndef f(x):\n match c:\n  case NS(k=k): return x * k", "c.k = 3"),
    ("L = [[1, 2]]\ndef f(x):\n for a, b in L: return x * b", "L[0][1] = 3"),
    ("L = [(0, NS(k=2))]\ndef f(x):\n for _, c in L: return x * c.k", "L[0][1].k = 3"),
    ("L = [(0, NS(k=2))]; f = lambda x: [x * c.k for _, (_, c) in enumerate(L)][0]", "L[0][1].k = 3"),
    ("L = [np.ones(2)]; f = lambda x: [x * b for a, b in L][0]", "L[0][1] = 3"),
    ("L = [np.ones(2)]; f = lambda x: [x * b for (b,) in zip(*L)][1]", "L[0][1] = 3"),
    ("D = {0: np.ones(2)}; f = lambda x: [x * b for _, (a, b) in D.items()][0]", "D[0][1] = 3"),
    ("D = {0: np.ones(2)}\ndef f(x):\n v = D.values()\n for a, b in v: return x * b", "D[0][1] = 3"),
    ("L = [np.ones(2)]\ndef f(x):\n z = zip(reversed(L))\n for ((a, b),) in z: return x * b", "L[0][1] = 3"),
    ("L = [2]; f = lambda x: sum(x * k for k in L)", "L.append(3)"),
    ("L = [[1, 2]]; f = lambda x: sum(x * b for a, b in L)", "L[0][1] = 3"),
    ("L = [np.ones(2)]; f = lambda x: sum(x * b for _, (a, b) in enumerate(L))", "L[0][1] = 3"),
    ("L = [[[2]]]; f = lambda x: sum(x * k for a in L[0] for k in a)", "L[0][0][0] = 3"),
    ("L = [0]; f = lambda x: x * any(k for k in L)", "L[0] = 1"),
    ("L = [np.ones(3)]; f = lambda x: x * np.sum(tuple(w for w in L))", "L[0][1] = 5"),
    (ITERABLE + "L = [[1, 2]]; f = lambda x: sum(x * b for a, b in c)", "L[0][1] = 3"),
    (ITERABLE + "L = [[1, 2]]; f = lambda x: sum(x * b for a, b in [c][abs(0)])", "L[0][1] = 3"),
    (ITERABLE + "L = [2]; f = lambda x: sum(x * k for k in c)", "C.__iter__ = lambda s: iter([3])"),
    ("D = {'k': 2}\ndef f(x):\n return x * (D, [k for k in 'ab'])[0]['k']", "D['k'] = 3"),
    ("D = {1: [2]}\ndef f(x):\n for k in D[abs(-1)]: return x * k", "D[1][0] = 3"),
    ("L = [np.ones(2)]; f = lambda x: x * max(*L[abs(0)])", "L[0][1] = 3"),
    ("L = [np.ones(2)]; f = lambda x: x * np.sum([*L][0])", "L[0][1] = 3"),
    ("D = {'a': np.ones(2)}; f = lambda x: x * np.sum(**D)", "D['a'][1] = 3"),
    ("D = {float: 2}; f = lambda x: x * D[float]", "D[float] = 3"),
    ("G = ow.Groups([0, 0, 1], size=2); f = lambda x: ow.group_reduce(x, G)", "G = ow.Groups([1, 0, 1], size=2)"),
    ("W = np.array(0); f = lambda x: ow.sum(x[None], axis=W)", "W[()] = 1"),
    ("W = np.array(0); f = lambda x: x[None].sum(W)", "W[()] = 1"),
    ("W = np.array([3, 1]); f = lambda x: x.reshape(W) * x", "W[:] = 1, 3"),
    ("W = np.ones(3); f = lambda x: x * [W, W]", "W[1] = 5"),
    ("W = np.ones(3); f = lambda x: ow.add(x, [W, W])", "W[1] = 5"),
    ("W = np.array(1); f = lambda x: x[[W, W]]", "W[()] = 2"),
    ("W = np.ones(3)\ndef f(x):\n y = x[None] * 1\n y[:] = [W]\n return y", "W[1] = 5"),
    ("W = np.ones(3); f = lambda x: x + ow.add((x, W)[abs(1)], W)", "W[1] = 5"),
    ("M = enum.Enum('M', {'A': [2]}); f = lambda x: x * M.A.value[0]", "M.A.value[0] = 3"),
    ("class D(dict):\n def __getattr__(s, k): return s[k]\nc = D(k=2); f = lambda x: x * c.k", "c['k'] = 3"),
    (CLASS + " p = property(lambda _: 2)\nclass D(C): pass\nd = D(); f = lambda x: x * d.p", "D.p = 3"),
    (CLASS + " def __call__(_, x): return x\nclass D(C): pass\nf = D()", "D.__call__ = lambda _, x: -x"),
    (CLASS + " def __getattr__(_, k): return 2\nc = C(); f = lambda x: x * c.p", "C.p = 3"),
    ("log = logging.getLogger('p'); log.setLevel(9); f = lambda x: x * log.isEnabledFor(9)", "log.setLevel(30)"),
]
# Changes that need no new trace.
FREE_CHANGES = [
    ("W = np.ones(3); f = lambda x: x * W", "W[1] = 5"),
    ("W = np.ones(3); f = lambda x: x * W", "W = W * 2"),
    ("W = np.ones(3); f = lambda x: W", "W[1] = 5"),
    ("W = np.ones(()); f = lambda x: W - ow.exp(x * 0) * W * 3", "W[()] = 5"),
    ("W = np.eye(3); f = lambda x: x @ W.T + W[0] * x + x * W.reshape(-1)[:3] / W.shape[0]", "W[0, 1] = 5"),
    ("W = np.ones(3); f = lambda x: ow.concat([x, W, np.add(W, x)])", "W[1] = 5"),
    ("W = np.array([0, 1]); f = lambda x: x[W]", "W[1] = 2"),
    ("W = np.ones(3); g = lambda x, w: x * w; f = lambda x: g(x, w=W)", "W[1] = 5"),
    ("L = [NS(w=np.ones(3))]\ndef f(x):\n for c in L: x = x * c.w\n return x", "L[0].w[1] = 5"),
    ("L = [np.ones(3)] * 2\ndef f(x):\n for i, w in enumerate(L): x = x * w + L[i - 1]\n return x", "L[0][1] = 5"),
    ("D = {'w': np.ones(3)}; f = lambda x: [x * w for _, w in D.items()][0]", "D['w'][1] = 5"),
    ("c = NS(k=2.5, step=0); D = {'k': 2, 'step': 0}; f = lambda x: x * c.k * D['k']", "c.step = D['step'] = 1"),
    ("W = np.ones(9); f = lambda x: x * W[: len(x)] + W[1 : x.shape[0] + 1]", "W[1] = 5"),
    ("f = lambda x: x * math.sqrt(2 / math.pi) * np.finfo('f4').eps", "pass"),
    ("L = [np.ones(3)]; f = lambda x: [x * w + b for w, b in zip(L, L[:1], strict=True)][0]", "L[0][1] = 5"),
    ("L = [(np.ones(3), 2)]\ndef f(x):\n for w, b in L: return ow.add(*[x, w]) * b", "L[0][0][1] = 5"),
    ("L = [np.ones(3)]; f = lambda x: sum(x * w for w in L)", "L[0][1] = 5"),
    ("L = [np.ones(3)]; f = lambda x: ow.add(L[-1], x * [1 for _ in 'a'][0] * any(k for k in 'a'))", "L[0][1] = 5"),
    (ITERABLE + "L = [NS(w=np.ones(3))]; f = lambda x: sum(x * each.w for each in c)", "L[0].w[1] = 5"),
    (ITERABLE + "L = [np.ones(3)]\ndef f(x):\n for w in c: x = x * w\n return x", "L[0][1] = 5"),
    ("K = 2.5; f = lambda x: x * K", "K = K + 0"),
    ("f = lambda x: x * np.random.default_rng(0).random(3)", "pass"),
]
if sys.version_info >= (3, 15):
    CHANGES += [
        ("D = frozendict(k=[2]); f = lambda x: x * D['k'][0]", "D['k'][0] = 3"),
        ("D = frozendict(k=2); f = lambda x: x * sum(D.values())", "D = frozendict(k=3)"),
        ("lazy import cmath\nf = lambda x: x * cmath.pi", "cmath = NS(pi=3)"),
        ("lazy from cmath import pi\nf = lambda x: x * pi", "pi = 3"),
        ("L = [[2]]; f = lambda x: x * sum([*each for each in L])", "L[0][0] = 3"),
        ("L = [[2]]; f = lambda x: x * sum(*each for each in L)", "L[0][0] = 3"),
    ]


def assert_follows(scope, fused):
    for _ in range(3):  # The third call is a replay.
        got, expected = fused(X), scope["f"](X)
        np.testing.assert_array_equal(got, expected, strict=True)
        np.testing.assert_array_equal(np.signbit(got), np.signbit(expected))
    return np.array(expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("source", "change"), CHANGES)
def test_a_change_is_noticed(source, change):
    fused = counted(scope := program(source))
    before = assert_follows(scope, fused)
    assert len(scope["traces"]) == 1
    if change:
        exec(change, scope)
        assert assert_follows(scope, fused).tobytes() != before.tobytes()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("source", "change"), FREE_CHANGES)
def test_arrays_are_read_where_they_lie_and_only_what_is_read_counts(source, change):
    fused = counted(scope := program(source))
    assert_follows(scope, fused)
    exec(change, scope)
    assert_follows(scope, fused)
    assert len(scope["traces"]) == 1


def test_the_environment_is_followed(monkeypatch):
    fused = ow.fuse(lambda x: x * float(os.environ.get("A_SCALE", "2")))
    assert [fused(X)[0] for _ in range(3)] == [2] * 3
    monkeypatch.setenv("A_SCALE", "3")
    assert fused(X)[0] == 3


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("rng = np.random.default_rng(0); f = lambda x: x * (rng.random(x.shape) > 0.5)", "random numbers"),
        ("draw = np.random.default_rng(0).random; f = lambda x: x * draw()", "random numbers"),
        ("np.random.seed(0); f = lambda x: x * np.random.rand(3)", "random numbers"),
        ("random.seed(0); f = lambda x: x * random.random()", "random numbers"),
        ("rng = random.Random(0); f = lambda x: x * rng.uniform(0, 1)", "random numbers"),
        ("steps = itertools.count(); f = lambda x: x * next(steps)", "uses steps"),
        ("steps = (n for n in range(99)); f = lambda x: x * next(steps)", "uses steps"),
        ("n = 0\ndef f(x):\n global n\n n += 1\n return x * n", "changes n"),
        ("def g(n):\n def f(x):\n  nonlocal n\n  n += 1\n  return x * n\n return f\nf = g(0)", "changes n"),
        ("c = NS(n=0)\ndef f(x):\n c.n += 1\n return x * c.n", "changes c.n"),
        ("c = NS(a=np.ones(3), b=np.zeros(3))\ndef f(x):\n c.a, c.b = c.b, c.a\n return x * c.a", "changes c.a"),
        ("L = []\ndef f(x):\n L.append(0)\n return x * len(L)", "changes L"),
        ("L = list(range(9)); f = lambda x: x * L.pop()", "changes L"),
        ("W = np.ones(3)\ndef f(x):\n W[0] += 1\n return x * W", "changes W"),
        ("W = np.ones(3)\ndef f(x):\n np.add(W, 1, out=W)\n return x * W", "changes W"),
    ],
)
def test_a_function_that_differs_from_call_to_call_runs_unfused(source, reason):
    plain = program(source)["f"]
    expected = [plain(X).tolist() for _ in range(5)]
    fused = ow.fuse(program(source)["f"])
    with pytest.warns(UserWarning, match=f"runs unfused, since it .*{reason}") as caught:
        assert [fused(X).tolist() for _ in range(5)] == expected
    assert len(caught) == 1
    with pytest.raises(ow.DTypeError, match=reason):
        fused.graph(X)


@pytest.mark.filterwarnings("ignore:.*runs unfused")
@pytest.mark.parametrize(
    "source", ["np.random.default_rng().random()", "random.Random().random()", "time.perf_counter_ns()"]
)
def test_fresh_entropy_and_clocks_are_not_frozen(source):
    fused = ow.fuse(program(f"f = lambda x: x * {source}")["f"])
    assert len({fused(X)[0] for _ in range(4)}) == 4


@pytest.mark.filterwarnings("ignore:.*runs unfused")
def test_a_file_and_a_context_variable_are_read_again(tmp_path):
    path, variable = tmp_path / "scale", contextvars.ContextVar("scale")
    functions = ow.fuse(lambda x: x * int(path.read_text())), ow.fuse(lambda x: x * variable.get())
    for scale in range(4):
        path.write_text(str(scale))
        variable.set(scale)
        assert [each(X)[0] for each in functions] == [scale, scale]


@dataclasses.dataclass
class Layer:
    weight: np.ndarray
    training: bool = True

    def __post_init__(self):
        self.rng, self.traces, self.itself = np.random.default_rng(0), [], [self]

    @functools.cached_property
    def bias(self):
        return np.ones(3)

    @ow.fuse
    def forward(self, x):
        self.traces.append(None)
        y = x * self.itself[0].weight + self.bias
        return y * (self.rng.random(3) > 0.5) if self.training else y


def test_a_method_follows_its_object_and_lets_it_die():
    layer, other = Layer(np.ones(3)), Layer(np.zeros(3), training=False)
    with pytest.warns(UserWarning, match="Layer.forward runs unfused, since it draws random numbers"):
        assert len({layer.forward(X).tobytes() for _ in range(8)}) > 2
    layer.training = False
    layer.traces.clear()
    for step in range(4):
        layer.weight = np.full(3, step, float)
        assert layer.forward(X).tolist() == (X * step + 1).tolist()
        assert other.forward(X).tolist() == [1, 1, 1]
    assert (len(layer.traces), len(other.traces)) == (1, 2)  # The other's first call made its bias.
    references = weakref.ref(layer), weakref.ref(layer.weight)
    del layer
    gc.collect()
    assert [each() for each in references] == [None, None]


def test_an_object_with_no_cycle_dies_at_once():
    class Model:
        scale = 2

        @ow.fuse
        def forward(self, x):
            return x * self.scale

    model = Model()
    assert [model.forward(X)[0] for _ in range(3)] == [2] * 3
    reference = weakref.ref(model)
    del model
    assert reference() is None


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("c.kept = x * 2", "is stored in c.kept"),
        ("L.append((x.sum(),))", "is stored in L"),
        ("global K; K = x", "is stored in K"),
        ("y = x * W; W[0] = 7; x = y", "writes to W, which it has read"),
        ("x += 1", "is an argument, and is updated in place"),
        ("x[0] = 1", "is an argument, and is updated in place"),
        ("x = x if type(x) is np.ndarray else -x", r"type\(\)"),
        ("d = {0: x}; x = x * (type(d.pop(0)) is np.ndarray)", r"type\(\)"),
        ("x = x * (np.ndarray in map(type, [x]))", r"type\(\)"),
        ("x = x if x is W else -x", "compared with `is`"),
        ("x = x * hasattr(x.sum(), '__len__')", "asked for .__len__"),
        ("import collections.abc as abc; x = x * isinstance(x.sum(), abc.Iterable)", "is tested for"),
        ("x = x.trace()", "asked for .trace"),
        ("y = np.zeros(3); y[0] = x[0]", "Python number"),
        ("g = ow.Graph(); x = g.run({g.input('a', dtype='f8'): x}, 'a')", "is fed a graph value"),
        ("x = x * np.array_equal(x, x)", "is passed to NumPy"),
        ("x = x * hasattr(x, 'trace')", "asked for .trace"),
        ("x = x * (ow.compress(x, x > 9).shape[0] == 0)", "size that its data decides"),
        ("x = f'{x.sum()}'", "written into a text"),
        ("try: x = x * float(x[0])\n except TypeError: pass", "Python number"),
    ],
)
def test_what_a_graph_cannot_do_is_refused(body, message):
    scope = program(f"c, L, K, W = NS(kept=1), [], 1, np.ones(3)\ndef f(x):\n {body}\n return x")
    with pytest.raises(ow.DTypeError, match=message):
        ow.fuse(scope["f"])(X.copy())
    assert (scope["c"].kept, scope["L"], scope["K"]) == (1, [], 1)


def test_arguments_are_not_told_apart_by_their_ids():
    with pytest.raises(ow.DTypeError, match="compared by its id"):
        ow.fuse(lambda x, y: x * len({id(x), id(y)}))(X, X)


def test_a_change_to_a_list_argument_is_refused():
    with pytest.raises(ow.DTypeError, match="that the function changes"):
        ow.fuse(lambda state: state.update(x=state["x"] + 1))({"x": X})


def test_a_debugger_gets_its_trace_function_back():
    def tracer(*_):
        return None

    earlier = sys.gettrace()
    sys.settrace(tracer)
    try:
        with warnings.catch_warnings(action="error"):
            fused = ow.fuse(lambda x: -x)
            assert fused(X)[0] == fused(X)[0] == -1
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(earlier)


def test_a_graph_has_copies_of_the_outside_arrays():
    weight = np.ones(3)
    graph = ow.fuse(lambda x: x * weight).graph(X)
    weight[:] = 0
    assert graph.run({"x0": X})["y0"].tolist() == X.tolist()


# For each holder: how to make it, how to put a value in it, and ways to take the value out.
HOLDERS = [
    (
        "[{}]",
        "{}[0]",
        "{}[0]; {}[-1:][0]; {}[abs(0)]; next(iter({})); [v for v in {}][0]; [v for _, v in enumerate({})][0]; "
        "first(*{}); unpacked({}); looped({}); list({}).pop(); next(v for v in {}); [*zip({})][0][0]; {}.copy()[0]; "
        "[v for (v,) in [{}]][0]; ({} + [])[0]; next(map(first, {})); tuple(reversed({}))[0]",
    ),
    (
        "dict(k={})",
        "{}['k']",
        "{}['k']; {}.get('k'); {}['K'.lower()]; [*{}.values()][0]; [v for _, v in {}.items()][0]; first(**{}); "
        "dict({})['k']; ({} | dict())['k']; looped({}.values()); unpacked({}.items())[1]; {}.copy().pop('k')",
    ),
    (
        "NS(k={})",
        "{}.k",
        "{}.k; getattr({}, 'k'); vars({})['k']; getattr({}, 'K'.lower()); copy.copy({}).k; first(**{}.__dict__)",
    ),
    ("Box({})", "{}.k", "{}.k; {}.p; {}.get(); {}(); {}[0]; looped({}); unpacked({}); (+{}); [*enumerate({})][0][1]"),
]
DETOURS = (
    "{0}; {0}; first({0}); ({0} if x.ndim else 0); ({0}, x)[0]; [{0}][0]; (lambda: {0})(); Box({0}).k; NS(k={0}).k"
)
HELPERS = """
def first(k): return k
def unpacked(items):
    (k,) = items
    return k
def looped(items):
    for k in items: return k
class Box:
    def __init__(self, k): self.k = k
    def get(self, *_): return self.k
    def __iter__(self): return iter([self.k])
    p, __call__, __getitem__, __pos__ = property(get), get, get, get
"""


def check_a_random_way_to_a_value(seed):
    rng = random.Random(seed)
    holders = rng.choices(HOLDERS, k=rng.randint(1, 3))
    leaf, use = rng.choice([("{}", "{}"), *(("np.full(3, {})", x) for x in ("{}", "{}[1]", "{}.T", "-{}", "sum({})"))])
    way, places = "state", ["state"]
    for _, place, ways in holders:
        way = rng.choice(DETOURS.split("; ")).format(rng.choice(ways.split("; ")).format(way))
        places.append(place.format(places[-1]))

    def made(number, depth):
        return functools.reduce(lambda inner, each: each[0].format(inner), holders[depth:][::-1], leaf.format(number))

    scope = program(f"{HELPERS}state = {made(2, 0)}\nf = lambda x: x * {use.format(way)}")
    fused = ow.fuse(scope["f"])
    changes = [f"{place} = {made(3 + depth, depth)}" for depth, place in enumerate(places)]
    changes += [f"{places[-1]}[1] = 9"] * (leaf != "{}")
    for change in ["pass", *rng.sample(changes, len(changes))]:
        exec(change, scope)
        assert fused(X).tolist() == scope["f"](X).tolist(), (use.format(way), change)


@pytest.mark.filterwarnings("error")
def test_random_ways_to_a_value():
    for seed in range(150):
        check_a_random_way_to_a_value(seed)


def test_a_newer_python_runs_the_plain_function(monkeypatch):
    monkeypatch.setattr("opwright.graph.tracing.fused.CAN_WATCH", False)
    fused = ow.fuse(lambda x: np.sort(x))
    with pytest.warns(UserWarning, match="runs unfused, since it runs on a Python") as caught:
        assert fused(X).tolist() == [-2, 1, 3]
    assert caught[0].filename == __file__
    with pytest.raises(ow.DTypeError, match="runs on a Python"):
        fused.graph(X)


def test_builtins_and_modules_that_are_put_in_place_are_followed(monkeypatch):
    fused = ow.fuse(program("def f(x):\n from some_settings import k\n return x * k + SOME_OFFSET")["f"])
    for k, offset in (2, 0), (3, 0), (3, 1):
        if k != getattr(sys.modules.get("some_settings"), "k", None):
            monkeypatch.setitem(sys.modules, "some_settings", module := types.ModuleType("some_settings"))
            module.k = k
        monkeypatch.setattr("builtins.SOME_OFFSET", offset, raising=False)
        assert [fused(X)[0] for _ in range(3)] == [k + offset] * 3


@pytest.mark.filterwarnings("error")
def test_a_method_that_calls_a_fused_one_reads_no_more_than_that_does():
    layer = Layer(np.ones(3), training=False)
    layer.forward(X)
    fused = ow.fuse(lambda x: layer.forward(x) * 2)
    for weight in range(4):
        layer.weight[:] = weight
        assert fused(X).tolist() == (2 * (X * weight + 1)).tolist()
    assert len(layer.traces) == 2
    assert layer.forward.graph(layer, X).run({"x0": X})["y0"].tolist() == (X * 3 + 1).tolist()


def test_an_array_looks_like_an_array():
    def function(x):
        return getattr(x, "value", x), isinstance(x, np.ndarray), *divmod(x, 2)

    np.testing.assert_equal(ow.fuse(function)(X), function(X))
