"""Refusing a row that would not fit in memory, before anything is allocated."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from opwright.core.spec import Spec
from opwright.tables.errors import TooLarge

# Mostly the judge's float64 copies, bounds and temporaries. A test holds these against the measured peak.
_BYTES_PER_INPUT_ELEMENT = 64
_BYTES_PER_OUTPUT_ELEMENT = 112
_BYTES_PER_TENSOR = 1024


def available_memory() -> int:
    available = int(psutil.virtual_memory().available)
    # A container's limit is not in what the system reports. The file holds "max" if there is none.
    with suppress(OSError, ValueError):
        available = min(available, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return available


def _real_numbers(spec: Spec) -> int:
    """An empty axis counts as 1, since an oracle may still build something along the others."""
    return math.prod(size or 1 for size in spec.sizes) * (2 if spec.dtype.kind == "complex" else 1)


def memory_needed(inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
    return sum(
        _BYTES_PER_TENSOR + cost * _real_numbers(spec)
        for specs, cost in ((inputs, _BYTES_PER_INPUT_ELEMENT), (outputs, _BYTES_PER_OUTPUT_ELEMENT))
        for spec in specs
    )


def require_memory(inputs: Sequence[Spec], outputs: Sequence[Spec], available: int) -> None:
    needed = memory_needed(inputs, outputs)
    if needed > available:
        amount = f"at least {needed / 2**30:.3g} GiB" if needed < 2**80 else "over 1e15 GiB"
        raise TooLarge("InShape", f"running and judging the row needs {amount}; {available / 2**30:.3g} GiB is free")
