"""Each strategy for maxima and for planes: its answers, and its machine code."""

import pytest
from gpu_scenarios import Scenario
from test_machine_code import check


def forward(operator, dtype, shape, **attributes):
    return Scenario(operator, dtype, (shape,), attributes)


def backward(operator, dtype, shape, **attributes):
    pooled = forward({"max": "max_pool_indices", "avg": "avg_pool2d"}[operator[:3]], dtype, shape, **attributes)
    return Scenario(operator, dtype, (pooled.call().outputs[0].sizes, shape), attributes)


HUGE = {"ksize": (3 << 32, 2), "strides": (1 << 32, 1), "pads": (2 << 32, 3 << 32, 0, 0), "dilations": (1, 2)}
DILATED = {"ksize": (2, 5), "strides": (2, 1), "pads": (1, 0, 3, 6), "dilations": (3, 2), "ceil_mode": True}
LARGE = {"ksize": (9, 8), "strides": 1, "pads": (4, 3)}

SCENARIOS = [
    forward("max_pool1d", "int8", (2, 400), ksize=150, strides=1, pads=(30, 100)),  # Groups, and block maxima.
    forward("max_pool1d", "bfloat16", (2, 700), ksize=300, strides=200),  # A block of taps at a time.
    forward("max_pool2d", "uint64", (2, 9, 10, 3), **DILATED, format="NHWC"),
    forward("max_pool2d", "float16", (2, 12, 13), **LARGE),  # An axis at a time.
    forward("avg_pool2d", "bfloat16", (12, 13, 2), **LARGE, format="NHWC"),
    forward("avg_pool2d", "float32", (4, 5), **HUGE, count_include_pad=True),
    backward("avg_pool2d_backward", "float16", (2, 12, 13), **LARGE),
    backward("avg_pool2d_backward", "float64", (2, 9, 10), **DILATED, count_include_pad=True),
    backward("max_pool_backward", "bfloat16", (2, 9, 10, 3), **DILATED, axis=2),
    backward("max_pool_backward", "float32", (3, 70), ksize=20, strides=3, pads=5),
    Scenario("max_pool_take", "float16", ((2, 9, 10),) * 2, DILATED),
    forward("avg_pool1d", "float16", (2, 200), ksize=90, strides=1, pads=30, skip_nan=True),
    forward("max_pool1d", "float32", (2, 200), ksize=90, strides=1, pads=30, skip_nan=True),
    forward("avg_pool1d", "float32", (2, 40), ksize=2, dilations=3, pads=1, skip_nan=True),
]


@pytest.mark.parametrize("scenario", SCENARIOS, ids=str)
def test_strategy(device, scenario):
    device("scenario", scenario)


@pytest.mark.parametrize("scenario", [SCENARIOS[place] for place in (1, 2, 5, 7, 8, 10, 11)], ids=str)
def test_compiles_for_sm_90(compiler, scenario):
    check(compiler("compiled", scenario))
