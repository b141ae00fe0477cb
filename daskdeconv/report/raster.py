"""Spots drawn as pixels, so that a map costs the same whatever their number."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse, spatial

_SIDE = 560
_LARGEST_SIDE = 1080


@dataclass
class Tile:
    """A slide's place on the canvas: `corner` in pixels is the position `low`."""

    name: str
    low: np.ndarray
    scale: float
    corner: np.ndarray
    size: np.ndarray


class Raster:
    """One canvas with a tile for each slide. As in an image of the tissue, y runs downwards.

    Spots that share a pixel are averaged, and each is spread halfway to its neighbours.
    """

    def __init__(self, bounds: dict[str, np.ndarray]) -> None:
        """`bounds` holds each slide's lowest and highest x and y."""
        n_columns = math.ceil(math.sqrt(len(bounds)))
        side = min(_SIDE, _LARGEST_SIDE // n_columns)
        spans = np.array([high - low for low, high in bounds.values()])
        margin = side // 20
        scales = (side - 2 * margin - 1) / np.where(spans.max(axis=1) > 0, spans.max(axis=1), 1)
        size = np.maximum((spans * scales[:, None]).max(axis=0).astype(int) + 2 * margin + 1, side // 4)
        self.tiles = []
        for index, (name, (low, _)) in enumerate(bounds.items()):
            inset = (size - spans[index] * scales[index]) / 2
            corner = size * (index % n_columns, index // n_columns)
            self.tiles.append(Tile(name, low - inset / scales[index], scales[index], corner, size))
        self.shape = (size[1] * math.ceil(len(bounds) / n_columns), size[0] * n_columns)
        self._margin = margin

    def pixels(self, tiles: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Each spot's place in the flattened canvas, or -1. `tiles` is -1 for slides that are not drawn."""
        low, scale, corner = (
            np.array([getattr(tile, key) for tile in self.tiles])[tiles] for key in ("low", "scale", "corner")
        )
        placed = (tiles >= 0) & np.isfinite(positions).all(axis=1)
        x, y = (np.where(placed[:, None], (positions - low) * scale[:, None], 0).astype(int) + corner).T
        return np.where(placed, y * self.shape[1] + x, -1)

    def occupy(self, pixels: Iterable[np.ndarray]) -> None:
        """Note where the spots are, which settles the spot that each pixel shows."""
        occupied = np.zeros(self.shape, bool)
        for block in pixels:
            occupied.flat[block[block >= 0]] = True
        self.n_cells = int(occupied.sum())
        self._cell = np.where(occupied, np.cumsum(occupied).reshape(self.shape) - 1, -1)
        self._shown = np.full(self.shape, -1)
        for tile in self.tiles:
            (left, top), (right, bottom) = tile.corner, tile.corner + tile.size
            window = np.s_[top:bottom, left:right]
            distance, nearest = ndimage.distance_transform_edt(~occupied[window], return_indices=True)
            reach = min(self._margin, _reach(np.argwhere(occupied[window])))
            self._shown[window] = np.where(distance <= reach, self._cell[window][tuple(nearest)], -1)

    def add(self, sums: np.ndarray, pixels: np.ndarray, values: np.ndarray) -> None:
        """Add each spot's row of `values` to its cell's row of `sums`."""
        (spots,) = np.nonzero(pixels >= 0)
        cells, rows = np.unique(self._cell.flat[pixels[spots]], return_inverse=True)
        sums[cells] += (
            sparse.csr_array((np.ones(len(spots), "f4"), (rows, spots)), (len(cells), len(pixels))) @ values
        )

    def image(self, values: np.ndarray) -> np.ndarray:
        """One value a cell, spread over the canvas. It is NaN off the tissue."""
        return np.append(values, np.nan)[self._shown]

    @property
    def tissue(self) -> np.ndarray:
        return self._shown >= 0


def _reach(points: np.ndarray) -> float:
    """Far enough to close the gaps of a square lattice, but not those in the tissue."""
    if len(points) < 2:
        return np.inf
    distances, _ = spatial.KDTree(points).query(points[:: max(1, len(points) // 2000)], k=min(3, len(points)))
    return 0.72 * float(np.quantile(distances[:, -1], 0.75)) + 1
