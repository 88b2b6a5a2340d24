"""Every TensorFlow operator that can be imported."""

from collections.abc import Collection

from opwright.models.from_tensorflow import elementwise, images, indexing, layout, reductions, segments, shapes
from opwright.models.translation import joined

_TABLES = {
    "Elementwise": elementwise.TABLE,
    "Reductions and products": reductions.TABLE,
    "Segments": segments.TABLE,
    "Gather and scatter": indexing.TABLE,
    "Shapes": shapes.TABLE,
    "Layout": layout.TABLE,
    "Images": images.TABLE,
}
TRANSLATIONS, MACROS = joined("tensorflow", __name__, *_TABLES.values())

STRUCTURAL = ("Assert", "Const", "NoOp", "Placeholder", "PlaceholderV2", "PlaceholderWithDefault")
"""The reader's own work."""

KINDS: dict[str, Collection[str]] = {"Structure": STRUCTURAL, **_TABLES}
