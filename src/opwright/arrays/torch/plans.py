"""Plans for calls on ordinary tensors. They are kept by signature, so a repeated call skips every check."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from opwright.arrays.torch import autograd
from opwright.arrays.torch.calls import checked, flattener, tensors_in
from opwright.arrays.torch.kernels import kernel_for
from opwright.arrays.torch.state import KEYS, TENSORS, is_ordinary
from opwright.backends.cpu.runtime.replay import Learner
from opwright.core.dispatch import Plan, build_function
from opwright.core.errors import OpError
from opwright.core.operator import Operator


def plan_for(
    operator: Operator,
    inputs: Sequence[Any],
    attributes: dict[str, Any],
    out: Any = None,
    differentiated: bool = False,
    otherwise: Plan | None = None,
    keeps_order: bool = True,
) -> Plan:
    """`otherwise` serves tensors that have the same key but no memory, such as autograd's zeros and wrappers."""
    call, flat = checked(operator, inputs, attributes), flattener(inputs)
    kernel = kernel_for(call, inputs, out, keeps_order=keeps_order)
    if differentiated:
        kernel = autograd.recording(call, kernel)
    several = len(operator.outputs) > 1
    single = not several and next(iter(operator.outputs.values())).presence != "dynamic"

    def plan(out: Any, *inputs: Any) -> Any:
        try:
            outputs = kernel(out, flat(inputs))
        except (OpError, RuntimeError) as error:
            if isinstance(error, OpError):
                error.operator = operator.name
            if otherwise is None or all(map(is_ordinary, tensors_in([*inputs, out]))):
                raise
        else:
            return outputs[0] if single else call.structured(outputs) if several else tuple(outputs)
        return otherwise(out, *inputs)

    if TENSORS and otherwise is not None and tensors_in(inputs)[0].is_cpu:
        # Autograd must see every call, and only the plan knows what `out` overlaps.
        vars(plan)["learn"] = Learner(TENSORS, rehearses=out is None and not differentiated)
    return plan


@cache
def below_autograd(operator: Operator) -> Callable[..., Any]:
    """The operator's function as the dispatcher calls it: on tensors that have data, unseen by autograd."""

    def plan_and_run(operator: Operator, arguments: dict[str, Any], remember: Callable[[Plan], None]) -> Any:
        inputs = [arguments[name] for name in operator.inputs]
        # The fake kernel must foretell the result's strides, and cannot compare those that depend on data.
        plan = plan_for(operator, inputs, {name: arguments[name] for name in operator.attributes}, keeps_order=False)
        remember(plan)
        return plan(None, *inputs)

    return build_function(operator, plan_and_run, KEYS)
