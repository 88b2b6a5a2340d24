"""The keys that the CUDA backend sorts, at the values that tell them apart."""

import numpy as np
import pytest
from gpu_bits import Given

ODD = np.float32([[np.nan, 0.0, -0.0, -np.inf, 2, -np.nan, np.inf, 0.0, -1], [np.nan] * 9])

SCENARIOS = [
    Given("sort", "zeros", (ODD[:, 1:5],), {"descending": True}),
    Given("argsort", "ties", (ODD,), {"descending": True}),
    Given("quantile", "skipping", (ODD.T,), {"q": (0, 0.4, 0.7), "axis": 0, "skip_nan": True}),
    Given("median", "nans", (ODD,), {"axis": 1}),
    Given("searchsorted", "ties", (np.sort(ODD[0]), ODD), {"side": "right"}),
    Given("searchsorted", "mixed", (np.int8([-3, 0, 0, 2]), ODD.astype(np.float16))),
]


@pytest.mark.parametrize("scenario", SCENARIOS, ids=str)
def test_odd_values(device, scenario):
    device("scenario", scenario)
