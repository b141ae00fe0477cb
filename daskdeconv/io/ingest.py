"""Converting any input to chunked Zarr, in bounded memory."""

import logging
from pathlib import Path
from typing import Any

import zarr

from daskdeconv.data.counts import Counts
from daskdeconv.data.genes import are_ids
from daskdeconv.data.table import Table
from daskdeconv.engine.keywords import takes_options
from daskdeconv.errors import InputError, RunError
from daskdeconv.io.anndata_writer import AnnDataWriter
from daskdeconv.io.containers.zarr import COUNTS_FORMAT
from daskdeconv.io.files import find_input, is_path
from daskdeconv.io.formats.arrays.anndata import BACKGROUND
from daskdeconv.io.open import matrix_of, open_counts, open_table
from daskdeconv.io.regroup import Scratch
from daskdeconv.io.settings import IngestSettings
from daskdeconv.io.source import Input
from daskdeconv.paths import PathLike, Place, locate, public_name
from daskdeconv.store.arrays import create_array, create_group
from daskdeconv.store.staging import staged_store, stamp
from daskdeconv.store.writing import seal

log = logging.getLogger(__name__)

_TABLE_CHUNK = 2**18


@takes_options(IngestSettings)
def ingest(source: object, out: PathLike, **options: object) -> dict[str, Any]:
    """Convert counts in any supported layout to chunked Zarr, and return a summary.

    Parameters
    ----------
    source
        A path or URL, an AnnData, a DataFrame with genes in rows, or a labelled xarray array.
    out
        The Zarr store to write.
    **options

    Examples
    --------
    >>> import tempfile
    >>> import pandas as pd
    >>> counts = pd.DataFrame({"spot1": [3, 0], "spot2": [1, 5]}, index=["ACTB", "VIM"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ingest(counts, f"{folder}/counts.zarr")["non-zeros"]
    3
    """
    return run(source, IngestSettings.parse(**options), out=out)


def run(source: object, settings: IngestSettings, *, out: PathLike) -> dict[str, Any]:
    inputs = [find_input(source)] if is_path(source) else []
    with staged_store(out, settings.overwrite, inputs) as place:
        log.info("Reading %s", public_name(source))
        try:
            summary = _convert(source, settings, place)
        except OSError as error:
            raise RunError(f"{public_name(out)}: could not be written: {error}") from None
    return {**summary, "output": locate(out).name}


def _convert(source: object, settings: IngestSettings, place: Place) -> dict[str, Any]:
    root = create_group(place)
    # The disk that has room for the output is likelier than TMPDIR to have room for a copy.
    beside = Path(place.path).parent if place.local else None
    if settings.bulk or _holds_samples(source, settings):
        with Scratch(beside, takes_tables=True) as scratch:
            table = open_table(source, signed=True, settings=settings, scratch=scratch)
            summary, notes = _write_table(root, table), table.notes
    else:
        with open_counts(source, settings, scratch_in=beside) as counts:
            summary, notes = _write_counts(root, counts), counts.notes
    seal(place, {**stamp("counts", COUNTS_FORMAT), "source": public_name(source), "notes": notes})
    return {**summary, "notes": notes}


def _holds_samples(source: object, settings: IngestSettings) -> bool:
    """Whether this is a folder with a file for each sample."""
    given, _ = matrix_of(Input.of(source, Scratch(), settings), required=False)
    if not given.is_folder:
        return False
    from daskdeconv.io.formats.text.sample_folder import sample_files

    return bool(sample_files(given.path))


def _write_table(root: zarr.Group, table: Table) -> dict[str, Any]:
    shape = n_genes, n_samples = len(table.genes), len(table.columns)
    height = min(n_genes, max(1, _TABLE_CHUNK // n_samples))
    attrs = {"long_name": "expression", "coordinates": "alternate" if len(table.genes.spellings) > 1 else ""}
    array = create_array(root, "counts", shape, (height, n_samples), "float64", ("gene", "sample"), attrs)
    for start in range(0, n_genes, 16 * height):
        rows = slice(start, start + 16 * height)
        array[rows] = table.read(rows)
    labels = [*zip(("gene", "alternate"), table.genes.spellings, strict=False), ("sample", table.columns)]
    for name, values in labels:
        dims = ("sample" if name == "sample" else "gene",)
        create_array(root, name, values.shape, values.shape, "str", dims)[:] = values
    return {"genes": n_genes, "samples": n_samples}


def _write_counts(root: zarr.Group, counts: Counts) -> dict[str, int | str]:
    log.info("Writing %s spots or cells", f"{counts.n_rows:,}")
    writer, n_genes = AnnDataWriter(root, ["obsm", "uns"]), len(counts.genes)
    n_entries = writer.sparse("X", counts)
    other = "gene_symbols" if are_ids(counts.genes.names) else "gene_ids"
    spellings = dict(zip(["_index", other], counts.genes.spellings, strict=False))
    writer.frame("var", "_index", list(spellings)[1:])
    for heading, names in spellings.items():
        writer.array(f"var/{heading}", n_genes, names.__getitem__)

    written = [heading for heading in counts.annotations if _write_annotation(writer, counts, heading)]
    writer.frame("obs", "_index", written)
    writer.array("obs/_index", counts.n_rows, counts.row_names)
    if lost := [heading for heading in counts.annotations if heading not in written]:
        counts.notes.append(f"annotations that could not be stored were left out: {', '.join(lost)}")
    if counts.has_coordinates:
        writer.array("obsm/spatial", counts.n_rows, counts.coordinates)
    if counts.background is not None:
        writer.array(BACKGROUND, n_genes, counts.background.__getitem__)
        root[BACKGROUND].attrs["spots"] = counts.background_spots
    if counts.slide_key in written:
        root.attrs["slide_key"] = counts.slide_key
    if counts.image:
        root.attrs["image"] = counts.image._replace(path=public_name(counts.image.path))._asdict()
    coordinates = "yes" if counts.has_coordinates else "no"
    return {"spots": counts.n_rows, "genes": n_genes, "non-zeros": n_entries, "coordinates": coordinates}


def _write_annotation(writer: AnnDataWriter, counts: Counts, heading: str) -> bool:
    """Whether the column could be stored."""
    if heading in ("", "_index", ".", "..") or "/" in heading:
        return False
    column, key = counts.column(heading), f"obs/{heading}"
    if column.is_numeric():
        writer.array(key, counts.n_rows, column.values.__getitem__ if column.mask is None else column.numbers)
        return True
    try:
        _, categories = counts.annotation(heading, slice(0, 1))
    except InputError:
        return False  # too many values to be a label, such as an id for each row
    writer.categorical(key, categories, counts.n_rows, lambda rows: counts.annotation(heading, rows)[0])
    return True
