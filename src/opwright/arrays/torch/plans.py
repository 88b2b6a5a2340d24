"""Running calls on ordinary tensors, through a replayer for each operator."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from opwright.arrays.ndarray import Plan, checked_call
from opwright.arrays.torch import autograd, kernels
from opwright.arrays.torch.calls import flattener, map_tensors, tensors_in
from opwright.arrays.torch.state import TENSORS
from opwright.arrays.torch_dtypes import spec_of
from opwright.backends.cpu.runtime.rehearsal import StandIn, for_exact_sizes
from opwright.backends.cpu.runtime.replay import Replayer
from opwright.core.dispatch import Replay, build_function
from opwright.core.errors import OpError
from opwright.core.operator import Call, Operator


@cache
def replayer_of(operator: Operator) -> Replayer:
    """Its last argument is whether gradients are recorded, or `BELOW_AUTOGRAD`."""
    return Replayer(TENSORS)


BELOW_AUTOGRAD = "below autograd"


def run(operator: Operator, inputs: Sequence[Any], attributes: Sequence[Any], out: Any, state: object) -> Any:
    """If it is differentiated, it has no `out`."""
    tensors = tensors_in([*inputs, out])
    differentiated = state is True and any(each.requires_grad for each in tensors)
    # The fake kernel must foretell the result's strides, and cannot compare those that depend on data.
    keeps_order = state != BELOW_AUTOGRAD
    on_card = any(map(kernels.takes_cuda_path, tensors))

    def function(out: Any, *given: Any) -> Any:
        given = given[:-1]
        if on_card:
            result = for_exact_sizes(partial(_plan_on_card, operator), out, *given)
        else:
            result = kernels.run_on_cpu(operator, keeps_order, out, *given)
        return autograd.recorded(_checked(operator, given), given[: len(inputs)], result) if differentiated else result

    return replayer_of(operator).run(function, out, *inputs, *attributes, state)


def _checked(operator: Operator, given: Sequence[Any]) -> Call:
    """For the inputs, which are tensors or their stand-ins, and then the attributes."""
    count = len(operator.inputs)
    inputs = map_tensors(lambda each: each if type(each) is StandIn else spec_of(each), given[:count])
    return checked_call(operator, [*inputs, *map(kernels.concrete_dtype, given[count:])])


def _plan_on_card(operator: Operator, out: Any, *given: Any) -> Plan:
    count, call = len(operator.inputs), _checked(operator, given)
    inputs = [tuple(each) if type(each) is list else each for each in given[:count]]
    kernel, flat = kernels.cuda_kernel(call, inputs, out), flattener(inputs)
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
