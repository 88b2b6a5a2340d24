"""The CPU variants that an operator's calls can need, found by running its planner on calls with no data.

The search is that of a fuzzer. It starts from the declared cases, changes them at random, and keeps each call that gets
a new variant. It is seeded, and ends once it has long found nothing, so it can miss a variant that few calls get.
"""

from collections.abc import Iterable
from random import Random
from typing import Any

from opwright.arrays.ndarray import plan_for
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.runtime.dry_run import DryRun
from opwright.core.dtypes import DType
from opwright.core.operator import Call, Operator
from opwright.core.spec import Spec
from opwright.testing.probes import Probe, call_of, changed, declared_probes, meta_of

# The search ends after this many changes in a row have found nothing, and more for each call that it has kept.
_LEAST_PATIENCE, _PATIENCE_PER_CALL = 500, 25
# This kernel has a variant for each small window, of which there are thousands. Only the declared windows count.
_FOR_EACH_WINDOW = "pooling.unrolled_kernel.pool"


def variants_of(
    operator: Operator, combinations: Iterable[dict[str, DType]], most_plans: int = 500_000
) -> list[Variant]:
    """For these dtype combinations, with any sizes, attributes, layouts and thread count. The commonest come first."""
    search = _Search(operator, list(combinations))
    search.run(Random(0), most_plans)
    return list(search.found)


class _Search:
    def __init__(self, operator: Operator, combinations: list[dict[str, DType]]) -> None:
        self.operator, self.combinations = operator, combinations
        self.found: dict[Variant, None] = {}
        self.plans = 0
        self.kept = list(declared_probes(operator))
        self.declared_attributes = [probe.attributes for probe in self.kept]
        self.distinct: list[dict[str, DType]] = []
        """The combinations that have got a variant of their own. Each is tried with every call that is kept."""

    def run(self, rng: Random, most_plans: int) -> None:
        for dtypes in self.combinations:
            if sum(self._add(self._needed_by(probe, dtypes)) for probe in self.kept) or not self.distinct:
                self.distinct.append(dtypes)
        latest, idle = None, 0
        while self.distinct and self.kept and self.plans < most_plans and idle < self._patience():
            # Going on from the latest valid call reaches those that are many changes away from any that is kept.
            probe = changed(self.operator, latest if latest and rng.random() < 0.8 else rng.choice(self.kept), rng)
            dtypes = rng.choice(rng.choice([self.distinct, self.combinations]))
            needed = self._needed_by(probe, dtypes)
            latest, idle = latest if needed is None else probe, idle + 1
            if self._add(needed):
                self._keep(probe, dtypes)
                idle = 0

    def _patience(self) -> int:
        return _LEAST_PATIENCE + _PATIENCE_PER_CALL * len(self.kept)

    def _needed_by(self, probe: Probe, dtypes: dict[str, DType]) -> list[Variant] | None:
        """None if the call is not valid."""
        self.plans += 1
        if (call := call_of(self.operator, probe, dtypes)) is None:
            return None
        is_declared = probe.attributes in self.declared_attributes
        return [variant for variant in _dry_run(call, probe) if is_declared or variant.builder != _FOR_EACH_WINDOW]

    def _add(self, variants: list[Variant] | None) -> bool:
        """Whether any is new."""
        count = len(self.found)
        self.found.update(dict.fromkeys(variants or ()))
        return len(self.found) > count

    def _keep(self, probe: Probe, dtypes: dict[str, DType]) -> None:
        for each in self.distinct:
            self._add(self._needed_by(probe, each))
        if dtypes not in self.distinct:
            self.distinct.append(dtypes)
            for earlier in self.kept:
                self._add(self._needed_by(earlier, dtypes))
        self.kept.append(probe)


def _dry_run(call: Call, probe: Probe) -> list[Variant]:
    rng = Random(probe.outcomes)
    dry = DryRun(probe.threads, lambda: probe.outcomes and int(rng.random() < 0.3), lambda: _count(call, rng))

    def stand_in(value: Any, layout: int) -> Any:
        if isinstance(value, tuple):
            return tuple(stand_in(each, layout) for each in value)
        return dry.new_array(meta_of(value, layout)) if isinstance(value, Spec) else value

    inputs = [stand_in(call.arguments[name], probe.layouts.get(name, 0)) for name in call.operator.inputs]
    out = inputs[0] if probe.in_place and _can_be_out(call, inputs[0]) else None
    return dry.variants_of(lambda: plan_for(call, inputs, out)(out, *inputs))


def _count(call: Call, rng: Random) -> int:
    """What a job might count: the size of a result where that is known."""
    known = [size for spec in call.outputs for size in spec.sizes if not call.sized_by_data]
    return rng.choice(known) if known else round(2 ** rng.uniform(0, 24))


def _can_be_out(call: Call, first: Any) -> bool:
    result = call.outputs[0]
    return (getattr(first, "shape", None), getattr(first, "dtype", None)) == (result.shape, result.dtype.numpy)
