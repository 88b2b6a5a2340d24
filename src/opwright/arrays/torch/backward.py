"""A call's gradient rules on tensors: one by one where PyTorch must see them, and otherwise as a replay."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple

import torch

from opwright.arrays.torch import kernels
from opwright.arrays.torch.state import TENSORS, is_ordinary, mode
from opwright.arrays.torch_dtypes import torch_dtype
from opwright.backends.cpu.runtime.rehearsal import in_python
from opwright.backends.cpu.runtime.replay import Replayer
from opwright.core.dtypes import DType
from opwright.core.handlers import keep_plan, new_plan_cache
from opwright.core.open_sizes import is_open
from opwright.core.operator import Call, Operator, specs_in
from opwright.core.spec import Spec
from opwright.core.transforms import GRADIENT_FUSERS, input_gradients, tensors_kept

# Below this many elements, fused kernels would take longer to compile than they could ever save.
_FEWEST_FUSED = 1 << 15


class Backward:
    """A call's gradient rules, over flat lists of tensors."""

    def __init__(self, call: Call, wanted: Collection[str] | None = None) -> None:
        """If it is known which inputs are `wanted`, only what their rules need is saved."""
        self.call = call
        self.places: dict[str, range] = {}
        self.count = 0
        for name in call.operator.inputs:
            self.places[name] = range(self.count, self.count + len(specs_in(call.arguments[name])))
            self.count = self.places[name].stop
        # The outputs have the places after the inputs'.
        places, end = dict(self.places), self.count
        for name, result in call.results.items():
            places[name] = range(end, end := end + len(specs_in(result)))
        self.kept = tensors_kept(call, wanted)
        self.saved_places = [place for name in self.kept for place in places[name]]

    def resized(self, call: Call) -> "Backward":
        """For a call that differs only in its sizes."""
        rules = object.__new__(Backward)
        rules.__dict__ = self.__dict__ | {"call": call}
        return rules

    def gradients(self, saved: Sequence[Any], grads: Sequence[Any], needed: Sequence[bool]) -> list[Any]:
        """One gradient or None for each input tensor, from one for each output tensor."""
        grads = [grad.to_dense() if grad.is_sparse else grad for grad in grads]
        return self.by_rules(needed, [*saved, *grads], partial(zeros_beside, grads[0]))

    def tangents(self, saved: Sequence[Any], given: Sequence[Any]) -> tuple[Any, ...]:
        """One tangent or None for each output tensor. The rules are linear in `grad`, so this is their transpose."""
        outputs = self.call.outputs
        smooth = [place for place, spec in enumerate(outputs) if spec.dtype.kind in ("float", "complex")]
        wanted = self._wanted([each is not None for each in given]) if smooth else []
        varied = [place for name in wanted for place in self.places[name] if given[place] is not None]
        model = next(each for each in given if each is not None)
        zeros = [torch.zeros(spec.sizes, dtype=torch_dtype(spec.dtype), device=model.device) for spec in outputs]

        def pull_back(grads: dict[int, Any]) -> list[Any]:
            needed = [place in varied for place in range(self.count)]
            tensors = [*saved, *(grads.get(place, zero) for place, zero in enumerate(zeros))]
            found = self.by_rules(needed, tensors, partial(zeros_beside, tensors[-1]), transposed=True)
            return [found[place] for place in varied]

        tangents = {place: zeros[place] for place in smooth}
        if varied:
            (tangents,) = torch.func.vjp(pull_back, tangents)[1]([given[place] for place in varied])
        # A rule may pass a tangent on as it is, and a later write in place must not reach the input's.
        return tuple(tangents[place].clone() if place in tangents else None for place in range(len(outputs)))

    def _wanted(self, needed: Sequence[bool]) -> list[str]:
        """The inputs to differentiate. One with no rule must be read only for its shape, or a zero would mislead."""
        operator = self.call.operator
        wanted = [name for name, places in self.places.items() if True in needed[places.start : places.stop]]
        for name in wanted:
            if name not in operator.gradients and name in _inputs_read(self.call):
                raise NotImplementedError(f"{operator.name} declares no gradient for {name}; detach it")
        return [name for name in wanted if name in operator.gradients]

    def by_rules(
        self, needed: Sequence[bool], tensors: Sequence[Any], zeros: Callable[[Spec], Any], transposed: bool = False
    ) -> list[Any]:
        """The tensors, which may be of any framework, are the saved ones and then the outputs' gradients."""
        call, saved, wanted = self.call, iter(tensors), self._wanted(needed)
        kept = {}
        for name in self.kept:
            like = call.arguments[name] if name in call.arguments else call.results[name]
            kept[name] = (
                next(saved) if type(like) is Spec else tuple(next(saved) for _ in like) if type(like) is tuple else like
            )
        result, grad = [None] * self.count, call.structured([*saved])
        for name, found in input_gradients(call, kept, grad, wanted, zeros, transposed=transposed).items():
            result[self.places[name].start : self.places[name].stop] = found if type(found) is tuple else (found,)
        return result


def zeros_beside(model: Any, spec: Spec) -> Any:
    return model.new_zeros((), dtype=torch_dtype(spec.dtype)).expand(spec.sizes)


def _inputs_read(call: Call) -> set[str]:
    """Lowering looks at sizes, which would fix those that `torch.compile` keeps open. So it gets samples."""

    def sample(value: Any) -> Any:
        if type(value) is Spec:
            return Spec(sample(value.sizes), value.dtype)
        return tuple(map(sample, value)) if type(value) is tuple else value.node.hint if is_open(value) else value

    sampled = call.operator.check({name: sample(value) for name, value in call.arguments.items()})
    return {spec.name.partition("[")[0] for spec in sampled.lower().inputs}


class _Tensor(NamedTuple):
    rank: int
    dtype: DType
    name: str


def _without_sizes(value: Any, sizes: list[int]) -> Any:
    """Its integers move to the list, and leave their type behind."""
    if type(value) is Spec:
        sizes += value.sizes
        return _Tensor(len(value.sizes), value.dtype, value.name)
    if type(value) is tuple:
        return tuple([_without_sizes(item, sizes) for item in value])
    if isinstance(value, int) and type(value) is not bool:
        sizes.append(value)
        return int
    return value


def _with_sizes(value: Any, sizes: Iterator[int]) -> Any:
    if type(value) is _Tensor:
        return Spec(tuple(islice(sizes, value.rank)), value.dtype, value.name)
    if type(value) is tuple:
        return tuple([_with_sizes(item, sizes) for item in value])
    return next(sizes) if value is int else value


_passes = new_plan_cache()


@cache
def _replayer_of(operator: Operator) -> Replayer:
    return Replayer(TENSORS)


class BackwardPass:
    """It serves all calls that differ only in their sizes and integers, which each call keeps for it."""

    def __init__(
        self, call: Call, wanted: Collection[str], arguments: tuple[Any, ...], results: tuple[Any, ...]
    ) -> None:
        """The arguments and the results are the call's, without their sizes."""
        self._form = Call(
            call.operator,
            dict(zip(call.arguments, arguments, strict=True)),
            dict(zip(call.results, results, strict=True)),
        )
        self._sized = [
            (name, each) for name, each in self._form.arguments.items() if each is int or isinstance(each, tuple)
        ]
        self._rules = Backward(call, wanted).resized(self._form)
        self.saved_places = self._rules.saved_places
        self.replay = _replayer_of(call.operator).replay
        """It takes None, this pass, and the arguments of `run`. It gives None for a call that needs `run`."""

    @staticmethod
    def of(call: Call, wanted: Collection[str]) -> tuple["BackwardPass", tuple[int, ...]]:
        """With it, the call's sizes."""
        sizes: list[int] = []
        arguments = _without_sizes(tuple(call.arguments.values()), sizes)
        # Numbers go by their text, since 0.0 equals -0.0, and True equals 1.0.
        numbers = [repr(each) for each in arguments if type(each) in (float, bool)]
        results = _without_sizes(tuple(call.results.values()), [])
        key = call.operator, arguments, results, tensors_kept(call, wanted), *numbers
        if (found := _passes.get(key)) is None:
            keep_plan(_passes, key, found := BackwardPass(call, wanted, arguments, results))
        return found, tuple(sizes)

    def run(self, sizes: Sequence[int], needed: Sequence[bool], saved: Sequence[Any], grads: Sequence[Any]) -> Any:
        """A gradient or None for each of `needed`."""
        tensors = (*saved, *grads)
        is_unseen = mode() is False and all(map(is_ordinary, tensors))
        # The fuser is missing if an operator was imported from its own module, without the rest of the package.
        if is_unseen and TENSORS and "torch" in GRADIENT_FUSERS and not any(map(kernels.takes_cuda_path, tensors)):
            return _replayer_of(self._form.operator).run(_as_graph, None, self, sizes, needed, saved, grads)
        return self.one_by_one(sizes, needed, saved, grads)

    def one_by_one(
        self, sizes: Sequence[int], needed: Sequence[bool], saved: Sequence[Any], grads: Sequence[Any]
    ) -> Any:
        return *self.rules_for(sizes, grads).gradients(saved, grads, needed), None

    def rules_for(self, sizes: Sequence[int], grads: Sequence[Any]) -> Backward:
        """The gradients give the outputs' sizes, which the data may have decided."""
        form, given = self._form, iter([*sizes, *[size for grad in grads for size in grad.shape]])
        arguments, results = form.arguments.copy(), {}
        for name, each in self._sized:
            arguments[name] = _with_sizes(each, given)
        for name, result in form.results.items():
            results[name] = _with_sizes(result, given)
        return self._rules.resized(Call(form.operator, arguments, results))


def _as_graph(
    _: None, own: BackwardPass, sizes: Sequence[int], needed: Sequence[bool], saved: Sequence[Any], grads: Sequence[Any]
) -> Any:
    """For tensors or their stand-ins."""
    rules = own.rules_for(sizes, grads)
    inputs = [spec for name in rules.places for spec in specs_in(rules.call.arguments[name])]
    fuses = sum(spec.size for spec in (*inputs, *rules.call.outputs)) >= _FEWEST_FUSED
    found = GRADIENT_FUSERS["torch"]()(partial(rules.by_rules, needed), (*saved, *grads), inputs, fuses)
    return in_python(own.one_by_one, sizes, needed, saved, grads) if found is None else (*found, None)
