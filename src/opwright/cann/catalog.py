"""What CANN calls our operators, and the narrower rules that it has for them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from opwright.cann.diagnostics import CannError, suggestion
from opwright.cann.vocabulary import camel_case
from opwright.core.registry import FUNCTIONS
from opwright.ops import builtin_functions


class Foreign(NamedTuple):
    """An attribute that only CANN's operator has."""

    default: bool | int
    serves: Literal["any", "default", "input count"]
    """The values for which our operator does what CANN's does."""

    def admits(self, value: object) -> bool:
        return self.serves != "default" or value == self.default


@dataclass(frozen=True)
class Entry:
    """How CANN's operator differs from our declaration. An operator with no entry does not differ."""

    name: str = ""
    """Given only if CamelCase does not give it."""
    dtypes: Mapping[str, str] = field(default_factory=dict)
    """By our tensor's name, the dtypes that CANN takes, in its order."""
    tensor_names: Mapping[str, str] = field(default_factory=dict)
    attributes: str | None = None
    """Those of our attributes that CANN has, in its order."""
    required: str = ""
    """Those that have a default only here."""
    foreign: Mapping[str, Foreign] = field(default_factory=dict)
    """The attributes that follow them."""
    moves_bits: bool = False
    """Whether a variant serves every dtype of its width."""


_POOLING = "ksize strides pads ceil_mode count_include_pad"
_ENTRIES = {
    "adjacent_difference": Entry(
        dtypes={"x": "int8 uint8 bfloat16 float16 int16 uint16 int32 float32 uint32 int64 uint64"}
    ),
    "avg_pool1d": Entry("AvgPool1D", {"x": "float16 float32 float64"}, attributes=_POOLING, required="pads"),
    "avg_pool1d_avg_matrix": Entry("AvgPool1DAvgMatrix", attributes=_POOLING),
    "avg_pool1d_backward": Entry("AvgPool1DBackward"),
    "compare_and_bitpack": Entry(dtypes={"x": "float32 float16 float64 int8 int16 int32 int64 bool"}),
    "gather": Entry(
        dtypes={
            "x": "complex128 complex64 float64 float32 float16 int16 int32 int64 int8 uint16 uint32 uint64 uint8 "
            "bool bfloat16",
            "indices": "int32 int64",
        },
        attributes="",
        foreign={
            "validate_indices": Foreign(True, "any"),
            "batch_dims": Foreign(0, "default"),
            "is_preprocessed": Foreign(False, "default"),
            "negative_index_support": Foreign(False, "default"),
        },
    ),
    "index_add": Entry(
        dtypes={"x": "int32 int8 uint8 float32 float16", "indices": "int32"},
        tensor_names={"x": "var", "y": "var_out"},
        attributes="axis",
    ),
    "pack": Entry(tensor_names={"xs": "x"}, foreign={"N": Foreign(1, "input count")}),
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
