"""The elementwise family: one scalar expression for each position, or one element for each packed bit."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property

from opwright.core.spec import Spec
from opwright.scalar import Expr, cast, stored


@dataclass(frozen=True)
class Map:
    """Store `value`, cast to the result's dtype, for each position in C order.

    An input has one element for each position, in any shape; or a single one for all; or it broadcasts to `shape`.
    Positions at which a lagged element does not exist get 0.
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
        for tensor in (each for each in self.inputs if each.size not in (1, self.size)):
            pairs = zip(tensor.sizes[::-1], self.shape[::-1], strict=False)
            if len(tensor.sizes) > len(self.shape) or any(own not in (1, full) for own, full in pairs):
                raise TypeError(f"{tensor.name} has shape {tensor.shape} in a map over {self.shape}")

    @cached_property
    def _elements(self) -> list[tuple[Spec, int]]:
        return [node.payload for node in self.value.walk() if node.kind == "element"]

    @property
    def tensors_read(self) -> list[Spec]:
        """One for each element in the expression, where `inputs` has one for each name."""
        return [tensor for tensor, _ in self._elements]

    @cached_property
    def inputs(self) -> tuple[Spec, ...]:
        return tuple({tensor.name: tensor for tensor, _ in self._elements}.values())

    @cached_property
    def streamed(self) -> tuple[Spec, ...]:
        return tuple(tensor for tensor in self.inputs if tensor.size == self.size)

    @cached_property
    def lag(self) -> int:
        return max((lag for _, lag in self._elements), default=0)

    @cached_property
    def size(self) -> int:
        """The number of positions."""
        return self.result.size * (8 if self.pack_bits else 1) // max(1, self.repeat[0] * self.repeat[1])

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The positions as a tensor."""
        if self.repeat != (1, 1):
            return (self.size,)
        *leading, width = self.result.sizes or (1,)
        return (*leading, width * 8 if self.pack_bits else width)

    @property
    def log_bits(self) -> int:
        """A position takes 2 ** this bits of the result."""
        return 0 if self.pack_bits else self.result.dtype.size.bit_length() + 2

    @cached_property
    def stored(self) -> Expr:
        """What a position holds, as a reader of the result would find it."""
        return cast(self.value, "bool") if self.pack_bits else stored(self.value, self.result.dtype)

    def broadcasts(self, tensor: Spec) -> bool:
        """Whether an input repeats along some axes, and has more than one element."""
        return 1 < tensor.size < self.size

    def may_overwrite(self, tensor: Spec) -> bool:
        """Whether the result may be this input's own memory, if that is dense."""
        plain = not (self.lag or self.pack_bits) and self.repeat == (1, 1)
        return plain and tensor.size == self.size and tensor.dtype.size == self.result.dtype.size


@dataclass(frozen=True)
class UnpackBits:
    """Store each bit of the source's bytes as a 0 or a 1, the highest bit first."""

    source: Spec
    result: Spec

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return (self.source,)
