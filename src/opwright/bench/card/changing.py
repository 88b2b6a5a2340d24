"""Graph mini-batches of changing size on the card, beside PyTorch as it is and made deterministic."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from opwright.bench.changing import Job, Timed, tensors, timed
from opwright.bench.interfaces import on_cuda


def _deterministically(job: Job, *arguments: Any) -> Any:
    return on_cuda.deterministically(partial(job, *arguments))


def timings(seed: int) -> Iterator[Timed]:
    for case in tensors.graph_cases(seed, on_cuda.DEVICE):
        idiom, first = next(iter(case.peers.items()))
        peers = case.peers | {f"{idiom}, deterministic": partial(_deterministically, first)}
        yield timed(case._replace(peers=peers), seed, on_cuda.wait)
