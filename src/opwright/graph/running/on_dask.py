"""Graphs on Dask arrays, node by node and lazily."""

from collections.abc import Sequence
from typing import Any

import dask.array as da

from opwright.graph.running.engines import Engine, NodeByNode

_ENGINE = NodeByNode(da.from_array)


def engine_for(arrays: Sequence[Any]) -> Engine:
    return _ENGINE
