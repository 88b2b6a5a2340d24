"""Running one record and deciding whether it passed."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from opwright.core.errors import DTypeError, OpError, ShapeError
from opwright.core.spec import Spec
from opwright.tables.errors import RowError, TooLarge
from opwright.tables.inputs import draw_inputs
from opwright.tables.mapping import find_binder
from opwright.tables.memory import require_memory
from opwright.tables.reader import Record
from opwright.tables.row import Row, StatedOutputs, parse_row
from opwright.testing.judge import Mismatch

Verdict = tuple[str, str, Mismatch | None]


@dataclass(frozen=True)
class Outcome:
    record: Record
    status: str
    """One of "passed", "failed" and the statuses of RowError."""
    message: str
    mismatch: Mismatch | None
    seconds: float

    @property
    def passed(self) -> bool:
        return self.status == "passed"


def run_record(record: Record, seed: int, memory: int) -> Outcome:
    """Run a row in at most `memory` bytes. Whatever goes wrong is in the outcome."""
    start = time.perf_counter()
    verdict: Verdict
    try:
        verdict = _run(parse_row(record), seed, memory)
    except RowError as error:
        verdict = error.status, str(error), None
    except MemoryError:
        verdict = TooLarge.status, "ran out of memory", None
    except Exception as error:  # A faulty kernel or oracle costs its row, not the run.
        verdict = "failed", f"raised {type(error).__name__}: {error}", None
    return Outcome(record, *verdict, time.perf_counter() - start)


def _run(row: Row, seed: int, memory: int) -> Verdict:
    bind = find_binder(row.operator)
    specs = [tensor.spec for tensor in row.inputs]
    if not row.expected_error:
        # Even checking a call costs time and memory, if it has millions of outputs.
        require_memory(specs, (), memory)
    try:
        binding = bind(row)
        _check_outputs(row.outputs, binding.call.outputs)
        require_memory(specs, binding.call.outputs, memory)
        inputs = draw_inputs(row, binding, seed)
        # On copies, so that a kernel that writes to its inputs cannot change what it is judged against.
        result = binding.run([array.copy() for array in inputs])
    except OpError as error:
        return "passed" if row.expected_error else "failed", f"refused: {error}", None
    if row.expected_error:
        return "failed", f"the call was accepted; expected {row.expected_error}", None
    mismatch = binding.judge(inputs, result)
    return ("failed", str(mismatch), mismatch) if mismatch else ("passed", "", None)


def _check_outputs(stated: StatedOutputs, outputs: Sequence[Spec]) -> None:
    """Refuse outputs that the results do not fit, as `out=` does."""
    if stated.count not in (None, len(outputs)):
        raise ShapeError("OutNum", f"is {stated.count}", str(len(outputs)))
    for place, (dtype, output) in enumerate(zip(stated.dtypes, outputs, strict=False)):
        if dtype != output.dtype:
            raise DTypeError("OutDType", f"is {dtype} for output {place}", str(output.dtype))
    for place, (shape, output) in enumerate(zip(stated.shapes, outputs, strict=False)):
        if shape != output.shape:
            raise ShapeError("OutShape", f"is {shape} for output {place}", str(output.shape))
