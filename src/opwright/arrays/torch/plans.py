"""Plans for calls on ordinary tensors. They are kept by signature, so a repeated call skips every check."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch

from opwright.arrays.torch import autograd
from opwright.arrays.torch.calls import checked, flattener
from opwright.arrays.torch.kernels import kernel_for
from opwright.core.function import Keys, Plan, build_function
from opwright.core.operator import Operator

KEYS = Keys(
    (torch.Tensor, torch.nn.Parameter),
    "{0}.dtype, {0}.shape, {0}.stride(), {0}.requires_grad, {0}.is_cpu or {0}.device, {0}.is_neg() or {0}.is_conj()",
)


def plan_for(
    operator: Operator, inputs: Sequence[Any], attributes: dict[str, Any], out: Any, differentiated: bool
) -> Plan:
    call, flat = checked(operator, inputs, attributes), flattener(inputs)
    kernel = kernel_for(call, inputs, out)
    if differentiated:
        kernel = autograd.recording(call, kernel)
    if len(operator.outputs) > 1:
        return lambda out, *inputs: call.structured(kernel(flat(inputs), out))
    if next(iter(operator.outputs.values())).presence == "dynamic":
        return lambda out, *inputs: tuple(kernel(flat(inputs), out))
    return lambda out, *inputs: kernel(flat(inputs), out)[0]


@cache
def below_autograd(operator: Operator) -> Callable[..., Any]:
    """The operator's function as the dispatcher calls it: on tensors that have data, unseen by autograd."""

    def plan_and_run(operator: Operator, arguments: dict[str, Any], remember: Callable[[Plan], None]) -> Any:
        inputs = [arguments[name] for name in operator.inputs]
        plan = plan_for(operator, inputs, {name: arguments[name] for name in operator.attributes}, None, False)
        remember(plan)
        return plan(None, *inputs)

    return build_function(operator, plan_and_run, KEYS)
