"""Conditions on data, which the source framework would check as it ran."""

from collections.abc import Sequence

from opwright.core.errors import ShapeError
from opwright.graph.building.node import Macro
from opwright.graph.building.value import Value
from opwright.models.compose.shapes import scalar


def _expand(x: Value, holds: Value, *, condition: str) -> Sequence[Value]:
    if not scalar(holds):
        raise ShapeError("the data", "fails a check", f"that {condition}")
    return [x]


_CHECKED = Macro("checked", _expand)


def checked(x: Value, holds: Value, condition: str) -> Value:
    """x, once a scalar is known to be true. A run computes that first, and then plans what follows."""
    return x.graph.add_macro(_CHECKED, [x, holds], {"condition": condition}, [x.spec])[0]
