"""torch_scatter's meanings on our operators. Functions that the public ones call give a list of tensors."""

import math
from typing import Any

import torch
from torch import Tensor

import opwright as ow
from opwright.compat.torch_scatter.grouping import Grouping, by_index, index_of
from opwright.core.errors import DTypeError, ShapeError

_NEUTRAL = {"min": math.inf, "max": -math.inf}


def computed(
    name: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None, eps: float
) -> list[Tensor]:
    """The result, and for "argmin" and "argmax" the extremes and their positions."""
    if name.endswith("_csr"):
        return _by_row_pointer(name.removesuffix("_csr"), src, index, out)
    if name == "gather":
        return [_written(out, _gathered(src, index))]
    if name in ("softmax", "log_softmax", "logsumexp") and not src.is_floating_point():
        raise ShapeError("src", f"has dtype {src.dtype}", f"a floating one, for {name}")
    if out is not None and out.dim() != src.dim():
        raise ShapeError("out", f"has {out.dim()} axes", f"src's {src.dim()}")
    groups = by_index(src, index, dim, size if out is None or not -out.dim() <= dim < out.dim() else out.shape[dim])
    entries = groups.entries(src)
    if out is not None:
        shape = list(src.shape)
        shape[dim] = out.shape[dim]
        _check_out(out, shape, src.dtype)
    match name:
        case "sum":
            return [_sum(groups, entries, out)]
        case "mean" | "truncated_mean":
            return [_mean(groups, entries, out, "floor" if name == "mean" else "trunc")]
        case "mul":
            products = groups.like_result(groups.reduced(entries, "prod", dtype=src.dtype))
            return [products if out is None else out.mul_(products)]
        case "min" | "max" | "argmin" | "argmax":
            return _extremes(groups, entries, out, name, src.shape[dim])
        case "std" | "biased_std":
            return [_deviation(groups, _unshared(entries), out, int(name == "std"))]
        case "logsumexp":
            return [_logsumexp(groups, _unshared(entries), out, eps)]
        case "softmax":
            shares = ow.group_softmax(entries, groups.ids, size=groups.size, axis=groups.axis)
            return [groups.like_source(_unshared(shares))]
    return [groups.like_source(_log_softmax(groups, entries, eps))]


def _unshared(tensor: Tensor) -> Tensor:
    """For one that our backward pass keeps and the original's does not, so that its callers may overwrite it."""
    return tensor.clone() if tensor.requires_grad and torch.is_grad_enabled() else tensor


def _check_out(out: Tensor, shape: Any, dtype: torch.dtype) -> None:
    if out.dtype != dtype:
        raise DTypeError("out", f"has dtype {out.dtype}", f"src's, {dtype}")
    if tuple(out.shape) != tuple(shape):
        raise ShapeError("out", f"has shape {tuple(out.shape)}", tuple(shape))


def _written(out: Tensor | None, result: Tensor) -> Tensor:
    if out is None:
        return result
    _check_out(out, result.shape, result.dtype)
    return out.copy_(result)


def _wide(tensor: Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)


def _sum(groups: Grouping, entries: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        dtype = None if entries.is_floating_point() else entries.dtype
        return groups.like_result(groups.reduced(entries, "sum", dtype=dtype))
    if not groups.merged:
        return ow.index_add(out, groups.ids, entries, axis=groups.axis, out=out)
    return out.copy_(groups.like_result(ow.index_add(groups.entries(out), groups.ids, entries, axis=groups.axis)))


def _mean(groups: Grouping, entries: Tensor, out: Tensor | None, rounding: str) -> Tensor:
    """What `out` holds is added to the sum, but not counted."""
    is_whole = not (entries.is_floating_point() or entries.is_complex())
    if out is None and not is_whole:
        return groups.like_result(groups.reduced(entries, "mean"))
    sums = groups.reduced(entries, "sum", dtype=torch.int64 if is_whole else _wide(entries))
    sums = sums if out is None else sums + groups.entries(out)
    means = sums.div(groups.counts(sums.dim()).clamp(min=1), rounding_mode=rounding if is_whole else None)
    return _written(out, groups.like_result(means.to(entries.dtype)))


def _extremes(groups: Grouping, entries: Tensor, out: Tensor | None, name: str, length: int) -> list[Tensor]:
    """NaN and the infinity that cannot win are passed over. The first of any ties gets the gradient."""
    reduce, skips = name.removeprefix("arg"), entries.is_floating_point()
    is_followed = entries.requires_grad and torch.is_grad_enabled()
    if name == reduce and out is None and not is_followed:
        best = groups.reduced(entries, reduce, skip_nan=True, fill=0)
        return [groups.like_result(_unless_neutral(best, _NEUTRAL[reduce]) if skips else best)]
    positions = groups.reduced(entries.detach(), f"arg{reduce}", skip_nan=True)
    if entries.shape[groups.axis]:
        best = ow.take_along_axis(entries, ow.maximum(positions, 0), axis=groups.axis)
    else:
        best = groups.reduced(entries, "sum", dtype=entries.dtype)
    wins = ow.greater_equal(positions, 0)
    others: Any = 0 if out is None else groups.entries(out)
    if skips or out is not None:
        beats = ow.greater if reduce == "max" else ow.less
        wins = ow.logical_and(wins, beats(best.detach(), _NEUTRAL[reduce] if out is None else others.detach()))
    best = _written(out, groups.like_result(ow.where(wins, best, others)))
    if name == reduce:
        return [best]
    coordinates = groups.coordinates(positions) if length else positions
    return [best, groups.like_result(ow.where(wins, coordinates, length))]


def _unless_neutral(extremes: Tensor, neutral: float) -> Tensor:
    return ow.where(ow.equal(extremes, neutral), 0, extremes)


def _deviation(groups: Grouping, entries: Tensor, out: Tensor | None, ddof: int) -> Tensor:
    """The squared deviations are added into `out`, which is not the result."""
    wide, counts = _wide(entries), groups.counts(entries.dim())
    squares = groups.reduced(entries, "var", dtype=wide) * counts
    if out is not None:
        squares = squares + groups.entries(out)
        out.copy_(groups.like_result(squares))
    variances = squares / ((counts - ddof).clamp(min=1).to(wide) + 1e-6)
    # The root's slope at 0 would make the gradient of a constant group NaN.
    is_zero = variances == 0
    deviations = variances.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0)
    return groups.like_result(deviations.to(entries.dtype if entries.is_floating_point() else wide))


def _peaks(groups: Grouping, entries: Tensor) -> Tensor:
    return _unless_neutral(groups.reduced(entries.detach(), "max", skip_nan=True, fill=0), -math.inf)


def _logsumexp(groups: Grouping, entries: Tensor, out: Tensor | None, eps: float) -> Tensor:
    """`eps` is added to the sum of the exponentials, after a shift that makes the greatest 1."""
    wide = _wide(entries)
    logs = groups.reduced(entries, "logsumexp", skip_nan=True, dtype=wide)
    is_empty = logs == -math.inf
    logs = logs.masked_fill(is_empty, 0)
    if 2 * eps > torch.finfo(wide).eps:
        logs = torch.logaddexp(logs, _peaks(groups, entries).to(wide) + math.log(eps)).masked_fill(is_empty, 0)
    if out is not None:
        before = groups.entries(out).to(wide, copy=True)
        logs = torch.where(is_empty, before, torch.logaddexp(logs, before))
    return _written(out, groups.like_result(logs.to(entries.dtype)))


def _log_softmax(groups: Grouping, entries: Tensor, eps: float) -> Tensor:
    shifted = ow.subtract(entries.to(_wide(entries)), groups.spread(_peaks(groups, entries).to(_wide(entries))))
    logs = torch.log(groups.reduced(ow.exp(shifted), "sum") + eps)
    differences: Tensor = ow.subtract(shifted, groups.spread(logs))
    return differences.to(entries.dtype)


def _gathered(src: Tensor, index: Tensor) -> Tensor:
    if index.dim() == 1:
        return ow.gather(src, index)
    return ow.take_along_axis(src, index[(..., *[None] * (src.dim() - index.dim()))], axis=index.dim() - 1)


def _by_row_pointer(name: str, src: Tensor, indptr: Tensor, out: Tensor | None) -> list[Tensor]:
    """Here `out` is overwritten."""
    if not 0 < indptr.dim() <= src.dim():
        raise ShapeError("indptr", f"has {indptr.dim()} axes", f"from 1 to src's {src.dim()}")
    dim, size = indptr.dim() - 1, max(indptr.shape[-1] - 1, 0)
    if name == "gather":
        return [_repeated(src, indptr, out, dim, size)]
    index, spares = index_of(indptr, src.shape[dim])
    results = computed(name, src, index, dim, None, size + 2 * spares, 0.0)
    if spares:
        results = [each.narrow(dim, 1, size).contiguous() for each in results]
    return [_written(out, results[0]), *results[1:]]


def _repeated(src: Tensor, indptr: Tensor, out: Tensor | None, dim: int, size: int) -> Tensor:
    if src.shape[dim] != size:
        raise ShapeError("src", f"has {src.shape[dim]} slices along axis {dim}", f"one for each segment, {size}")
    length = out.shape[dim] if out is not None else int(indptr.max()) if indptr.numel() else 0
    index, spares = index_of(indptr, length)
    if not spares:
        return _written(out, _gathered(src, index))
    rows = _gathered(ow.pad(src, pads=(1, 1), axes=(dim,)), index)
    if out is None:
        return rows
    _check_out(out, rows.shape, rows.dtype)
    inside = (index > 0) & (index <= size)
    return out.copy_(torch.where(inside[(..., *[None] * (src.dim() - index.dim()))], rows, out))
