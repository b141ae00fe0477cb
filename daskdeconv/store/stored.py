"""A result in Zarr: written block by block, resumable, and moved into place when whole."""

import contextlib
import json
import logging
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import numpy as np
import xxhash

from daskdeconv.engine.executor import Executor
from daskdeconv.engine.graphs import Totals, share, split, task
from daskdeconv.errors import InputError, RunError
from daskdeconv.paths import PathLike, Place, locate
from daskdeconv.store import checkpoints, writing
from daskdeconv.store.blocks import Blocks
from daskdeconv.store.formats import check_format, find_damage, read_root
from daskdeconv.store.result import Result
from daskdeconv.store.stages import BlockWriter, StoreReader
from daskdeconv.store.staging import Workspace
from daskdeconv.store.variables import Variable

if TYPE_CHECKING:
    import xarray

FORMAT_VERSION = 1
LONGEST_INDEX = 2_000_000  # an index lives in memory, so longer dimensions keep their labels lazy

log = logging.getLogger(__name__)


def open_dataset(path: PathLike) -> "xarray.Dataset":
    """Open a finished result lazily. Reading a lost or damaged chunk of it is an InputError.

    Parameters
    ----------
    path
        The result's path or URL.

    Examples
    --------
    >>> from daskdeconv import deconvolve_spots
    >>> from daskdeconv.simulate.spots import simulate_slide
    >>> slide = simulate_slide(100, 200, 3)
    >>> _ = deconvolve_spots(slide.spots, slide.reference, out="slide.zarr")
    >>> open_dataset("slide.zarr")["proportion"].shape
    (100, 3)
    """
    import xarray

    from daskdeconv.store import arrays

    place = locate(path)
    if not (place / "zarr.json").exists() and place.beside(".partial").exists():
        raise InputError(f"{place}: it is unfinished; run the command that writes it again")
    group = arrays.open_group(place)
    if group.metadata.zarr_format != 3 or not {"daskdeconv_version", "identity"} <= set(group.attrs):
        raise InputError(f"{place}: it is not a daskdeconv result")
    check_format(group.attrs, place, FORMAT_VERSION)
    dataset = xarray.open_zarr(
        arrays.reading_store(place, checksums=True), zarr_format=3, create_default_indexes=False
    )
    labels = {
        dim: (dim, arrays.read(group[str(dim)]), dataset[dim].attrs)  # type: ignore[arg-type]
        for dim, size in dataset.sizes.items()
        if dim in dataset.coords and size <= LONGEST_INDEX
    }
    dataset = dataset.assign_coords(labels)
    dataset.attrs.pop("members", None)
    # NumPy's own string type cannot hold a missing value or be joined with Python's strings.
    texts = {
        name: array.astype(object) for name, array in dataset.variables.items() if array.dtype.kind == "T"
    }
    coordinates = {name: texts.pop(name) for name in dataset.coords if name in texts}
    return dataset.assign(texts).assign_coords(xarray.Coordinates(coordinates, indexes={}))


class StoredResult(Result):
    """The result at `out`. Unless it is finished already, `begin` gives it a folder to work in."""

    def __init__(self, attrs: dict[str, Any], paths: Sequence[PathLike], out: Place) -> None:
        super().__init__(attrs, paths)
        self._out = self._store = out
        self._stages = 0
        self.resumed = False

    def begin(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._run = workspace.run(self.attrs["identity"])
        self._store = self._run / "store"
        self.resumed = read_root(self._store) is not None
        writing.start_group(self._store, self.attrs)
        self.paths.append(self._store / "zarr.json")
        self.scratch = self._run / "scratch"
        if self.resumed:
            with contextlib.suppress(OSError):  # what is left only takes room until the run ends
                self.scratch.remove()

    def _checkpoint(self, key: str) -> Place:
        return self._run / "checkpoints" / quote(key, safe="")

    def load(self, key: str) -> dict[str, np.ndarray] | None:
        return checkpoints.load(self._checkpoint(key))

    def save(self, key: str, arrays: Mapping[str, object]) -> None:
        checkpoints.save(self._checkpoint(key), arrays)

    def reader(self) -> StoreReader:
        return StoreReader(self._store, self._along)

    def dataset(self) -> "xarray.Dataset":
        return open_dataset(self._out)

    def _write(self, variable: Variable, values: np.ndarray) -> None:
        writing.start_array(self._store, variable, values.shape, values.shape)
        writing.write_chunk(self._store / variable.name, values, [0] * values.ndim)

    def _holds(self, variable: Variable) -> bool:
        try:
            return bool(json.loads((self._store / variable.name / "zarr.json").read() or ""))
        except ValueError:
            return False

    def _fill(self, blocks: Blocks, executor: Executor, stage: str | None) -> Totals:
        self._stages += 1
        layout = repr(
            [(variable.name, variable.dtype, blocks.shape(variable)) for variable in blocks.variables]
        )
        markers = self._run / f"stage-{self._stages}-{xxhash.xxh64_hexdigest(layout.encode())}"

        # Blocks are chunks, so a resumed stage keeps the blocks that it began with.
        plan = checkpoints.load(markers / "plan")
        chunk_rows = int(plan["block_rows"]) if plan else blocks.block_rows
        for variable in blocks.variables:
            if not (plan and self._holds(variable)):
                writing.start_array(
                    self._store, variable, blocks.shape(variable), blocks.shape(variable, chunk_rows)
                )
        markers_found = set(markers.children()) if plan else set()
        checkpoints.save(markers / "plan", {"block_rows": chunk_rows})

        writer = share(
            BlockWriter(blocks.variables, blocks.along, self._store, chunk_rows, self.reader(), markers)
        )
        chunks = split(slice(0, blocks.sizes[blocks.along]), chunk_rows)
        marked = [rows for rows in chunks if str(rows.start) in markers_found]
        sound = executor.compute([task(BlockWriter.is_sound, writer, rows) for rows in marked])
        finished = {rows.start for rows in compress(marked, sound)}
        if finished:
            log.info("Resuming: %d of %d blocks were finished", len(finished), len(chunks))
        terms = [
            task(BlockWriter.recall, writer, rows)
            if rows.start in finished
            else task(BlockWriter.write, writer, rows, *map(blocks.task, split(rows, blocks.block_rows)))
            for rows in chunks
        ]
        return executor.add_up(terms, stage)

    def _finish(self, attrs: dict[str, Any]) -> None:
        for name in self._store.files() if self.resumed else ():
            if name.endswith(".partial"):  # a write that was cut off
                (self._store / name).remove()
        coordinates = {"coordinates": " ".join(self._coordinates)} if self._coordinates else {}
        writing.seal(self._store, {**attrs, **coordinates})
        if damage := find_damage(self._store, read_root(self._store) or {}, read_chunks=False):
            raise RunError(f"{self._store}: {damage}; run the same command again")
        self._workspace.publish(self._store, attrs["kind"])
        self._store = self._out
