"""Which module runs a call, by the package that its arrays come from.

A handler module has `call(operator, arguments, remember)`. It may pass `remember` a replay, which
the operator's function then tries first.

`torch.compile` traces through this file, so it keeps to plain loops and dictionaries.
"""

from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from opwright.core.errors import DTypeError


class Framework(NamedTuple):
    arrays: str
    """What its arrays are called, and how to make one, for messages."""
    conversion: str
    load: Callable[[], ModuleType]
    holds_numpy: bool = False
    """Whether its arrays are made of NumPy arrays, which may then stand beside them."""
    masked: tuple[str, str] | None = None
    """An attribute that only the classes of its masked arrays have, and their method that fills the gaps."""


_FRAMEWORKS: dict[str, Framework] = {}
_NO_COLUMNS = ("numpy", "builtins", "torch", "ml_dtypes")
"""The commonest arguments' modules, with those of NumPy's scalars."""
_PLANS_KEPT = 2048
_PLAN_CACHES: "WeakValueDictionary[int, _Plans]" = WeakValueDictionary()
_settings = object()


def register(framework: Framework, *packages: str) -> None:
    _FRAMEWORKS.update(dict.fromkeys(packages, framework))


def _framework_of(value: object) -> Framework | None:
    if value is None or isinstance(value, (int, float, list, tuple)):
        return None
    for base in type(value).__mro__:
        package = base.__module__.partition(".")[0]
        # A NumPy scalar is a number, which suits every framework.
        if package in _FRAMEWORKS and (package != "numpy" or base.__name__ == "ndarray"):
            return _FRAMEWORKS[package]
    return None


def is_foreign(value: object) -> bool:
    """Whether it is an array of a framework other than NumPy."""
    return _framework_of(value) not in (None, _FRAMEWORKS["numpy"])


def is_column(value: Any) -> bool:
    """Whether it is no framework's array, but offers its elements through Arrow's capsules or `__array__`."""
    kind = type(value)
    if kind.__module__ in _NO_COLUMNS or _framework_of(value) is not None or hasattr(kind, "columns"):  # A table.
        return False
    if hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "__arrow_c_array__"):
        return True
    if not hasattr(kind, "__array__") or (dtype := getattr(value, "dtype", None)) is None:
        return False
    return type(dtype).__module__.startswith("numpy") or hasattr(kind, "isna") or hasattr(kind, "dims")


def has_columns(arguments: Mapping[str, Any], inputs: Mapping[str, Any]) -> bool:
    for name, tensor in inputs.items():
        value = arguments[name]
        for item in value if tensor.presence == "dynamic" and isinstance(value, (list, tuple)) else (value,):
            if is_column(item):
                return True
    return False


def has_mask(array: object) -> bool:
    return bool(_filling(array, _framework_of(array)))


def refuse_mask(name: str, array: object) -> None:
    if method := _filling(array, _framework_of(array)):
        raise DTypeError(name, "is a masked array", f"a plain array, such as {name.split()[-1]}.{method}(value)")


def _filling(array: object, framework: Framework | None) -> str:
    """The method that fills a masked array's gaps. Empty for any other value."""
    masked = None if framework is None else framework.masked
    return masked[1] if masked is not None and hasattr(type(array), masked[0]) else ""


def handler_for(arguments: Mapping[str, Any], names: Sequence[str]) -> ModuleType:
    """The handler of the arrays among the arguments with these names. Lists and numbers alone go to NumPy's."""
    numpy, chosen, chooser = _FRAMEWORKS["numpy"], None, ""
    for name in names:
        value = arguments[name]
        is_group = isinstance(value, (list, tuple)) and len(value) > 0 and not isinstance(value[0], (int, float))
        for item in value if is_group else (value,):
            framework = _framework_of(item)
            if framework is not numpy and _filling(item, framework):
                refuse_mask(name, item)
            if framework is None or framework is chosen:
                continue
            if hasattr(type(item), "takes_tensors"):  # In a fused function, tensors may stand beside it.
                return framework.load()
            if chosen is not None and chosen.holds_numpy and framework is numpy:
                continue
            if chosen is not None and not (framework.holds_numpy and chosen is numpy):
                refuse_mask(name, item)  # The conversion would drop it.
                expected = f"{chosen.arrays}, as {chooser} is; convert it with {chosen.conversion}"
                raise DTypeError(name, f"is {framework.arrays}", expected)
            chosen, chooser = framework, name
    return (numpy if chosen is None else chosen).load()


class _Plans(dict[Any, Any]):
    """Unlike a plain dict it can be held weakly, so that a graph's plans and their constants die with it."""


def new_plan_cache() -> dict[Any, Any]:
    plans = _Plans()
    _PLAN_CACHES[id(plans)] = plans
    return plans


def keep_plan(plans: dict[object, object], key: object, plan: object) -> None:
    if len(plans) >= _PLANS_KEPT:
        plans.clear()
    plans[key] = plan


def settings() -> object:
    """Part of the key for plans that are kept anywhere else. It changes whenever plans are forgotten."""
    return _settings


def forget_plans() -> None:
    """Make every call plan afresh, after a change to a setting that plans depend on."""
    global _settings
    _settings = object()
    for reference in _PLAN_CACHES.valuerefs():
        (reference() or {}).clear()
