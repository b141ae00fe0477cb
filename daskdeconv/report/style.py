"""What all plots share: figures without pyplot's global state, colours, and labels that stay text."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, MUTED, FAINT = "#1f2933", "#66727f", "#d5dae0"
ACCENT, WARM = "#2b6cb0", "#c8502e"
# Ordered so that the commonest types get the colours that differ most, also to colour-blind readers.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#5b3a9b"),
    *("#8c564b", "#1b2a49", "#a6d854", "#a50f3f", "#17becf", "#fbb4ae", "#55630f", "#c5b0f5"),
    *("#f7309d", "#b3f0d4", "#c9a66b", "#00565c"),
)  # fmt: skip
_LONGEST_LABEL = 36


def label(text: Any) -> str:
    """A user's name for matplotlib, which would read text between dollar signs as mathematics."""
    shown = "".join(char if char.isprintable() else " " for char in str(text))
    if len(shown) > _LONGEST_LABEL:
        shown = f"{shown[: _LONGEST_LABEL - 11]}…{shown[-10:]}"
    return shown.replace("$", r"\$")


def new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def new_axes(width: float = 5.2, height: float = 3.9, x: str = "", y: str = "") -> tuple[Figure, Axes]:
    figure = new_figure(width, height)
    axes = figure.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(MUTED)
    axes.tick_params(color=MUTED, labelcolor=INK, labelsize=9)
    axes.set_xlabel(x, color=INK)
    axes.set_ylabel(y, color=INK)
    return figure, axes


def scatter_about_diagonal(axes: Axes, x: np.ndarray, y: np.ndarray) -> None:
    size = float(np.clip(6000 / max(1, len(x)), 4, 24))
    axes.scatter(x, y, s=size, color=ACCENT, alpha=0.4, linewidths=0, rasterized=True)
    if len(x):
        ends = [min(x.min(), y.min()), max(x.max(), y.max())]
        axes.plot(ends, ends, color=MUTED, linewidth=0.8)


def name_points(axes: Axes, x: np.ndarray, y: np.ndarray, names: np.ndarray, most: int = 8) -> None:
    """Mark and name the first points whose names do not run into each other."""
    axes.autoscale_view()
    to_fraction = axes.transData + axes.transAxes.inverted()
    taken: list[np.ndarray] = []
    for point, name in zip(np.column_stack([x, y]), names, strict=True):
        place = to_fraction.transform(point)
        if len(taken) < most and not any((np.abs(place - other) < (0.22, 0.05)).all() for other in taken):
            taken.append(place)
            side = -1 if place[0] > 0.75 else 1
            axes.scatter(point[0], point[1], s=14, color=WARM, linewidths=0)
            options: Any = {
                "ha": "left" if side > 0 else "right",
                "fontsize": 8,
                "color": INK,
                "in_layout": False,
            }
            options["bbox"] = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5}
            axes.annotate(label(name), tuple(point), (4 * side, 3), textcoords="offset points", **options)
