"""The loop families: descriptions of work that name no operator and no backend."""

from opwright.loops.map import Map
from opwright.loops.move import Unstack
from opwright.loops.scatter import Scatter
from opwright.loops.window import WindowMean, Windows

Loop = Map | Scatter | Unstack | WindowMean

__all__ = ["Loop", "Map", "Scatter", "Unstack", "WindowMean", "Windows"]
