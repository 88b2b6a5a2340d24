"""The CPU variants that an operator's calls can need, as its declared cases show."""

from collections.abc import Iterable

from opwright.backends import cpu
from opwright.backends.cpu.jit.variants import Variant
from opwright.core.cases import Example, Refusal
from opwright.core.dtypes import DType
from opwright.core.operator import Operator
from opwright.testing.data import call_for, combinations_for


def variants_of(operator: Operator, combinations: Iterable[dict[str, DType]]) -> list[Variant]:
    """Every variant for these dtype combinations, at any size."""
    cases = [case for case in operator.cases if not isinstance(case, Example | Refusal)]
    wanted = list(combinations)
    pairs = ((case, dtypes) for case in cases for dtypes in combinations_for(operator, case) if dtypes in wanted)
    loops = (call_for(operator, case, dtypes).lower() for case, dtypes in pairs)
    return list(dict.fromkeys(variant for loop in loops for variant in cpu.variants(loop)))
