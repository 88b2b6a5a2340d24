"""How a row's flat list of tensors becomes a call of an operator."""

import reprlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opwright.core.operator import Call
from opwright.core.parameters import Array
from opwright.tables.errors import Unsupported
from opwright.tables.reader import name_key
from opwright.tables.row import Row
from opwright.testing.judge import Mismatch


@dataclass(frozen=True)
class Binding:
    """A row whose dtypes, shapes and parameters the operator accepts. Arrays are in the row's order."""

    call: Call
    customize: Callable[[np.random.Generator, int], Array | None]
    """Valid data for the input at a position, or None if any values will do."""
    run: Callable[[Sequence[Array]], Any]
    """The call under test. It may write to its arrays."""
    judge: Callable[[Sequence[Array], Any], Mismatch | None]


def named_parameters(row: Row, names: Collection[str]) -> dict[str, Any]:
    """OpParam under these names, whether it writes `ceil_mode` or `ceilMode`."""
    by_key = {name_key(name): name for name in names}
    for key in row.parameters:
        if name_key(key) not in by_key:
            raise Unsupported("OpParam", f"has the key {reprlib.repr(key)}; expected {', '.join(names) or 'none'}")
    return {by_key[name_key(key)]: value for key, value in row.parameters.items()}
