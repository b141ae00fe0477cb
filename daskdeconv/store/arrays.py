"""Zarr as daskdeconv uses it: checksummed chunks, all of them stored, and reads that never invent zeros."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import zarr
from numpy.typing import DTypeLike
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, Store
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from daskdeconv.errors import InputError, RunError
from daskdeconv.paths import PathLike, Place, locate, redact
from daskdeconv.store.formats import Metadata, Selection, checksum_holds, members, read_root
from daskdeconv.store.writing import COMPRESSOR, LEVEL, start_group

_METADATA_FILES = ("zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata")


class MissingChunkError(InputError):
    """A chunk that should have been stored is absent."""


class _Original:
    """A finished store of ours as it was when opened, since its chunks are read lazily, long after."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.state = (place / "zarr.json").current_state()
        self.identity, self.members = self._describe()

    def _describe(self) -> tuple[str | None, Metadata]:
        root = read_root(self.place)
        if root is None:
            return None, {}
        # A library that rewrites the root may spell the same metadata in another way.
        layouts = {
            name: {key: own.get(key) for key in ("shape", "chunk_grid")}
            for name, own in members(root).items()
        }
        return root["attributes"].get("identity"), layouts

    def confirm(self) -> None:
        if (state := (self.place / "zarr.json").current_state()) != self.state:
            # Adding an array rewrites the root too, and is no harm.
            if self._describe() != (self.identity, self.members):
                raise InputError(
                    f"{self.place}: it was replaced or removed after it was opened; open it again"
                )
            self.state = state


class _CheckedStore(WrapperStore):
    """Tells a failed transfer from bad content, and names the store and the chunk in either case."""

    def __init__(self, store: Store, name: str, strict: bool, original: _Original | None) -> None:
        super().__init__(store)
        self.inner, self.name, self.strict, self.original = store, name, strict, original

    def with_read_only(self, read_only: bool = False) -> Self:
        return self

    def __str__(self) -> str:
        return self.name

    __repr__ = __str__

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        try:
            content = await self.inner.get(key, prototype, byte_range)
        except Exception as error:
            raise RunError(f"{self.name}: could not read {key}: {redact(str(error))}") from None
        return self._checked(key, content)

    def get_sync(self, key: str, **options: object) -> Buffer | None:
        """The way round `get` that newer versions of zarr may take."""
        return self._checked(key, self.inner.get_sync(key, **options))  # type: ignore[attr-defined]

    def _checked(self, key: str, content: Buffer | None) -> Buffer | None:
        if key.endswith(_METADATA_FILES):
            return content
        if self.original:
            self.original.confirm()
            if key.partition("/")[0] not in self.original.members:
                return content
        if content is None and self.strict:
            raise MissingChunkError(f"{self.name}: chunk {key} is missing; copy or write the store again")
        if content is not None and self.original and not checksum_holds(content.to_bytes()):
            raise InputError(f"{self.name}: chunk {key} is damaged; copy or write the store again")
        return content


def _store(place: Place, read_only: bool) -> Store:
    if place.local:
        return LocalStore(place.url, read_only=read_only)
    return FsspecStore.from_url(place.url, {"use_listings_cache": False}, read_only=read_only)


def reading_store(source: PathLike, strict: bool = True, checksums: bool = False) -> Store:
    """A read-only store in which, if `strict`, an absent chunk is a MissingChunkError.

    `checksums` is for our own stores when a library reads them, and `read` cannot explain their damage.
    It also makes a read an error once the store has been replaced.
    """
    place = locate(source)
    return _CheckedStore(
        _store(place, read_only=True), place.name, strict, _Original(place) if checksums else None
    )


def open_group(source: PathLike, strict: bool = True) -> zarr.Group:
    """Open a Zarr group to read. It and its arrays can be pickled."""
    place = locate(source)
    if place.local and not place.exists():
        raise InputError(f"{place}: no such file or folder")
    try:
        group = zarr.open_group(reading_store(place, strict), mode="r")
    except RunError as error:
        raise InputError(str(error)) from None
    except FileNotFoundError:
        raise InputError(f"{place}: there is no Zarr group here") from None
    except (ImportError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{place}: cannot be opened as a Zarr group: {redact(str(error))}") from None
    # Zarr 2 arrays can name a codec that unpickles, so none may pass as a member of a Zarr 3 group.
    listed = group.metadata.consolidated_metadata
    formats = {member.zarr_format for member in listed.flattened_metadata.values()} if listed else set()
    if formats - {group.metadata.zarr_format}:
        raise InputError(f"{place}: it mixes Zarr 2 and Zarr 3; write the store again")
    return group


def read(array: zarr.Array, selection: Selection = Ellipsis) -> np.ndarray:
    """Read part of an array. Labels come as Python strings."""
    try:
        values = np.asarray(array[selection])
    except (InputError, RunError, MemoryError, IndexError):
        raise
    except Exception as error:  # each codec has its own kind of error
        raise InputError(
            f"{array.store}: a chunk of {array.path or 'the array'} is damaged ({error}); "
            "copy or write the store again"
        ) from None
    return values.astype(object) if values.dtype.kind in "TU" else values


def create_group(place: Place) -> zarr.Group:
    """An empty group, for a store whose arrays are nested or grow as they are written."""
    start_group(place, {})
    return zarr.open_group(_store(place, read_only=False), mode="r+", zarr_format=3)


def create_array(
    group: zarr.Group,
    name: str,
    shape: Sequence[int],
    chunks: Sequence[int],
    dtype: DTypeLike,
    dims: Sequence[str] | None = None,
    attrs: Metadata | None = None,
) -> zarr.Array:
    """Create an array, in place of any of that name. `dtype` is a NumPy type, or "str" for labels."""
    labels = isinstance(dtype, str) and dtype == "str"
    return zarr.create_array(
        group.store,
        name=f"{group.path}/{name}".lstrip("/"),
        shape=tuple(shape),
        chunks=tuple(max(1, size) for size in chunks),
        dtype=str if labels else dtype,
        compressors=[BloscCodec(cname=COMPRESSOR, clevel=LEVEL, shuffle="shuffle"), Crc32cCodec()],
        fill_value=np.nan if not labels and np.dtype(dtype).kind == "f" else None,
        dimension_names=dims,
        attributes=dict(attrs or {}),
        config={"write_empty_chunks": True},
        overwrite=True,
    )
