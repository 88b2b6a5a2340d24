"""The benchmark's ratios as a bar chart."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Bar(NamedTuple):
    name: str
    ratio: float
    parts: Sequence[float]
    """The ratios of the cases or steps behind it, which are drawn as dots."""


def draw(bars: Sequence[Bar], caption: str, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.2 + 0.3 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for row, bar in enumerate(bars):
        axes.barh(row, bar.ratio - 1, left=1, height=0.6, color="#9ecae1" if bar.ratio >= 1 else "#fc9272")
        axes.plot(bar.parts, [row] * len(bar.parts), "o", color="#08519c", markersize=4, alpha=0.7)
    axes.set_yticks(range(len(bars)), [f"{bar.name}  {bar.ratio:.1f}x" for bar in bars])
    axes.invert_yaxis()
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel(f"Speed over the fastest peer\n({caption})")
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "opwright"}):
        figure.savefig(path)
