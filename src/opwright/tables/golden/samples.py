"""The rows that such an operator's table starts from: the user's examples, or shapes that the function takes."""

import inspect
import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from opwright.cann.formats import msopst
from opwright.cann.formats.values import fit
from opwright.cann.model import Attribute, Expression
from opwright.cann.vocabulary import DTYPES
from opwright.core.dtypes import BY_NAME
from opwright.core.errors import DeclarationError, OpError
from opwright.core.spec import Spec
from opwright.tables.binding import Binding
from opwright.tables.errors import RowError, TableError
from opwright.tables.generation import edits
from opwright.tables.generation.edits import Sizes
from opwright.tables.generation.family import Family
from opwright.tables.golden.hints import Hints, as_in_table
from opwright.tables.golden.loading import PLAIN_LAYOUTS, Loaded
from opwright.tables.golden.operator import Column, Golden, chooses_dtype
from opwright.tables.row import Bounds, InputTensor, Row

Shapes = Sequence[Sequence[Sizes]]
"""For each input, those of its tensors: none if it is left out, and several if it is dynamic."""

# They all differ and none divides another, so that equal sizes are linked sizes. Each can be halved.
_SIZES, _OTHER_SIZE = (22, 14, 10, 6, 16), 26
_MOST_TRIES = 4000
_GUESSES: dict[str, list[Any]] = {
    "int": [1, 2, 0, -1],
    "float": [0.5],
    "bool": [False],
    "list_int": [[1], [0], [1, 1], [1, 0], [1, 1, 1, 1]],
    "list_float": [[0.5]],
}
# NumPy broadcasts more than most kernels do, so an input's name says which of the shapes that work is meant.
_VECTOR = re.compile(r"gamma|beta$|weight|bias|scale|offset|^[wb]$", re.IGNORECASE)
_SCALAR = re.compile(r"^(alpha|lr|eps|epsilon|threshold|momentum|beta\d.*)$", re.IGNORECASE)
_INDICES = re.compile(r"ind(ex|ices)|idx|ids?$|label|target", re.IGNORECASE)
_AXIS = re.compile(r"(^|_)(axis|dim)$")


def family_of_golden(loaded: Loaded, hints: Hints, note: Callable[[str], None]) -> Family:
    """`note` is told what was guessed or left out. Raises TableError."""
    golden = loaded.golden
    attrs, inputs = golden.definition.attrs, golden.definition.inputs
    for text in loaded.notes:
        note(text)
    maker = _RowMaker(golden, hints)
    stated = [row for case in loaded.cases if (row := maker.of_case(case, note))]
    seeds = [maker.of_example(shapes) for shapes in hints.shapes]
    seeds += {str(seed): seed for _, seed in stated}.values()
    if not seeds:
        seeds = maker.found()
        note(f"the rows start from {_described(seeds[0])}; if that is not meant, give --shape or --attr")
    groups: dict[Any, list[Row]] = {}
    for column in golden.columns:
        rows = [maker.row(seed, column) for seed in seeds]
        key = column.inputs, str(rows[0].parameters)
        if key not in groups and (valid := [row for row in rows if isinstance(edits.checked(row), Binding)]):
            groups[key] = valid
        elif key not in groups:
            note(f"{';'.join(map(str, column.inputs))} is left out: {edits.checked(rows[0])}")
    values = {each.name: _variations(each, hints, seeds) for each in attrs if not chooses_dtype(each)}
    other_dtypes = list(BY_NAME.values()) if loaded.lists_all_dtypes else []
    fixed = [each.name for each in attrs if chooses_dtype(each)] + [each.name for each in inputs]
    rows = [row for row, _ in stated]
    return Family(list(groups.values()), values, other_dtypes, fixed, only_linked=True, stated=rows)


@dataclass(frozen=True)
class _Seed:
    """A call without its dtypes."""

    shapes: Shapes
    parameters: Mapping[str, Any]
    ranges: Mapping[str, Bounds]


@dataclass(frozen=True)
class _RowMaker:
    golden: Golden
    hints: Hints

    def row(self, seed: _Seed, column: Column) -> Row:
        definition = self.golden.definition
        parameters, tensors = dict(seed.parameters), []
        present = [bool(shapes and dtype) for shapes, dtype in zip(seed.shapes, column.inputs, strict=True)]
        for place, (tensor, dtype) in enumerate(zip(definition.inputs, column.inputs, strict=True)):
            if dtype and present[place]:
                bounds = seed.ranges.get(tensor.name)
                if bounds and dtype.kind != "float" and dtype.kind != "complex":
                    bounds = int(bounds[0]), int(bounds[1])
                data = column.layouts[place], "random" if bounds else "customize", bounds
                tensors += [InputTensor(Spec(shape, dtype), *data) for shape in seed.shapes[place]]
            elif any(present[place:]):
                parameters[tensor.name] = None
        if len({each.outputs[0] for each in self.golden.columns}) > 1 and (name := str(column.outputs[0])) in DTYPES:
            for attribute in filter(chooses_dtype, definition.attrs):
                parameters[attribute.name] = DTYPES[name].number if attribute.type == "int" else name
        return Row(None, definition.op, parameters, tensors)

    def of_case(self, case: msopst.Case, note: Callable[[str], None]) -> tuple[Row, _Seed] | None:
        place, inputs = f"{case.path}:{case.line}", self.golden.definition.inputs
        given = [each for each in case.inputs if each.dtype]
        # msopst writes its template with empty shapes.
        if any(each.shape is None for each in given) or not any(each.shape for each in given):
            note(f"{place}: the case has no shapes")
            return None
        if any(each.dtype not in BY_NAME or each.layout not in PLAIN_LAYOUTS for each in given):
            note(f"{place}: the case is left out for its dtypes or formats")
            return None
        shapes = self._by_input([each.shape if each.dtype else None for each in case.inputs], place)
        operands = list(itertools.accumulate((max(len(each), 1) for each in shapes), initial=0))
        firsts = [case.inputs[first] if first < len(case.inputs) else None for first in operands[:-1]]
        pairs = [(tensor.name, first) for tensor, first in zip(inputs, firsts, strict=True) if first]
        ranges = {name: first.bounds for name, first in pairs if first.bounds} | dict(self.hints.ranges)
        values = {each.name: as_in_table(each.default) for each in case.attrs if each.default is not None}
        dtypes = tuple(BY_NAME[first.dtype] if first and first.dtype else None for first in firsts)
        layouts = tuple(first.layout if first else "" for first in firsts)
        column = Column(dtypes, (BY_NAME.get(case.outputs[0].dtype),), layouts)
        seed = self._working([shapes], values, ranges, [column], f"{place}: cannot call it with")
        return self.row(seed, column), seed

    def of_example(self, example: Sequence[Sizes | None]) -> _Seed:
        shapes = self._by_input(example, "--shape")
        return self._working([shapes], {}, self.hints.ranges, self._some_columns(), "cannot call it with")

    def found(self) -> list[_Seed]:
        inputs, columns = self.golden.definition.inputs, self._some_columns()
        layout = columns[0].layouts[0]
        firsts = [_first_shape(rank) for rank in ((2, 3, 4, 1) if layout == "ND" else (len(layout),))]
        advice = "found no shapes that the function takes; give --shape, and if need be --attr and --range. First tried"
        seed = self._working(self._candidates(firsts), {}, self.hints.ranges, columns, advice)
        first, others = seed.shapes[0][0], [seed]
        # Leading axes are a batch, unless another input has some of them.
        if layout == "ND" and all(shape == first or len(shape) == 1 for shapes in seed.shapes for shape in shapes):
            others += [
                replace(seed, shapes=[[new if shape == first else shape for shape in shapes] for shapes in seed.shapes])
                for new in (_first_shape(len(first) + 1), _first_shape(len(first) + 2) if len(first) < 3 else first)
            ]
        optional = [place for place, tensor in enumerate(inputs) if tensor.presence == "optional"]
        for left_out in [optional, *([place] for place in optional if len(optional) > 1)] if optional else []:
            shapes = [[] if place in left_out else each for place, each in enumerate(seed.shapes)]
            others.append(replace(seed, shapes=shapes))
        return others

    def _some_columns(self) -> list[Column]:
        """One for each way of mixing the kinds of dtypes, with floats first. The function sees no more."""
        by_kinds = {tuple(each and each.kind for each in column.inputs): column for column in self.golden.columns[::-1]}
        return [by_kinds[kinds] for kinds in sorted(by_kinds, key=lambda kinds: -kinds.count("float"))][:3]

    def _by_input(self, example: Sequence[Sizes | None], source: str) -> Shapes:
        inputs, rest = self.golden.definition.inputs, iter(example)
        spare = max(len(example) - len(inputs), 0)
        taken = [list(itertools.islice(rest, 1 + spare * (each.presence == "dynamic"))) for each in inputs]
        shapes = [[shape for shape in each if shape is not None] for each in taken]
        lacking = any(not own and each.presence != "optional" for own, each in zip(shapes, inputs, strict=True))
        if lacking or list(rest):
            names = ";".join(each.name for each in inputs)
            raise TableError(f"{source}: has {len(list(filter(None, example)))} shapes; expected those of {names}")
        return shapes

    def _candidates(self, firsts: Sequence[Sizes]) -> Iterator[Shapes]:
        """The likeliest come first."""
        inputs = self.golden.definition.inputs
        options = [[[first], *(_shapes_beside(first, each.name) for each in inputs[1:])] for first in firsts]
        for cost in range(sum(map(len, options[0])) + len(firsts)):
            for surcharge, lists in enumerate(options):
                for shapes in _choices(lists, cost - surcharge):
                    pairs = zip(shapes, inputs, strict=True)
                    yield [[shape] * (3 if each.presence == "dynamic" else 1) for shape, each in pairs]

    def _working(
        self,
        candidates: Iterator[Shapes] | Sequence[Shapes],
        given: Mapping[str, Any],
        ranges: Mapping[str, Bounds],
        columns: Sequence[Column],
        failure: str,
    ) -> _Seed:
        """The first of these shapes that the function takes, with a guess for each attribute that needs one."""
        attrs = [each for each in self.golden.definition.attrs if each.name not in given]
        guesses = list(itertools.islice(itertools.product(*map(self._guesses, attrs)), 64))
        names, first_refusal = [each.name for each in attrs], ""
        tries = ((shapes, values, column) for shapes in candidates for values in guesses for column in columns)
        for shapes, values, column in itertools.islice(tries, _MOST_TRIES):
            seed = _Seed(shapes, {**dict(zip(names, values, strict=True)), **given}, ranges)
            try:
                self.golden.bind(self.row(seed, column))
            except DeclarationError:
                raise
            except (OpError, RowError) as error:
                first_refusal = first_refusal or f"{_described(seed)}: {error}"
            else:
                return seed
        raise TableError(f"{failure} {first_refusal}")

    def _guesses(self, attribute: Attribute) -> Sequence[Any]:
        if attribute.name in self.hints.values:
            return self.hints.values[attribute.name]
        if attribute.default is not None and not isinstance(attribute.default, Expression):
            return [as_in_table(attribute.default)]
        with suppress(KeyError, TypeError, ValueError):
            default = inspect.signature(self.golden.function).parameters[attribute.name].default
            return [as_in_table(fit(default, attribute.type))]
        if chooses_dtype(attribute):
            name = str(self.golden.columns[0].outputs[0])
            return [DTYPES[name].number if attribute.type == "int" else name]
        if attribute.type not in _GUESSES:
            raise TableError(f"{attribute.name} has no default; give --attr {attribute.name}=VALUE")
        return [-1, 0] if attribute.type == "int" and _AXIS.search(attribute.name) else _GUESSES[attribute.type]


def _described(seed: _Seed) -> str:
    shapes = ";".join(",".join(map(str, shape)) or "[]" for shapes in seed.shapes for shape in shapes)
    return f"the shapes {shapes}" + (f" and {json.dumps(seed.parameters)}" if seed.parameters else "")


def _first_shape(rank: int) -> Sizes:
    return _SIZES[-rank:]


def _shapes_beside(first: Sizes, name: str) -> list[Sizes]:
    """What another input's shape may be, with the likeliest first."""
    last, other = first[-1], _OTHER_SIZE
    vector, scalar, leading = (last,), (1,), first[:-1] or (1,)
    shapes = [first, vector, (last, other), (other, last), (other,), leading, scalar, first[:1], first[1:2] or scalar]
    shapes += [(*first[:-1], other), (*first[:-1], 1), (*first[:-1], last // 2), (*first[:-2], last, other)]
    likely = [scalar] if _SCALAR.search(name) else [vector, (last, other), (other,)] if _VECTOR.search(name) else []
    return list(dict.fromkeys([*likely, *[(other,), leading] * bool(_INDICES.search(name)), *shapes]))


def _choices(lists: Sequence[Sequence[Sizes]], cost: int) -> Iterator[tuple[Sizes, ...]]:
    """Each choice of an item from every list whose positions add up to `cost`."""
    if not lists:
        yield from [()] * (cost == 0)
        return
    for position, item in enumerate(lists[0][: max(cost + 1, 0)]):
        yield from ((item, *rest) for rest in _choices(lists[1:], cost - position))


def _variations(attribute: Attribute, hints: Hints, seeds: Sequence[_Seed]) -> list[Any]:
    """A function may take values that mean nothing, such as an unknown mode, so only safe ones are added."""
    if attribute.name in hints.values:
        return list(hints.values[attribute.name])
    seen = [seed.parameters[attribute.name] for seed in seeds]
    if attribute.type == "float":
        # Against an epsilon of its usual size, a kernel that ignores it would pass.
        return [*seen, seen[0] / 2, *[0.01] * (0 < seen[0] < 0.01)]
    if attribute.type == "int" and _AXIS.search(attribute.name):
        return [*seen, 0, 1, -1, -2]
    return [False, True] if attribute.type == "bool" else seen
