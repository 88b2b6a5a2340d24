"""Einstein summation, from left to right, as batched matrix products."""

import math
import re
from collections.abc import Sequence

import numpy as np

from opwright.core.dtypes import int64
from opwright.core.errors import ShapeError
from opwright.graph.building.value import Value
from opwright.models.compose.maths import total
from opwright.models.compose.shapes import broadcast, constant, ow, permuted, reshaped, rounding_once

Labels = list[str | int]
"""A letter for each axis; those of an ellipsis are numbered from its end."""
_TERM = r"[A-Za-z]*(?:\.\.\.[A-Za-z]*)?"


@rounding_once
def einsum(*xs: Value, equation: str) -> Value:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(xs) or not all(re.fullmatch(_TERM, term) for term in (*terms, wanted)):
        raise ShapeError("equation", f"is {equation!r}", f"one with {len(xs)} terms of letters and an ellipsis")
    labelled = [_labels(term, x.ndim - len(term.replace("...", ""))) for term, x in zip(terms, xs, strict=True)]
    if not arrow:
        wanted = "..." + "".join(sorted(each for each in given if each.isalpha() and given.count(each) == 1))
    result = _labels(wanted, max(sum(isinstance(each, int) for each in labels) for labels in labelled), exact=False)
    y, held = _without_repeats(xs[0], labelled[0])
    for place in range(1, len(xs)):
        later = {*result, *(each for labels in labelled[place + 1 :] for each in labels)}
        y, held = _contracted(y, held, *_without_repeats(xs[place], labelled[place]), later)
    y, held = _summed(y, held, set(result))
    if sorted(map(str, held)) != sorted(map(str, result)):
        raise ShapeError("equation", f"is {equation!r}", "a result whose labels are distinct, and among the inputs'")
    return permuted(y, map(held.index, result))


def _labels(term: str, extra: int, exact: bool = True) -> Labels:
    before, dots, after = term.partition("...")
    if exact and (extra < 0 or (extra and not dots)):
        raise ShapeError("equation", f"has the term {term!r}", "a letter for each axis of its tensor")
    return [*before, *(range(-extra, 0) if dots else ()), *after]


def _without_repeats(x: Value, labels: Labels) -> tuple[Value, Labels]:
    """A label that occurs twice takes a diagonal."""
    for label in dict.fromkeys(labels):
        if (count := labels.count(label)) > 1:
            order = sorted(range(x.ndim), key=lambda axis: labels[axis] != label)
            x, size = permuted(x, order), x.sizes[order[0]]
            if set(x.sizes[:count]) != {size}:
                raise ShapeError(f"the axes labelled {label}", f"have sizes {x.sizes[:count]}", "equal ones")
            diagonal = np.arange(size) * sum(size**power for power in range(count))
            x = ow.gather(reshaped(x, [size**count, *x.sizes[count:]]), constant(x, diagonal, int64))
            labels = [labels[axis] for axis in order[count - 1 :]]
    return x, labels


def _summed(x: Value, labels: Labels, kept: set[str | int]) -> tuple[Value, Labels]:
    axes = tuple(axis for axis, label in enumerate(labels) if label not in kept)
    return total(x, axes) if axes else x, [label for label in labels if label in kept]


def _contracted(x: Value, left: Labels, y: Value, right: Labels, later: set[str | int]) -> tuple[Value, Labels]:
    (x, left), (y, right) = _summed(x, left, {*later, *right}), _summed(y, right, {*later, *left})
    sizes = dict(zip(left, x.sizes, strict=True))
    sizes |= {label: size for label, size in zip(right, y.sizes, strict=True) if sizes.get(label, 1) == 1}
    batch, inner = ([each for each in left if each in right and (each in later) == stays] for stays in (True, False))
    rows, columns = [each for each in left if each not in right], [each for each in right if each not in left]

    def grouped(z: Value, labels: Labels, groups: Sequence[Labels]) -> Value:
        z = broadcast(z, [sizes[label] for label in labels])
        z = permuted(z, [labels.index(label) for group in groups for label in group])
        return reshaped(z, [math.prod(sizes[label] for label in group) for group in groups])

    z = grouped(x, left, [batch, rows, inner]) @ grouped(y, right, [batch, inner, columns])
    labels = [*batch, *rows, *columns]
    return reshaped(z, [sizes[label] for label in labels]), labels
