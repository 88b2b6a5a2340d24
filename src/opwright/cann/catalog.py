"""What CANN calls our operators, and the narrower rules that it has for them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from opwright.cann.diagnostics import CannError, suggestion
from opwright.cann.vocabulary import camel_case
from opwright.core.registry import FUNCTIONS
from opwright.ops import builtin_functions


@dataclass(frozen=True)
class Entry:
    """How CANN's operator differs from our declaration. An operator with no entry does not differ."""

    name: str = ""
    """Given only if CamelCase does not give it."""
    dtypes: Mapping[str, str] = field(default_factory=dict)
    """By our tensor's name, the dtypes that CANN takes, in its order."""
    tensor_names: Mapping[str, str] = field(default_factory=dict)
    attributes: str | None = None
    """The attributes that CANN has, in its order."""
    moves_bits: bool = False
    """Whether a variant serves every dtype of its width."""


_POOLING = "ksize strides pads ceil_mode count_include_pad"
_ENTRIES = {
    "adjacent_difference": Entry(
        dtypes={"x": "int8 uint8 bfloat16 float16 int16 uint16 int32 float32 uint32 int64 uint64"}
    ),
    "avg_pool1d": Entry("AvgPool1D", {"x": "float16 float32 float64"}, attributes=_POOLING),
    "avg_pool1d_avg_matrix": Entry("AvgPool1DAvgMatrix", attributes=_POOLING),
    "avg_pool1d_backward": Entry("AvgPool1DBackward"),
    "compare_and_bitpack": Entry(dtypes={"x": "float32 float16 float64 int8 int16 int32 int64 bool"}),
    "index_add": Entry(
        dtypes={"x": "int32 int8 uint8 float32 float16", "indices": "int32"},
        tensor_names={"x": "var", "y": "var_out"},
        attributes="axis",
    ),
    "unpack": Entry(
        dtypes={"x": "int64 uint64 int32 uint32 float32 float16 int8 uint8 bfloat16 int16 uint16 bool complex32"},
        attributes="num axis",
        moves_bits=True,
    ),
}


def entry(name: str) -> Entry:
    return _ENTRIES.get(name, Entry())


def cann_name(name: str) -> str:
    return entry(name).name or camel_case(name)


def find_function(name: str) -> Callable[..., Any] | None:
    """The declared operator with this name, ours or CANN's, in any letter case."""
    builtin_functions()
    return next((f for ours, f in FUNCTIONS.items() if name.lower() in (ours, cann_name(ours).lower())), None)


def require_function(name: str) -> Callable[..., Any]:
    if (function := find_function(name)) is None:
        hint = suggestion(name, map(cann_name, FUNCTIONS)) or "; load one of your own with `opwright --import MODULE`"
        raise CannError(f"no operator called {name} is declared{hint}")
    return function
