"""A tensor in a graph, with Python's operators."""

import math
from collections.abc import Callable, Collection
from importlib import import_module
from typing import TYPE_CHECKING, Any

from opwright.core import handlers
from opwright.core.dtypes import DType
from opwright.core.errors import DTypeError
from opwright.core.parameters import Array
from opwright.core.registry import FUNCTIONS
from opwright.core.spec import Shape, Spec
from opwright.graph.building.node import Node, NotYetKnownError

if TYPE_CHECKING:
    from opwright.graph.graph import Graph


_OUR_NAMES = {"absolute": "abs", "rint": "round", "bitwise_count": "popcount"}


def operator_for(ufunc: Any, method: str, keywords: Collection[str]) -> str:
    """The name of ours that serves a call of a NumPy ufunc."""
    name = _OUR_NAMES.get(ufunc.__name__, ufunc.__name__.replace("arc", "a"))
    if method != "__call__" or keywords or name not in FUNCTIONS:
        got = f"is passed to numpy.{ufunc.__name__}" + (f" with {', '.join(keywords)}" if keywords else "")
        raise DTypeError("a graph value", got, "a plain call of a function that Opwright has too")
    return name


def _binary(name: str) -> tuple[Callable[["Value", Any], "Value"], Callable[["Value", Any], "Value"]]:
    return (lambda self, other: _call(name, self, other)), (lambda self, other: _call(name, other, self))


def _method(name: str) -> Callable[..., "Value"]:
    """A method like NumPy's, whose first argument is the axis."""
    return lambda self, axis=None, **attributes: _call(name, self, axis=axis, **attributes)


def _call(name: str, *inputs: Any, **attributes: Any) -> "Value":
    result: Value = FUNCTIONS[name](*inputs, **attributes)
    return result


class Value:
    """An output of a node. Operators take it as they take an array, and add a node to its graph."""

    __slots__ = ("graph", "index", "node", "spec")
    takes_symbols = True

    def __init__(self, graph: "Graph", node: Node, index: int, spec: Spec) -> None:
        self.graph, self.node, self.index, self.spec = graph, node, index, spec

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def shape(self) -> Shape:
        """None stands for an unknown size, or in place of the tuple for an unknown rank."""
        return self.spec.shape

    @property
    def has_sizes(self) -> bool:
        return self.spec.shape is not None and None not in self.spec.shape

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape, which must be known in full."""
        if not self.has_sizes:
            raise NotYetKnownError(self, "shape")
        return self.spec.sizes

    @property
    def size(self) -> int:
        return math.prod(self.sizes)

    @property
    def ndim(self) -> int:
        if self.shape is None:
            raise NotYetKnownError(self, "rank")
        return len(self.shape)

    @property
    def place(self) -> tuple[int, int]:
        return self.node.number, self.index

    def __reduce__(self) -> tuple[Any, ...]:
        """Its graph goes with it."""
        return type(self.graph).value_at, (self.graph, self.place)

    def known(self) -> Array:
        """The contents, which must follow from constants alone."""
        return self.graph.fold(self)

    def __repr__(self) -> str:
        return f"<{self.graph.name_of(self)}: {describe(self.spec)}>"

    def __bool__(self) -> bool:
        raise DTypeError("a graph value", "is used as a truth value", "where(condition, a, b), or & and |")

    def __array__(self, *_: object, **__: object) -> Array:
        raise DTypeError("a graph value", "is passed to NumPy, or inside a list", "Opwright's operators alone")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> "Value":
        """`np.exp(value)` and `array + value` are our operators of those names."""
        return _call(operator_for(ufunc, method, keywords), *inputs)

    def __setitem__(self, key: object, value: object) -> None:
        raise DTypeError("a graph value", "is assigned to", "a new value, from where or index_copy")

    def __len__(self) -> int:
        if (length := self.spec.length(0)) is None:
            raise NotYetKnownError(self, "length")
        return length

    def __iter__(self) -> Any:
        return iter(FUNCTIONS["unpack"](self))

    def __getitem__(self, key: Any) -> "Value":
        """Integers, slices, None and `...` as in NumPy, or one tensor of indices along the first axis."""
        result: Value = import_module("opwright.graph.building.indexing").indexed(self, key)
        return result

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> "Value":  # type: ignore[override]
        return _call("equal", self, other)

    def __ne__(self, other: object) -> "Value":  # type: ignore[override]
        return _call("not_equal", self, other)

    __add__, __radd__ = _binary("add")
    __sub__, __rsub__ = _binary("subtract")
    __mul__, __rmul__ = _binary("multiply")
    __truediv__, __rtruediv__ = _binary("divide")
    __floordiv__, __rfloordiv__ = _binary("floor_divide")
    __mod__, __rmod__ = _binary("remainder")
    __pow__, __rpow__ = _binary("power")
    __matmul__, __rmatmul__ = _binary("matmul")
    __and__, __rand__ = _binary("bitwise_and")
    __or__, __ror__ = _binary("bitwise_or")
    __xor__, __rxor__ = _binary("bitwise_xor")
    __lshift__, __rlshift__ = _binary("left_shift")
    __rshift__, __rrshift__ = _binary("right_shift")
    __lt__, __le__, __gt__, __ge__ = (_binary(name)[0] for name in ("less", "less_equal", "greater", "greater_equal"))

    sum, mean, prod, min, max, var, std = map(_method, ("sum", "mean", "prod", "min", "max", "var", "std"))
    any, all, argmin, argmax = map(_method, ("any", "all", "argmin", "argmax"))

    def __neg__(self) -> "Value":
        return _call("negative", self)

    def __pos__(self) -> "Value":
        return self

    def __abs__(self) -> "Value":
        return _call("abs", self)

    def __invert__(self) -> "Value":
        return _call("invert", self)

    def astype(self, dtype: Any) -> "Value":
        return _call("astype", self, dtype=dtype)

    def reshape(self, *shape: Any) -> "Value":
        return _call("reshape", self, shape=shape[0] if len(shape) == 1 else shape)

    @property
    def T(self) -> "Value":
        return _call("transpose", self)


def describe(spec: Spec) -> str:
    sizes = ["..."] if spec.shape is None else ["?" if size is None else str(size) for size in spec.shape]
    return f"{spec.dtype}[{', '.join(sizes)}]"


handlers.register(
    handlers.Framework(
        "a graph value",
        "graph.constant, or make it an argument of the fused function",
        lambda: import_module("opwright.graph.building.calls"),
        True,
    ),
    "opwright",
)
