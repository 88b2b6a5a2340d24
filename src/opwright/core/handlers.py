"""Which module runs a call, by the package that its arrays come from.

A handler module has `call(operator, arguments, remember)`. It may pass `remember` a function of the
inputs and `out`, which then serves every later call with the same signature.
"""

from collections.abc import Iterable
from functools import cache
from importlib import import_module
from types import ModuleType

_MODULES: dict[str, str] = {}
_PLAN_CACHES: list[dict[object, object]] = []


def register(package: str, module: str) -> None:
    _MODULES[package] = module
    _handler_of.cache_clear()


@cache
def _handler_of(kind: type) -> ModuleType | None:
    packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next((import_module(_MODULES[package]) for package in packages if package in _MODULES), None)


def handler_for(tensors: Iterable[object]) -> ModuleType:
    """The handler of the first array among these. Lists and numbers go to NumPy's."""
    for tensor in tensors:
        kind: type = type(tensor)
        if handler := _handler_of(kind):
            return handler
    return import_module(_MODULES["numpy"])


def new_plan_cache() -> dict[object, object]:
    _PLAN_CACHES.append({})
    return _PLAN_CACHES[-1]


def forget_plans() -> None:
    """Make every call plan afresh, after a change to a setting that plans depend on."""
    for plans in _PLAN_CACHES:
        plans.clear()
