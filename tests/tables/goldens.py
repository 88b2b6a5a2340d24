"""Golden functions for fixtures/golden_proto.h, and kernels that compute in float32, rightly or with a flaw."""

import numpy as np


def swi_glu(x, *, dim):
    gate, up = np.split(x, 2, dim)
    return gate * np.exp(-np.logaddexp(0, -gate)) * up


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x**3)))


def layer_norm(x, gamma, beta, *, epsilon):
    y = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon)
    return y * (1 if gamma is None else gamma) + (0 if beta is None else beta)


def dense(x, weight, bias):
    if weight.ndim != 2:
        raise ValueError("weight must be a matrix")
    return x @ weight + bias


def total(xs, *, axis):
    return np.concatenate(xs, axis).sum(axis)


def lookup(table, ids):
    return table[ids]


def positives(x, *, dtype):
    return np.argwhere(x > 0).astype(dtype)


def rotate(x, angles, *, mode):
    pairs = x.reshape(*x.shape[:-1], -1, 2)
    a, b = {"halves": np.split(x, 2, -1), "pairs": (pairs[..., 0], pairs[..., 1])}[mode]
    if angles.shape != a.shape[1:]:
        raise ValueError("angles must have one item for each pair")
    return np.concatenate([a * np.cos(angles) - b * np.sin(angles), a * np.sin(angles) + b * np.cos(angles)], -1)


def in_sequence(x, axis):
    return np.take(np.cumsum(x, axis), [-1], axis)


def swi_glu_kernel(flaw, x, *, dim):
    gate, up = np.split(x, 2, dim)
    if flaw == "overflow":
        return gate * (np.exp(gate) / (1 + np.exp(gate))) * up
    if flaw == "halves":
        gate = gate.astype(np.float16).astype(np.float32)
    return gate / (1 + np.exp(-gate * np.float32(1.0001 if flaw == "slope" else 1))) * up


def gelu_kernel(flaw, x):
    inner = 1.702 * x if flaw else 2 * 0.7978845608028654 * x * (1 + 0.044715 * x * x)
    return x / (1 + np.exp(-inner))


def layer_norm_kernel(flaw, x, *rest, epsilon, **absent):
    gamma, beta = [*[1] * ("gamma" in absent), *rest, *[1, 0][len(rest) + len(absent) :]]
    centred = x - in_sequence(x, -1) / x.shape[-1]
    variance = in_sequence(centred * centred, -1) / (x.shape[-1] - (flaw == "unbiased"))
    return centred / np.sqrt(variance + (1e-5 if flaw == "epsilon" else epsilon)) * gamma + beta


def dense_kernel(flaw, x, weight, bias):
    return (x[..., :64] @ weight[:64] if flaw else x @ weight) + bias


def total_kernel(flaw, *xs, axis):
    return in_sequence(np.concatenate(xs[:2] if flaw else xs, axis), axis).squeeze(axis)


def rms_norm_kernel(flaw, x, gamma, *, epsilon):
    seen = x[..., :8192] if flaw == "first tile's mean" else x
    rstd = 1 / np.sqrt(in_sequence(seen * seen, -1) / seen.shape[-1] + epsilon)
    return x * rstd * (np.resize(gamma[:8192], gamma.shape) if flaw == "first tile's gamma" else gamma), rstd


KERNELS = {
    "SwiGlu": swi_glu_kernel,
    "Gelu": gelu_kernel,
    "LayerNorm": layer_norm_kernel,
    "Dense": dense_kernel,
    "Total": total_kernel,
    "Lookup": lambda flaw, table, ids: table[ids // 2 * 2 if flaw else ids],
    "Positives": lambda flaw, x, dtype: np.argwhere(x >= 0 if flaw else x > 0).astype(dtype),
    "Rotate": lambda flaw, x, angles, mode: rotate(x, angles, mode="halves" if flaw else mode),
    "RmsNorm": rms_norm_kernel,
}


def answer(op, flaw, params, inputs):
    with np.errstate(all="ignore"):
        result = KERNELS[op](flaw, *(x if x.dtype.kind == "i" else x.astype(np.float32) for x in inputs), **params)
        first, *others = result if isinstance(result, tuple) else [result]
        return [np.asarray(first, None if op == "Positives" else inputs[0].dtype), *others]
