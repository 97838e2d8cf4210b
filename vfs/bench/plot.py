"""The violin plot of per-file times."""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from vfs.base.errors import RunfsError, UsageError, one_line
from vfs.base.extras import install_command
from vfs.bench.output import duration, write_atomically
from vfs.bench.report import Result, times_of

# Phase, legend, colour, and the side of a reader's line that it takes.
_PASSES = (("first", "first read", "#0072b2", -1), ("second", "second read", "#e69f00", 1))
_MAX_HEIGHT_INCHES = 200


def write_plot(results: Sequence[Result], path: Path) -> None:
    figure = violin_figure(results)
    format = path.suffix.lower().lstrip(".")
    if format not in ("png", "svg", "pdf"):
        raise UsageError(f"{path}: give the plot a name that ends in .png, .svg or .pdf")
    image = io.BytesIO()
    figure.savefig(image, format=format, dpi=120)
    write_atomically(path, image.getvalue())


def violin_figure(results: Sequence[Result]) -> Any:
    """Return a figure with a panel for each result, all on one axis of log10(seconds)."""
    try:
        from matplotlib.figure import Figure
        from matplotlib.patches import Patch
    except ImportError:
        raise RunfsError(
            f"the plot needs matplotlib; give --no-plot, or run: {install_command('plot')}"
        ) from None
    heights = [len(result["readers"]) for result in results]
    inches = min(1 + 0.55 * sum(heights) + 0.4 * len(results), _MAX_HEIGHT_INCHES)
    figure = Figure(figsize=(8, inches), layout="constrained")
    panels = figure.subplots(len(results), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    drawn = [x for panel, result in zip(panels, results, strict=True) for x in _draw(panel, result)]
    decades = range(math.floor(min(drawn, default=-3)), math.floor(max(drawn, default=0)) + 2)
    bottom = panels[-1]
    bottom.set_xticks(decades, [duration(10.0**decade) for decade in decades])
    bottom.set_xticks([d + math.log10(k) for d in decades[:-1] for k in range(2, 10)], minor=True)
    bottom.set_xlim(decades[0], decades[-1])
    bottom.set_xlabel("time to read one file (log scale; a tick marks the median)")
    legend = [Patch(color=colour, label=label) for _, label, colour, _ in _PASSES]
    figure.legend(handles=legend, loc="outside upper right", ncols=2, frameon=False)
    return figure


def _draw(panel: Any, result: Result) -> list[float]:
    """Draw one result's violins, and return the logarithms of all its times.

    Densities are estimated on the logarithms, as the axis shows them.
    """
    from matplotlib.mlab import GaussianKDE

    drawn = []
    for line, reader in enumerate(result["readers"].values()):
        for phase, _, colour, side in _PASSES:
            logs = [math.log10(seconds) for seconds in times_of(reader, phase)]
            drawn += logs
            if len(set(logs)) > 1:
                along = np.linspace(min(logs), max(logs), 200)
                density = GaussianKDE(logs).evaluate(along)
                edge = line + 0.45 * side * density / density.max()
                panel.fill_between(along, line, edge, color=colour, alpha=0.85, linewidth=0.8)
            if logs:
                panel.vlines(median(logs), line, line + 0.45 * side, color="black", linewidth=1)
    names = [one_line(name) for name in result["readers"]]
    panel.set_yticks(range(len(names)), names, parse_math=False)
    panel.set_ylim(len(names) - 0.4, -0.6)
    panel.set_title(one_line(result["label"]), loc="left", fontsize=11, parse_math=False)
    panel.grid(axis="x", color="0.88")
    panel.set_axisbelow(True)
    panel.spines[["top", "right"]].set_visible(False)
    return drawn
