"""The bytes of a model's large tensors, which are mapped, or else read once, straight into their arrays."""

import io
import mmap
import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto

from opwright.backends.cpu.machine import CACHE_LINE
from opwright.core.parameters import Array

_FEWEST_APART = 1 << 14
_FEWEST_MAPPED = 1 << 20
# A map keeps its file open, and a model may have a file for each tensor.
_MOST_MAPS = 64
_NUMBER, _SIZED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
"""The wire types of protocol buffers."""
_WAY_TO_DATA = ModelProto.GRAPH_FIELD_NUMBER, GraphProto.INITIALIZER_FIELD_NUMBER, TensorProto.RAW_DATA_FIELD_NUMBER


class Storage:
    def __init__(self, path: Path, *, maps: bool) -> None:
        self.path, self._most_maps = path, _MOST_MAPS * maps
        """The model's file, which external data must lie beside."""
        self._maps: dict[Path, mmap.mmap] = {}
        self._apart: dict[bytes, Array] = {}

    def model_in(self, file: BinaryIO) -> Any:
        """Without its large initializers' data, which protobuf would copy twice."""
        end = file.seek(0, io.SEEK_END)
        try:
            return ModelProto.FromString(self._without_data(file, 0, end, _WAY_TO_DATA))
        except ValueError:  # Protobuf shall say whether it is damaged.
            file.seek(0)
            return ModelProto.FromString(file.read())

    def inside(self, tensor: Any) -> Array | None:
        """The bytes that `model_in` took out of it."""
        return self._apart.get(tensor.raw_data) if self._apart else None

    def outside(self, path: Path, offset: int, length: int, alignment: int) -> Array:
        if length >= _FEWEST_MAPPED and not offset % alignment:
            if path not in self._maps and len(self._maps) < self._most_maps:
                with suppress(OSError), path.open("rb") as file:  # Some file systems cannot map.
                    self._maps[path] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            if path in self._maps:
                return np.frombuffer(self._maps[path], np.uint8, length, offset)
        with path.open("rb") as file:
            return _read(file, offset, length)

    def _without_data(self, file: BinaryIO, start: int, end: int, way: tuple[int, ...]) -> bytes:
        """A message, with a random key in place of the bytes to which these field numbers lead."""
        if not way:
            self._apart[key := secrets.token_bytes(16)] = _read(file, start, end - start)
            return key
        parts = []
        for field in [*_large_fields(file, start, end, way[0])]:
            file.seek(start)
            parts.append(file.read(field.length_at - start))
            slim = self._without_data(file, field.start, field.end, way[1:])
            parts += _as_varint(len(slim)), slim
            start = field.end
        file.seek(start)
        return b"".join([*parts, file.read(end - start)])


class _Field(NamedTuple):
    length_at: int
    start: int
    end: int


def _large_fields(file: BinaryIO, start: int, end: int, number: int) -> Iterator[_Field]:
    while start < end:
        file.seek(start)
        found, kind = divmod(_varint(file), 8)
        length_at = file.tell()
        if kind not in (_NUMBER, _SIZED, *_FIXED_BYTES):
            raise ValueError(kind)
        length = _FIXED_BYTES.get(kind) or _varint(file) * (kind == _SIZED)
        if (start := file.tell() + length) > end:
            raise ValueError(length)
        if found == number and length >= _FEWEST_APART:
            yield _Field(length_at, start - length, start)


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 64, 7):
        (byte,) = file.read(1)
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise ValueError(value)


def _as_varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _as_varint(value >> 7)


def _read(file: Any, offset: int, length: int) -> Array:
    block = np.empty(length + CACHE_LINE, np.uint8)
    array = block[-block.ctypes.data % CACHE_LINE :][:length]
    file.seek(offset)
    if file.readinto(array) != length:
        raise ValueError("its file has been cut short")
    return array
