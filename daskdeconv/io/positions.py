"""Files of spot and cell positions, joined to counts by name."""

import json
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskdeconv.engine.places import Place, public_name
from daskdeconv.errors import InputError
from daskdeconv.io.columns import position_headings
from daskdeconv.io.counts import Counts
from daskdeconv.io.dense import cosmx_names
from daskdeconv.io.files import find_input, is_path, open_file, suffix_of
from daskdeconv.io.limits import reading
from daskdeconv.io.lists import read_keyed
from daskdeconv.io.names import examples, heading_key
from daskdeconv.io.numbers import NumberReader, is_number
from daskdeconv.io.sheets import open_sheet

_VISIUM = ["barcode", "in_tissue", "array_row", "array_col", "pxl_row_in_fullres", "pxl_col_in_fullres"]
_BATCH = 2**16


class Positions(NamedTuple):
    """`values` has x, y and in_tissue (1 where the file does not say) for each of `names`."""

    names: pa.ChunkedArray
    values: np.ndarray


def with_positions(counts: Counts, source: Any, required: bool) -> tuple[Counts, np.ndarray]:
    """The counts with coordinates, NaN for spots that have none, and whether each spot is on tissue."""
    place = find_input(source)[0] if is_path(source) else None
    name = public_name(source)
    with reading(name):
        if place:
            positions = {".parquet": _parquet, ".geojson": _geojson}.get(suffix_of(place), _text)(place)
        else:
            positions = _frame(source)
    names = names_of(counts)
    found = pc.index_in(names, value_set=positions.names).fill_null(-1).to_numpy()
    values = np.append(positions.values, [[np.nan, np.nan, 1]], axis=0)[found]
    n_absent = int((found < 0).sum())
    note = f"{n_absent:,} of {counts.n_rows:,} spots or cells have no position in {name}"
    if required and n_absent == counts.n_rows:
        raise InputError(
            f"{name}: names no spot of {counts.name}; it has {examples(positions.names[:6].to_pylist())}, "
            f"and the counts have {examples(names[:6].to_pylist())}"
        )
    files = [*counts.files, place] if place and counts.files else counts.files
    labels = counts.labels if n_absent == counts.n_rows else replace(counts.labels, positions=values[:, :2])
    notes = [*counts.notes, note] if n_absent else counts.notes
    return replace(counts, labels=labels, files=files, notes=notes), values[:, 2] != 0


def names_of(counts: Counts) -> pa.ChunkedArray:
    """Every row's name, in a third of the memory that Python strings take."""
    starts = range(0, counts.n_rows, _BATCH)
    return pa.chunked_array([pa.array(counts.row_names(slice(i, i + _BATCH)), pa.string()) for i in starts])


def _columns(name: str, headings: list[str]) -> tuple[list[int], list[int]]:
    """The columns that name a row, and those of x, y and in_tissue."""
    keys = [heading_key(heading) for heading in headings]
    axes = position_headings(headings[1:]) or position_headings(headings)
    if axes is None and len(headings) == 3:
        return [0], [1, 2]
    if axes is None:
        raise InputError(f"{name}: has no columns of x and y; its columns are {examples(headings, 10)}")
    values = [len(headings) - 1 - headings[::-1].index(axis) for axis in axes]
    values += [keys.index("intissue")] if "intissue" in keys else []
    if "fov" in keys and "cell_ID" in headings:
        return [headings.index("cell_ID"), keys.index("fov")], values
    return [
        next((keys.index(k) for k in ("barcode", "barcodes", "cellid", "entityid") if k in keys), 0)
    ], values


def _padded(values: np.ndarray) -> np.ndarray:
    return np.pad(values, ((0, 0), (0, 3 - values.shape[1])), constant_values=1)


def _parquet(place: Place) -> Positions:
    from pyarrow.parquet import ParquetFile

    with open_file(place) as file, ParquetFile(file) as parquet:
        # pandas stores its index last.
        headings = sorted(parquet.schema_arrow.names, key=lambda name: not name.startswith("__index_level_"))
        names, values = ([headings[i] for i in chosen] for chosen in _columns(place.name, headings))
        table = parquet.read(names[:1] + values, use_threads=False)
    numbers = np.column_stack([table[heading].cast(pa.float64()).to_numpy() for heading in values])
    return Positions(table[names[0]].cast(pa.string()), _padded(numbers))


def _frame(source: Any) -> Positions:
    frame = read_keyed(source)
    _, columns = _columns(public_name(source), ["", *frame.columns])
    values = frame.iloc[:, [column - 1 for column in columns]].to_numpy(np.float64)
    return Positions(pa.chunked_array([pa.array(frame.index.to_numpy(), pa.string())]), _padded(values))


def _text(place: Place) -> Positions:
    with open_sheet(place) as sheet:
        width = sheet.width
        rows = chain((row for row in sheet.head if len(row.cells) >= min(3, width - 1)), sheet.rest)
        first = next(rows)
        headings = [""] * (width - len(first.cells)) + first.cells
        if is_number(first.cells[-1]) and width in (3, 6):
            headings, rows = _VISIUM if width == 6 else ["barcode", "x", "y"], chain([first], rows)
        keys, columns = _columns(place.name, headings)
        numbers = NumberReader(place.name, sheet.separator)
        names, parts = [], [np.empty((0, len(columns)))]
        while batch := list(islice(rows, _BATCH)):
            if short := next((row for row in batch if row.span <= max(keys + columns)), None):
                raise InputError(f"{place}: line {short.line} has too few fields; the file may be cut short")
            cells = [row.cells + [""] * (row.span - len(row.cells)) for row in batch]
            values, bad = numbers.read([[row[i] for i in columns] for row in cells])
            if bad:
                raise InputError(f"{place}: line {batch[bad[0]].line} has a position that is not a number")
            labels = [np.array([row[i].strip() for row in cells], dtype=object) for i in keys]
            names.append(pa.array(cosmx_names(*labels) if len(keys) > 1 else labels[0], pa.string()))
            parts.append(values)
    return Positions(pa.chunked_array(names, pa.string()), _padded(np.concatenate(parts)))


def _geojson(place: Place) -> Positions:
    """Space Ranger's cell outlines. Each shrinks to its centre as it is parsed."""

    def shrink(item: dict[str, Any]) -> Any:
        if item.get("type") in ("Polygon", "MultiPolygon"):
            outline = item["coordinates"][0]
            return _centre(np.array(outline if item["type"] == "Polygon" else outline[0], dtype=float))
        if item.get("type") == "Feature":
            return f"cellid_{int(item['properties']['cell_id']):09d}-1", (*item["geometry"], 1)
        return item

    with open_file(place, "rt") as file:
        cells = json.load(file, object_hook=shrink)["features"]
    names = pa.chunked_array([pa.array([name for name, _ in cells], pa.string())])
    return Positions(names, np.array([centre for _, centre in cells], dtype=float).reshape(-1, 3))


def _centre(outline: np.ndarray) -> list[float]:
    origin = outline[0, :2]
    points = outline[:, :2] - origin
    areas = points[:-1, 0] * points[1:, 1] - points[1:, 0] * points[:-1, 1]
    centre = areas @ (points[:-1] + points[1:]) / (3 * areas.sum()) if areas.sum() else points.mean(axis=0)
    return (origin + centre).tolist()
