"""What kind of thing a traced function has met: a value that cannot change, an array, or a library's code."""

import sys
from enum import Enum
from types import (
    BuiltinFunctionType,
    CodeType,
    EllipsisType,
    FrameType,
    FunctionType,
    MethodDescriptorType,
    ModuleType,
    NoneType,
    NotImplementedType,
)
from typing import Any

import numpy as np

from opwright.core.dtypes import DType
from opwright.core.groups import SortedIds
from opwright.core.symbols import Symbol

_IMMUTABLE = {NoneType, EllipsisType, NotImplementedType, bool, int, float, complex, str, bytes, range, DType, Symbol}
_IMMUTABLE_BY_NAME = {
    *("decimal.Decimal", "fractions.Fraction", "datetime.date", "datetime.datetime", "datetime.timedelta"),
    *("re.Pattern", "torch.dtype", "torch.device", "torch.Size"),
}

# The code of these packages is not watched, and that of any other is. They keep no state that decides a result.
_LIBRARIES = {
    *("opwright", "numpy", "ml_dtypes", "scipy", "torch", "jax", "jaxlib", "dask"),
    *("abc", "importlib", "_frozen_importlib", "logging", "re", "typing", "warnings"),
}
# Modules are user code, and the rest of the way to their `forward` and their parameters decides results.
_WATCHED = "torch.nn.modules."
_PURE_MODULES = {
    *_LIBRARIES,
    *("builtins", "math", "cmath", "operator", "_operator", "itertools", "functools", "_functools", "collections"),
    *("_collections", "_bisect", "_heapq", "_struct", "_abc", "_warnings", "_json", "decimal", "types", "weakref"),
}
_IMPURE = {
    "builtins": {"open", "input", "eval", "exec", "globals", "locked"},
    "numpy": {"load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "datetime64"},
    "torch": {"load", "from_file", "seed", "manual_seed", "initial_seed"},
}
_SEEDED = {"default_rng", "RandomState", "SeedSequence", "Generator", "PCG64", "MT19937", "Philox", "SFC64", "Random"}
_TORCH_RANDOM = "rand", "normal", "bernoulli", "multinomial", "poisson", "uniform", "dropout", "exponential"
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def is_a(value: Any, kinds: Any) -> bool:
    """`isinstance`, which neither runs the value's code nor believes its `__class__`."""
    return issubclass(type(value), kinds)


def is_immutable(value: Any) -> bool:
    kind = type(value)
    if kind in _IMMUTABLE:
        return True
    if kind in (tuple, frozenset):
        return all(map(is_immutable, value))
    if kind is slice:
        return is_immutable((value.start, value.stop, value.step))
    if issubclass(kind, np.number | np.bool_ | np.character | np.datetime64 | np.dtype | Enum):
        return True
    return kind.__module__ == "ml_dtypes" or f"{kind.__module__}.{kind.__name__}" in _IMMUTABLE_BY_NAME


def same(a: Any, b: Any) -> bool:
    """Whether `a` can stand for the immutable `b`. Unlike `==`, it tells 1 from True and 0.0 from -0.0."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(b) is tuple:
        return len(a) == len(b) and all(map(same, a, b))
    return bool(a == b and (b or repr(a) == repr(b))) or (b != b and repr(a) == repr(b))


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and is_a(value, sys.modules["torch"].Tensor)


def records_gradients() -> bool:
    return "torch" not in sys.modules or bool(sys.modules["torch"].is_grad_enabled())


def is_array(value: Any) -> bool:
    """Whether it is one of the two kinds of array that a graph can read where they lie."""
    return is_a(value, np.ndarray) or is_tensor(value)


def may_share(a: Any, b: Any) -> bool:
    if is_tensor(a) and is_tensor(b):
        return bool(a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr())
    return not is_tensor(a) and not is_tensor(b) and bool(np.may_share_memory(a, b))


def is_library(module: Any) -> bool:
    """Takes a module's name."""
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES and not module.startswith(_WATCHED)


def is_operator(function: Any) -> bool:
    return type(function) is FunctionType and _is_generated(function.__code__)


def is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("opwright.") or _is_generated(frame.f_code)


def _is_generated(code: CodeType) -> bool:
    return code.co_filename.startswith("<operator ")


def is_watched(function: Any) -> bool:
    return (
        type(function) is FunctionType
        and not is_operator(function)
        and not is_library(function.__globals__.get("__name__"))
    )


def is_fixed(value: Any) -> bool:
    """Whether only its identity matters to code that is not watched."""
    kind = type(value)
    return (
        kind in (object, FunctionType, ModuleType, property, staticmethod, classmethod)
        or issubclass(kind, type | SortedIds | np.ufunc | np.finfo | np.iinfo)
        or kind.__name__.endswith(("_descriptor", "_lru_cache_wrapper", "_ArrayFunctionDispatcher"))
        or kind.__name__.startswith(("pybind11_detail_function", "PyCapsule"))
        or kind.__name__ in ("cython_function_or_method", "_tuplegetter")
        or kind.__module__.partition(".")[0] in ("logging", "typing", "jax", "jaxlib")
        or (kind.__module__, kind.__name__) in (("_thread", "lock"), ("_thread", "RLock"), ("builtins", "sentinel"))
    )


def is_native(kind: type) -> bool:
    """Whether it is written in C, so that its instances may hold more than their attributes show."""
    flags = kind.__flags__
    return (
        not flags & _HEAP_TYPE
        or bool(flags & _IMMUTABLE_TYPE)
        or type(vars(kind).get("__new__")) is BuiltinFunctionType
        or MethodDescriptorType in map(type, vars(kind).values())  # Rust's classes may have no `__new__`.
    )


def impurity(function: Any, *, seeded: bool = False) -> str:
    """Why a function that is not watched may give another result for the same arguments, if it may."""
    if is_operator(function):
        return ""
    name = getattr(function, "__name__", "")
    owner = getattr(function, "__self__", None)
    if type(function).__name__ == "_lru_cache_wrapper":
        return f"calls the cached {name} with keywords or objects"
    if is_a(owner, type):  # A class method, such as `datetime.now`.
        module = owner.__module__
    else:  # A method has no module, and is as pure as its object.
        module = getattr(function, "__module__", None) or ("torch" if is_tensor(owner) else "builtins")
    package = module.partition(".")[0]
    if module.startswith("numpy.random") or package == "random":
        return "" if seeded and name in _SEEDED else f"draws random numbers with {name}"
    if package == "torch" and any(word in name for word in _TORCH_RANDOM) and name != "normalize":
        return f"draws random numbers with {name}"
    if package == "_thread" and "lock" in name.lower():
        return ""
    if package == "datetime" and name not in ("now", "utcnow", "today"):
        return ""
    return f"calls {module}.{name}" if package not in _PURE_MODULES or name in _IMPURE.get(package, ()) else ""


def random_states() -> list[Any]:
    """Of the global generators, from which a library may draw out of sight."""
    states = []
    if "numpy.random" in sys.modules:
        state: Any = np.random.get_state(legacy=False)["state"]
        states.append([np.asarray(each).tobytes() if is_a(each, np.ndarray) else each for each in state.values()])
    if "torch" in sys.modules:
        states.append(sys.modules["torch"].get_rng_state().numpy().tobytes())
    return states
