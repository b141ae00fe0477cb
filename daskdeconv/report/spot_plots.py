"""Plots of a spots result. Each takes a dataset or a path, and returns a matplotlib figure."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from daskdeconv.engine.settings import unknown_key
from daskdeconv.errors import InputError
from daskdeconv.io.results import labels_of, values_of
from daskdeconv.report import style
from daskdeconv.report.maps import Map, dominant_map, misfit_map, type_colours, type_map
from daskdeconv.report.overview import MOST_SLIDES, Overview
from daskdeconv.report.style import label, new_axes, new_figure

MOST_TYPES = 100
MOST_BARS = 30


def plot_type_maps(result: Any, types: Sequence[str] | None = None, variable: str = "proportion") -> Figure:
    """A map of each of `types`; by default, of all from the most abundant."""
    overview = Overview.of(result)
    known = list(overview.types)
    types = [types] if isinstance(types, str) else types
    if unknown := [name for name in types or () if name not in known]:
        raise InputError(unknown_key(unknown[0], known, "cell type"))
    chosen = np.array([known.index(name) for name in types]) if types else overview.mapped_types[:MOST_TYPES]
    shares = overview.cell_means(variable, chosen)
    n_columns = math.ceil(math.sqrt(len(chosen)))
    n_rows = math.ceil(len(chosen) / n_columns)
    figure = new_figure(3.2 * n_columns, 2.9 * n_rows)
    for index, name in enumerate(overview.types[chosen]):
        axes = figure.add_subplot(n_rows, n_columns, index + 1)
        _draw(overview, axes, type_map(overview, name, shares[:, index]))
    return figure


def plot_dominant_type(result: Any) -> Figure:
    """A map of the type with the largest share."""
    overview, figure = Overview.of(result), new_figure(8, 5.5)
    _draw(overview, figure.add_subplot(), dominant_map(overview))
    return figure


def plot_lack_of_fit_map(result: Any) -> Figure:
    """A map of how poorly the reference explains each spot."""
    overview, figure = Overview.of(result), new_figure(6, 5)
    _draw(overview, figure.add_subplot(), misfit_map(overview))
    return figure


def plot_composition(result: Any, most: int = MOST_BARS) -> Figure:
    """The mean proportions of the `most` most abundant types, with a dot for each of several slides."""
    overview = Overview.of(result)
    order, totals = overview.order[:most], overview.totals
    figure, axes = new_axes(5.2, 0.9 + max(1.2, 0.22 * len(order)), x="Mean share of a spot's transcripts")
    places, shares = np.arange(len(order)), overview.mean_shares[order]
    axes.barh(places, shares, color=list(type_colours(overview)[order]), height=0.75)
    ends = shares
    by_slide = (totals.shares / np.maximum(totals.estimated, 1)[:, None])[totals.estimated > 0][:, order]
    if len(by_slide) > 1:
        by_slide = by_slide[:MOST_SLIDES]
        axes.scatter(
            by_slide, np.tile(places, (len(by_slide), 1)), 9, "white", edgecolors=style.INK, linewidths=0.6
        )
        ends = np.maximum(shares, by_slide.max(axis=0))
    for place, share, end in zip(places, shares, ends, strict=True):
        axes.annotate(
            f"{share:.1%}", (end, place), (5, 0), textcoords="offset points", va="center", fontsize=8
        )
    axes.set_yticks(places, [label(name) for name in overview.types[order]])
    axes.set(ylim=(len(order) - 0.4, -0.6), xlim=(0, 1.15 * ends.max() or 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=None if ends.max() < 0.06 else 0))
    axes.locator_params("x", nbins=5, steps=[1, 2, 5, 10])
    return figure


def plot_lack_of_fit(result: Any) -> Figure:
    """A histogram of the spots' lack of fit."""
    values = Overview.of(result).sample("lack_of_fit").astype(float)
    values = values[np.isfinite(values)]
    figure, axes = new_axes(height=2.8, x="Lack of fit", y="Share of spots")
    if len(values):
        values = np.minimum(values, np.quantile(values, 0.999))
        axes.hist(values.round(6), 50, weights=np.full(len(values), 1 / len(values)), color=style.ACCENT)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def plot_unexplained_genes(result: Any) -> Figure:
    """The genes that add most to the spots' lack of fit."""
    dataset = Overview.of(result).dataset
    parts = np.nan_to_num(values_of(dataset["gene_residual"]))
    worst = np.argsort(-parts, kind="stable")[: min(12, np.count_nonzero(parts > 0))]
    figure, axes = new_axes(height=2.8, x="The gene's part of the mean lack of fit")
    axes.barh(range(len(worst)), parts[worst], color=style.WARM, height=0.7)
    axes.set_yticks(range(len(worst)), [label(name) for name in labels_of(dataset, "gene")[worst]])
    axes.invert_yaxis()
    axes.locator_params("x", nbins=5)
    return figure


def plot_gene_fit(result: Any) -> Figure:
    """Each fitted gene's observed against its fitted share of all counts, with the worst named."""
    names, observed, fitted = Overview.of(result).on_fitted_genes("gene", "observed_share", "fitted_share")
    seen = (observed > 0) & (fitted > 0)
    names, observed, fitted = names[seen], observed[seen], fitted[seen]
    figure, axes = new_axes(x="Fitted share of counts", y="Observed share of counts")
    style.scatter_about_diagonal(axes, fitted, observed)
    if seen.any():
        axes.set(xscale="log", yscale="log")
    worst = np.argsort(-np.abs(np.sqrt(observed) - np.sqrt(fitted)) * np.abs(np.log(observed / fitted)))[:20]
    style.name_points(axes, fitted[worst], observed[worst], names[worst])
    return figure


def plot_type_similarity(result: Any) -> Figure:
    """How alike the types' profiles are, with alike types side by side."""
    from scipy.cluster import hierarchy

    overview = Overview.of(result)
    chosen = overview.order[:MOST_TYPES]
    others = list(labels_of(overview.dataset, "other_type"))
    similarity = values_of(overview.dataset["type_similarity"].transpose("cell_type", ...))
    columns = np.array([others.index(name) for name in overview.types[chosen]])
    similarity = np.nan_to_num(similarity[chosen][:, columns])
    distances = (1 - similarity[np.triu_indices(len(chosen), 1)]).clip(0)
    order = np.zeros(1, int)
    if len(chosen) > 1:
        order = hierarchy.leaves_list(hierarchy.linkage(distances, "average"))
    names = [label(name) for name in overview.types[chosen][order]]
    side = float(np.clip(2.6 + 0.14 * len(names), 4.2, 12))
    figure, axes = new_axes(side + 0.8, side)
    image = axes.imshow(similarity[np.ix_(order, order)], cmap="Blues", vmin=0, vmax=1, interpolation="none")
    size = 8 if len(names) <= 40 else 6
    axes.set_xticks(range(len(names)), names, rotation=60, ha="right", rotation_mode="anchor", fontsize=size)
    axes.set_yticks(range(len(names)), names, fontsize=size)
    axes.spines[:].set_visible(False)
    figure.colorbar(image, shrink=0.6, label="Similarity of profiles").outline.set_visible(False)
    return figure


def _draw(overview: Overview, axes: Axes, shown: Map) -> None:
    axes.imshow(shown.pixels)
    axes.set_axis_off()
    axes.set_title(label(shown.title), fontsize=10)
    for tile in overview.canvas.tiles:
        axes.text(tile.corner[0], tile.corner[1], label(tile.name), va="top", fontsize=7, color=style.MUTED)
    if shown.colours:
        scale = ScalarMappable(Normalize(shown.low, shown.high), shown.colours)
        axes.figure.colorbar(scale, ax=axes, shrink=0.6).ax.tick_params(labelsize=8)
    else:
        # Before matplotlib 3.10, a legend drops labels that start with an underscore.
        names = [f" {label(name)}" for name, _ in shown.legend]
        patches = [Patch(color=colour) for _, colour in shown.legend]
        axes.legend(patches, names, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=8)
