"""The declared gradients as PyTorch's autograd functions."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from operator import itemgetter
from typing import Any, cast

import torch
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from opwright.arrays.torch.backward import Backward, BackwardPass, zeros_beside
from opwright.arrays.torch.calls import map_tensors, tensors_in
from opwright.arrays.torch.state import mode
from opwright.backends.cpu.runtime.rehearsal import StandIn, in_python
from opwright.core.groups import TWIN_SUFFIX
from opwright.core.operator import Call, Operator
from opwright.core.spec import Spec
from opwright.core.transforms import tensors_kept


def _primal(tensor: Any) -> Any:
    """The tensor without its innermost tangent. `unpack_dual` has no batching rule."""
    functorch = torch._C._functorch
    if not functorch.is_batchedtensor(tensor):
        return forward_ad.unpack_dual(tensor, level=0).primal
    level = functorch.maybe_get_level(tensor)
    whole, axis = functorch._unwrap_batched(tensor, level)
    return functorch._add_batch_dim(_primal(whole), axis, level)


def _keep_from_leaves(context: Any, grads: Sequence[Any]) -> None:
    """A leaf adopts a gradient that nothing else refers to, so two with views of one would later add into each other.

    Holding the views until the pass ends makes autograd copy them, and only where it accumulates.
    """
    pairs = zip(context.next_functions, grads, strict=False)
    if held := [grad for (node, _), grad in pairs if hasattr(node, "variable")]:
        torch.autograd.Variable._execution_engine.queue_callback(held.clear)


class _Eager(torch.autograd.Function):
    """It attaches a backward pass to results that have been computed already."""

    @staticmethod
    def forward(context: Any, *arguments: Any) -> Any:
        # The tensors come first, because autograd takes the first input for the one that is written in place.
        context.backward_pass, context.sizes, saved, result = arguments[-1]
        if saved:
            context.save_for_backward(*saved)
        if result is arguments[0]:
            context.mark_dirty(result)
        return result

    @staticmethod
    def backward(context: Any, *grads: Any) -> Any:
        own, given = context.backward_pass, (context.sizes, context.needs_input_grad, context.saved_tensors, grads)
        found = (mode() is False and own.replay(None, own, *given)) or own.run(*given)
        for grad in found:
            if grad is not None and grad._is_view():
                _keep_from_leaves(context, found)
                break
        return found


@cache
def _recorder(operator: Operator) -> Callable[..., Any]:
    """Its name shows in `grad_fn` and in the profiler."""
    words = operator.name.removesuffix(TWIN_SUFFIX).title().replace("_", "")
    # `Function.apply` adds only what `torch.func` needs, and takes longer than a small kernel.
    return super(torch.autograd.Function, type(f"Opwright{words}", (_Eager,), {})).apply  # type: ignore[no-any-return]


def wanted_of(operator: Operator, inputs: Sequence[Any]) -> list[str]:
    """The names of the inputs that require a gradient."""
    pairs = zip(operator.inputs, inputs, strict=True)
    return [name for name, value in pairs if any(each.requires_grad for each in tensors_in([value]))]


def recorded(call: Call, wanted: Collection[str], inputs: Sequence[Any], result: Any) -> Any:
    """A call's result, which autograd follows from now on. All may be stand-ins. It may be the first input."""
    backward_pass, sizes = BackwardPass.of(call, wanted)
    tensors = [leaf for item in inputs for leaf in (item if type(item) in (tuple, list) else (item,))]
    tensors = [each for each in tensors if isinstance(each, torch.Tensor | StandIn)]
    kinds = [type(each) for each in call.results.values()]
    is_nested = len(kinds) > 1 and tuple in kinds
    outputs = in_python(_flattened, result) if is_nested else result

    def tensor_at(place: int) -> Any:
        if place < len(tensors):
            return tensors[place]
        return outputs if kinds == [Spec] else in_python(itemgetter(place - len(tensors)), outputs)

    saved = tuple(map(tensor_at, backward_pass.saved_places))
    followed = in_python(_recorder(call.operator), *tensors, (backward_pass, sizes, saved, outputs))
    if not is_nested:
        return followed
    return call.structured([in_python(itemgetter(place), followed) for place in range(len(call.outputs))])


def _flattened(results: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(tensors_in(results))


class _Transformed(torch.autograd.Function):
    """The form that `torch.func` needs, whose `apply` takes several times as long."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> tuple[Any, ...]:
        return tuple(tensors_in(arguments[-1].run(arguments[:-1])))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        rules, tensors = inputs[-1], (*inputs[:-1], *output)
        context.rules = rules.resized(rules.call.with_sizes(output)) if rules.call.sized_by_data else rules
        saved = [tensors[place] for place in rules.saved_places]
        context.save_for_backward(*saved)
        context.save_for_forward(*saved)
        context.set_materialize_grads(False)  # Or every input would seem to have a tangent.

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> tuple[Any, ...]:
        # PyTorch turns forward mode off here, which would silently drop the tangents of an enclosing `jvp`.
        with forward_ad._set_fwd_grad_enabled(True):
            saved = [_primal(each) for each in context.saved_tensors]
            return cast(Backward, context.rules).tangents(saved, tangents[:-1])

    @staticmethod
    def backward(context: Any, *grads: Any) -> tuple[Any, ...]:
        if (model := next((grad for grad in grads if grad is not None), None)) is None:
            return (None,) * len(context.needs_input_grad)
        pairs = zip(grads, context.rules.call.outputs, strict=True)
        filled = [zeros_beside(model, spec) if grad is None else grad for grad, spec in pairs]
        return *context.rules.gradients(context.saved_tensors, filled, context.needs_input_grad), None


def _open_to_transforms() -> Any:
    """While it serves one transform, `torch.func` shuts out the dispatcher's keys for all others."""
    excluded = torch._C._dispatch_tls_local_exclude_set()
    for name in ("DynamicLayerFrontMode", "GradWrapper", "Batched", "VmapMode"):
        excluded = excluded.remove(getattr(torch._C.DispatchKey, f"FuncTorch{name}"))
    return torch._C._ForceDispatchKeyGuard(torch._C._dispatch_tls_local_include_set(), excluded)


class _AtOneLevel(torch.autograd.function._SingleLevelFunction):
    """The same, inside the dispatcher, where `torch.func` has already chosen the transform that is served."""

    forward, setup_context = staticmethod(_Transformed.forward), staticmethod(_Transformed.setup_context)
    backward = staticmethod(_Transformed.backward)

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> Any:
        if not torch._C._are_functorch_transforms_active():
            return _Transformed.jvp(context, *tangents)
        # Transposing the rules is a transform too, which cannot start inside the one that is being served.
        functorch, served = torch._C._functorch, retrieve_current_functorch_interpreter()
        level = served.level()
        saved, given = (
            map_tensors(lambda tensor: functorch._unwrap_for_grad(tensor, level), each)
            for each in (context.saved_tensors, tangents[:-1])
        )
        with _open_to_transforms(), served.lower(), forward_ad._set_fwd_grad_enabled(served.prev_fwd_grad_mode()):
            found = cast(Backward, context.rules).tangents(saved, given)
        return map_tensors(lambda tensor: functorch._wrap_for_grad(tensor, level), found)


class _Dispatched(Backward):
    run: Callable[[Sequence[Any]], Sequence[Any]]


def can_overwrite(call: Call, inputs: Sequence[Any], out: Any) -> bool:
    """Whether autograd can follow a write straight into `out`. If not, the result is copied there."""
    names = tensors_kept(call, wanted_of(call.operator, inputs))
    kept = (value for name, value in zip(call.operator.inputs, inputs, strict=True) if name in names)
    return (
        out is inputs[0]
        and not any(torch._C._is_alias_of(out, tensor) for tensor in tensors_in(kept))
        and not (out._is_view() or (out.is_leaf and out.requires_grad))
    )


def apart_from(out: Any, call: Call, inputs: Sequence[Any], wanted: Collection[str] | None) -> tuple[Any, ...]:
    """The inputs, with copies of those that the `wanted` gradients need and that a write into `out` would spoil."""

    def base(tensor: Any) -> Any:
        return tensor._base if tensor._is_view() else tensor

    def spared(tensor: Any) -> Any:
        return tensor.clone() if base(tensor) is base(out) else tensor

    pairs, kept = zip(call.operator.inputs, inputs, strict=True), tensors_kept(call, wanted)
    return tuple(map_tensors(spared, [value])[0] if name in kept else value for name, value in pairs)


def run_transformed(call: Call, tensors: Sequence[Any], run: Callable[[Sequence[Any]], Sequence[Any]]) -> Any:
    rules = _Dispatched(call)
    rules.run = run
    return call.structured(_Transformed.apply(*tensors, rules))


def is_followed(tensors: Sequence[Any]) -> bool:
    """Whether either mode of autograd may follow a call on these."""
    # Compiling enters forward mode without telling Python, so there any tensor may have a tangent.
    if (forward_ad._current_level >= 0 or torch._C._len_torch_dispatch_stack()) and torch._C._is_fwd_grad_enabled():
        return True
    return torch.is_grad_enabled() and any(each.requires_grad for each in tensors)


def run_in_dispatcher(call: Call, tensors: Sequence[Any], run: Callable[[Sequence[Any]], Sequence[Any]]) -> Any:
    """`run_transformed` for a kernel of the dispatcher's, where `run` goes on below autograd."""
    rules, records, pushes = _Dispatched(call), torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()

    def for_enclosing_transforms(tensors: Sequence[Any]) -> Sequence[Any]:
        """A function's `forward` runs with both modes turned off, which would blind those."""
        with torch.set_grad_enabled(records), forward_ad._set_fwd_grad_enabled(pushes):
            return run(tensors)

    rules.run = for_enclosing_transforms if torch._C._are_functorch_transforms_active() else run
    with enable_single_level_autograd_function():
        return call.structured(_AtOneLevel.apply(*tensors, rules))
