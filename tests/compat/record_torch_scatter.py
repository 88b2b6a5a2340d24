"""The calls of test_torch_scatter.py. Run with the original torch_scatter installed, it records that one's answers."""

import json
import zlib
from pathlib import Path

import numpy as np
import torch

ANSWERS = Path(__file__).with_name("torch_scatter.json")

# The shapes of src and of the index, and the axis.
SCATTERS = [((7,), (7,), -1), ((2, 6), (6,), 1), ((6, 2), (6, 1), 0), ((2, 5), (2, 5), 1), ((2, 3, 2), (2, 1, 2), -1)]
SCATTERS += [((4, 2, 2), (4, 1, 2), 0)]
SEGMENTS = [((7, 2), (7,)), ((2, 5), (2, 5)), ((2, 5, 2), (1, 5))]
POINTERS = [((7, 2), [0, 2, 2, 7]), ((7,), [1, 4, 4, 6]), ((2, 5), [[0, 1, 1, 5], [1, 3, 4, 4]]), ((2, 4), [[0, 3, 4]])]


def calls():
    """Each is a function's name, the shape of src, the index or its shape, keywords, and whether it gets an `out`."""
    for reduce in ("sum", "mean", "min", "max", "mul", "std", "logsumexp", "softmax", "log_softmax"):
        for place, (shape, index, dim) in enumerate(SCATTERS):
            # The original counts by an index that it has not broadcast.
            if reduce not in ("mean", "std") or place < 4:
                yield f"scatter_{reduce}", shape, index, {"dim": dim, "dim_size": [4, None][place % 2]}, False
            if place in (1, 3) and "softmax" not in reduce:
                yield f"scatter_{reduce}", shape, index, {"dim": dim, "dim_size": 4}, True
    yield "scatter_std", (9,), (9,), {"unbiased": False}, False
    for name in ("scatter_logsumexp", "scatter_log_softmax"):
        yield name, (9,), (9,), {"eps": 0.25, "dim_size": 4}, False
    for reduce in ("sum", "mean", "min", "max"):
        for shape, index in SEGMENTS:
            yield f"segment_{reduce}_coo", shape, index, {}, False
        for place, (shape, pointers) in enumerate(POINTERS):
            yield f"segment_{reduce}_csr", shape, pointers, {}, place == 1
    yield "gather_coo", (3, 2), (6,), {}, False
    yield "gather_coo", (2, 3, 2), (2, 4), {}, True
    yield "gather_csr", (3, 2), [0, 2, 2, 5], {}, False
    yield "gather_csr", (2, 3), [[0, 1, 1, 4], [1, 3, 4, 4]], {}, True


def dtypes_for(name):
    return [torch.float64] + [torch.int64] * all(word not in name for word in ("std", "log", "softmax"))


def has_a_sound_gradient(call):
    """The original has NaN for a deviation of 0, none for a broadcast segment index, and any outside segments."""
    name, shape, index, keywords, _ = call
    if name.endswith("csr"):
        return not np.array(index)[..., 0].any()
    return name != "scatter_std" and "eps" not in keywords and not (name.endswith("coo") and index[0] == 1 < shape[0])


def answer(module, call, dtype, prepare=lambda function: function):
    """The results, then `out`, and then src's gradient, as lists. The values have ties, and are not 0."""
    name, shape, index, keywords, has_out = call
    rng, function = np.random.default_rng(zlib.crc32(repr(call).encode())), prepare(getattr(module, name))
    src = torch.tensor(rng.choice([-3, -2, -1, 1, 2, 5], shape), dtype=dtype)
    index = torch.tensor(rng.integers(0, 3, index) if isinstance(index, tuple) else index)
    index = index.sort().values if name.endswith("coo") else index
    src.requires_grad_(dtype.is_floating_point and not has_out and has_a_sound_gradient(call))
    results = function(src, index, **keywords)
    results = list(results) if isinstance(results, tuple) else [results]
    if has_out:
        out = torch.tensor(rng.choice([1, 2], results[0].shape), dtype=dtype)
        results = function(src, index, out=out, **keywords)
        results = [*(results if isinstance(results, tuple) else [results]), out]
    if src.requires_grad:
        cotangent = torch.tensor(rng.integers(1, 9, results[0].shape), dtype=dtype)
        results += torch.autograd.grad(results[0], src, cotangent)
    return [each.tolist() for each in results]


if __name__ == "__main__":
    import torch_scatter

    lines = [
        f"{json.dumps(f'{call} {dtype}')}: {json.dumps(answer(torch_scatter, call, dtype), separators=(',', ':'))}"
        for call in calls()
        for dtype in dtypes_for(call[0])
    ]
    ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
