"""HDF5 files as a tree of arrays that pickle by path and that threads can read at once."""

import math
import threading
import zlib
from functools import cached_property
from typing import Any

import h5py
import numpy as np

from daskdeconv.data.limits import MAX_CHUNK_BYTES, check_limit
from daskdeconv.data.names import cell_text
from daskdeconv.errors import InputError
from daskdeconv.paths import Place
from daskdeconv.store.formats import Selection

_DEFLATE, _SHUFFLE = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE


class Hdf5Tree:
    def __init__(self, place: Place) -> None:
        self.place = place
        self._file: h5py.File | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple]:
        return Hdf5Tree, (self.place,)

    @property
    def file(self) -> h5py.File:
        with self._lock:
            if not self._file:
                place = self.place
                self._file = h5py.File(place.path if place.local else place.fs.open(place.path), "r")
            return self._file

    def close(self) -> None:
        if self._file:
            self._file.close()

    def has(self, key: str) -> bool:
        return key in self.file

    def is_group(self, key: str) -> bool:
        return isinstance(self.file.get(key or "/"), h5py.Group)

    def children(self, key: str) -> list[str]:
        return list(self.file[key or "/"]) if self.is_group(key) else []

    def attr(self, key: str, name: str) -> Any:
        value = self.file[key or "/"].attrs.get(name)
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()  # R has no scalars
        return cell_text(value) if isinstance(value, bytes) else value

    def array(self, key: str, whole: bool = True) -> "Hdf5Array":
        """If `whole`, all of the array must be stored; HDF5 reads what is absent as zeros."""
        dataset = self.file[key]
        if not isinstance(dataset, h5py.Dataset):
            raise ValueError(f"{key} is not an array")
        if dataset.external or dataset.is_virtual or dataset.file != self.file:
            raise InputError(f"{self.place}: {key} is kept in another file; save it as one file")
        name = f"{self.place}: {key}"
        chunk_bytes = math.prod(dataset.chunks or ()) * dataset.dtype.itemsize
        check_limit(name, chunk_bytes, MAX_CHUNK_BYTES, "bytes in a chunk")
        if whole and not _is_written(dataset):
            raise InputError(f"{name} declares {dataset.size:,} values, but the file does not hold them")
        return Hdf5Array(self, key, dataset.shape, dataset.chunks)


class Hdf5Array:
    def __init__(
        self, tree: Hdf5Tree, key: str, shape: tuple[int, ...], chunks: tuple[int, ...] | None
    ) -> None:
        self.tree, self.key, self.shape, self.chunks = tree, key, shape, chunks

    def __reduce__(self) -> tuple[type, tuple]:
        return Hdf5Array, (self.tree, self.key, self.shape, self.chunks)

    @cached_property
    def _dataset(self) -> h5py.Dataset:
        dataset = self.tree.file[self.key]
        if not all(map(h5py.h5z.filter_avail, _filters(dataset))):
            import hdf5plugin  # noqa: F401 (it registers Zstandard, Blosc and others with HDF5)
        if dataset.chunks and dataset.ndim == 1 and not _filters(dataset):
            # With its cache, HDF5 would read whole chunks and then copy from them.
            del dataset
            access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
            access.set_chunk_cache(1, 0, 1.0)
            return h5py.Dataset(h5py.h5d.open(self.tree.file.id, self.key.encode(), access), readonly=True)
        return dataset

    @cached_property
    def _deflated(self) -> list[int]:
        """The filters, if this is a vector of numbers whose chunks we can unpack ourselves."""
        plain = len(self.shape) == 1 and self._dataset.dtype.kind in "iuf" and self._dataset.dtype.isnative
        filters = _filters(self._dataset)
        return filters if plain and filters in ([_DEFLATE], [_SHUFFLE, _DEFLATE]) else []

    def __getitem__(self, selection: Selection) -> np.ndarray:
        if not self._dataset:
            del self._dataset  # the file was closed since
        if self._deflated and isinstance(selection, slice):
            return self._inflate(*selection.indices(self.shape[0])[:2])
        return self._dataset[selection]

    def _inflate(self, start: int, stop: int) -> np.ndarray:
        """h5py would unpack under its global lock, one thread at a time."""
        dataset, size = self._dataset, self._dataset.chunks[0]
        out = np.empty(max(0, stop - start), dataset.dtype)
        width = out.itemsize
        out_bytes = out.view(np.uint8).reshape(-1, width)
        for first in range(start - start % size, stop if len(out) else 0, size):
            low, high = max(start, first), min(stop, first + size)
            skipped_filters, packed = dataset.id.read_direct_chunk((first,))
            if skipped_filters:
                out[low - start : high - start] = dataset[low:high]
                continue
            chunk = np.frombuffer(zlib.decompress(packed, bufsize=size * width), np.uint8)
            target, wanted = out_bytes[low - start : high - start], slice(low - first, high - first)
            if _SHUFFLE in self._deflated:
                for byte, plane in enumerate(chunk.reshape(width, size)):
                    target[:, byte] = plane[wanted]
            else:
                target[:] = chunk.reshape(size, width)[wanted]
        return out


def _is_written(dataset: h5py.Dataset) -> bool:
    if not dataset.chunks:
        return dataset.id.get_storage_size() > 0 or not dataset.size
    n_chunks = math.prod(-(-size // step) for size, step in zip(dataset.shape, dataset.chunks, strict=True))
    return dataset.id.get_num_chunks() >= n_chunks


def _filters(dataset: h5py.Dataset) -> list[int]:
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
