"""Which operator a row's OpName stands for."""

import re
import reprlib
from collections.abc import Callable
from functools import lru_cache, partial

from opwright.cann.catalog import find_function
from opwright.tables.atb_index_add import bind_index_add
from opwright.tables.binding import Binding
from opwright.tables.declared import bind_declared
from opwright.tables.errors import Unsupported
from opwright.tables.row import Row

Binder = Callable[[Row], Binding]

# ATB's own operators, whose inputs and rules differ from our declarations.
_ATB_OPERATORS: dict[str, Binder] = {"IndexAddOperation": bind_index_add}
_BY_LOWER_NAME = {name.lower(): binder for name, binder in _ATB_OPERATORS.items()}


@lru_cache(maxsize=1024)
def find_binder(name: str) -> Binder:
    """The function that binds this operator's rows. It raises OpError for a row that the operator refuses."""
    # A model dump numbers its operators, as in IndexAddOperation_0_1.
    bare = re.sub(r"(_[0-9]+){1,16}$", "", name.lower())
    if bare in _BY_LOWER_NAME:
        return _BY_LOWER_NAME[bare]
    if function := find_function(name) or find_function(bare.removesuffix("operation")):
        return partial(bind_declared, function)
    known = f"{', '.join(_ATB_OPERATORS)} or one that `opwright ops` lists"
    raise Unsupported("OpName", f"has the unknown operator {reprlib.repr(name)}; expected {known}")
