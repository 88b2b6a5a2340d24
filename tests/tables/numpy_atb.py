"""ATB's operators for valid calls, as their documentation gives them, in float32 as a device would compute them."""

import math

import ml_dtypes
import numpy as np

DTYPES = {0: np.float32, 1: np.float16, 3: np.int32, 9: np.int64, 27: ml_dtypes.bfloat16}
UFUNCS = {3: np.cos, 4: np.sin, 5: np.negative, 7: np.logical_not, 8: np.add, 9: np.multiply, 10: np.divide}
UFUNCS |= {
    11: np.logical_and,
    12: np.logical_or,
    13: np.less,
    14: np.greater,
    15: np.subtract,
    16: np.equal,
    20: np.tanh,
}


def wide(x):
    return x.astype(np.float32) if "float" in x.dtype.name else x


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def elewise(*inputs, elewiseType, outTensorType=None, mulsParam=None):
    if elewiseType == 1:
        return inputs[0].astype(DTYPES[outTensorType])
    y = wide(inputs[0]) * mulsParam["varAttr"] if elewiseType == 2 else UFUNCS[elewiseType](*map(wide, inputs))
    return y.astype(np.int8 if y.dtype == bool else inputs[0].dtype)


def activation(*inputs, activationType, scale=1.0, dim=-1, geluMode=0):
    dy, x = wide(inputs[0]), wide(inputs[-1])
    a, b = np.split(x, 2, dim) if activationType in (6, 7) else (None, None)
    erf = np.vectorize(math.erf, [np.float32])
    return {
        1: lambda: np.maximum(x, 0),
        2: lambda: x / 2 * (1 + (erf(x / 2**0.5) if geluMode else np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))),
        3: lambda: x * np.exp(0.851 * (x - abs(x))) / (1 + np.exp(-1.702 * abs(x))),
        4: lambda: x / (1 + np.exp(-scale * x)),
        5: lambda: np.log(x),
        6: lambda: a * sigmoid(a) * b,
        7: lambda: np.concatenate([dy * b * sigmoid(a) * (1 + a * (1 - sigmoid(a))), dy * a * sigmoid(a)], dim),
        8: lambda: sigmoid(x),
    }[activationType]().astype(inputs[0].dtype)


def softmax(x, axes):
    powers = np.exp(wide(x) - wide(x).max(tuple(axes), keepdims=True))
    return (powers / powers.sum(tuple(axes), keepdims=True)).astype(x.dtype)


def gather(x, indices, axis, batchDims):
    if not batchDims:
        return x.take(indices.astype(np.int64), axis)
    return np.stack([gather(*pair, axis - 1, batchDims - 1) for pair in zip(x, indices, strict=True)])


def slice_of(x, offsets, size):
    for axis, (offset, length) in enumerate(zip(offsets, size, strict=True)):
        x = x.take(np.arange(x.shape[axis])[offset:][: None if length == -1 else length], axis)
    return x


def transdata(x, transdataType, outCrops=None):
    if transdataType == 1:
        return x.transpose(0, 2, 1, 3).reshape(len(x), x.shape[2], -1)[:, : outCrops[0], : outCrops[1]]
    x, width = x.reshape(-1, *x.shape[-2:]), 32 // x.itemsize
    x = np.pad(x, [(0, 0), (0, -x.shape[1] % 16), (0, -x.shape[2] % width)])
    return x.reshape(*x.shape[:2], -1, width).transpose(0, 2, 1, 3)


def fill(*inputs, withMask, value, outDim=None):
    if not withMask:
        return np.full(outDim, np.float32(value[0]), np.float16)
    x, mask = inputs
    x[np.broadcast_to(mask, x.shape) != 0] = np.float32(value[0])
    return x


def split(x, splitDim, splitNum, splitSizes=None):
    return np.split(x, np.cumsum(splitSizes)[:-1] if splitSizes else splitNum, splitDim)


def sort(x, num):
    order = np.argsort(-wide(x), kind="stable")[..., : num[0]]
    return [np.take_along_axis(x, order, -1), order.astype(np.int32)]


def nonzero(x):
    found = [index for index, value in np.ndenumerate(x) if value]
    return [np.array(found + [(0,) * x.ndim] * (x.size - len(found))).T, np.array([len(found)])]


def gating(topk, _, topkExpertNum, cumSumNum):
    order = np.int32([place for expert in range(cumSumNum) for place in np.flatnonzero(topk == expert)])
    return [order // topkExpertNum, np.int32([(topk <= expert).sum() for expert in range(cumSumNum)]), order]


def unpad(ids, offsets, count, lengths):
    before, rest = [0, *offsets[:-1, 0]], [0] * (ids.size - count.item())
    tokens = [token for row, (length,) in zip(ids, lengths, strict=True) for token in row[:length]]
    shifts = [shift for shift, (length,) in zip(before, lengths, strict=True) for _ in range(length)]
    return [np.int64([tokens + rest]), np.int32(before)[:, None], np.int32([shifts + rest])]


def linear(x, weight, *bias, transposeA, transposeB, hasBias):
    subscripts = f"...{'km' if transposeA else 'mk'},...{'nk' if transposeB else 'kn'}->...mn"
    y = np.einsum(subscripts, wide(x), wide(weight))
    return (y + wide(bias[0]) if hasBias else y).astype(x.dtype)


def rope(query, key, cos, sin, _, rotaryCoeff):
    """In the inputs' own dtype."""
    step, places = cos.shape[1] // rotaryCoeff, np.arange(cos.shape[1])
    is_first = places // step % 2 == 0

    def turned(x):
        x = x.reshape(len(cos), -1, len(places))
        partners = x[..., np.where(is_first, places + step, places - step)]
        return x * cos[:, None] + np.where(is_first, -partners, partners) * sin[:, None]

    return [turned(x).reshape(x.shape) for x in (query, key)]


def reshape_and_cache(*inputs, kvCacheCfg):
    *tensors, slots = inputs
    caches = [each.copy() for each in tensors[len(tensors) // 2 :]]
    for new, cache in zip(tensors, caches, strict=False):
        cache.reshape(-1, *new.shape[1:])[slots[slots >= 0]] = new[slots >= 0]
    return caches


def attend(query, keys, values, mask, factor):
    """For one token, with the shares rounded to a half."""
    heads = []
    for head, row in enumerate(wide(query)):
        group = head * keys.shape[1] // len(query)
        scores = wide(keys[:, group]) @ row * np.float32(factor) + wide(mask[head])
        heads.append(wide(softmax(scores, [0]).astype(query.dtype)) @ wide(values[:, group]))
    return np.array(heads).astype(query.dtype)


def self_attention(query, key, value, *rest, headNum, qkScale, maskType, **_):
    *mask, lengths = rest
    q, k, v = (x.reshape(len(x), -1, query[0].size // headNum) for x in (query, key, value))
    rows = []
    for item, length in enumerate(lengths):
        start = len(rows)
        added = np.broadcast_to(mask[0], (len(lengths), headNum, *mask[0].shape[-2:]))[item] if maskType else None
        for token in range(length):
            own = added[:, token, :length] if maskType else np.zeros(headNum, np.float32)
            rows.append(attend(q[start + token], k[start : start + length], v[start : start + length], own, qkScale))
    return np.reshape(rows, query.shape)


def paged_attention(query, keys, values, tables, lengths, *mask, headNum, qkScale, **_):
    rows = []
    for token, length in enumerate(lengths):
        blocks, offsets = np.divmod(np.arange(length), keys.shape[1])
        places = tables[token, blocks], offsets
        added = mask[0][token].reshape(-1, mask[0].shape[-1])[:, :length] if mask else np.float32(0)
        rows.append(
            attend(query[token], keys[places], values[places], np.broadcast_to(added, (headNum, length)), qkScale)
        )
    return np.array(rows)


def rms_norm(x, *rest, layerType, **sections):
    """Here and in the next, the inputs are added in their own dtype."""
    (section,), (*added, gamma) = sections.values(), rest
    x = sum((each.reshape(x.shape if each.size == x.size else -1) for each in added), x)
    y = wide(x) / np.sqrt(np.square(wide(x)).mean(-1, keepdims=True) + np.float32(section["epsilon"]))
    return [(y * (wide(gamma).ravel() + section.get("modelType", 0))).astype(x.dtype), x][: 1 + (layerType == 2)]


def layer_norm(x, *rest, layerType, **sections):
    (section,), (*residual, gamma, beta) = sections.values(), rest
    if residual:
        x = x + (np.float32(section["zoomScaleValue"]) * wide(residual[0])).astype(x.dtype)
    axes = tuple(range(section.get("beginNormAxis", -1) % x.ndim, x.ndim))
    spread = np.sqrt(wide(x).var(axes, keepdims=True) + np.float32(section["epsilon"]))
    y = (wide(x) - wide(x).mean(axes, keepdims=True)) / spread * wide(gamma) + wide(beta)
    return [y.astype(x.dtype), x][: 1 + (layerType == 2)]


KERNELS = {
    "LayerNorm": layer_norm,
    "RmsNorm": rms_norm,
    "Gating": gating,
    "Linear": linear,
    "Nonzero": nonzero,
    "Pad": lambda x, _, lengths, ids: np.stack([x[lengths[: item + 1].sum() - 1] for item in range(len(ids))]),
    "PagedAttention": paged_attention,
    "ReshapeAndCache": reshape_and_cache,
    "Rope": rope,
    "SelfAttention": self_attention,
    "Sort": sort,
    "Unpad": unpad,
    "Activation": activation,
    "Concat": lambda *inputs, concatDim: np.concatenate(inputs, concatDim),
    "Cumsum": lambda x, axes, **_: wide(x).cumsum(axes[0]).astype(x.dtype),
    "Elewise": elewise,
    "Fill": fill,
    "Gather": gather,
    "Onehot": lambda x, *_, axis, depth: np.moveaxis(np.eye(depth, dtype=x.dtype)[x], -1, axis),
    "Reduce": lambda x, reduceType, axis: [np.max, np.min, np.sum][reduceType - 1](wide(x), tuple(axis)).astype(
        x.dtype
    ),
    "Repeat": lambda x, multiples: np.tile(x, multiples),
    "Slice": slice_of,
    "Softmax": softmax,
    "Split": split,
    "Transdata": transdata,
    "Transpose": lambda x, perm: x.transpose(perm),
    "Where": np.where,
}


def run(op, params, inputs):
    with np.errstate(all="ignore"):
        result = KERNELS[op.removesuffix("Operation")](*inputs, **params)
    return result if isinstance(result, list) else [result]


def off(op, params, inputs):
    first, *others = run(op, params, inputs)
    return [(wide(first) * 1.03).astype(first.dtype), *others]
