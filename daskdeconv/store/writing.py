"""Writing a result as Zarr 3: JSON for each array, and chunks that are compressed and checksummed.

Importing the zarr library and writing through it would add a tenth to a run, whether small or large.
"""

import json
from collections.abc import Sequence
from typing import Final

import numpy as np
from numcodecs import Blosc, VLenUTF8

from daskdeconv.paths import Place
from daskdeconv.store.formats import Metadata, checksum
from daskdeconv.store.variables import Variable

COMPRESSOR: Final = "lz4"
LEVEL = 5
_METADATA = "zarr.json"
_PROBED = 4096  # values that tell whether a chunk is mostly zeros


def _write_metadata(node: Place, kind: str, **fields: object) -> None:
    (node / _METADATA).write(json.dumps({"zarr_format": 3, "node_type": kind, **fields}).encode())


def _named(name: str, **configuration: object) -> Metadata:
    return {"name": name, "configuration": configuration}


def start_group(place: Place, attrs: Metadata) -> None:
    """Start a group at `place`, or take up the one that is there, with these attributes alone."""
    _write_metadata(place, "group", attributes=dict(attrs))


def start_array(group: Place, variable: Variable, shape: Sequence[int], chunks: Sequence[int]) -> None:
    """Declare a variable's array, in place of any of that name."""
    dtype, labels = variable.numpy_dtype, variable.dtype == "str"
    width = 1 if labels else dtype.itemsize
    blosc = _named("blosc", typesize=width, cname=COMPRESSOR, clevel=LEVEL, shuffle="shuffle", blocksize=0)
    (group / variable.name).remove()
    _write_metadata(
        group / variable.name,
        "array",
        shape=list(shape),
        data_type="string" if labels else dtype.name,
        chunk_grid=_named("regular", chunk_shape=[max(1, size) for size in chunks]),
        chunk_key_encoding=_named("default", separator="/"),
        # Other readers see the fill value where a chunk is lost, and NaN cannot pass for an estimate.
        fill_value={"O": "", "f": "NaN", "b": False}.get(dtype.kind, 0),
        codecs=[
            _named("vlen-utf8") if labels else _named("bytes", endian="little"),
            blosc,
            {"name": "crc32c"},
        ],
        attributes=variable.attrs,
        dimension_names=list(variable.dims) or None,
    )


def write_chunk(array: Place, values: np.ndarray, position: Sequence[int]) -> None:
    """Store the whole chunk that has this `position` in the array's grid of chunks."""
    if not values.size:
        return
    flat = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).ravel()
    if values.dtype == object:
        flat = np.frombuffer(VLenUTF8().encode(list(map(str, flat))), np.uint8)
    # Shuffling bytes would break up the zeros that most shares are. Each chunk's header says what was done.
    shuffle = Blosc.SHUFFLE if np.mean(flat[:_PROBED] == 0) < 0.5 else Blosc.NOSHUFFLE
    content = Blosc(COMPRESSOR, LEVEL, shuffle).encode(flat)
    (array / "/".join(["c", *map(str, position)])).write(content + checksum(content))


def write_rows(array: Place, values: np.ndarray, axis: int, number: int, chunk_rows: int) -> None:
    """Store chunk `number` of an array that is cut along one axis alone. The last chunk is filled up."""
    if missing := chunk_rows - values.shape[axis]:
        shape = (*values.shape[:axis], missing, *values.shape[axis + 1 :])
        filler = np.full(shape, "" if values.dtype == object else 0, values.dtype)
        values = np.concatenate([values, filler], axis)
    write_chunk(array, values, [number if dim == axis else 0 for dim in range(values.ndim)])


def seal(group: Place, attrs: Metadata) -> None:
    """Add the root's last attributes, and gather the metadata there so that one read opens the store."""
    paths = sorted(path for path in group.files() if path.rpartition("/")[2] == _METADATA)
    nodes = {path.rpartition("/")[0]: json.loads((group / path).read() or "") for path in paths}
    # The list tells our own arrays from any that a user adds, which must never be deleted.
    attributes = {**nodes.pop("")["attributes"], **attrs, "members": sorted(nodes)}
    gathered = {"kind": "inline", "must_understand": False, "metadata": nodes}
    _write_metadata(group, "group", attributes=attributes, consolidated_metadata=gathered)
