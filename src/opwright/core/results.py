"""Results whose parts have names. An operator's function gives one if its return annotation is such a class."""

from typing import Any, NamedTuple


class TopKResult(NamedTuple):
    """The best values, or the least distances, and where they lie."""

    values: Any
    indices: Any
