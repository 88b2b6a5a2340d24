"""The loop families: descriptions of work that name no operator and no backend."""

from opwright.loops import checks  # noqa: F401 (it registers them)
from opwright.loops.elementwise import Map
from opwright.loops.groups import GroupReduce, Scatter
from opwright.loops.indexing import Gather, PutAlong, TakeAlong
from opwright.loops.layout import NOWHERE, Box, Copy, Line, Stack, Track, Unstack
from opwright.loops.loop import Loop
from opwright.loops.pooling import WindowReduce, Windows, WindowSpread
from opwright.loops.reductions import Reduce, Scan

__all__ = [
    "NOWHERE",
    "Box",
    "Copy",
    "Gather",
    "GroupReduce",
    "Line",
    "Loop",
    "Map",
    "PutAlong",
    "Reduce",
    "Scan",
    "Scatter",
    "Stack",
    "TakeAlong",
    "Track",
    "Unstack",
    "WindowReduce",
    "WindowSpread",
    "Windows",
]
