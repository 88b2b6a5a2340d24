"""The map family: one scalar expression for each position."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property

from opwright.core.spec import Spec
from opwright.scalar import Expr


@dataclass(frozen=True)
class Map:
    """Store `value`, cast to the result's dtype, for each position in C order.

    An input has one element for each position, or a single one for all. Positions at which a lagged
    element does not exist get 0.
    """

    value: Expr
    result: Spec
    _: KW_ONLY
    pack_bits: bool = False
    """Store eight truth values in each byte, the first in the highest bit."""
    repeat: tuple[int, int] = (1, 1)
    """See the result as (outer, positions, inner), and store each value along outer and inner."""

    def __post_init__(self) -> None:
        if self.pack_bits and (self.lag or self.repeat != (1, 1) or self.result.dtype.name != "uint8"):
            raise TypeError("packed bits need a uint8 result, with no lag and no repeat")
        if self.lag and self.repeat != (1, 1):
            raise TypeError("a map cannot both lag and repeat")
        for tensor in self.inputs:
            if tensor.size not in (1, self.size):
                raise TypeError(f"{tensor.name} has {tensor.size} elements in a map of {self.size} positions")

    @cached_property
    def _elements(self) -> list[tuple[Spec, int]]:
        return [node.payload for node in self.value.walk() if node.kind == "element"]

    @cached_property
    def inputs(self) -> tuple[Spec, ...]:
        return tuple({tensor.name: tensor for tensor, _ in self._elements}.values())

    @cached_property
    def lag(self) -> int:
        return max((lag for _, lag in self._elements), default=0)

    @cached_property
    def size(self) -> int:
        """The number of positions."""
        return self.result.size * (8 if self.pack_bits else 1) // max(1, self.repeat[0] * self.repeat[1])
