"""Running calls on ordinary tensors, through a replayer for each operator."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from opwright.arrays.ndarray import Plan
from opwright.arrays.torch import autograd
from opwright.arrays.torch.calls import checked, flattener, tensors_in
from opwright.arrays.torch.kernels import concrete_dtype, kernel_for, run_on_cpu
from opwright.arrays.torch.state import TENSORS
from opwright.backends.cpu.runtime.rehearsal import for_exact_sizes
from opwright.backends.cpu.runtime.replay import Replayer
from opwright.core.dispatch import Replay, build_function
from opwright.core.errors import OpError
from opwright.core.operator import Operator


@cache
def replayer_of(operator: Operator) -> Replayer:
    """Its last argument is whether gradients are recorded, or `BELOW_AUTOGRAD`."""
    return Replayer(TENSORS)


BELOW_AUTOGRAD = "below autograd"


def run(operator: Operator, inputs: Sequence[Any], attributes: Sequence[Any], out: Any, state: object) -> Any:
    tensors = tensors_in([*inputs, out])
    differentiated = state is True and any(each.requires_grad for each in tensors)
    # The fake kernel must foretell the result's strides, and cannot compare those that depend on data.
    keeps_order = state != BELOW_AUTOGRAD
    directly = not differentiated and all(each.is_cpu for each in tensors)

    def function(out: Any, *given: Any) -> Any:
        if directly:
            return run_on_cpu(operator, keeps_order, out, *given[:-1])
        return for_exact_sizes(partial(_plan, operator, differentiated, keeps_order), out, *given[:-1])

    # Whether autograd can follow a write depends on more than the signature.
    if differentiated and out is not None:
        return function(out, *inputs, *attributes, state)
    return replayer_of(operator).run(function, out, *inputs, *attributes, state)


def _plan(operator: Operator, differentiated: bool, keeps_order: bool, out: Any, *given: Any) -> Plan:
    count = len(operator.inputs)
    inputs = [tuple(each) if type(each) is list else each for each in given[:count]]
    call = checked(operator, inputs, dict(zip(operator.attributes, map(concrete_dtype, given[count:]), strict=True)))
    kernel, flat = kernel_for(call, inputs, out, keeps_order=keeps_order), flattener(inputs)
    if differentiated:
        kernel = autograd.recording(call, kernel)
    several = len(operator.outputs) > 1
    single = not several and next(iter(operator.outputs.values())).presence != "dynamic"

    def plan(out: Any, *given: Any) -> Any:
        try:
            outputs = kernel(out, flat(given[:count]))
        except OpError as error:
            error.operator = operator.name
            raise
        return outputs[0] if single else call.structured(outputs) if several else tuple(outputs)

    return plan


@cache
def below_autograd(operator: Operator) -> Callable[..., Any]:
    """The operator's function as the dispatcher calls it: on tensors that have data, unseen by autograd."""

    def handler(operator: Operator, arguments: dict[str, Any], remember: Callable[[Replay], None]) -> Any:
        remember(replayer_of(operator).replay)
        inputs, attributes = ([arguments[name] for name in names] for names in (operator.inputs, operator.attributes))
        return run(operator, inputs, attributes, None, BELOW_AUTOGRAD)

    return build_function(operator, handler, lambda: BELOW_AUTOGRAD)
