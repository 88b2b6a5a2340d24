"""Operators pair elements by position, so columns whose labels would pair them otherwise are refused."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

from opwright.core.errors import ShapeError
from opwright.core.groups import SortedIds
from opwright.core.handlers import is_column


class Axis(NamedTuple):
    dim: Hashable
    """Its name, if it has one."""
    owner: Any
    """The column, whose labels are looked up only if they are needed."""

    def labels(self) -> Any:
        """A pandas Index, or None."""
        return self.owner.index if self.dim is None else getattr(self.owner, "indexes", {}).get(self.dim)

    def detached(self) -> "Axis":
        """With the labels that it has now, and without the column's elements."""
        return Axis(self.dim, SimpleNamespace(index=self.labels(), indexes={self.dim: self.labels()}))


def axes_of(value: Any) -> Sequence[Axis]:
    """None at all, unless it has an index or named dimensions."""
    kind: Any = type(value)
    has = _labelling(kind)
    if has == "dims":
        return [Axis(dim, value) for dim in value.dims]
    return [Axis(None, value)] if has == "index" else value._axes if has == "ids" else ()


def has_dims(kind: type) -> bool:
    """Whether it puts names and coordinates around another array, its `data`."""
    return hasattr(kind, "dims") and hasattr(kind, "data")


@cache
def _labelling(kind: Any) -> str:
    if issubclass(kind, SortedIds):
        return "ids"
    if has_dims(kind):
        return "dims"
    return "index" if hasattr(kind, "reindex_like") and hasattr(kind, "dtype") else ""


def share_one_axis(columns: Sequence[Sequence[Axis]]) -> bool:
    """Whether they are like the columns of one frame, which agree however they are paired."""
    dim, labels = columns[0][0].dim, columns[0][0].labels()
    for axes in columns:
        if len(axes) > 1 or axes[0].dim != dim:
            return False
        if (own := axes[0].labels()) is not labels and (own is None or not own.equals(labels)):
            return False
    return True


def check_paired(inputs: Iterable[tuple[str, Sequence[Axis], Sequence[Hashable]]]) -> None:
    """Each input has a name, axes, and for each of those a key. Those with the same key, if not None, are paired."""
    named: dict[Hashable, tuple[str, Hashable]] = {}
    indexed: dict[Hashable, tuple[str, Any]] = {}
    for name, axes, keys in inputs:
        for axis, key in zip(axes, keys, strict=True):
            if key is None:
                continue
            if axis.dim is not None:
                other, dim = named.setdefault(key, (name, axis.dim))
                if dim != axis.dim:
                    expected = "the same, since axes are paired by position; transpose or broadcast it, or pass .data"
                    raise ShapeError(name, f"has dimension {axis.dim!r} where {other} has {dim!r}", expected)
            if (index := axis.labels()) is not None:
                other, first = indexed.setdefault(key, (name, index))
                if first is not index and not first.equals(index):
                    what = "an index that differs" if axis.dim is None else f"{axis.dim!r} coordinates that differ"
                    expected = f"the same labels; align the two, or pass {name}.to_numpy() to pair them by position"
                    raise ShapeError(name, f"has {what} from {other}'s", expected)


def check_alike(values: Mapping[str, Any]) -> None:
    """For a graph, in which any may meet: axes of one name, and those of one length that broadcasting would pair."""
    labelled = [
        (name, axes, value.shape) for name, value in values.items() if is_column(value) and (axes := axes_of(value))
    ]
    if len(labelled) > 1:
        check_paired((name, axes, [*enumerate(shape[::-1])][::-1]) for name, axes, shape in labelled)
        check_paired((name, axes, [axis.dim for axis in axes]) for name, axes, _ in labelled)
