"""Running calls on ordinary tensors, through a replayer for each operator."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from opwright.arrays.ndarray import checked_call
from opwright.arrays.torch import autograd, kernels
from opwright.arrays.torch.calls import map_tensors, tensors_in
from opwright.arrays.torch.state import TENSORS
from opwright.arrays.torch_dtypes import spec_of
from opwright.backends.cpu.runtime.rehearsal import StandIn
from opwright.backends.cpu.runtime.replay import Replayer
from opwright.core.dispatch import Replay, build_function
from opwright.core.operator import Call, Operator


@cache
def replayer_of(operator: Operator) -> Replayer:
    """Its last argument is whether gradients are recorded, or `BELOW_AUTOGRAD`."""
    return Replayer(TENSORS)


BELOW_AUTOGRAD = "below autograd"


def run(operator: Operator, inputs: Sequence[Any], attributes: Sequence[Any], out: Any, state: object) -> Any:
    """If it is differentiated, it has no `out`."""
    tensors = tensors_in([*inputs, out])
    wanted = autograd.wanted_of(operator, inputs) if state is True else []
    # The fake kernel must foretell the result's strides, and cannot compare those that depend on data.
    keeps_order = state != BELOW_AUTOGRAD
    card = kernels.device_of(tensors) if any(map(kernels.takes_cuda_path, tensors)) else None

    def function(out: Any, *given: Any) -> Any:
        given = given[:-1]
        if card:
            result = kernels.run_on_card(_checked(operator, given), given[: len(inputs)], out, card)
        else:
            result = kernels.run_on_cpu(operator, keeps_order, out, *given)
        return autograd.recorded(_checked(operator, given), wanted, given[: len(inputs)], result) if wanted else result

    return replayer_of(operator).run(function, out, *inputs, *attributes, state)


def _checked(operator: Operator, given: Sequence[Any]) -> Call:
    """For the inputs, which are tensors or their stand-ins, and then the attributes."""
    count = len(operator.inputs)
    inputs = map_tensors(lambda each: each if type(each) is StandIn else spec_of(each), given[:count])
    return checked_call(operator, [*inputs, *map(kernels.concrete_dtype, given[count:])])


@cache
def below_autograd(operator: Operator) -> Callable[..., Any]:
    """The operator's function as the dispatcher calls it: on tensors that have data, unseen by autograd."""

    def handler(operator: Operator, arguments: dict[str, Any], remember: Callable[[Replay], None]) -> Any:
        remember(replayer_of(operator).replay)
        inputs, attributes = ([arguments[name] for name in names] for names in (operator.inputs, operator.attributes))
        return run(operator, inputs, attributes, None, BELOW_AUTOGRAD)

    return build_function(operator, handler, lambda: BELOW_AUTOGRAD)
