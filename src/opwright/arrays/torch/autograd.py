"""The declared gradients as PyTorch's autograd functions."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from opwright.arrays.torch.calls import tensors_in
from opwright.arrays.torch.kernels import Kernel
from opwright.arrays.torch_dtypes import torch_dtype
from opwright.core.operator import Call, Operator, specs_in
from opwright.core.spec import Spec
from opwright.core.transforms import input_gradients, inputs_kept


class Backward:
    """A call's gradient rules, over flat lists of tensors."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.places: dict[str, range] = {}
        self.count = 0
        for name in call.operator.inputs:
            self.places[name] = range(self.count, self.count + len(specs_in(call.arguments[name])))
            self.count = self.places[name].stop
        self.kept = {name: call.arguments[name] for name in inputs_kept(call.operator)}
        self.saved_places = [place for name in self.kept for place in self.places[name]]

    def save(self, context: Any, tensors: Sequence[Any]) -> None:
        context.rules = self
        context.save_for_backward(*[tensors[place] for place in self.saved_places])

    def gradients(self, context: Any, grads: Sequence[Any], needed: Sequence[bool]) -> list[Any]:
        """One gradient or None for each input tensor, from one for each output tensor."""
        call, saved = self.call, iter(context.saved_tensors)
        if not call.operator.gradients:
            raise NotImplementedError(f"{call.operator.name} declares no gradient")
        kept = {
            name: next(saved)
            if type(like) is Spec
            else tuple(next(saved) for _ in like)
            if type(like) is tuple
            else like
            for name, like in self.kept.items()
        }

        def zeros(spec: Spec) -> Any:
            return grads[0].new_zeros((), dtype=torch_dtype(spec.dtype)).expand(spec.sizes)

        wanted = [name for name, places in self.places.items() if True in needed[places.start : places.stop]]
        result = [None] * self.count
        for name, found in input_gradients(call, kept, call.structured(grads), wanted, zeros).items():
            result[self.places[name].start : self.places[name].stop] = found if type(found) is tuple else (found,)
        return result


def _backward(context: Any, *grads: Any) -> tuple[Any, ...]:
    # The tensors come first, because autograd takes the first input for the one that is written in place.
    return *context.rules.gradients(context, grads, context.needs_input_grad), None


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *arguments: Any) -> tuple[Any, ...]:
        *tensors, (kernel, rules, in_place) = arguments
        rules.save(context, tensors)
        outputs = tuple(kernel(tensors, tensors[0] if in_place else None))
        if in_place:
            context.mark_dirty(tensors[0])
        return outputs

    backward = staticmethod(_backward)


class _Transformed(torch.autograd.Function):
    """The form that `torch.func` needs, whose `apply` takes several times as long."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> tuple[Any, ...]:
        return tuple(tensors_in(arguments[-1].run(arguments[:-1])))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        inputs[-1].save(context, inputs[:-1])

    backward = staticmethod(_backward)


class _Dispatched(Backward):
    run: Callable[[Sequence[Any]], Sequence[Any]]


def can_overwrite(operator: Operator, inputs: Sequence[Any], out: Any) -> bool:
    """Whether autograd can follow a write straight into `out`. If not, the result is copied there."""
    return (
        out is inputs[0]
        and not any(
            out is tensor
            for name, value in zip(operator.inputs, inputs, strict=True)
            if name in inputs_kept(operator)
            for tensor in tensors_in([value])
        )
        and not (out._is_view() or (out.is_leaf and out.requires_grad))
    )


def recording(call: Call, kernel: Kernel) -> Kernel:
    """The kernel, seen by autograd. Its `out`, if any, is its first input."""
    rules = Backward(call)
    return lambda tensors, out: _Eager.apply(*tensors, (kernel, rules, out is not None))


def run_transformed(call: Call, tensors: Sequence[Any], run: Callable[[Sequence[Any]], Sequence[Any]]) -> Any:
    rules = _Dispatched(call)
    rules.run = run
    return call.structured(_Transformed.apply(*tensors, rules))
