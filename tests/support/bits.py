"""`record FILE [--short]` saves calls with their results. On another platform, `compare FILE` wants the same bits.

`compare FILE PYTHON` has the host's Python compile the kernels, which is far faster than an emulated one.

The inputs travel too, since NumPy's own functions, which draw them, differ between platforms.
"""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np

import opwright as ow
from opwright.backends.cpu.jit import compiler, target
from opwright.testing.judge import flatten


def small_calls():
    """Every operator on its first case, with the dtypes in turn."""
    from support.declared import cases, drawn

    first = {each.values[0]: each.values[1] for each in reversed(cases())}
    for number, (function, case) in enumerate(first.items()):
        dtype = ("float32", "float16", "float64", "bfloat16")[number % 4]
        yield function.__name__, *drawn(function, case, dtype)[1:]


def large_calls(short):
    """Long enough for threads, and for the kernels that small inputs do not reach."""
    rng, count = np.random.default_rng(0), 300_007
    x, ids = rng.standard_normal(count, np.float32), rng.integers(5000, size=count)
    rows = rng.standard_normal((300, 1001)).astype(np.float16)
    yield "gelu", [rows], {}
    yield "sum", [x], {}
    yield "group_reduce", [x, ids], {"size": 5000}
    yield "sort", [x], {}
    if not short:
        yield from ((name, [rows], {}) for name in ("softmax", "sort"))
        yield from ((name, [x], {}) for name in ("argsort", "median", "cumsum", "var", "argmax"))
        yield from ((name, [ids * 0x1234_5678_9ABC], {}) for name in ("factorize", "unique"))
        yield from (("group_reduce", [x, ids], {"size": 5000, "reduce": each}) for each in ("max", "var"))
        for width in (45, 128):  # Strips are as wide as the registers allow.
            slices = x[: 2000 * width].reshape(-1, width)
            yield "group_reduce", [slices, np.minimum(ids[:2000], 1500)], {"size": 1501}
        yield "top_k", [x], {"k": 100}
        yield "compress", [x, x > 0], {"axis": 0}


def bits_of(name, inputs, attributes):
    results = [np.asarray(each) for each in flatten(getattr(ow, name)(*inputs, **attributes))]
    # Which NaN an operation gives is the CPU's choice.
    plain = [np.where(each != each, np.ones((), each.dtype), each) for each in results]
    return [(each.dtype.name, each.shape, each.tobytes()) for each in plain]


def record(path, *options):
    short = "--short" in options
    calls = [*large_calls(short), *(() if short else small_calls())]
    Path(path).write_bytes(pickle.dumps([(call, bits_of(*call)) for call in calls], protocol=4))


def serve(triple):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.get_process_triple = lambda: triple
    while sys.stdin.buffer.peek():
        pickle.dump(compiler.compile_kernel(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.flush()


def compile_with(python):
    name, features = target.cpu()
    own = os.pathsep.join(str(Path(each).parents[1]) for each in (ow.__file__, __file__))
    settings = {"PYTHONPATH": own, "LD_LIBRARY_PATH": "", "OPWRIGHT_CPU_NAME": name, "OPWRIGHT_CPU_FEATURES": features}
    command = [python, "-m", "support.bits", "serve", llvm.get_process_triple()]
    host = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | settings)

    def compile_kernel(*arguments):
        pickle.dump(arguments, host.stdin)
        host.stdin.flush()
        return pickle.load(host.stdout)

    compiler.compile_kernel = compile_kernel


def compare(path, host_python=None):
    if host_python:
        compile_with(host_python)
    ow.set_num_threads(3)
    recorded = pickle.loads(Path(path).read_bytes())
    differing = [call[0] for call, bits in recorded if bits_of(*call) != bits]
    print(f"{len(recorded) - len(differing)} of {len(recorded)} calls give the same bits")
    sys.exit(f"these differ: {', '.join(differing)}" if differing else 0)


if __name__ == "__main__":
    {"record": record, "compare": compare, "serve": serve}[sys.argv[1]](*sys.argv[2:])
