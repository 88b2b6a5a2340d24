"""Ascend CANN's operator definition files: read, check, write, convert and edit them. Input is never run."""

from importlib import import_module
from typing import TYPE_CHECKING

from opwright.cann.changes import Change, apply
from opwright.cann.checker import check
from opwright.cann.converter import convert
from opwright.cann.diagnostics import CannError, Diagnostic
from opwright.cann.editor import add_dtype
from opwright.cann.model import Attribute, Definition, Expression, Tensor, Variant
from opwright.cann.reading import Reading, read, read_text
from opwright.cann.selector import Argument, select
from opwright.cann.writing import write

if TYPE_CHECKING:
    from opwright.cann.exporter import export
    from opwright.cann.precompile import variants_to_compile

__all__ = [
    "Argument", "Attribute", "CannError", "Change", "Definition", "Diagnostic", "Expression", "Reading", "Tensor",
    "Variant", "add_dtype", "apply", "check", "convert", "export", "read", "read_text", "select", "variants_to_compile",
    "write",
]  # fmt: skip

# These two need our operators and so NumPy, which reading files does not.
_ON_FIRST_USE = {"export": "exporter", "variants_to_compile": "precompile"}


def __getattr__(name: str) -> object:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)
