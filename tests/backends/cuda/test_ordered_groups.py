"""Groups in order: missing values, a Groups, and nothing to sort."""

import pytest
from group_scenarios import Grouped


def grouped(operator, dtype, shape, ids, **attributes):
    return Grouped(operator, dtype, (shape, shape[1:2]), {"size": 9, "axis": 1} | attributes, ids)


SCENARIOS = [
    grouped("group_quantile", "float32", (2, 40, 3), "hot NaN", q=(0.9, 0.5)),
    grouped("group_quantile", "float32", (2, 40), "Groups NaN", q=0.3, skip_nan=True),
    grouped("group_quantile", "float32", (2, 0), "random", q=0.3, fill=2),
    grouped("group_top_k", "bfloat16", (2, 40, 3), "hot NaN", k=3, skip_nan=True),
    grouped("group_top_k", "uint32", (1, 0), "random", k=3),
    grouped("group_rank", "float16", (2, 40, 3), "sorted Groups NaN", descending=True, skip_nan=True, method="dense"),
    grouped("group_rank", "bool", (2, 40), "hot", method="max"),
    grouped("group_cumsum", "float16", (2, 300, 3), "hot NaN", skip_nan=True, reverse=True),
    grouped("group_cumsum", "uint64", (2, 40), "Groups"),
]


@pytest.mark.parametrize("scenario", SCENARIOS, ids=str)
def test_strategy(device, scenario):
    device("scenario", scenario)
