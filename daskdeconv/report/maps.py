"""Maps of a slide as coloured images, which the page and the figures both show."""

from dataclasses import dataclass, field

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgba_array

from daskdeconv.report.overview import Overview
from daskdeconv.report.raster import Raster
from daskdeconv.report.style import FAINT, MUTED, PALETTE

_SMALLEST_TOP = 0.2


@dataclass
class Map:
    """`pixels` is RGBA. Colours run along `colours` from `low` to `high`, or are named in `legend`."""

    title: str
    pixels: np.ndarray
    colours: str = ""
    low: float = 0
    high: float = 1
    legend: list[tuple[str, str]] = field(default_factory=list)


def type_map(overview: Overview, title: str, shares: np.ndarray) -> Map:
    """The scale ends near the type's own largest share, but never so low that noise would fill it."""
    top = np.ceil(10 * _quantile(shares, 0.998) - 0.01) / 10
    return _graded(overview.canvas, title, shares, "YlGnBu", 0, float(np.clip(top, _SMALLEST_TOP, 1)))


def misfit_map(overview: Overview) -> Map:
    values = overview.cell_means("lack_of_fit")[:, 0]
    low, high = _quantile(values, 0.01), _quantile(values, 0.995)
    return _graded(overview.canvas, "Lack of fit", values, "YlOrRd", low, high if high > low else low + 1)


def dominant_map(overview: Overview) -> Map:
    shares, types = overview.mapped_shares, overview.mapped_types
    winners = np.where(np.isnan(shares[:, 0]), np.nan, shares.argmax(axis=1))
    colours = type_colours(overview)[types]
    raster = overview.canvas
    image = raster.image(winners)
    rgba = (255 * to_rgba_array(list(colours))).round().astype(np.uint8)[np.nan_to_num(image).astype(int)]
    present = np.unique(winners[~np.isnan(winners)]).astype(int)
    legend = [(overview.types[types[i]], colours[i]) for i in present if colours[i] != MUTED]
    legend += [("other types", MUTED)] * (len(legend) < len(present))
    legend += [("no estimate", FAINT)] * bool(np.isnan(winners).any())
    return Map("Dominant type", _on_tissue(raster, image, rgba), legend=legend)


def type_colours(overview: Overview) -> np.ndarray:
    """The types that dominate most spots have a colour each, and the others share grey."""
    colours = np.full(len(overview.types), MUTED, dtype=object)
    leading = np.lexsort((-overview.mean_shares, -overview.totals.dominant))[: len(PALETTE)]
    colours[leading] = PALETTE[: len(leading)]
    return colours


def _quantile(values: np.ndarray, level: float) -> float:
    known = values[np.isfinite(values)]
    return float(np.quantile(known, level)) if len(known) else 0.0


def _graded(raster: Raster, title: str, values: np.ndarray, colours: str, low: float, high: float) -> Map:
    image = raster.image((values - low) / (high - low))
    return Map(title, _on_tissue(raster, image, colormaps[colours](image, bytes=True)), colours, low, high)


def _on_tissue(raster: Raster, image: np.ndarray, rgba: np.ndarray) -> np.ndarray:
    rgba[np.isnan(image)] = (255 * to_rgba_array(FAINT)[0]).round()
    rgba[~raster.tissue] = (255, 255, 255, 0)
    return rgba
