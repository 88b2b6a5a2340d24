"""Search embeddings by their signs, under a filter, and then rescore the few candidates with int8.

The codes take 1/32 of the floats' memory. The int8 table is read only for the candidates, so it could stay on disk.

    python examples/binary_search.py [--documents 1000000] [--dimensions 1024] [--queries 100] [--allowed 0.5]
"""

import argparse
import time
from typing import Any

import numpy as np

import opwright as ow

RESULTS, CANDIDATES = 10, 100


def embeddings(documents: int, dimensions: int, queries: int, seed: int = 0) -> tuple[Any, Any]:
    """Made-up int8 documents around topics of about 100 each, and float queries near some of them."""
    rng = np.random.default_rng(seed)
    topics = rng.integers(-64, 64, (documents // 100 + 1, dimensions), np.int8)
    table = topics[rng.integers(len(topics), size=documents)]
    for part in np.array_split(table, documents // 10_000 + 1):
        part += np.frombuffer(rng.bytes(part.size), np.int8).reshape(part.shape) >> 1
    near = topics[rng.integers(len(topics), size=queries)] / np.float32(64)
    return table, near + rng.standard_normal(near.shape, np.float32) / 2


def search(queries: Any, codes: Any, table: Any, allowed: Any = None) -> tuple[Any, Any, Any]:
    """Each query's best scores and their rows, which are -1 if too few are allowed; and its candidates' distances."""
    distances, candidates = ow.hamming_topk(ow.compare_and_bitpack(queries, 0), codes, allowed, k=CANDIDATES)
    owners = np.arange(len(queries)).repeat(CANDIDATES)
    scores = ow.gather_dot(queries, owners, table, candidates.ravel().clip(0)).reshape(candidates.shape)
    scores[candidates < 0] = -np.inf
    best, places = ow.top_k(scores, k=RESULTS)
    return best, ow.take_along_axis(candidates, places), distances


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in {"documents": 1_000_000, "dimensions": 1024, "queries": 100, "allowed": 0.5}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    sizes = parser.parse_args()
    table, queries = embeddings(sizes.documents, sizes.dimensions, sizes.queries)
    codes, allowed = ow.compare_and_bitpack(table, 0), np.random.default_rng(1).random(len(table)) < sizes.allowed
    search(queries, codes, table, allowed)  # A first call may compile.
    start = time.perf_counter()
    _, found, _ = search(queries, codes, table, allowed)
    seconds = time.perf_counter() - start

    scores = np.hstack([queries @ part.T for part in np.array_split(table, len(table) // 10_000 + 1)])
    exact = ow.top_k(np.where(allowed, scores, -np.inf), k=RESULTS).indices
    recall = (found[:, :, None] == exact[:, None, :]).any(axis=2).mean()
    print(f"{seconds * 1e3:.1f} ms   recall@{RESULTS} beside scoring every document {recall:.3f}")


if __name__ == "__main__":
    main()
