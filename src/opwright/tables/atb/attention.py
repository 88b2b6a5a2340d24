"""SelfAttentionOperation and PagedAttentionOperation: one sequence at a time, with all of its scores in memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opwright.core.dtypes import DType, bfloat16, float16, float32, float64, int32, uint32
from opwright.core.errors import ShapeError
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.tables.atb.formulas import formulas, half_rounding, integers_below, require_within, widened
from opwright.tables.atb.operation import HALVES, Operation, Request, Sample, ow, require_dtype, require_float
from opwright.tables.atb.sequences import drawn_lengths
from opwright.tables.binding import Binding, Draw
from opwright.tables.errors import Unsupported

_NO_MASK, _PLAIN_MASK, _ALIBI_MASK = range(3)
_PAGED_ENCODER = 3
_HIGH_PRECISION = 1
# For the exponential, the division and the scaling.
_ROUNDINGS = 16
# Generated rows keep to this many products in a sequence's scores, since time grows with the square of its length.
_MOST_PRODUCTS = 1 << 25


class _Sequence(NamedTuple):
    query: Array
    """Like the next two, (tokens, heads, head size). Consecutive query heads share a head of the keys."""
    key: Array
    value: Array
    mask: Array
    """What is added to the scaled scores. It broadcasts to (query heads, queries, keys)."""


def _attend(sequence: _Sequence, factor: float, dtype: DType) -> Any:
    query, key, value, mask = widened(dtype, *sequence)
    query, key, value = (ow.transpose(x, axes=(1, 0, 2)) for x in (query, key, value))
    (heads, length, width), groups = query.shape, len(key)
    scores = ow.matmul(query.reshape(groups, -1, width), key, transpose_x2=True).reshape(heads, length, -1)
    shares = ow.softmax(ow.add(ow.multiply(scores, factor), mask), axis=-1)
    result = ow.matmul(shares.reshape(groups, -1, key.shape[1]), value).reshape(heads, length, width)
    return ow.astype(ow.transpose(result, axes=(1, 0, 2)), dtype=dtype)


def _by_head(sequence: _Sequence) -> list[Array]:
    """The query, key and value, each as (query heads, tokens, head size)."""
    return [x.repeat(sequence.query.shape[1] // x.shape[1], 1).swapaxes(0, 1) for x in sequence[:3]]


def _log_total(scores: Array) -> Any:
    top = scores.max(-1, keepdims=True)
    return top + np.log(np.exp(scores - top).sum(-1, keepdims=True))


def _exact(sequence: _Sequence, factor: float) -> Any:
    query, key, value = _by_head(sequence)
    scores = factor * query @ key.swapaxes(1, 2) + sequence.mask
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return (powers / powers.sum(-1, keepdims=True) @ value).swapaxes(0, 1)


def _scale(sequence: _Sequence, factor: float, dtype: DType, half_scores: bool, half_shares: bool) -> Any:
    """Each score's error bounds its share from both sides, however large it is."""
    query, key, value = _by_head(sequence)
    unit, products = 2.0**-dtype.compute.precision, factor * query @ key.swapaxes(1, 2)
    scores = products + sequence.mask
    sizes = np.where(np.isfinite(scores), abs(products) + abs(scores), 0)
    slip = (query.shape[-1] + 2) * abs(factor * query) @ abs(key.swapaxes(1, 2)) + 4 * sizes
    slip = unit * (slip + half_rounding(dtype, sizes) if half_scores else slip)
    most = np.exp(np.minimum(scores + slip - _log_total(scores - slip), 0))
    least = np.exp(scores - slip - _log_total(scores + slip))
    shares = np.exp(scores - _log_total(scores))
    error = np.maximum(most - shares, shares - least) / unit + (key.shape[1] + _ROUNDINGS) * most
    return ((error + 2 * half_rounding(dtype, most) if half_shares else error) @ abs(value)).swapaxes(0, 1)


def _attention(
    request: Request,
    query: Spec,
    scores: tuple[int, int, int],
    sequences: Callable[..., Iterator[_Sequence]],
    check: Callable[..., None],
    draws: dict[int, Draw],
) -> Binding:
    """`sequences` takes the inputs. `scores` is the largest shape that those of one sequence can have."""
    factor, dtype = float32.round(request["qkScale"]), query.dtype
    if not 0 < factor < 2**16:
        raise Unsupported("OpParam", f"has qkScale {factor}; expected a positive number below 65536")
    width = query.size // query.sizes[0] // scores[0]
    request.assume(math.prod(scores) * width <= _MOST_PRODUCTS, "so long a sequence")
    may_round_scores = dtype == float16 and request.parameters.get("kernelType") != _HIGH_PRECISION

    def joined(function: Callable[..., Any], arrays: tuple[Array, ...], *more: Any) -> list[Any]:
        return [np.concatenate([function(each, factor, *more) for each in sequences(*arrays)]).reshape(query.sizes)]

    binding = formulas(
        [query],
        lambda *arrays: joined(_attend, arrays, dtype),
        lambda *arrays: joined(_exact, arrays),
        lambda foreign, *arrays: joined(_scale, arrays, dtype, foreign and may_round_scores, foreign),
        check,
    )
    scratch = [Spec(scores, float64), Spec((scores[0], scores[2], width), float64)]
    return replace(binding, draws=draws, takes_extremes=False, scratch=scratch)


def _head_counts(request: Request, *tensors: Spec) -> tuple[int, int]:
    require_float(tensors[0])
    for spec in tensors:
        require_dtype(spec, tensors[0].dtype)
    heads, groups = request["headNum"], request["kvHeadNum"] or request["headNum"]
    request.require(heads > 0, "headNum", "1 or more")
    request.require(groups > 0 and heads % groups == 0, "kvHeadNum", "a divisor of headNum, or 0")
    return heads, groups


def _unconfirmed(mask: Spec) -> Unsupported:
    return Unsupported("InShape", f"has a mask of shape {mask.shape}, whose meaning for this maskType is not confirmed")


def _self_attention(request: Request) -> Binding:
    if request["calcType"] != _PAGED_ENCODER:
        raise Unsupported("OpParam", f"has no calcType; expected {_PAGED_ENCODER}")
    kind = request["maskType"]
    query, key, value, *masks, lengths = request.filled_inputs(
        "query", "key", "value", *["mask"] * bool(kind), "seqLen"
    )
    heads, groups = _head_counts(request, query, key, value, *masks)
    require_dtype(lengths, int32, uint32)
    if len(query.sizes) not in (2, 3) or len(lengths.sizes) != 1:
        raise Unsupported("InShape", "has a query of another rank than 2 or 3, or a seqLen of another than 1")
    tokens, batch = query.sizes[0], lengths.size
    width = query.sizes[2] if len(query.sizes) == 3 else max(1, query.sizes[1] // heads)
    for spec, count in ((query, heads), (key, groups), (value, groups)):
        shape = (tokens, count, width) if len(spec.sizes) == 3 else (tokens, count * width)
        spec.matching(shape, f"{count} heads for each token")
    request.assume(len(query.sizes) == len(key.sizes) == len(value.sizes), "a query, key and value of several ranks")
    longest, draws = tokens, dict[int, Draw]()
    # In this one mode a mask holds 1 where others hold minus infinity.
    has_flags = kind == _PLAIN_MASK and query.dtype == bfloat16 and request["kernelType"] != _HIGH_PRECISION
    for mask in masks:
        leading = [(), (batch, 1), (batch, heads), *[(heads,)] * (kind == _ALIBI_MASK)]
        if len(mask.sizes) < 2 or mask.sizes[:-2] not in leading:
            raise _unconfirmed(mask)
        request.assume(mask.sizes[-1] == mask.sizes[-2], "a mask that is not square")
        request.assume((len(mask.sizes) == 2) == (kind == _PLAIN_MASK), "a mask of this rank")
        longest = min(tokens, *mask.sizes[-2:])
        draws[3] = _causal(mask, 1 if has_flags else -np.inf, slopes=kind == _ALIBI_MASK)
    draws[3 + len(masks)] = lambda rng: drawn_lengths(rng, batch, longest, tokens)

    def check(*arrays: Array) -> None:
        require_within("seqLen", arrays[-1], 1, longest)
        if (total := arrays[-1].sum()) != tokens:
            raise ShapeError("seqLen", f"adds up to {total}", f"the number of tokens, {tokens}")
        if has_flags and ((arrays[3] != 0) & (arrays[3] != 1)).any():
            raise Unsupported("DataGenType", "gives a bfloat16 mask more than 0 and 1, which needs kernelType 1")

    def sequences(*arrays: Array) -> Iterator[_Sequence]:
        added = arrays[3] if masks else np.zeros((1, 1), np.float32)
        added = np.where(added != 0, np.float32(-np.inf), np.float32(0)) if has_flags else added
        end = 0
        for item, length in enumerate(arrays[-1].tolist()):
            end += length
            query, key, value = (x[end - length : end].reshape(length, -1, width) for x in arrays[:3])
            yield _Sequence(query, key, value, (added[item] if added.ndim == 4 else added)[..., :length, :length])

    return _attention(request, query, (heads, longest, longest), sequences, check, draws)


def _causal(mask: Spec, hidden: float, slopes: bool) -> Draw:
    def drawn(rng: np.random.Generator) -> Array:
        ahead = np.arange(mask.sizes[-1]) - np.arange(mask.sizes[-2])[:, None]
        return np.where(ahead > 0, hidden, ahead * rng.uniform(0, slopes, (*mask.sizes[:-2], 1, 1)) + 0.0)

    return drawn


def _paged_attention(request: Request) -> Binding:
    names = "query", "keyCache", "valueCache", "blockTables", "contextLens", *["mask"] * bool(request["maskType"])
    query, keys, values, tables, lengths, *masks = request.filled_inputs(*names)
    heads, groups = _head_counts(request, query, keys, values, *masks)
    for spec, rank in ((query, 3), (keys, 4), (tables, 2)):
        spec.with_rank(rank)
    for spec in (tables, lengths):
        require_dtype(spec, int32)
    (tokens, _, width), (blocks, block_size, *_) = query.sizes, keys.sizes
    query.matching((tokens, heads, width), "headNum heads for each token")
    for spec in (keys, values):
        spec.matching((blocks, block_size, groups, width), "blocks of kvHeadNum heads")
    tables.matching((tokens, tables.sizes[1]), "a row for each token")
    lengths.matching((tokens,), "a length for each token")
    longest = tables.sizes[1] * block_size
    draws = {3: integers_below(blocks, tables), 4: lambda rng: drawn_lengths(rng, tokens, longest)}
    for mask in masks:
        if mask.sizes[:-1] != ((tokens, 1) if request["maskType"] == _PLAIN_MASK else (tokens, heads, 1)):
            raise _unconfirmed(mask)
        longest = min(longest, mask.sizes[-1])

    def blocks_used(tables: Array, lengths: Array) -> list[Array]:
        return [row[: -(-length // block_size)] for row, length in zip(tables, lengths.tolist(), strict=True)]

    def check(query: Array, keys: Array, values: Array, tables: Array, lengths: Array, *_: Array) -> None:
        require_within("contextLens", lengths, 1, longest)
        require_within("blockTables", np.concatenate(blocks_used(tables, lengths)), 0, blocks - 1)

    def sequences(*arrays: Array) -> Iterator[_Sequence]:
        query, keys, values, tables, lengths, *mask = arrays
        for token, (used, length) in enumerate(zip(blocks_used(tables, lengths), lengths.tolist(), strict=True)):
            key, value = (cache[used].reshape(-1, groups, width)[:length] for cache in (keys, values))
            added = mask[0][token, ..., :length] if mask else np.zeros(1, np.float32)
            yield _Sequence(query[token : token + 1], key, value, added)

    return _attention(request, query, (heads, 1, longest), sequences, check, draws)


def _sample(kind: int, shapes: str, dtypes: str, **more: int) -> Sample:
    return Sample({"headNum": 4, "kvHeadNum": 2, "qkScale": 0.25, "maskType": kind, **more}, shapes, dtypes)


# Parameters that must keep these values.
_FIXED = {"batchRunStatusEnable": False, "quantType": 0, "outDataType": -1, "scaleType": 0, "inputLayout": 0}
_FIXED |= {"mlaVHeadSize": 0}
_SELF_FIXED = _FIXED | {"qScale": 1.0, "clampType": 0, "kvcacheCfg": 0, "cacheType": 0, "windowSize": 0}
_PAGED_FIXED = _FIXED | {"hasQuantOffset": False, "compressType": 0, "calcType": 0}
_DEFAULTS = {"headNum": 0, "kvHeadNum": 0, "qkScale": 1.0, "maskType": _NO_MASK}
_MASKS = {"maskType": (_NO_MASK, _PLAIN_MASK, _ALIBI_MASK)}
_HEADS, _FLAT_HEADS = "20,4,16;20,2,16;20,2,16", "20,64;20,32;20,32"
_PAGES = "3,4,32;5,16,2,32;5,16,2,32;3,6;3"

SELF_ATTENTION = Operation(
    "SelfAttentionOperation",
    _self_attention,
    _DEFAULTS | {"calcType": 0, "kernelType": 0, "isTriuMask": 0, "clampMin": 0.0, "clampMax": 0.0} | _SELF_FIXED,
    [
        _sample(kind, shapes, dtypes, calcType=_PAGED_ENCODER, kernelType=kernel)
        for kind, kernel, shapes, dtypes in (
            (_NO_MASK, 0, f"{_HEADS};3", f"{HALVES};0;0;int32"),
            (_NO_MASK, 0, f"{_FLAT_HEADS};3", f"{HALVES};0;0;int32"),
            (_PLAIN_MASK, 0, f"{_HEADS};24,24;3", "float16;0;0;0;int32"),
            (_PLAIN_MASK, _HIGH_PRECISION, f"{_FLAT_HEADS};24,24;3", f"{HALVES};0;0;0;int32"),
            (_ALIBI_MASK, 0, f"{_HEADS};3,4,24,24;3", f"{HALVES};0;0;0;int32"),
        )
    ],
    ungenerated=[_sample(_PLAIN_MASK, f"{_HEADS};24,24;3", "bfloat16;0;0;0;int32", kernelType=0)],
    selectors=("maskType", "kernelType"),
    known={key: (value,) for key, value in _SELF_FIXED.items()}
    | {"calcType": (_PAGED_ENCODER,), "kernelType": (0, _HIGH_PRECISION), "isTriuMask": (0, 1)}
    | _MASKS,
)
PAGED_ATTENTION = Operation(
    "PagedAttentionOperation",
    _paged_attention,
    _DEFAULTS | _PAGED_FIXED,
    [
        _sample(_NO_MASK, _PAGES, f"{HALVES};0;0;int32;int32"),
        _sample(_PLAIN_MASK, f"{_PAGES};3,1,96", f"{HALVES};0;0;int32;int32;0"),
        _sample(_ALIBI_MASK, f"{_PAGES};3,4,1,96", f"{HALVES};0;0;int32;int32;0"),
    ],
    selectors=("maskType",),
    known={key: (value,) for key, value in _PAGED_FIXED.items()} | _MASKS,
)
