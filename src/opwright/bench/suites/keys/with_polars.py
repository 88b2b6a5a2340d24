"""polars' idioms: the distinct keys, joined back to the entries."""

from collections.abc import Sequence
from typing import Any

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_polars import as_frame, pl
from opwright.bench.workloads import Problem
from opwright.core.parameters import Array


def _numbered(columns: Sequence[Array], sort: bool) -> Idioms:
    frame = as_frame(nan_to_null=False, **{f"k{place}": x for place, x in enumerate(columns)})

    def by_join() -> Any:
        uniques = frame.unique().sort(frame.columns) if sort else frame.unique(maintain_order=True)
        numbered = uniques.with_columns(id=pl.int_range(pl.len()))
        return frame.join(numbered, on=frame.columns, how="left", maintain_order="left")["id"], *uniques

    yield "join", by_join


def factorize(problem: Problem) -> Idioms:
    if problem.inputs[0].ndim == 1 and problem.inputs[0].dtype.kind != "U":
        yield from _numbered(problem.inputs, False)


def factorize_columns(problem: Problem) -> Idioms:
    yield from _numbered(problem.inputs[0], problem.attributes.get("sort", False))


def unique(problem: Problem) -> Idioms:
    if problem.inputs[0].ndim == 1:
        frame = as_frame(key=problem.inputs[0])

        def by_join() -> Any:
            found = frame.group_by("key").len().sort("key").with_columns(id=pl.int_range(pl.len()))
            ids = frame.join(found.drop("len"), on="key", how="left", maintain_order="left")["id"]
            return found["key"], ids, found["len"].cast(pl.Int64)

        yield "join", by_join
