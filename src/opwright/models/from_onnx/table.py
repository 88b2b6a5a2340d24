"""Every ONNX operator that can be imported."""

from collections.abc import Collection

from opwright.models.from_onnx import (
    elementwise,
    images,
    layout,
    normalizations,
    probabilities,
    reductions,
    resizing,
    signals,
)
from opwright.models.translation import joined

_TABLES = {
    "Elementwise": elementwise.TABLE,
    "Reductions and products": reductions.TABLE,
    "Normalisations": normalizations.TABLE,
    "Probabilities and losses": probabilities.TABLE,
    "Shapes, layout and indexing": layout.TABLE,
    "Images": {**images.TABLE, **resizing.TABLE},
    "Window functions": signals.TABLE,
}
TRANSLATIONS, MACROS = joined("onnx", __name__, *_TABLES.values())

STRUCTURAL = ("Constant", "If")
"""The importer's own work."""

BY_DEFINITION = (
    *("Attention", "CausalConvWithState", "GeGLU", "GroupedMatMul", "Pack", "RotaryEmbedding", "SwiGLU", "Unpack"),
    "ai.onnx.preview.FlexAttention",
)
"""These are replaced by the other operators in terms of which ONNX defines them."""

KINDS: dict[str, Collection[str]] = {"Structure": STRUCTURAL, **_TABLES, "By ONNX's own definition": BY_DEFINITION}
