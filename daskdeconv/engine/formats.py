"""How a store says that daskdeconv wrote it, in which format, and that it is whole."""

import json
import math
from collections.abc import Mapping
from typing import Any

from daskdeconv.engine.places import Place
from daskdeconv.errors import InputError
from daskdeconv.version import __version__


def stamp(kind: str, format_version: int) -> dict[str, Any]:
    """The root attributes of a finished store."""
    return {
        "kind": kind,
        "format_version": format_version,
        "daskdeconv_version": __version__,
        "complete": True,
    }


def check_format(attrs: Mapping[str, Any], name: object, newest: int) -> None:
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


def members(root: Mapping[str, Any]) -> dict[str, Any]:
    """The metadata of each array and group in a finished store, by path."""
    return (root.get("consolidated_metadata") or {}).get("metadata", {})


def incomplete_array(place: Place, root: Mapping[str, Any]) -> str | None:
    """The name of an array that has lost a chunk, if any has."""
    for name, member in members(root).items():
        if member["node_type"] == "array":
            chunks = member["chunk_grid"]["configuration"]["chunk_shape"]
            expected = math.prod(-(-size // step) for size, step in zip(member["shape"], chunks, strict=True))
            stored = sum(key == "c" or key.rpartition("/")[2].isdigit() for key in (place / name).files())
            if stored < expected:
                return name
    return None
