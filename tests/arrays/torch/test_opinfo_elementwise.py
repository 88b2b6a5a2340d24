"""PyTorch's own samples for its elementwise operators give PyTorch's float64 answers and gradients through ours."""

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

import opwright as ow

SAME_NAMES = """abs sign square sqrt rsqrt reciprocal floor ceil trunc round exp expm1 log log2 log1p sin cos tan
asin acos atan atan2 sinh cosh tanh asinh acosh atanh sigmoid erf erfc isnan isinf isfinite minimum maximum
remainder fmod logical_and logical_not"""
COUNTERPARTS = {
    **{name: name for name in SAME_NAMES.split()},
    **{f"nn.functional.{name}": name for name in ("relu", "silu", "gelu")},
    "mul": "multiply",
    "true_divide": "divide",
    "neg": "negative",
    "pow": "power",
    "clamp": "clip",
    "le": "less_equal",
}


@pytest.mark.parametrize("name", COUNTERPARTS)
def test_samples(name):
    info = next(each for each in op_db if each.name == name and not each.variant_test_name)
    samples = list(info.sample_inputs("cpu", torch.float64, requires_grad=info.supports_autograd))
    assert samples
    for sample in samples:
        arguments = sample.input, *sample.args
        got = getattr(ow, COUNTERPARTS[name])(*arguments, **sample.kwargs)
        expected = info.op(*arguments, **sample.kwargs)
        torch.testing.assert_close(got, expected, rtol=1e-13, atol=1e-13, equal_nan=True)
        if expected.requires_grad:
            leaves = [each for each in arguments if getattr(each, "requires_grad", False)]
            ours, theirs = (torch.autograd.grad(y.sum(), leaves) for y in (got, expected))
            # Outside a function's domain, the gradient is nobody's promise.
            inside = ~expected.isnan() if len(leaves) == 1 == len(arguments) else ...
            for a, b in zip(ours, theirs, strict=True):
                torch.testing.assert_close(a[inside], b[inside], rtol=1e-11, atol=1e-12, equal_nan=True)
