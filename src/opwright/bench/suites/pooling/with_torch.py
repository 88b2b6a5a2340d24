"""PyTorch's idioms. Channels last is a `channels_last` tensor, so nothing is copied."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_torch import as_tensor
from opwright.bench.suites.pooling import Pooled, pooled
from opwright.bench.suites.pooling.with_numpy import is_global
from opwright.bench.workloads import Problem


def _on_images(given: Pooled, pool: Callable[[Any], Any]) -> Callable[[], Any]:
    x = as_tensor(given.x)
    if not given.channels_last:
        return lambda: pool(x)
    image = x.movedim(-1, 1)
    return lambda: pool(image).movedim(1, -1)


def max_pool1d(problem: Problem) -> Idioms:
    given = pooled(problem)
    (size,), (stride,), pad = given.each("size"), given.each("stride"), given.pad
    if given.channels_last:
        layout = (1, size), (1, stride), (0, pad)
        yield "max_pool2d", _on_images(given, lambda x: functional.max_pool2d(x[:, :, None], *layout)[:, :, 0])
    else:
        yield "max_pool1d", _on_images(given, lambda x: functional.max_pool1d(x, size, stride, pad))


def max_pool2d(problem: Problem) -> Idioms:
    given, pool = pooled(problem), functional.max_pool2d
    sizes, strides, gaps, pad = given.each("size"), given.each("stride"), given.each("dilation"), given.pad
    if max(sizes) > 5 and strides == [1, 1]:
        down, across = ((sizes[0], 1), 1, (pad, 0)), ((1, sizes[1]), 1, (0, pad))
        yield "max_pool2d twice", _on_images(given, lambda x: pool(pool(x, *across), *down))
    else:
        yield "max_pool2d", _on_images(given, lambda x: pool(x, sizes, strides, pad, gaps))
    if is_global(given):
        yield "amax", _on_images(given, lambda x: x.amax((2, 3), keepdim=True))


def avg_pool2d(problem: Problem) -> Idioms:
    given, pool = pooled(problem), functional.avg_pool2d
    sizes, strides, pad = given.each("size"), given.each("stride"), given.pad
    if max(sizes) > 5 and strides == [1, 1]:
        down, across = ((sizes[0], 1), 1, (pad, 0), False, False), ((1, sizes[1]), 1, (0, pad), False, False)
        yield "avg_pool2d twice", _on_images(given, lambda x: pool(pool(x, *across), *down))
    elif given.each("dilation") == [1, 1]:
        yield "avg_pool2d", _on_images(given, lambda x: pool(x, sizes, strides, pad, False, False))
    if is_global(given):
        yield "mean", _on_images(given, lambda x: x.mean((2, 3), keepdim=True))


class _Images:
    """The inputs as images with their channels first, and the window as ATen's 2-D operators take it."""

    def __init__(self, problem: Problem) -> None:
        given = pooled(problem)
        self.flat, self.channels_last = len(given.windows) == 1, given.channels_last
        tensors = [x.movedim(-1, 1) if given.channels_last else x for x in as_tensor(problem.inputs)]
        self.tensors = [x.unsqueeze(2) if self.flat else x for x in tensors]
        self.window = [[one] * self.flat + given.each(name) for name, one in (("size", 1), ("stride", 1), ("left", 0))]

    def restored(self, y: Any) -> Any:
        y = y.squeeze(2) if self.flat else y
        return y.movedim(1, -1) if self.channels_last else y

    def indices(self) -> Any:
        return functional.max_pool2d(self.tensors[-1], *self.window, return_indices=True)[1]


def avg_pool2d_backward(problem: Problem) -> Idioms:
    images, backward = _Images(problem), torch.ops.aten.avg_pool2d_backward.default
    yield "avg_pool2d_backward", lambda: images.restored(backward(*images.tensors, *images.window, False, False, None))


def max_pool_indices(problem: Problem) -> Idioms:
    images = _Images(problem)
    yield "max_pool2d", lambda: images.restored(images.indices())


def max_pool_backward(problem: Problem) -> Idioms:
    images, backward = _Images(problem), torch.ops.aten.max_pool2d_with_indices_backward.default
    arguments = *images.tensors, *images.window, [1, 1], False
    yield "max_pool2d, backward", lambda: images.restored(backward(*arguments, images.indices()))


def max_pool_take(problem: Problem) -> Idioms:
    images = _Images(problem)

    def take() -> Any:
        indices = images.indices()
        return images.restored(images.tensors[0].flatten(2).gather(2, indices.flatten(2)).view(indices.shape))

    yield "max_pool2d, gather", take


avg_pool1d_backward = avg_pool2d_backward
