"""Which operator a row's OpName stands for."""

import re
import reprlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

from opwright.cann.catalog import cann_name, find_function
from opwright.cann.diagnostics import suggestion
from opwright.core.registry import FUNCTIONS
from opwright.tables.atb import OPERATIONS
from opwright.tables.atb.operation import Operation
from opwright.tables.binding import Binding
from opwright.tables.declared import bind_declared
from opwright.tables.errors import UnknownOperator
from opwright.tables.golden.operator import Golden
from opwright.tables.reader import name_key
from opwright.tables.row import Row

Binder = Callable[[Row], Binding]

_BY_LOWER_NAME = {operation.name.lower(): operation for operation in OPERATIONS}
# ATB's, which only share a name with one of ours.
_NAMESAKES = {"padoperation": "Pad", "matmuloperation": "Matmul"}
_find_function = lru_cache(maxsize=1024)(find_function)
_goldens: list[Golden] = []


@contextmanager
def knowing(golden: Golden) -> Iterator[None]:
    """Meanwhile its name stands for this operator, even if one of ours has that name too."""
    _goldens.append(golden)
    try:
        yield
    finally:
        _goldens.pop()


def find_golden(name: str) -> Golden | None:
    return next((each for each in _goldens if name_key(each.definition.op) == name_key(name)), None)


def bare_name(name: str) -> str:
    """A model dump numbers its operators, as in IndexAddOperation_0_1."""
    return re.sub(r"(_[0-9]{1,18}){1,16}$", "", name)


def is_atb(name: str) -> bool:
    return bare_name(name).lower() in _BY_LOWER_NAME and not find_golden(name)


def namesake_of(name: str) -> str | None:
    """Our operator that this one of ATB's would be taken for."""
    bare = bare_name(name).lower()
    return _NAMESAKES[bare] if bare in _NAMESAKES and not _find_function(bare) else None


def find_operator(name: str) -> Operation | Callable[..., Any]:
    """ATB's operator of this name, or else the function of one that is declared here."""
    bare = bare_name(name).lower()
    if not is_atb(name) and (ours := namesake_of(name)):
        problem = f"has ATB's {reprlib.repr(name)}, which is not implemented; our {ours} is another operator"
        raise UnknownOperator("OpName", problem)
    # The whole name comes first, since one of the user's may itself end in a number.
    declared = filter(None, map(_find_function, (name, bare, bare.removesuffix("operation"))))
    found = _BY_LOWER_NAME.get(bare) or next(declared, None) or find_function(name)
    if found is None:
        hint = suggestion(name, [*(each.name for each in OPERATIONS), *map(cann_name, FUNCTIONS)])
        ways = (
            "one of ATB's, one that `opwright ops` lists, or your own with --definition and --golden or with --import"
        )
        raise UnknownOperator("OpName", f"has the unknown operator {reprlib.repr(name)}; expected {ways}{hint}")
    return found


def find_binder(name: str) -> Binder:
    """The function that binds this operator's rows. It raises OpError for a row that the operator refuses."""
    found = find_golden(name) or find_operator(name)
    return found.bind if isinstance(found, Operation | Golden) else partial(bind_declared, found)
