"""The job of `examples/binary_search.py` beside the exact searches of faiss and usearch, rescored by NumPy."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from opwright.bench.jobs import Program, Step, example

NEEDS = ("faiss", "usearch")
_FILTERS = {"no filter": None, "half allowed": 0.5, "1% allowed": 0.01}
_TOLERANCE = 0.1

Nearest = Callable[[Any, Any], tuple[Any, Any]]
"""From packed queries and a mask or None to the candidates' distances and rows."""


def steps(small: bool, seed: int) -> Iterator[Step]:
    """Any seed but 0 draws other sizes."""
    ours, rng = example("binary_search.py"), np.random.default_rng(seed)
    dimensions, batch = (int(rng.choice([256, 384, 512, 768])), int(rng.integers(16, 200))) if seed else (1024, 64)
    documents, dimensions, batch = (20_000, 64, 8) if small else (1_000_000, dimensions, batch)
    table, all_queries = ours.embeddings(documents, dimensions, batch, seed)
    codes = np.packbits(table > 0, axis=1)
    searches = _with_faiss(codes, ours.CANDIDATES) | _with_usearch(codes, ours.CANDIDATES)
    for name, part in _FILTERS.items():
        allowed = None if part is None else rng.random(documents) < part
        for queries in (all_queries[:1], all_queries):
            floors = _floors(next(iter(searches.values())), queries, table, allowed)[:, : ours.RESULTS]
            answer = partial(_answer, queries, table, allowed, floors)
            peers = {
                peer: Program(partial(_rescored, nearest, queries, table, allowed, ours.RESULTS), answer)
                for peer, nearest in searches.items()
            }
            own = Program(partial(ours.search, queries, codes, table, allowed), answer)
            yield Step("search", f"{name}, batch of {len(queries)}", own, peers, _TOLERANCE)


def _floors(nearest: Nearest, queries: Any, table: Any, allowed: Any) -> Any:
    """The falling scores of the candidates that every library finds, since they do not tie with the last."""
    distances, rows = nearest(np.packbits(queries > 0, axis=1), allowed)
    scores = np.einsum("qkd,qd->qk", table[rows], queries, dtype=np.float64)
    return np.sort(np.where(distances < distances.max(1, keepdims=True), scores, -np.inf))[:, ::-1]


def _answer(queries: Any, table: Any, allowed: Any, floors: Any, result: Any) -> tuple[Any, ...]:
    """Libraries differ in which of the equally distant codes they take, so each one's rows are checked alone."""
    scores, rows, distances = result
    errors = scores - np.einsum("qkd,qd->qk", table[rows], queries, dtype=np.float64)
    shortfalls = np.maximum(floors - scores, 0)
    return np.sort(distances).astype(np.int32), errors, shortfalls, True if allowed is None else allowed[rows].all()


def _rescored(nearest: Nearest, queries: Any, table: Any, allowed: Any, results: int) -> tuple[Any, Any, Any]:
    """One query's converted rows stay in the cache, as a batch's would not."""
    distances, candidates = nearest(np.packbits(queries > 0, axis=1), allowed)
    pairs = zip(candidates, queries, strict=True)
    scores = np.array([table.take(rows, 0).astype(np.float32) @ query for rows, query in pairs])
    places = np.argsort(-scores)[:, :results]
    return np.take_along_axis(scores, places, 1), np.take_along_axis(candidates, places, 1), distances


def _on_a_copy(search: Callable[[Any, Any], tuple[Any, Any]], codes: Any) -> Nearest:
    """A search of the allowed codes alone."""

    def nearest(queries: Any, allowed: Any) -> tuple[Any, Any]:
        if allowed is None:
            return search(queries, codes)
        rows = np.flatnonzero(allowed)
        distances, places = search(queries, codes.take(rows, 0))
        return distances, rows[places]

    return nearest


def _with_faiss(codes: Any, k: int) -> dict[str, Nearest]:
    import faiss

    index = faiss.IndexBinaryFlat(8 * codes.shape[1])
    index.add(codes)

    def selecting(use_heap: bool, queries: Any, allowed: Any) -> Any:
        index.use_heap = use_heap
        if allowed is None:
            return index.search(queries, k)
        selector = faiss.IDSelectorBitmap(np.packbits(allowed, bitorder="little"))
        return index.search(queries, k, params=faiss.SearchParameters(sel=selector))

    searches: dict[str, Nearest] = {}
    for name, variant in (("heap", "hc"), ("counting", "mc")):
        searches[f"faiss index, {name}"] = partial(selecting, name == "heap")
        searches[f"faiss knn_hamming, {name}"] = _on_a_copy(partial(faiss.knn_hamming, k=k, variant=variant), codes)
    return searches


def _with_usearch(codes: Any, k: int) -> dict[str, Nearest]:
    """From Python it takes no filter."""
    from usearch.index import MetricKind, search

    def exact(queries: Any, codes: Any) -> tuple[Any, Any]:
        found = search(codes, queries, k, MetricKind.Hamming, exact=True)
        return found.distances.reshape(-1, k), found.keys.view(np.int64).reshape(-1, k)

    return {"usearch": _on_a_copy(exact, codes)}
