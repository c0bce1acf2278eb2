"""Each engine's total as a horizontal bar. The same times always give the same bytes."""

import math
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .times import EngineTimes

VOLLEY_COLOUR = "#1f6feb"
PEER_COLOUR = "#afb8c1"


def draw(results: list[EngineTimes], title: str, path: Path) -> None:
    ranked = sorted(results, key=lambda times: times.total_seconds or math.inf)
    figure = Figure(figsize=(7.5, 1.0 + 0.42 * len(ranked)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [times.engine for times in ranked],
        [times.total_seconds or 0.0 for times in ranked],
        color=[VOLLEY_COLOUR if "Volley" in times.engine else PEER_COLOUR for times in ranked],
        height=0.64,
    )
    axes.bar_label(bars, [label(times) for times in ranked], padding=5)
    axes.set_title(title, loc="left", fontweight="bold")
    axes.set_xlabel(f"Seconds for {len(ranked[0].queries)} queries; shorter is better", loc="left")
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.set_xlim(left=0)
    axes.set_xticks([])
    axes.tick_params(length=0, pad=8)
    axes.spines[:].set_visible(False)
    # Left alone, the SVG carries the date and random element ids.
    with matplotlib.rc_context({"svg.hashsalt": "volley"}):
        figure.savefig(path, format="svg", metadata={"Date": None})


def label(times: EngineTimes) -> str:
    if times.total_seconds is None:
        return f"failed {len(times.failures)} of {len(times.queries)} queries"
    return f"{times.total_seconds:.{1 if times.total_seconds >= 10 else 2}f} s"
