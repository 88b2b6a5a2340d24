"""polars as a peer. It takes its number of threads from `POLARS_MAX_THREADS` when it is imported."""

import os
from importlib import import_module
from typing import Any

import numpy as np

from opwright.backends.cpu.runtime.threads import get_num_threads
from opwright.core.parameters import Array

os.environ.setdefault("POLARS_MAX_THREADS", str(get_num_threads()))
pl = import_module("polars")

VERSION = pl.__version__
to_numpy = np.asarray


def as_series(x: Array, name: str = "", *, nan_to_null: bool = False) -> Any:
    """polars skips nulls, but not NaNs."""
    if x.dtype.kind == "V":
        # It would hold bfloat16 as objects, and panic on them later with something that is no Exception.
        raise TypeError(f"polars has no {x.dtype}")
    return pl.Series(name, np.ascontiguousarray(x), nan_to_null=nan_to_null)


def as_frame(*, nan_to_null: bool = False, **columns: Array) -> Any:
    return pl.DataFrame([as_series(x, name, nan_to_null=nan_to_null) for name, x in columns.items()])
