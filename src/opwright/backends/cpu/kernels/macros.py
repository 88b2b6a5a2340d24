"""What kernels are declared with."""

from llvmlite import ir

from opwright.backends.cpu.kernels.staging import Function, staged
from opwright.backends.cpu.kernels.values import ADDRESS, Pointer, builder, llvm_type
from opwright.core.dtypes import DType

subroutine = staged


def macro(function: Function) -> Function:
    return function


def stack_array(dtype: DType, length: int) -> Pointer:
    with builder().goto_entry_block():
        space = builder().alloca(ir.ArrayType(llvm_type(dtype, 0), length))
    return Pointer(dtype, builder().bitcast(space, ADDRESS))
