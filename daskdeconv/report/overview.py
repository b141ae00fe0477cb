"""What the plots of a spots result show, gathered block by block in bounded memory."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from daskdeconv.errors import InputError
from daskdeconv.io.results import blocks, flag_meanings, labels_of, load_single_result, values_of
from daskdeconv.report.raster import Raster

SLIDE = "slide"
MOST_SLIDES = 36
_SAMPLE = 50_000
_MAP_VALUES = 2**26


class Totals(NamedTuple):
    """`shares` is summed over each slide's spots with an estimate, of which there are `estimated`."""

    shares: np.ndarray
    estimated: np.ndarray
    dominant: np.ndarray


class Overview:
    def __init__(self, result: Any) -> None:
        self.dataset = load_single_result(result)
        if not {"spot", "cell_type"} <= set(self.dataset.dims):
            raise InputError("this needs the result of a spots job, with its spot and cell_type dimensions")
        if "proportion" not in self.dataset or not self.dataset["proportion"].size:
            raise InputError("the selection from the result holds no proportions")
        self.types = labels_of(self.dataset, "cell_type")
        self.n_spots = self.dataset.sizes["spot"]
        self._slide = (
            [SLIDE] if SLIDE in self.dataset.variables and "spot" in self.dataset[SLIDE].dims else []
        )

    @classmethod
    def of(cls, result: Any) -> "Overview":
        return result if isinstance(result, cls) else cls(result)

    @cached_property
    def slides(self) -> pd.Index:
        """In order of appearance; one without a name if the result does not tell slides apart."""
        if not self._slide:
            return pd.Index([""])
        found = (pd.unique(block[SLIDE]) for _, block in blocks(self.dataset, self._slide, "spot"))
        return pd.Index(pd.unique(np.concatenate(list(found))))

    @cached_property
    def slide_names(self) -> list[str]:
        meanings = flag_meanings(self.dataset[SLIDE]) if self._slide else []
        return [meanings[slide] if meanings else str(slide) for slide in self.slides]

    @cached_property
    def totals(self) -> Totals:
        n_slides, n_types = len(self.slides), len(self.types)
        totals = Totals(np.zeros((n_slides, n_types)), np.zeros(n_slides, int), np.zeros(n_types, int))
        for slides, block in self._blocks("proportion"):
            known = ~np.isnan(block["proportion"]).any(axis=1)
            shares, slides = block["proportion"][known], slides[known]
            for slide in np.unique(slides):
                totals.shares[slide] += shares[slides == slide].sum(axis=0, dtype=float)
            totals.estimated[:] += np.bincount(slides, minlength=n_slides)
            totals.dominant[:] += np.bincount(shares.argmax(axis=1), minlength=n_types)
        return totals

    @cached_property
    def mean_shares(self) -> np.ndarray:
        return self.totals.shares.sum(axis=0) / max(1, self.totals.estimated.sum())

    @cached_property
    def order(self) -> np.ndarray:
        """The types, from the most abundant."""
        return np.argsort(-self.mean_shares, kind="stable")

    def sample(self, name: str) -> np.ndarray:
        """A variable's values at a seeded sample of spots; at all of them on a small slide."""
        random, share = np.random.default_rng(0), _SAMPLE / max(1, self.n_spots)
        parts = (block[name] for _, block in blocks(self.dataset, [name], "spot"))
        return np.concatenate([part[random.random(len(part)) < share] for part in parts])

    @cached_property
    def raster(self) -> Raster | None:
        """None if no spot has coordinates."""
        if not {"x", "y"} <= set(self.dataset.variables):
            return None
        low, high = (np.full((len(self.slides), 2), end) for end in (np.inf, -np.inf))
        for slides, block in self._blocks("x", "y"):
            positions = np.column_stack([block["x"], block["y"]])
            known = np.isfinite(positions).all(axis=1)
            np.minimum.at(low, slides[known], positions[known])
            np.maximum.at(high, slides[known], positions[known])
        drawn = np.flatnonzero(np.isfinite(low[:, 0]))[:MOST_SLIDES]
        if not len(drawn):
            return None
        self._tile_of = np.full(len(self.slides), -1)
        self._tile_of[drawn] = np.arange(len(drawn))
        raster = Raster({self.slide_names[slide]: np.array([low[slide], high[slide]]) for slide in drawn})
        raster.occupy(pixels for pixels, _ in self._placed(raster))
        return raster

    @property
    def canvas(self) -> Raster:
        if self.raster is None:
            raise InputError("the result has no coordinates, so it cannot be mapped")
        return self.raster

    def cell_means(self, name: str, types: np.ndarray | None = None) -> np.ndarray:
        """A variable's mean in each occupied pixel, with a column for each of `types` if it has them."""
        raster = self.canvas
        sums = np.zeros((raster.n_cells, (1 if types is None else len(types)) + 1), np.float32)
        for pixels, block in self._placed(raster, name):
            values = block[name][:, None] if types is None else block[name][:, types]
            known = np.isfinite(values).all(axis=1)
            raster.add(sums, np.where(known, pixels, -1), np.column_stack([values, known]))
        sums[sums[:, -1] == 0] = np.nan
        sums /= sums[:, -1:].copy()
        return sums[:, :-1]

    @cached_property
    def mapped_types(self) -> np.ndarray:
        """The most abundant types, as many as fit in a few hundred megabytes of pixels."""
        return self.order[: _MAP_VALUES // self.canvas.n_cells]

    @cached_property
    def mapped_shares(self) -> np.ndarray:
        return self.cell_means("proportion", self.mapped_types)

    def on_fitted_genes(self, *names: str) -> list[np.ndarray]:
        used = values_of(self.dataset["gene_used"]).astype(bool)
        return [values_of(self.dataset[name].transpose("gene", ...))[used] for name in names]

    def _blocks(self, *names: str) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
        for rows, block in blocks(self.dataset, [*names, *self._slide], "spot"):
            one = np.zeros(rows.stop - rows.start, int)
            yield (self.slides.get_indexer(block[SLIDE]) if self._slide else one), block

    def _placed(self, raster: Raster, *names: str) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
        for slides, block in self._blocks("x", "y", *names):
            yield raster.pixels(self._tile_of[slides], np.column_stack([block["x"], block["y"]])), block
