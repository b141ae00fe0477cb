"""One stage of a stored result: each block writes one chunk of every variable, then a marker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from daskdeconv.engine.graphs import Totals, add_totals
from daskdeconv.errors import InputError, RunError
from daskdeconv.paths import Place
from daskdeconv.store import checkpoints, writing
from daskdeconv.store.variables import BlockOutput, Variable

if TYPE_CHECKING:
    import zarr


class StoreReader:
    """Reads what earlier stages wrote, on any worker. `along` gives each variable's block axis."""

    def __init__(self, store: Place, along: Mapping[str, int]) -> None:
        self._store, self._along = store, dict(along)
        self._arrays: dict[str, zarr.Array] = {}

    def read(self, name: str, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        import zarr

        from daskdeconv.store import arrays

        if name not in self._arrays:
            self._arrays[name] = zarr.open_array(
                arrays.reading_store(self._store), path=name, mode="r", zarr_format=3
            )
        array = self._arrays[name]
        return arrays.read(array, (*[slice(None)] * self._along.get(name, 0), rows) if array.ndim else ())


@dataclass(frozen=True)
class BlockWriter:
    """All that a worker needs to store one block of a stage."""

    variables: Sequence[Variable]
    along: str
    store: Place
    chunk_rows: int
    reader: StoreReader
    markers: Place

    def is_sound(self, rows: slice) -> bool:
        """Whether a block that an earlier run marked as finished still reads back."""
        try:
            for variable in self.variables:
                self.reader.read(variable.name, rows)
        except InputError:
            return False
        return self.recall(rows) is not None

    def recall(self, rows: slice) -> Totals | None:
        return checkpoints.load(self.markers / str(rows.start))

    def write(self, rows: slice, *outputs: BlockOutput) -> Totals:
        """There are several outputs if a run resumes with less memory than it began with."""
        # Without this, a worker on another disk, or one that outlived its run, would write to no purpose.
        if not (self.markers / "plan").exists():
            raise RunError(f"{self.markers}: a worker cannot see this folder; use storage that all share")
        for variable in self.variables:
            parts = [variable.cast(output.values[variable.name]) for output in outputs]
            axis = variable.dims.index(self.along)
            values = parts[0] if len(parts) == 1 else np.concatenate(parts, axis)
            number = rows.start // self.chunk_rows
            writing.write_rows(self.store / variable.name, values, axis, number, self.chunk_rows)
        totals = add_totals(*(output.totals for output in outputs))
        checkpoints.save(self.markers / str(rows.start), totals)
        return totals
