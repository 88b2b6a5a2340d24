"""A table for an operator: random walks from its declared cases, which its own checks keep valid."""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from opwright.core.errors import ArgumentTypeError, DTypeError, IndexRangeError, OpError
from opwright.core.function import declaration
from opwright.tables.atb.operation import Operation
from opwright.tables.binding import Binding
from opwright.tables.generation import edits
from opwright.tables.generation.family import Family
from opwright.tables.generation.large import enlarged
from opwright.tables.mapping import find_golden, find_operator
from opwright.tables.row import Bounds, InputTensor, Row
from opwright.tables.writer import with_outputs

# Nothing, one, and both sides of the widths of vectors, blocks and tiles.
_SIZES = (0, 1, 1, 1, 2, 2, 3, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 63, 64, 65, 127, 128, 129, 255, 256, 257, 1025)
# Of an ordinary row's inputs and outputs together. A longer sum's bound would begin to hide one lost term.
_MOST_ELEMENTS = 1 << 14
_MOST_AXES = 6
_MOST_TRIES = 40
_ROWS_PER_REFUSAL = 8
_ROWS_PER_LARGE_ROW, _MOST_LARGE_ROWS = 16, 12
# Both signs; no term small enough to go unnoticed; saturation; and values near zero.
_FLOAT_BOUNDS: tuple[Bounds, ...] = ((-4, 4), (-4, 4), (1, 2), (1, 2), (-100, 100), (-0.01, 0.01))
# Wrapping, and ties.
_INTEGER_BOUNDS: tuple[Bounds | None, ...] = (None, (-3, 3), (1, 100))
# With an error expected, a binding holds the row to all of ATB's documented limits.
_STRICT = "ERROR_ANY"


def rows_for_all(family: Family) -> int:
    """The fewest rows that have every combination of dtypes, the large rows and the usual share of refusals."""
    valid = len(family.combinations) + _MOST_LARGE_ROWS
    return len(family.stated) + valid * _ROWS_PER_REFUSAL // (_ROWS_PER_REFUSAL - 1) + 1


def large_rows_among(count: int) -> int:
    return min((count - 1) // _ROWS_PER_LARGE_ROW, _MOST_LARGE_ROWS)


def generate(
    family: Family, count: int, seed: int = 0, special: bool = True, large: int = 0
) -> Iterator[tuple[Row, str]]:
    """`count` rows, with their names: stated, ordinary and `large` large ones, then those that must be refused.

    Every combination of dtypes has one before any has a second.
    """
    stated = [(with_outputs(row, _bound(row)[1]), "case") for row in family.stated[:count]]
    walked = _walked(family, count - len(stated), _Walker(family, random.Random(seed), special), large)
    for number, (row, kind) in enumerate(itertools.chain(stated, walked), 1):
        yield replace(row, number=number), f"{row.operator}_{kind}_{number}"


def _walked(family: Family, count: int, walker: "_Walker", large: int) -> Iterator[tuple[Row, str]]:
    groups = walker.rng.sample(family.combinations, len(family.combinations))
    refusals = count // _ROWS_PER_REFUSAL
    if count >= len(groups):
        refusals = min(refusals, count - len(groups))
    valid = count - refusals
    ordinary = max(valid - large, 0)
    for number, group in zip(range(1, count + 1), itertools.cycle(groups)):
        if ordinary < number <= valid:
            row, binding = walker.large(group, number - ordinary - 1)
        else:
            row, binding = walker.accepted(group, keep_dtypes=number <= len(groups))
        refused = walker.refused(row, binding) if number > valid else None
        yield refused or (with_outputs(replace(row, expected_error=None), binding), "case")


class _Walker:
    def __init__(self, family: Family, rng: random.Random, special: bool) -> None:
        self.family, self.rng, self.special = family, rng, special
        self._faults = itertools.cycle(("dtype", "shape", "parameter", "data", "declared", "rank", "count"))

    def accepted(self, samples: list[Row], keep_dtypes: bool) -> tuple[Row, Binding]:
        rng = self.rng
        # A combination's first row should compute something.
        steps = [_bound(rng.choice((_filled(samples) if keep_dtypes else []) or samples))]
        for _ in range(rng.randrange(1, 9)):
            step = self._linked_step(steps[-1][0]) if self.family.only_linked else self._step(steps[-1][0], keep_dtypes)
            if step and self._fits(*step, empty=not keep_dtypes):
                steps.append(step)
        row, binding = next((step for step in steps[:0:-1] if _has_valid_data(*step)), steps[0])
        return self._with_data(row, binding, self.special), binding

    def _step(self, row: Row, keep_dtypes: bool) -> tuple[Row, Binding] | None:
        change = self.rng.choice((self._resize,) * 4 + (self._parameter,) * 3 + (self._size, self._rank, self._count))
        if not keep_dtypes and self.rng.random() < 0.05 and not self.family.is_atb:
            change = self._dtype
        return edits.repaired(change(row))

    def _linked_step(self, row: Row) -> tuple[Row, Binding] | None:
        rng, values = self.rng, self.family.values
        sizes = [size for shape in edits.shapes_of(row) for size in shape if size > 1]
        if values and rng.random() < 0.3:
            key = rng.choice(list(values))
            rows = [edits.with_parameter(row, key, rng.choice(values[key]))]
        else:
            new = rng.choice(_SIZES[1:]) * rng.choice((1, 1, 1, 8))
            rows = list(edits.linked(row, rng.choice(sizes), new)) if sizes else []
        return next(filter(None, (edits.repaired(each) for each in rows if self._fits(each, None, empty=False))), None)

    def large(self, samples: list[Row], turn: int) -> tuple[Row, Binding]:
        samples = _filled(samples) or samples
        # Few axes are likelier, since then one can be long and another still be broad.
        ranks = [max((sum(size > 1 for size in spec.sizes) for spec in row.specs), default=0) for row in samples]
        weights = [(1 if rank > 1 else 0.05) / max(rank, 1) ** 2 for rank in ranks]
        row, binding = enlarged(_bound(self.rng.choices(samples, weights)[0]), turn, _has_valid_data)
        # One NaN in a long sum would hide any fault.
        return self._with_data(row, binding, special=False), binding

    def refused(self, row: Row, binding: Binding) -> tuple[Row, str] | None:
        """A row that differs from this valid one by one fault, with the fault's name."""
        changes = {"dtype": self._dtype, "shape": self._size, "parameter": self._bad_parameter}
        changes |= {"declared": self._suspect, "rank": self._one_rank, "count": self._count}
        plain = replace(row, inputs=[InputTensor(tensor.spec, tensor.layout) for tensor in row.inputs])
        if self.family.only_linked:  # Without its ranges, the data could be what is refused.
            plain = row
        for fault in itertools.islice(self._faults, _MOST_TRIES // 4):
            if fault == "data":
                if bad := self._bad_data(plain, binding):
                    return bad, "bad_data"
                continue
            for _ in range(4):
                bad = changes[fault](plain)
                fits = bad.inputs and self._fits(bad, None, empty=True)
                if fits and isinstance(error := edits.checked(replace(bad, expected_error=_STRICT)), OpError):
                    return replace(bad, expected_error=_error_name(error, bad)), f"bad_{_error_subject(error, bad)}"
        return None

    def _fits(self, row: Row, binding: Binding | None, empty: bool) -> bool:
        family = self.family
        # A golden function's outputs have their sizes only as scratch.
        outputs = (binding.scratch if family.only_linked else binding.outputs) if binding else ()
        shapes = [spec.sizes for spec in (*row.specs, *outputs)]
        if any(0 in shape for shape in shapes) and (family.is_atb or family.only_linked or not empty):
            return False
        # An empty axis counts as 1, as the other sizes may still take memory.
        elements = sum(math.prod(size or 1 for size in shape) + 16 for shape in shapes)
        ranks = all(self.family.is_atb <= len(shape) <= _MOST_AXES for shape in shapes)
        return ranks and elements <= _MOST_ELEMENTS

    def _with_data(self, row: Row, binding: Binding, special: bool) -> Row:
        rng = self.rng
        special = special and binding.takes_extremes and rng.random() < 0.25
        floats, integers = rng.choice(_FLOAT_BOUNDS), rng.choice(_INTEGER_BOUNDS[not binding.takes_extremes :])
        # An operator's own floats lie in its domain, or have ties. Other ranges reach the rest.
        own_floats = rng.random() < 0.6 or not binding.takes_ranges

        def tensor(position: int, given: InputTensor) -> InputTensor:
            if given.bounds and self.family.only_linked:
                return given
            dtype, drawn = given.spec.dtype, position in binding.draws
            drawn = drawn and (own_floats or dtype.kind != "float")
            bounds = None if drawn or dtype.kind == "bool" else integers if dtype.is_integer else floats
            if dtype.is_integer and not drawn:
                bounds = bounds or dtype.limits
            generator = (
                "special" if special and (not drawn or dtype.kind == "float") else "customize" if drawn else "random"
            )
            return InputTensor(given.spec, given.layout, generator, bounds)

        varied = replace(row, inputs=list(itertools.starmap(tensor, enumerate(row.inputs))))
        return row if self.family.only_linked and edits.data_fault(varied, binding) else varied

    def _bad_data(self, row: Row, binding: Binding) -> Row | None:
        """An input that holds just one value, and that the nearest to a valid one, so that any seed shows it."""
        sizes = sorted({size for spec in (*row.specs, *binding.outputs) for size in spec.sizes if size})
        for position in self.rng.sample(list(binding.draws), len(binding.draws)):
            tensor = row.inputs[position]
            if not tensor.spec.dtype.is_integer:
                continue
            least, greatest = tensor.spec.dtype.limits
            for value in [-1, *sizes] if self.rng.random() < 0.5 else [*sizes, -1]:
                inputs = list(row.inputs)
                inputs[position] = replace(tensor, generator="random", bounds=(value, value))
                bad = replace(row, inputs=inputs, expected_error="S:ERROR_CANN_ERROR")
                if least <= value <= greatest and isinstance(edits.data_fault(bad, binding), IndexRangeError):
                    return bad
        return None

    def _resize(self, row: Row) -> Row:
        old = self.rng.choice([size for shape in edits.shapes_of(row) for size in shape] or [0])
        new = self.rng.choice(_SIZES) * self.rng.choice((1, 1, 1, 8))
        return edits.resized(row, old, new, in_parameters=old > 1 and self.rng.random() < 0.5)

    def _size(self, row: Row) -> Row:
        axes = [(position, *axis) for position, shape in enumerate(edits.shapes_of(row)) for axis in enumerate(shape)]
        if not axes:
            return row
        position, axis, size = self.rng.choice(axes)
        return edits.with_size(
            row, position, axis, self.rng.choice((1, size + 1, abs(size - 1), self.rng.choice(_SIZES)))
        )

    def _rank(self, row: Row) -> Row:
        size = self.rng.choice((1, 2, 3, 17))
        changes = (lambda s: (size, *s), lambda s: (*s, size), lambda s: s[1:], lambda s: s[:-1])
        return edits.with_longest_shapes(row, self.rng.choice(changes))

    def _one_rank(self, row: Row) -> Row:
        shapes = edits.shapes_of(row)
        if shapes:
            position = self.rng.randrange(len(shapes))
            shapes[position] = self.rng.choice(((*shapes[position], 2), shapes[position][1:]))
        return edits.with_shapes(row, shapes)

    def _count(self, row: Row) -> Row:
        return replace(row, inputs=self.rng.choice((row.inputs[:-1], row.inputs + row.inputs[-1:])))

    def _dtype(self, row: Row) -> Row:
        """Another dtype for one input, or for all that share its dtype."""
        dtypes = [spec.dtype for spec in row.specs]
        if not dtypes or not self.family.other_dtypes:
            return row
        position, new = self.rng.randrange(len(dtypes)), self.rng.choice(self.family.other_dtypes)
        alike = dtypes[position] if self.rng.random() < 0.5 else None
        return edits.with_dtypes(
            row, [new if i == position or each == alike else each for i, each in enumerate(dtypes)]
        )

    def _suspect(self, row: Row) -> Row:
        return self.rng.choice(self.family.suspects or [row])

    def _parameter(self, row: Row) -> Row:
        keys = [key for key in {**self.family.values, **row.parameters} if key not in self.family.fixed]
        if self.family.is_atb:
            keys = [key for key in keys if key in row.parameters]
        if not keys:
            return row
        key = self.rng.choice(keys)
        value = row.parameters.get(key)
        if (value is None or isinstance(value, str) or self.rng.random() < 0.4) and self.family.values.get(key):
            return edits.with_parameter(row, key, self.rng.choice(self.family.values[key]))
        return edits.with_parameter(row, key, self._near(value, row))

    def _bad_parameter(self, row: Row) -> Row:
        """Mostly an axis that is just past either end."""
        keys = [key for key, value in row.parameters.items() if type(value) is int and key not in self.family.fixed]
        if not keys or self.rng.random() < 0.5:
            return self._parameter(row)
        rank = max(map(len, edits.shapes_of(row)), default=0)
        return edits.with_parameter(row, self.rng.choice(keys), self.rng.choice((rank, rank + 1, -rank - 1, -1)))

    def _near(self, value: Any, row: Row) -> Any:
        rng = self.rng
        if isinstance(value, bool):
            return not value
        if isinstance(value, int):
            rank = max(map(len, edits.shapes_of(row)), default=0)
            return rng.choice(
                (value + 1, value - 1, rng.randint(-rank, rank), rng.randint(-rank, rank), rng.choice(_SIZES))
            )
        if isinstance(value, float):
            return rng.choice((0.0, 1.0, -1.5, 0.25, 3.0, round(rng.uniform(-4, 4), 2)))
        if isinstance(value, dict):
            return {key: self._near(item, row) for key, item in value.items()}
        if isinstance(value, list) and value:
            place = rng.randrange(len(value))
            one_changed = [*value[:place], self._near(value[place], row), *value[place + 1 :]]
            return rng.choice((one_changed, one_changed, one_changed, rng.sample(value, len(value)), value[1:]))
        return value


def _filled(samples: list[Row]) -> list[Row]:
    return [row for row in samples if all(spec.size for spec in row.specs)]


def _bound(sample: Row) -> tuple[Row, Binding]:
    row = replace(sample, expected_error=_STRICT)
    binding = edits.checked(row)
    if not isinstance(binding, Binding):
        raise ValueError(f"a declared case of {row.operator} cannot be a row: {binding or row.parameters}")
    return row, binding


def _has_valid_data(row: Row, binding: Binding) -> bool:
    """Shapes can leave no valid data, as when indices point into an empty axis."""
    return not binding.draws or edits.data_fault(row, binding) is None


def _error_subject(error: OpError, row: Row) -> str:
    if error.argument == "InNum":
        return "count"
    # A user's rule may say of a tensor that it "is" its shape or its rank.
    names_a_value = error.got.startswith("is ") and not _is_input(error.argument, row)
    if isinstance(error, ArgumentTypeError) or error.argument in row.parameters or names_a_value:
        return "parameter"
    return "dtype" if isinstance(error, DTypeError) else "rank" if error.expected.startswith("rank") else "shape"


def _is_input(name: str, row: Row) -> bool:
    if golden := find_golden(row.operator):
        return any(tensor.name == name for tensor in golden.definition.inputs)
    found = find_operator(row.operator)
    return not isinstance(found, Operation) and name.partition("[")[0] in declaration(found).inputs


def _error_name(error: OpError, row: Row) -> str:
    return {
        "count": "I:ERROR_INVALID_IN_TENSOR_NUM",
        "parameter": "C:ERROR_INVALID_PARAM",
        "dtype": "I:ERROR_INVALID_TENSOR_INI_MATCH",
        "rank": "I:ERROR_INVALID_TENSOR_DIM_NUM",
        "shape": "I:ERROR_INVALID_TENSOR_DIM",
    }[_error_subject(error, row)]
