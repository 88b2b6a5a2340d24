"""Models: importing TensorFlow and ONNX graphs, and saving graphs as ONNX."""

from os import PathLike
from typing import TYPE_CHECKING

from opwright.core.registry import GRAPH_WRITERS

if TYPE_CHECKING:
    from opwright.graph.graph import Graph


def _write_onnx(graph: "Graph", path: str | PathLike[str]) -> None:
    from opwright.models.saving import save

    save(graph, path)


GRAPH_WRITERS["onnx"] = _write_onnx
