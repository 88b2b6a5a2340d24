"""Ties, NaNs and infinities that lie in different chunks."""

import numpy as np
import pytest
from arrays.dask.test_chunkings import check, tight_bounds  # noqa: F401

import opwright as ow


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        *((name, {}) for name in ("argmax", "argmin", "max", "softmax", "log_softmax", "cumsum", "cummax", "cumprod")),
        *((name, {"skip_nan": True}) for name in ("argmin", "max", "mean", "prod", "var", "logsumexp")),
    ],
)
def test_special_values(name, attributes):
    rng = np.random.default_rng(0)
    for _ in range(15):
        odds = [0.3, 0.3, 0.34, 0.03, 0.03]
        x = rng.choice([0, 1, -np.inf, np.inf, np.nan], rng.integers(1, 7, 2), p=odds).astype(np.float32)
        axes = [0, 1] if "softmax" in name else [0, 1, None]
        check(rng, getattr(ow, name), [x], {"axis": axes[rng.integers(len(axes))], **attributes})
