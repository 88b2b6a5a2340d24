"""The move family: copies that look only at the width of an element."""

from dataclasses import dataclass

from opwright.core.spec import Spec


@dataclass(frozen=True)
class Unstack:
    """Copy each position along `axis` into an output of its own."""

    source: Spec
    axis: int

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return (self.source,)
