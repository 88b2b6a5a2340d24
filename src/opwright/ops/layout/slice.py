import builtins
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from opwright.core.attributes import INTEGER_LIMIT
from opwright.core.cases import case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import operator
from opwright.core.open_sizes import surely
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar
from opwright.core.spec import Shape, Spec
from opwright.core.symbols import greater, lesser
from opwright.loops.layout import Copy, Line, Track
from opwright.ops.layout.flip import flip
from opwright.ops.layout.pad import pad
from opwright.ops.layout.shared import distinct_axes, one_box

T = DTypeVar("all")

Integers = tuple[int, ...]


def _cuts(x: Spec, starts: Integers, stops: Integers, steps: Integers | None, axes: Integers | None) -> dict[int, Any]:
    """Python's slice for each axis that is named."""
    for name, given in ("stops", stops), ("steps", steps), ("axes", axes):
        if given is not None and len(given) != len(starts):
            raise ShapeError(name, f"is {given}", f"{len(starts)} integers, as many as starts has")
    if steps and 0 in steps:
        raise ShapeError("steps", f"is {steps}", "no 0")
    if x.shape is not None and len(starts) > len(x.shape):
        raise ShapeError("starts", f"is {starts}", f"at most {len(x.shape)} integers, one for each axis of x")
    chosen = range(len(starts)) if axes is None else distinct_axes(x, axes)
    return dict(zip(chosen, map(builtins.slice, starts, stops, steps or [1] * len(starts)), strict=True))


class _Positions(NamedTuple):
    """A `range` whose numbers may be symbols."""

    length: int
    start: int = 0
    step: int = 1


def _taken(size: int, cut: Any) -> _Positions:
    """`range(size)[cut]`."""
    backwards = int(cut.step < 0)

    def clamped(place: int) -> int:
        if surely(place >= INTEGER_LIMIT) or surely(place <= -INTEGER_LIMIT):
            return (size if place > 0 else 0) - backwards
        return greater(place + size, -backwards) if place < 0 else lesser(place, size - backwards)

    start, stop, stride = clamped(cut.start), clamped(cut.stop), abs(cut.step)
    distance = greater(start - stop if backwards else stop - start, 0)
    return _Positions((distance + stride - 1) // stride, start, cut.step)


def _positions(x: Spec, cuts: dict[int, Any]) -> list[_Positions]:
    """Along each axis. A step that is never taken counts as 1, however large it is."""
    taken = [_taken(size, cuts[axis]) if axis in cuts else _Positions(size) for axis, size in enumerate(x.sizes)]
    return [
        each if each.step == 1 or each.length > 1 else _Positions(each.length, each.start * each.length)
        for each in taken
    ]


def _shape(x: Spec, **attributes: Any) -> Shape:
    cuts = _cuts(x, **attributes)
    if x.shape is None:
        return None
    sizes = enumerate(x.shape)
    return tuple(size if size is None or axis not in cuts else _taken(size, cuts[axis]).length for axis, size in sizes)


def _lower(x: Spec, y: Spec, **attributes: Any) -> Copy:
    positions = enumerate(_positions(x, _cuts(x, **attributes)))
    return one_box(
        x, y, [Track(length, Line(axis, start, step), Line(axis)) for axis, (length, start, step) in positions]
    )


def _oracle(x: Array, starts: Integers, stops: Integers, steps: Integers | None, axes: Integers | None) -> Array:
    for place, (start, stop) in enumerate(zip(starts, stops, strict=True)):
        axis = axes[place] if axes else place
        x = x.swapaxes(0, axis)[start : stop : steps[place] if steps else 1].swapaxes(0, axis)
    return x


def _gradient(grad: Any, call: Call, **attributes: Any) -> Any:
    x = call.arguments["x"]
    positions = _positions(x, _cuts(x, **attributes))
    if backwards := tuple(axis for axis, each in enumerate(positions) if each.step < 0):
        grad = flip(grad, axis=backwards)
        positions = [_Positions(n, start + (n - 1) * min(step, 0), abs(step)) for n, start, step in positions]
    if any(each.step > 1 for each in positions):
        # Zeros go between the elements by way of a new axis after each.
        apart = grad.reshape(tuple(size for each in positions for size in (each.length, 1)))
        spaced = pad(apart, pads=tuple(width for each in positions for width in (0, 0, 0, each.step - 1)))
        grad = spaced.reshape(tuple(each.length * each.step for each in positions))
    margins = [
        (each.start, size - each.start - each.length * each.step) for each, size in zip(positions, x.sizes, strict=True)
    ]
    return pad(grad, pads=sum(margins, ()))


@operator(
    inputs={"x": T},
    outputs={"y": T},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    gradients={"x": _gradient},
    cases=[
        example([1, 2, 3, 4, 5], starts=1, stops=-1, gives=[2, 3, 4]),
        example([1, 2, 3, 4, 5], starts=-1, stops=-99, steps=-2, gives=[5, 3, 1]),
        case((7, 2, 75), starts=(1, 5), stops=(99, 0), steps=(2, -3), axes=(-1, 0)),
        refused([1, 2], starts=(0,), stops=(1,), steps=(0,), raises=ShapeError),
        refused([1, 2], starts=(0, 0), stops=(1, 1), raises=ShapeError),
    ],
)
def slice(
    x: ArrayLike,
    *,
    starts: int | tuple[int, ...],
    stops: int | tuple[int, ...],
    steps: int | tuple[int, ...] | None = None,
    axes: int | tuple[int, ...] | None = None,
    out: Array | None = None,
) -> Array:
    """Copy `start:stop:step` of each of `axes`, by default the leading ones, as Python would slice them.

    Negative bounds count from the end, and bounds past an end stop there, so 2**56 and -2**56 leave one open.
    """
