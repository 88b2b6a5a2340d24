"""The ten group-by queries of the H2O benchmark, on a pandas DataFrame.

id1 to id3 are categoricals, which serve as ids as they are. Integer keys, and several keys at once, go through
`factorize`. `opwright bench --jobs h2o` times these functions beside polars, DuckDB and numpy_groupies.

    python examples/h2o_queries.py [--rows 10000000]
"""

import argparse
from typing import Any

import numpy as np
import pandas as pd

import opwright as ow

Columns = dict[str, Any]
VALUES = "v1", "v2", "v3"


def table(rows: int, seed: int = 0) -> pd.DataFrame:
    """Made-up rows, with the benchmark's columns and numbers of groups."""
    rng, many = np.random.default_rng(seed), max(rows // 100, 1)
    columns: Columns = {}
    for name, count in {"id1": 100, "id2": 100, "id3": many}.items():
        columns[name] = pd.Categorical.from_codes(rng.integers(count, size=rows), [f"id{i:06}" for i in range(count)])
    for name, count in {"id4": 100, "id5": 100, "id6": many, "v1": 5, "v2": 15}.items():
        columns[name] = rng.integers(1, count + 1, rows, np.int32)
    return pd.DataFrame(columns | {"v3": rng.uniform(0, 100, rows).round(6)})


def by(x: pd.DataFrame, *names: str) -> tuple[Any, Columns]:
    """Each row's group, and each group's keys. Those of a categorical come as codes, and get their names back."""
    ids, uniques = ow.factorize(tuple(x[name] for name in names))
    keys = dict(zip(names, uniques, strict=True))
    for name in names:
        if x[name].dtype == "category":
            keys[name] = pd.Categorical.from_codes(keys[name], dtype=x[name].dtype)
    return ids, keys


def sum_v1_by_id1(x: pd.DataFrame) -> Columns:
    return {"id1": x.id1.cat.categories, "v1": ow.group_reduce(x.v1, x.id1)}


def sum_v1_by_id1_id2(x: pd.DataFrame) -> Columns:
    ids, keys = by(x, "id1", "id2")
    return keys | {"v1": ow.group_reduce(x.v1, ids)}


def sum_v1_mean_v3_by_id3(x: pd.DataFrame) -> Columns:
    v1, v3 = ow.group_reduce(x.v1, x.id3), ow.group_reduce(x.v3, x.id3, reduce="mean")
    return {"id3": x.id3.cat.categories, "v1": v1, "v3": v3}


def means_by_id4(x: pd.DataFrame) -> Columns:
    ids, keys = by(x, "id4")
    return keys | {name: ow.group_reduce(x[name], ids, size=len(keys["id4"]), reduce="mean") for name in VALUES}


def sums_by_id6(x: pd.DataFrame) -> Columns:
    ids, keys = by(x, "id6")
    return keys | {name: ow.group_reduce(x[name], ids, size=len(keys["id6"])) for name in VALUES}


def median_std_v3_by_id4_id5(x: pd.DataFrame) -> Columns:
    ids, keys = by(x, "id4", "id5")
    median, std = ow.group_reduce(x.v3, ids, reduce=("median", "std"), ddof=1)
    return keys | {"median": median, "std": std}


def max_v1_less_min_v2_by_id3(x: pd.DataFrame) -> Columns:
    high, low = ow.group_reduce(x.v1, x.id3, reduce="max"), ow.group_reduce(x.v2, x.id3, reduce="min")
    return {"id3": x.id3.cat.categories, "range": high - low}


def largest_two_v3_by_id6(x: pd.DataFrame) -> Columns:
    ids, keys = by(x, "id6")
    largest, _ = ow.group_top_k(x.v3, ids, k=2)
    return {"id6": keys["id6"].repeat(2), "v3": largest.ravel()}


@ow.fuse
def moments(a: Any, b: Any, ids: Any, size: int) -> list[Any]:
    """Fused, so that the products are never stored."""
    return [ow.group_reduce(each, ids, size=size, reduce="mean") for each in (a, b, a * a, b * b, a * b)]


def r2_of_v1_v2_by_id2_id4(x: pd.DataFrame) -> Columns:
    ids, keys = by(x, "id2", "id4")
    a, b, aa, bb, ab = moments(x.v1, x.v2, ids, len(keys["id4"]))
    return keys | {"r2": (ab - a * b) ** 2 / ((aa - a * a) * (bb - b * b))}


def sum_v3_count_by_all_ids(x: pd.DataFrame) -> Columns:
    ids, keys = by(x, "id1", "id2", "id3", "id4", "id5", "id6")
    v3, count = ow.group_reduce(x.v3, ids, reduce=("sum", "count"))
    return keys | {"v3": v3, "count": count}


QUERIES = (
    *(sum_v1_by_id1, sum_v1_by_id1_id2, sum_v1_mean_v3_by_id3, means_by_id4, sums_by_id6),
    *(median_std_v3_by_id4_id5, max_v1_less_min_v2_by_id3, largest_two_v3_by_id6),
    *(r2_of_v1_v2_by_id2_id4, sum_v3_count_by_all_ids),
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=10_000_000)
    frame = table(parser.parse_args().rows)
    for query in QUERIES:
        print(query.__name__, pd.DataFrame(query(frame)).head(3), sep="\n", end="\n\n")
