"""The queries of `examples/h2o_queries.py`, beside polars, DuckDB and numpy_groupies, each on its own table."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from opwright.bench.jobs import Program, Step, example

NEEDS = ("pandas", "pyarrow", "polars", "duckdb", "numpy_groupies")

_ALL = "id1 id2 id3 id4 id5 id6"
_KEYS = ("id1", "id1 id2", "id3", "id4", "id6", "id4 id5", "id3", "id6", "id2 id4", _ALL)
_LARGEST_TWO = 7


def steps(small: bool, seed: int) -> Iterator[Step]:
    ours = example("h2o_queries.py")
    frame = ours.table(200_000 if small else 10_000_000, seed)
    peers = {"polars": _with_polars(frame), "DuckDB": _with_duckdb(frame), "numpy_groupies": _with_groupies(frame)}
    for place, query in enumerate(ours.QUERIES):
        answer = partial(_in_order, frame, [*_KEYS[place].split(), *["v3"] * (place == _LARGEST_TWO)])
        programs = {name: Program(queries[place], answer) for name, queries in peers.items() if place in queries}
        name = f"q{place + 1} {query.__name__.replace('_', ' ')}"
        yield Step("h2o", name, Program(partial(query, frame), answer), programs)


def _in_order(source: Any, keys: list[str], result: Any) -> list[Any]:
    """A hash of each row's keys, and the other columns, sorted by that hash."""
    import pandas as pd

    if hasattr(result, "fetchall"):
        result = result.table("answer").df()
    rows = result.to_pandas() if hasattr(result, "to_pandas") else pd.DataFrame(result)
    hashes = pd.util.hash_pandas_object(
        pd.DataFrame({key: _numbered(rows[key], source[key]) for key in keys}), index=False
    ).to_numpy()
    order = hashes.argsort()
    return [hashes[order], *(rows[name].to_numpy(float)[order] for name in rows if name not in keys)]


def _numbered(column: Any, source: Any) -> Any:
    """Names as the source's codes, and all as floats, since a hash depends on the dtype."""
    if column.dtype.kind not in "iuf":
        column = column.astype("category").cat.set_categories(source.cat.categories).cat.codes
    return column.astype(float)


def _with_polars(frame: Any) -> dict[int, Callable[[], Any]]:
    import polars as pl

    enums = {name: pl.Enum(frame[name].cat.categories.tolist()) for name in ("id1", "id2", "id3")}
    x = pl.from_pandas(frame).cast(enums).rechunk().lazy()
    aggregates = [
        [pl.sum("v1")],
        [pl.sum("v1")],
        [pl.sum("v1"), pl.mean("v3")],
        [pl.mean("v1", "v2", "v3")],
        [pl.sum("v1", "v2", "v3")],
        [pl.median("v3").alias("median"), pl.std("v3").alias("std")],
        [pl.max("v1") - pl.min("v2")],
        [pl.col("v3").top_k(2)],
        [pl.corr("v1", "v2") ** 2],
        [pl.sum("v3"), pl.len()],
    ]
    queries = [x.group_by(keys.split()).agg(each) for keys, each in zip(_KEYS, aggregates, strict=True)]
    queries[_LARGEST_TWO] = queries[_LARGEST_TWO].explode("v3")
    return {place: query.collect for place, query in enumerate(queries)}


def _with_duckdb(frame: Any) -> dict[int, Callable[[], Any]]:
    import duckdb

    connection = duckdb.connect()
    connection.from_df(frame).create("x")
    aggregates = [
        "sum(v1)",
        "sum(v1)",
        "sum(v1), avg(v3)",
        "avg(v1), avg(v2), avg(v3)",
        "sum(v1), sum(v2), sum(v3)",
        "median(v3), stddev(v3)",
        "max(v1) - min(v2)",
        "unnest(max(v3, 2)) AS v3",
        "pow(corr(v1, v2), 2)",
        "sum(v3), count(*)",
    ]
    statement = "CREATE OR REPLACE TEMP TABLE answer AS SELECT {0}, {1} FROM x GROUP BY {0}"
    pairs = enumerate(zip(_KEYS, aggregates, strict=True))
    return {
        at: partial(connection.execute, statement.format(keys.replace(" ", ", "), each)) for at, (keys, each) in pairs
    }


def _with_groupies(frame: Any) -> dict[int, Callable[[], Any]]:
    """pandas numbers the keys. It has no median and no top k, and the last query's keys fit no integer."""
    import pandas as pd
    from numpy_groupies import aggregate

    def numbered(name: str) -> tuple[Any, Any]:
        column = frame[name]
        return (column.array.codes, column.cat.categories) if name in ("id1", "id2", "id3") else pd.factorize(column)

    def query(names: str, columns: Callable[[Callable[..., Any]], list[Any]]) -> dict[Any, Any]:
        codes, uniques = zip(*map(numbered, names.split()), strict=True)
        ids, keys = codes[0], uniques
        if len(codes) == 2:
            ids, pairs = pd.factorize(codes[0].astype(np.int64) * len(uniques[1]) + codes[1])
            keys = tuple(each[at] for each, at in zip(uniques, divmod(pairs, len(uniques[1])), strict=True))
        found = columns(lambda values, func: aggregate(ids, values, func, size=len(keys[0])))
        return dict(zip(names.split(), keys, strict=True)) | dict(enumerate(found))

    v1, v2, v3 = (frame[name].to_numpy() for name in ("v1", "v2", "v3"))

    def r2(by: Callable[..., Any]) -> list[Any]:
        covariance = by(v1 * v2, "mean") - by(v1, "mean") * by(v2, "mean")
        return [covariance**2 / (by(v1, "var") * by(v2, "var"))]

    columns: dict[int, Callable[[Callable[..., Any]], list[Any]]] = {
        0: lambda by: [by(v1, "sum")],
        1: lambda by: [by(v1, "sum")],
        2: lambda by: [by(v1, "sum"), by(v3, "mean")],
        3: lambda by: [by(each, "mean") for each in (v1, v2, v3)],
        4: lambda by: [by(each, "sum") for each in (v1, v2, v3)],
        6: lambda by: [by(v1, "max") - by(v2, "min")],
        8: r2,
    }
    return {place: partial(query, _KEYS[place], each) for place, each in columns.items()}
