"""A row made ready to run: checked, bound and given its data."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from opwright.core.errors import DTypeError, OpError, ShapeError
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.tables.binding import Binding, Draw
from opwright.tables.errors import Malformed, UnknownOperator
from opwright.tables.inputs import draw_inputs
from opwright.tables.leeway import with_stored_answer, with_ulps
from opwright.tables.mapping import find_binder
from opwright.tables.memory import available_memory, require_memory
from opwright.tables.reader import Record
from opwright.tables.row import Row, StatedOutputs, parse_row
from opwright.tables.stored import REVISION, as_meant, refuses_newer_dtypes
from opwright.tables.tensor_files import read_tensor
from opwright.testing.bounds import Expected


@dataclass(frozen=True)
class Answer:
    """What an implementation made of a row: outputs or a refusal."""

    outputs: Sequence[Any] = ()
    refusal: str | None = None
    seconds: float | None = None
    """The time of one call, for a Performance row."""


class Subject(Protocol):
    """Kernels that are not ours."""

    def answer(self, trial: "Trial") -> Answer:
        """Raises Fault if there is none."""


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    memory: int = field(default_factory=available_memory)
    """The most bytes that a row may take."""
    subject: Subject | None = None
    """Whose kernels are judged, if not ours."""
    ulps: float = 0
    atol: float = 0
    files: Path | None = None
    """The folder of the tensor files, if not the table's."""
    revision: int = REVISION
    """That of the dump whose results are judged."""


@dataclass(frozen=True)
class Trial:
    record: Record
    row: Row
    settings: Settings
    binding: Binding | None
    """None for a row that another's kernel must refuse, as we would."""
    inputs: list[Array]
    misfit: OpError | None = None
    """Why the outputs that the row states are wrong, if nothing else is."""

    @property
    def must_be_refused(self) -> bool:
        """A row that only expects a dtype to be refused, where we take it, passes with the right answer too."""
        is_taken = self.binding is not None and self.misfit is None
        return bool(self.row.expected_error) and not (is_taken and refuses_newer_dtypes(self.record, self.row))

    @cached_property
    def expected(self) -> list[Expected]:
        assert self.binding
        try:
            outputs, stated = self.binding.expect(self.inputs, self.settings.subject is not None), self.row.outputs
        except (IndexError, ValueError):
            _check_data(self.binding, self.inputs)  # No data may have been valid, as for ids of 0 groups.
            raise
        if any(None in spec.sizes for spec in self.binding.outputs):
            _check_outputs(stated, [Spec(each.exact.shape, each.dtype) for each in outputs])
        for place, name in enumerate(stated.files):
            if name:
                spec = Spec(outputs[place].exact.shape, outputs[place].dtype)
                stored = read_tensor("OutTensorFile", _folder(self.record, self.settings), name, spec)
                outputs[place] = with_stored_answer(outputs[place], stored)
        return [replace(with_ulps(each, self.settings.ulps), atol=self.settings.atol) for each in outputs]

    def think_ahead(self) -> None:
        """Find what is expected while another process computes. An error comes again when the answer is judged."""
        if not self.row.expected_error:
            with suppress(Exception):
                _ = self.expected


def prepare(record: Record, settings: Settings, foreign: bool) -> Trial:
    """Raises OpError for a call that we refuse, unless it is for `foreign` kernels to refuse too."""
    row = parse_row(record)
    if not row.expected_error:
        # Even checking a call costs time and memory, if it has millions of outputs.
        require_memory(row.specs, (), settings.memory)
    binding = misfit = None
    try:
        binding = _bind(record, row, settings, foreign)
        _check_outputs(row.outputs, binding.outputs)
    except OpError as error:
        if not (foreign and row.expected_error):
            raise
        misfit = error if binding else None
    require_memory(row.specs, [*binding.outputs, *binding.scratch] if binding else (), settings.memory)
    # A dump's digest holds the data that such a row had when it was refused.
    draws = binding.draws if binding and not (foreign and refuses_newer_dtypes(record, row)) else _harmless_draws(row)
    inputs = draw_inputs(row, draws, settings.seed, _folder(record, settings))
    # An oracle takes its data to be valid, as our own kernels would have found out by then.
    undrawn = any(row.inputs[place].file or row.inputs[place].generator == "random" for place in draws)
    doubtful = undrawn or (draws and any(array.size == 0 for array in inputs))
    if binding and foreign and doubtful and not row.expected_error:
        _check_data(binding, inputs)
    return Trial(record, row, settings, binding, inputs, misfit)


def _check_data(binding: Binding, inputs: list[Array]) -> None:
    with np.errstate(all="ignore"):
        binding.check_data(inputs)


def _folder(record: Record, settings: Settings) -> Path:
    return settings.files or record.table.parent


def _bind(record: Record, row: Row, settings: Settings, foreign: bool) -> Binding:
    try:
        meant = as_meant(record, row, settings.revision)
        return find_binder(meant.operator)(meant)
    except UnknownOperator:
        stated = row.outputs
        if not (foreign and stated.files and all(stated.files)):
            raise
    # With every answer in a file, no oracle is needed.
    if not (stated.dtypes and stated.shapes):
        raise Malformed("OutTensorFile", "needs OutDType and OutShape, since the operator is unknown here")
    specs = list(map(Spec, stated.shapes, stated.dtypes))
    return Binding(specs, lambda _: [], lambda *_: [Expected(spec.dtype, np.empty(spec.sizes)) for spec in specs])


def _harmless_draws(row: Row) -> dict[int, Draw]:
    """Zeros for what may be indices, so that a row which must be refused has only the fault that it means to."""

    def zeros(spec: Spec) -> Draw:
        return lambda rng: np.zeros(spec.sizes, spec.dtype.numpy)

    return {place: zeros(spec) for place, spec in enumerate(row.specs) if spec.dtype.is_integer}


def _check_outputs(stated: StatedOutputs, outputs: Sequence[Spec]) -> None:
    """Refuse outputs that the results do not fit, as `out=` does."""
    if stated.count not in (None, len(outputs)):
        raise ShapeError("OutNum", f"is {stated.count}", str(len(outputs)))
    if len(stated.files) > len(outputs):
        raise ShapeError("OutTensorFile", f"lists {len(stated.files)} tensors", str(len(outputs)))
    for place, (dtype, output) in enumerate(zip(stated.dtypes, outputs, strict=False)):
        if dtype != output.dtype:
            raise DTypeError("OutDType", f"is {dtype} for output {place}", str(output.dtype))
    for place, (shape, output) in enumerate(zip(stated.shapes, outputs, strict=False)):
        if len(shape) != len(output.sizes) or any(b not in (a, None) for a, b in zip(shape, output.sizes, strict=True)):
            raise ShapeError("OutShape", f"is {shape} for output {place}", str(output.shape))
