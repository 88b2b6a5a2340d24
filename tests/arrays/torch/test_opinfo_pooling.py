"""PyTorch's own pooling samples give PyTorch's answers, positions and gradients through ours."""

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

import opwright as ow


def samples_of(name, most=150):
    (info,) = (each for each in op_db if each.name == f"nn.functional.{name}" and not each.variant_test_name)
    samples = list(info.sample_inputs("cpu", torch.float64, requires_grad=True))
    assert len(samples) >= 3
    # The samples of max pooling are a product of options, so the step is a prime that divides none of their numbers.
    return info.op, samples[:: 11 if len(samples) > most else 1]


def assert_same(x, got, expected):
    torch.testing.assert_close(got, expected, rtol=1e-13, atol=1e-13)
    upstream = torch.rand_like(expected)
    ours, theirs = (torch.autograd.grad(y, x, upstream)[0] for y in (got, expected))
    torch.testing.assert_close(ours, theirs, rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize("axes", [1, 2])
def test_max_pool(axes):
    def each_axis(value):
        return (value,) * axes if isinstance(value, int) else tuple(value)

    theirs, samples = samples_of(f"max_pool{axes}d")
    for sample in samples:
        given = sample.kwargs
        # Rounding makes ties, which must go the same way.
        x = sample.input.detach().round().requires_grad_()
        names = {"ksize": "kernel_size", "strides": "stride", "pads": "padding", "dilations": "dilation"}
        attributes = {ours: each_axis(given[name]) for ours, name in names.items() if given[name] is not None}
        expected, places = theirs(x, **given | {"return_indices": True})
        assert torch.equal(ow.max_pool_indices(x, **attributes, ceil_mode=given["ceil_mode"]), places)
        attributes = attributes if axes == 2 else {name: value[0] for name, value in attributes.items()}
        assert_same(x, getattr(ow, f"max_pool{axes}d")(x, **attributes, ceil_mode=given["ceil_mode"]), expected)


def avg_pool2d(x, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True):
    flags = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    return ow.avg_pool2d(x, ksize=kernel_size, strides=stride or None, pads=padding, **flags)


def test_avg_pool2d():
    theirs, samples = samples_of("avg_pool2d")
    for sample in samples:
        arguments = sample.input, *sample.args[:5]  # Without `divisor_override`, which has no counterpart.
        assert_same(sample.input, avg_pool2d(*arguments), theirs(*arguments))


def test_windows_that_skip_nans():
    x = torch.tensor([2, torch.nan, 5, 1, torch.nan, torch.nan, -3, 4], dtype=torch.float64, requires_grad=True)
    windows = x.unfold(0, 3, 1)
    assert_same(x, ow.avg_pool1d(x, ksize=3, strides=1, skip_nan=True), windows.nanmean(1))
    assert_same(x, ow.max_pool1d(x, ksize=3, strides=1, skip_nan=True), x.unfold(0, 3, 1).nan_to_num(-9).amax(1))


def test_a_skipped_nan_loses_the_gradient_even_to_minus_infinity():
    x = torch.tensor([torch.nan, -torch.inf, torch.nan, torch.nan], requires_grad=True)
    ow.max_pool1d(x, ksize=2, skip_nan=True).sum().backward()
    assert x.grad.tolist() == [0, 1, 0, 0]
