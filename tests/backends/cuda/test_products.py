"""Products by group, in batches of short groups, and where zeros absorb."""

import numpy as np
import pytest
from gpu_bits import Given

X, WEIGHTS = np.arange(14, dtype=np.float32).reshape(7, 2), np.arange(42, dtype=np.float32).reshape(7, 2, 3)
IDS = np.array([4, 0, 6, 2, 0, 1, 0])

SCENARIOS = [
    Given("group_matmul", "batched", (X, WEIGHTS, IDS)),
    Given("group_matmul", "absorbing", (X % 2, np.where(WEIGHTS % 6 == 1, np.inf, WEIGHTS), IDS), {"absorbing": True}),
]


@pytest.mark.parametrize("scenario", SCENARIOS, ids=str)
def test_products_by_group(device, scenario):
    device("scenario", scenario)
