"""How a store says that daskdeconv wrote it, in which format, and that it is whole."""

import json
import math
import re
from collections.abc import Mapping
from types import EllipsisType
from typing import Any, TypeAlias

import google_crc32c
import numpy as np

from daskdeconv.errors import InputError
from daskdeconv.paths import Place
from daskdeconv.version import __version__

Metadata: TypeAlias = Mapping[str, Any]
"""Zarr's metadata or attributes, as JSON."""
Selection: TypeAlias = slice | np.ndarray | EllipsisType | tuple[slice | np.ndarray, ...]


def stamp(kind: str, format_version: int) -> dict[str, Any]:
    """The root attributes of a finished store."""
    return {
        "kind": kind,
        "format_version": format_version,
        "daskdeconv_version": __version__,
        "complete": True,
    }


def check_format(attrs: Metadata, name: object, newest: int) -> None:
    """Refuse a store that is of a newer format than `newest`, or unfinished."""
    version = attrs.get("format_version")
    if not isinstance(version, int) or version > newest:
        raise InputError(
            f"{name}: its format version is {version}, and daskdeconv {__version__} reads up to {newest}; "
            f"upgrade daskdeconv (version {attrs.get('daskdeconv_version')} wrote it)"
        )
    if attrs.get("complete") is not True:
        raise InputError(f"{name}: it is unfinished; run the command that writes it again")


def read_root(place: Place) -> dict[str, Any] | None:
    """The root metadata of a store that daskdeconv wrote; None for anything else."""
    try:
        root = json.loads((place / "zarr.json").read() or "{}")
        return root if {"daskdeconv_version", "kind"} <= set(root["attributes"]) else None
    except (KeyError, TypeError, ValueError):
        return None


def members(root: Metadata) -> dict[str, Metadata]:
    """The metadata of each array and group that daskdeconv put in a finished store, by path."""
    listed = (root.get("consolidated_metadata") or {}).get("metadata", {})
    if (own := root["attributes"].get("members")) is not None:
        return {name: listed[name] for name in own if name in listed}
    # Version 1 need not list its members. Zarr's and xarray's own arrays have no checksum.
    arrays = [name for name, member in listed.items() if {"name": "crc32c"} in member.get("codecs", ())]
    return {name: member for name, member in listed.items() if name in arrays or "codecs" not in member}


def find_addition(place: Place, root: Metadata) -> str | None:
    """An array or file in a finished store that daskdeconv did not put there."""
    own = members(root)
    for path in sorted(place.files()):
        folder, _, name = path.rpartition("/")
        chunk = re.fullmatch(r"(.*?)/c(/\d+)*", path)
        is_metadata = name == "zarr.json" and (not folder or folder in own)
        is_chunk = chunk and own.get(chunk[1], {}).get("node_type") == "array"
        if not (is_metadata or is_chunk or name == ".DS_Store"):
            return path if folder in own else path.partition("/")[0]
    return None


def checksum(content: bytes) -> bytes:
    return google_crc32c.value(content).to_bytes(4, "little")


def checksum_holds(chunk: bytes) -> bool:
    """Whether a chunk that daskdeconv wrote, which ends in its CRC32C, is as it was written."""
    return checksum(chunk[:-4]) == chunk[-4:]


def find_damage(place: Place, root: Metadata, read_chunks: bool) -> str | None:
    """What is wrong with a store's chunks, if anything. Unless `read_chunks`, they are only counted."""
    for name, member in members(root).items():
        if member["node_type"] == "array":
            steps = member["chunk_grid"]["configuration"]["chunk_shape"]
            expected = math.prod(-(-size // step) for size, step in zip(member["shape"], steps, strict=True))
            array = place / name
            chunks = [key for key in array.files() if key == "c" or key.rpartition("/")[2].isdigit()]
            if len(chunks) < expected:
                return f"a chunk of {name} is missing"
            if read_chunks and not all(checksum_holds((array / key).read() or b"") for key in chunks):
                return f"a chunk of {name} is damaged"
    return None
