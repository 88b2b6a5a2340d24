"""A drop-in for the package torch_scatter, with its signatures and meanings. docs/torch-scatter.md has the differences.

These functions are what TorchScript compiles, so they only name the work.
"""

import sys

import torch
from torch import Tensor

from opwright.compat.torch_scatter.grouping import broadcast as broadcast
from opwright.compat.torch_scatter.reductions import computed

__version__ = "2.1.2"
"""That of the original whose behaviour this has."""

_SUBMODULES = "scatter segment_coo segment_csr utils composite composite.std composite.softmax composite.logsumexp"

composite = utils = sys.modules[__name__]


def install() -> None:
    """Make `import torch_scatter` give this module from now on, even if the original is installed."""
    names = ["torch_scatter", *(f"torch_scatter.{name}" for name in _SUBMODULES.split())]
    sys.modules.update(dict.fromkeys(names, sys.modules[__name__]))


def _for_scripts(
    name: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None, eps: float
) -> list[Tensor]:
    """A schema cannot say that a result may be an argument, so `out` is left out."""
    return [each for each in computed(name, src, index, dim, out, size, eps) if each is not out]


_library = torch.library.Library("opwright", "FRAGMENT")
_library.define("torch_scatter" + torch.library.infer_schema(_for_scripts, mutates_args=["out"]))
_library.impl("torch_scatter", _for_scripts, "CompositeImplicitAutograd")


def _call(
    name: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None = None, eps: float = 0.0
) -> list[Tensor]:
    if not torch.jit.is_scripting():
        return computed(name, src, index, dim, out, size, eps)
    else:  # noqa: RET505 (TorchScript leaves out only a branch)
        results: list[Tensor] = torch.ops.opwright.torch_scatter(name, src, index, dim, out, size, eps)
        if out is not None and not name.endswith("std"):
            results.insert(0, out)
        return results


def _reduction(reduce: str, is_segment: bool) -> str:
    """Segments have no products, and their means of integers round towards 0."""
    if reduce == "mean" and is_segment:
        return "truncated_mean"
    if reduce not in ["sum", "add", "mean", "min", "max", "mul"] or (is_segment and reduce == "mul"):
        raise ValueError(f"reduce is '{reduce}'; expected sum, add, mean, min, max, or in a scatter mul")
    return "sum" if reduce == "add" else reduce


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduce `src` along `dim` by `index`, which broadcasts to it, and into `out` if that is given."""
    return _call(_reduction(reduce, False), src, index, dim, out, dim_size)[0]


def scatter_sum(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    return _call("sum", src, index, dim, out, dim_size)[0]


def scatter_mean(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    return _call("mean", src, index, dim, out, dim_size)[0]


def scatter_mul(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    return _call("mul", src, index, dim, out, dim_size)[0]


def scatter_min(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    results = _call("argmin", src, index, dim, out, dim_size)
    return results[0], results[1]


def scatter_max(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    results = _call("argmax", src, index, dim, out, dim_size)
    return results[0], results[1]


def segment_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    """`scatter` along the last axis of `index`."""
    return _call(_reduction(reduce, True), src, index, index.dim() - 1, out, dim_size)[0]


def segment_sum_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    return _call("sum", src, index, index.dim() - 1, out, dim_size)[0]


def segment_mean_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    return _call("truncated_mean", src, index, index.dim() - 1, out, dim_size)[0]


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    results = _call("argmin", src, index, index.dim() - 1, out, dim_size)
    return results[0], results[1]


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    results = _call("argmax", src, index, index.dim() - 1, out, dim_size)
    return results[0], results[1]


def segment_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum") -> Tensor:
    """Reduce the ranges of `src` that `indptr` marks along its own last axis. `out` is overwritten."""
    return _call(_reduction(reduce, True) + "_csr", src, indptr, 0, out)[0]


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    return _call("sum_csr", src, indptr, 0, out)[0]


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    return _call("truncated_mean_csr", src, indptr, 0, out)[0]


def segment_min_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    results = _call("argmin_csr", src, indptr, 0, out)
    return results[0], results[1]


def segment_max_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    results = _call("argmax_csr", src, indptr, 0, out)
    return results[0], results[1]


scatter_add, segment_add_coo, segment_add_csr = scatter_sum, segment_sum_coo, segment_sum_csr


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    return _call("gather", src, index, 0, out)[0]


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    return _call("gather_csr", src, indptr, 0, out)[0]


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    return _call("std" if unbiased else "biased_std", src, index, dim, out, dim_size)[0]


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    return _call("logsumexp", src, index, dim, out, dim_size, eps)[0]


def scatter_softmax(src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None) -> Tensor:
    return _call("softmax", src, index, dim, None, dim_size)[0]


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    return _call("log_softmax", src, index, dim, None, dim_size, eps)[0]
