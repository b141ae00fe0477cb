"""Zarr stores as a tree of arrays."""

import math
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import zarr
from numcodecs import blosc

from daskdeconv.data.limits import MAX_CHUNK_BYTES, check_limit
from daskdeconv.errors import InputError
from daskdeconv.paths import Place
from daskdeconv.store.arrays import open_group, read
from daskdeconv.store.formats import Selection, check_format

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
        # Zarr 2 lets a store name any codec, and unpickling would run the store's code.
        if any(getattr(codec, "codec_id", "") == "pickle" for codec in (*array.filters, *array.compressors)):
            raise InputError(f"{self.place}: {key} is pickled, which is unsafe to read; save it without")
        chunk_bytes = math.prod(array.chunks) * array.dtype.itemsize
        check_limit(f"{self.place}: {key}", chunk_bytes, MAX_CHUNK_BYTES, "bytes in a chunk")
        return ZarrArray(array, self.place / key)


class ZarrArray:
    def __init__(self, array: zarr.Array, folder: Place) -> None:
        self.array, self.folder = array, folder
        self.shape, self.chunks = array.shape, array.chunks
        self._last: tuple[int, np.ndarray] = (0, np.empty(0, object))
        self._codecs = _plain_codecs(array) if folder.local and array.ndim == 1 else None

    @property
    def declared_fill(self) -> float | None:
        """In Zarr 2, xarray keeps its mark for missing values as the array's fill value."""
        return self.array.fill_value if self.array.metadata.zarr_format == 2 else None

    def __reduce__(self) -> tuple[type, tuple]:
        return ZarrArray, (self.array, self.folder)

    def __getitem__(self, selection: Selection) -> np.ndarray:
        if self.array.ndim != 1 or not isinstance(selection, slice):
            return read(self.array, selection)
        start, stop, _ = selection.indices(self.shape[0])
        if start < stop and self._codecs:
            # Whatever goes wrong, zarr's own read then meets it too, and says what it is.
            with suppress(OSError, RuntimeError, ValueError):
                return self._unpack(start, stop)
        if start < stop and self.array.dtype.kind in "OT":
            return self._labels(start, stop)
        return read(self.array, selection)

    def _unpack(self, start: int, stop: int) -> np.ndarray:
        """Local Blosc chunks without zarr's event loop, which makes reading counts two fifths slower."""
        size = self.chunks[0]
        out = np.empty(stop - start, self.array.dtype)
        for index in range(start // size, (stop - 1) // size + 1):
            packed = Path(self.folder.path, self.array.metadata.encode_chunk_key((index,))).read_bytes()
            if "crc32c" in (self._codecs or ()):
                packed, checksum = packed[:-4], packed[-4:]
                if google_crc32c.value(packed) != int.from_bytes(checksum, "little"):
                    raise ValueError
            # Blosc trusts the sizes in its header.
            if np.frombuffer(packed, "<u4", 4)[1::2].tolist() != [size * out.itemsize, len(packed)]:
                raise ValueError
            first = index * size
            low, high = max(start, first), min(stop, first + size)
            target = out[low - start : high - start]
            if len(target) == size:
                blosc.decompress(packed, target)
            else:
                target[:] = np.frombuffer(blosc.decompress(packed), out.dtype)[low - first : high - first]
        return out

    def _labels(self, start: int, stop: int) -> np.ndarray:
        """Text is slow to decode, and consecutive blocks fall in one chunk, so the last read is kept."""
        first, held = self._last
        if not first <= start <= stop <= first + len(held):
            size = self.chunks[0]
            first = start - start % size
            held = read(self.array, slice(first, stop + -stop % size))
            self._last = first, held
        return held[start - first : stop - first].copy()


def _plain_codecs(array: zarr.Array) -> list[str] | None:
    """The codecs' names, if chunks are native numbers packed by Blosc, with or without a checksum."""
    if array.dtype.kind not in "iuf" or not array.dtype.isnative:
        return None
    described: Any = array.metadata.to_dict()
    if array.metadata.zarr_format == 2:
        plain = not described["filters"] and (described["compressor"] or {}).get("id") == "blosc"
        return ["blosc"] if plain else None
    names = [codec["name"] for codec in described["codecs"]]
    endian = described["codecs"][0].get("configuration", {}).get("endian", sys.byteorder)
    plain = names in (["bytes", "blosc"], ["bytes", "blosc", "crc32c"]) and endian == sys.byteorder
    return names if plain else None
