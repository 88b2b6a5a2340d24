"""Teaching Numba about vectors and pointers.

A macro is a Python function over `values` that runs while a kernel compiles and leaves its instructions
in the kernel. Dtypes, expressions and literal integers reach it as Python objects, so it can unroll and
specialise freely. Its result type is found by running it once on a scratch function.
"""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.datamodel import default_manager
from numba.core.imputils import lower_constant
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model, typeof_impl

from opwright.backends.cpu.kernels.lowering import lowered
from opwright.backends.cpu.kernels.values import ADDRESS, Pointer, Vector, builder, emitting_to, llvm_type, word
from opwright.core.dtypes import DType, bool_, int64
from opwright.scalar import Expr

Function = TypeVar("Function", bound=Callable[..., Any])


class VectorType(types.Type):
    def __init__(self, dtype: DType, lanes: int) -> None:
        self.element, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


class PointerType(types.Type):
    def __init__(self, dtype: DType) -> None:
        self.element = dtype
        super().__init__(f"Pointer({dtype})")


class StaticType(types.Dummy):
    """A Python object that exists only at compile time."""

    def __init__(self, value: object) -> None:
        self.value = value
        super().__init__(f"Static({value!r})")


register_model(VectorType)(lambda dmm, kind: models.PrimitiveModel(dmm, kind, llvm_type(kind.element, kind.lanes)))
register_model(PointerType)(lambda dmm, kind: models.PrimitiveModel(dmm, kind, ADDRESS))
register_model(StaticType)(models.OpaqueModel)
lower_constant(StaticType)(lambda context, *_: context.get_dummy_value())
for _static in (DType, Expr):
    typeof_impl.register(_static)(lambda value, _: StaticType(value))


def _from_numba(kind: Any, value: Any) -> Any:
    match kind:
        case VectorType():
            return Vector(kind.element, kind.lanes, value)
        case PointerType():
            return Pointer(kind.element, value)
        case StaticType():
            return kind.value
        case types.NoneType():
            return None
        case types.Literal():
            return kind.literal_value
        case types.NamedTupleClass():
            return kind.instance_class
        case types.BaseTuple():
            return tuple(_from_numba(item, builder().extract_value(value, i)) for i, item in enumerate(kind))
    return Vector({types.boolean: bool_, types.int64: int64}[kind], 0, value)


def _to_numba(value: Any) -> tuple[Any, Any]:
    match value:
        case None:
            return types.none, ir.Constant(ADDRESS, None)
        case Pointer():
            return PointerType(value.dtype), value.ir
        case Vector(lanes=0):
            return types.boolean if value.dtype == bool_ else types.int64, value.ir
        case Vector():
            return VectorType(value.dtype, value.lanes), value.ir
        case tuple():
            kinds, items = zip(*map(_to_numba, value), strict=True)
            kind = types.BaseTuple.from_types(kinds, type(value))
            packed = default_manager[kind].get_value_type()(ir.Undefined)
            for place, item in enumerate(items):
                packed = builder().insert_value(packed, item, place)
            return kind, packed
    return _to_numba(word(value))


def _run(function: Callable[..., Any], target: Any, kinds: Any, values: Any) -> tuple[Any, Any]:
    with emitting_to(target):
        return _to_numba(function(*map(_from_numba, kinds, values)))


@cache
def _result_type(function: Callable[..., Any], kinds: tuple[Any, ...]) -> Any:
    signature = ir.FunctionType(ir.VoidType(), [default_manager[kind].get_value_type() for kind in kinds])
    scratch = ir.Function(ir.Module(), signature, "scratch")
    return _run(function, ir.IRBuilder(scratch.append_basic_block()), kinds, scratch.args)[0]


def _register(
    function: Callable[..., Any], pattern: tuple[Any, ...], signature: Callable[..., Any], lower: Callable[..., Any]
) -> None:
    class Template(AbstractTemplate):
        key = staticmethod(function)
        prefer_literal = True

        def generic(self, kinds: tuple[Any, ...], keywords: Any) -> Any:
            return signature(kinds)

    infer_global(function, types.Function(Template))
    lower_builtin(function, *pattern)(lower)


def _register_macro(function: Callable[..., Any], first: type, *others: Any) -> None:
    _register(
        function,
        (first, *others),
        lambda kinds: _result_type(function, kinds)(*kinds) if isinstance(kinds[0], first) else None,
        lambda _, target, called, values: _run(function, target, called.args, values)[1],
    )


def macro(function: Function) -> Function:
    """Let kernels call this function. Other macros call it as it is."""
    _register_macro(function, types.Type, types.VarArg(types.Any))
    return function


for _operation in (operator.add, operator.mul, operator.truediv):
    _register_macro(_operation, VectorType, VectorType)
for _operation in (operator.add, operator.getitem):
    _register_macro(_operation, PointerType, types.Integer)
_register_macro(operator.setitem, PointerType, types.Integer, types.Integer)


def subroutine(function: Function) -> Function:
    """Let kernels call this function, which Numba compiles like them and so may have loops."""

    def call(context: Any, target: Any, called: Any, values: Any) -> Any:
        result = lowered(function, called.args)
        context.add_linking_libs([result.library])
        return context.call_internal_no_propagate(target, result.fndesc, called, values)[1]

    def signature(kinds: tuple[Any, ...]) -> Any:
        return lowered(function, tuple(map(types.unliteral, kinds))).signature

    _register(function, (types.VarArg(types.Any),), signature, call)
    return function


@macro
def stack_array(dtype: DType, length: int) -> Pointer:
    space = cgutils.alloca_once(builder(), llvm_type(dtype, 0), length)
    return Pointer(dtype, builder().bitcast(space, ADDRESS))
