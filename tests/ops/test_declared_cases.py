"""Every case that an operator declares, on every backend."""

import pytest

import opwright as ow
from opwright.arrays.ndarray import BACKENDS
from opwright.ops import builtin_functions
from opwright.testing import check_case

CASES = [
    pytest.param(function, case, id=f"{function.__name__}-{number}")
    for function in builtin_functions()
    for number, case in enumerate(ow.declaration(function).cases)
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("function", "case"), CASES)
def test_declared_case(function, case, backend):
    check_case(function, case, backend)
