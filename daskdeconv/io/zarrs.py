"""Zarr stores as a tree of arrays, with the same methods as an HDF5 file."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr

from daskdeconv.engine.arrays import open_group, read
from daskdeconv.engine.formats import check_format
from daskdeconv.engine.places import Place
from daskdeconv.errors import InputError
from daskdeconv.io.limits import MAX_CHUNK_BYTES, check_limit

COUNTS_FORMAT = 1


class ZarrTree:
    def __init__(self, place: Place) -> None:
        self.place = place
        self._roots = {True: open_group(place, strict=True)}
        self._nodes: dict[tuple[str, bool], Any] = {}
        attrs = dict(self._roots[True].attrs)
        self.ours = "daskdeconv_version" in attrs
        if self.ours:
            if attrs.get("kind") != "counts":
                raise InputError(f"{place}: is a daskdeconv {attrs.get('kind')} result, not counts")
            check_format(attrs, place.name, COUNTS_FORMAT)

    def _node(self, key: str, strict: bool = True) -> Any:
        if strict not in self._roots:
            self._roots[strict] = open_group(self.place, strict=strict)
        if (key, strict) not in self._nodes:
            self._nodes[key, strict] = self._roots[strict].get(key) if key else self._roots[strict]
        return self._nodes[key, strict]

    def has(self, key: str) -> bool:
        return self._node(key) is not None

    def is_group(self, key: str) -> bool:
        return isinstance(self._node(key), zarr.Group)

    def children(self, key: str) -> list[str]:
        if not self.is_group(key):
            return []
        listed = self._node(key).metadata.consolidated_metadata
        names = listed.metadata if listed else (self.place / key).children()
        return sorted(
            n for n in names if n[0] != "." and n != "zarr.json" and self.has(f"{key}/{n}".strip("/"))
        )

    def attr(self, key: str, name: str) -> Any:
        return self._node(key).attrs.get(name)

    def dimensions(self, key: str) -> tuple[str, ...]:
        """An array's dimensions, as xarray names them."""
        names = getattr(self._node(key).metadata, "dimension_names", None)
        return tuple(names or self.attr(key, "_ARRAY_DIMENSIONS") or ())

    def array(self, key: str, whole: bool = True) -> "ZarrArray":
        """If `whole`, an absent chunk is an error. Other writers leave out chunks of zeros; we never do."""
        array = self._node(key, whole or self.ours)
        if not isinstance(array, zarr.Array):
            raise InputError(f"{self.place}: the array {key} is missing; copy or write the store again")
        chunk_bytes = math.prod(array.chunks) * array.dtype.itemsize
        check_limit(f"{self.place}: {key}", chunk_bytes, MAX_CHUNK_BYTES, "bytes in a chunk")
        return ZarrArray(array, array.shape, array.chunks)


@dataclass(frozen=True, eq=False)
class ZarrArray:
    array: zarr.Array
    shape: tuple[int, ...]
    chunks: tuple[int, ...]

    def __getitem__(self, selection: Any) -> np.ndarray:
        return read(self.array, selection)
