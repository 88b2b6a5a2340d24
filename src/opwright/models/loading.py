"""Telling a model's format, and handing it to that format's reader."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from opwright.core.errors import OpError
from opwright.graph.graph import Graph
from opwright.models.errors import ModelError, require_extra

if TYPE_CHECKING:
    from opwright.models.assembly import Assembly

_LARGEST_MESSAGE = (1 << 31) - 1
# An ONNX model begins with a number, its IR version, and so does a SavedModel. A GraphDef begins with a message.
_NUMBER_FIRST = b"\x08"
_OTHER_FILES = {
    b"version https://git-lfs": ("a Git LFS pointer", "the model itself, which `git lfs pull` fetches"),
    b"<": ("a web page or XML", "the model itself, not a page about it"),
    b"\x1f\x8b": ("a gzip archive", "the unpacked model"),
    b"PK\x03\x04": ("a zip archive, as PyTorch and Keras save", "an unpacked ONNX model or frozen GraphDef"),
    b"\x89HDF": ("HDF5, as Keras saves", "an ONNX model or a frozen GraphDef"),
}
"""By their first bytes, what is often given for a model and would otherwise pass for a damaged one."""


def load(path: str | PathLike[str], *, mmap: bool = True) -> Graph:
    """The graph of an ONNX model, or of a frozen TensorFlow GraphDef (`.pb` or `.pbtxt`). See docs/models.md.

    With `mmap`, large external data is mapped and not read. Its files must then not be written in place.
    """
    assembly = read(path, mmap=mmap)
    with _naming(path):
        return assembly.finished()


def read(path: str | PathLike[str], *, mmap: bool = True) -> "Assembly":
    """The graph, with stand-ins for the nodes that are unsupported."""
    file = Path(path)
    with _naming(path):
        if file.name.startswith("saved_model.pb") or (file / "saved_model.pb").is_file():
            raise ModelError("this", "is a TensorFlow SavedModel", "a frozen GraphDef, whose variables are constants")
        if file.stat().st_size > _LARGEST_MESSAGE:
            raise ModelError("the file", "is larger than 2 GB", "a protocol buffer, which cannot be")
        with file.open("rb") as opened:
            if not (start := opened.peek(1)):
                raise ModelError("the file", "is empty", "an ONNX model or a TensorFlow GraphDef")
            for signature, (kind, expected) in _OTHER_FILES.items():
                if start.startswith(signature):
                    raise ModelError("the file", f"is {kind}", expected)
            if start.startswith(_NUMBER_FIRST) or file.suffix.lower() == ".onnx":
                require_extra("onnx", "onnx")
                from opwright.models.from_onnx.reader import read_model

                return read_model(opened if opened.seekable() else io.BytesIO(opened.read()), file, maps=mmap)
            require_extra("tensorflow", "tensorboard.compat.proto.graph_pb2")
            from opwright.models.from_tensorflow.reader import read_graph

            return read_graph(opened.read(), as_text=file.suffix.lower() == ".pbtxt")


@contextmanager
def _naming(path: str | PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OpError as error:
        error.where = f"{path}: {error.where}" if error.where else str(path)
        raise
