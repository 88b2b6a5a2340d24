"""What CANN calls our operators."""

from collections.abc import Callable
from typing import Any

from opwright.core.registry import FUNCTIONS
from opwright.ops import builtin_functions

# Only the names that CamelCase does not give.
_NAMES = {"avg_pool1d": "AvgPool1D", "avg_pool1d_avg_matrix": "AvgPool1DAvgMatrix"}


def cann_name(name: str) -> str:
    return _NAMES.get(name) or "".join(word.capitalize() for word in name.split("_"))


def find_function(name: str) -> Callable[..., Any] | None:
    """The declared operator with this name, ours or CANN's, in any letter case."""
    builtin_functions()
    return next((f for ours, f in FUNCTIONS.items() if name.lower() in (ours, cann_name(ours).lower())), None)
