"""One small matrix, and a writer for each layout that can hold it."""

import gzip
import json
import warnings
from types import SimpleNamespace

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy import sparse

from daskdeconv.errors import InputError
from daskdeconv.io.open import open_counts
from daskdeconv.io.settings import ReadSettings

GENES = ["ACTB", "CD3E", "KRT8", "MS4A1", "VIM", "EPCAM", "MT-CO1"]
IDS = [f"ENSG{i:011d}" for i in range(1, 8)]
SPOTS = [f"{'ACGT'[i % 4] * 8}{'ACGT'[i // 4] * 8}-1" for i in range(12)]
VALUES = np.random.default_rng(0).poisson([[9], [0.4], [3], [0], [1], [30]] * 2, (12, 7))
XY = np.column_stack([np.arange(12) * 10.5, 500.0 - np.arange(12) ** 2])


def annotated(x=None):
    data = anndata.AnnData(sparse.csr_matrix(VALUES.astype("f4")) if x is None else x)
    data.obs_names, data.var_names = SPOTS, GENES
    data.obsm["spatial"] = XY.copy()
    return data


def save(data, path, zarr_format=3, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if isinstance(data, xr.DataArray):
            data.to_dataset(name="umi").to_zarr(path, zarr_format=zarr_format, **options)
        elif path.suffix == ".h5ad":
            with anndata.settings.override(allow_write_nullable_strings=True):
                data.write_h5ad(path, **options)
        else:
            group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
            with anndata.settings.override(allow_write_nullable_strings=True):
                anndata.io.write_elem(group, "/", data, dataset_kwargs=options)
    return path


def tenx(path, names=SPOTS, values=VALUES, **options):
    """With a control feature in the middle, and indices in descending order as Cell Ranger has them."""
    matrix = sparse.csr_matrix(np.insert(values, 2, 5, axis=1)[:, ::-1])
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        arrays = {"data": matrix.data, "indices": 7 - matrix.indices.astype("i8"), "indptr": matrix.indptr}
        for key, array in arrays.items():
            file.create_dataset(f"matrix/{key}", data=array, chunks=(5,), compression="gzip", shuffle=True)
        file["matrix/shape"], file["matrix/barcodes"] = [8, len(names)], np.array(names, "S")
        for key, texts, control in (
            ("name", GENES, "NegControl"),
            ("id", IDS, "NegControl"),
            ("feature_type", ["Gene Expression"] * 7, "Negative Control Probe"),
            ("genome", options.get("genomes", ["hg38"] * 7), ""),
        ):
            file[f"matrix/features/{key}"] = np.array([*texts[:2], control, *texts[2:]], "S")
    return path


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return path


def mtx(folder, prefix="", gz="", old=False):
    rows, columns = np.nonzero(VALUES)
    lines = [f"{c + 1} {r + 1} {VALUES[r, c]}\n" for r, c in zip(rows, columns, strict=True)]
    shuffled = "".join(np.random.default_rng(1).permutation(lines))
    banner = f"%%MatrixMarket matrix coordinate integer general\n%note\n7 12 {len(lines)}\n"
    kind = "" if old else "\tGene Expression"
    features = "".join(f"{i}\t{g}{kind}\n" for i, g in zip(IDS, GENES, strict=True))
    write(folder / f"{prefix}{'genes' if old else 'features'}.tsv{gz}", features)
    write(folder / f"{prefix}barcodes.tsv{gz}", "\n".join(SPOTS))
    return write(folder / f"{prefix}matrix.mtx{gz}", banner + shuffled)


def visium_positions(names=SPOTS, xy=XY, in_tissue=1):
    columns = {"barcode": names, "in_tissue": in_tissue, "array_row": 3, "array_col": 4}
    return pd.DataFrame({**columns, "pxl_row_in_fullres": xy[:, 1], "pxl_col_in_fullres": xy[:, 0]})[::-1]


def visium(folder, name="tissue_positions.csv", header=True, matrix="h5"):
    outs = folder / "outs"
    tenx(outs / "filtered_feature_bc_matrix.h5") if matrix == "h5" else mtx(
        outs / "filtered_feature_bc_matrix"
    )
    write(outs / "spatial" / name, visium_positions().to_csv(index=False, header=header))
    return folder


def visium_hd(folder, names=SPOTS, xy=XY, size=8):
    square = folder / "binned_outputs" / f"square_{size:03d}um"
    tenx(square / "filtered_feature_bc_matrix.h5", names)
    (square / "spatial").mkdir()
    visium_positions(names, xy).to_parquet(square / "spatial/tissue_positions.parquet", index=False)
    return folder


def segmented(folder):
    tenx(folder / "filtered_feature_cell_matrix.h5", [f"cellid_{i + 1:09d}-1" for i in range(12)])
    # The extra corner moves the mean of the corners but not the centre of the area.
    square = np.array([[-1, -1], [0, -1], [1, -1], [1, 1], [-1, 1], [-1, -1]])
    shapes = [{"type": "Polygon", "coordinates": [(square + xy).tolist()]} for xy in XY]
    cells = [
        {"type": "Feature", "geometry": g, "properties": {"cell_id": i + 1}} for i, g in enumerate(shapes)
    ]
    write(folder / "cell_segmentations.geojson", json.dumps({"type": "FeatureCollection", "features": cells}))
    return folder


def xenium(folder, ids, parquet=True):
    tenx(folder / "cell_feature_matrix.h5", ids)
    cells = pd.DataFrame({"cell_id": ids, "x_centroid": XY[:, 0], "y_centroid": XY[:, 1]})[::-1]
    cells.to_parquet(folder / "cells.parquet") if parquet else cells.to_csv(
        folder / "cells.csv.gz", index=False
    )
    return folder


def frame():
    return pd.DataFrame(VALUES.T, index=GENES, columns=SPOTS)


def slideseq(folder):
    write(folder / "MappedDGEForR.csv", frame().to_csv(index_label="Row"))
    beads = pd.DataFrame({"barcodes": SPOTS, "xcoord": XY[:, 0], "ycoord": XY[:, 1]})[::-1]
    return write(folder / "BeadLocationsForR.csv", beads.to_csv(index=False)).parent


def cosmx(folder):
    keys = pd.DataFrame({"fov": np.repeat([1, 2], 6), "cell_ID": np.tile(np.arange(1, 7), 2)})
    table = pd.concat([keys, frame().T.reset_index(drop=True)], axis=1).assign(NegPrb3=2, SystemControl1=1)
    background = table[:1].assign(cell_ID=0)
    write(folder / "s1_exprMat_file.csv", pd.concat([background, table]).to_csv(index=False))
    cells = keys.assign(CenterX_local_px=0, CenterX_global_px=XY[:, 0], CenterY_global_px=XY[:, 1])[::-1]
    return write(folder / "s1_metadata_file.csv", cells.to_csv(index=False)).parent


def merscope(folder):
    ids = [str(10**38 + i) for i in range(12)]
    table = frame().T.set_axis(ids).assign(**{"Blank-12": 3})
    write(folder / "cell_by_gene.csv", table.to_csv(index_label="cell"))
    cells = pd.DataFrame({"fov": 1, "center_x": XY[:, 0], "center_y": XY[:, 1]}, index=ids)[::-1]
    return write(folder / "cell_metadata.csv", cells.to_csv()).parent


def cellxgene(folder):
    data = annotated(np.log1p(VALUES / VALUES.sum(1, keepdims=True).clip(1) * 1e4).astype("f4"))
    raw = annotated()
    for each in (data, raw):
        each.var = pd.DataFrame({"feature_name": pd.Categorical(GENES), "feature_type": "lncRNA"}, index=IDS)
    data.raw = raw
    return save(data[:, :5].copy(), folder / "a.h5ad")


def spatialdata(folder):
    zarr.open_group(folder / "s.zarr", mode="w").create_group("tables")
    save(annotated(), folder / "s.zarr/tables/table")
    return folder / "s.zarr"


def labelled():
    coords = {"spot": np.array(SPOTS, object), "gene": np.array(GENES, object)}
    positions = {"x": ("spot", XY[:, 0]), "y": ("spot", XY[:, 1])}
    return xr.DataArray(VALUES, {**coords, **positions}, ("spot", "gene"))


def dask_backed(block):
    import dask.array as da

    return annotated(da.from_array(VALUES.astype("f4"), chunks=(5, 7)).map_blocks(block))


def to_file(method, path, transposed=False):
    getattr(frame().T if transposed else frame(), method)(path)
    return path


WITH_POSITIONS = {
    "anndata": lambda p: annotated(),
    "anndata csc": lambda p: annotated(sparse.csc_matrix(VALUES)),
    "anndata dense": lambda p: annotated(VALUES),
    "anndata dask": lambda p: dask_backed(np.asarray),
    "anndata dask sparse": lambda p: dask_backed(sparse.csr_matrix),
    "h5ad": lambda p: save(annotated(), p / "a.h5ad"),
    "h5ad gzip": lambda p: save(annotated(), p / "a.h5ad", compression="gzip"),
    "h5ad csc": lambda p: save(annotated(sparse.csc_matrix(VALUES)), p / "a.h5ad"),
    "h5ad dense": lambda p: save(annotated(VALUES), p / "a.h5ad", compression="lzf"),
    "zarr 2": lambda p: save(annotated(), p / "a.zarr", 2),
    "zarr 3": lambda p: save(annotated(), p / "a.zarr"),
    "zarr csc": lambda p: save(annotated(sparse.csc_matrix(VALUES)), p / "a.zarr"),
    "zarr dense": lambda p: save(annotated(VALUES), p / "a.zarr"),
    "spatialdata": spatialdata,
    "cellxgene": cellxgene,
    "xarray": lambda p: labelled(),
    "xarray dask": lambda p: labelled().T.chunk(spot=5),
    "xarray zarr 2": lambda p: save(labelled().T, p / "a.zarr", 2),
    "xarray zarr 3": lambda p: save(labelled().chunk(spot=1), p / "a.zarr"),
    "visium": visium,
    "visium without header": lambda p: visium(p, header=False),
    "visium list": lambda p: visium(p, "tissue_positions_list.csv", False, "mtx"),
    "visium list with header": lambda p: visium(p, "tissue_positions_list.csv"),
    "visium by its matrix": lambda p: visium(p) / "outs/filtered_feature_bc_matrix.h5",
    "visium hd": visium_hd,
    "visium hd segmented": segmented,
    "xenium integers": lambda p: xenium(p, list(range(12))),
    "xenium strings": lambda p: xenium(p, SPOTS, parquet=False),
    "xenium bytes": lambda p: xenium(p, [name.encode() for name in SPOTS]),
    "spots in rows": lambda p: write(p / "a.csv", frame().T.assign(x=XY[:, 0], y=XY[:, 1]).to_csv()),
    "slide-seq": slideseq,
    "cosmx": cosmx,
    "merscope": merscope,
}
WITHOUT_POSITIONS = {
    "10x hdf5": lambda p: tenx(p / "a.h5"),
    "mtx": lambda p: mtx(p).parent,
    "mtx gzip with prefix": lambda p: mtx(p, "GSM1_", ".gz"),
    "mtx old": lambda p: mtx(p, old=True),
    "dataframe": lambda p: frame(),
    "csv": lambda p: to_file("to_csv", p / "a.csv.gz"),
    "csv transposed": lambda p: to_file("to_csv", p / "a.csv", True),
    "parquet": lambda p: to_file("to_parquet", p / "a.parquet"),
    "xlsx": lambda p: to_file("to_excel", p / "a.xlsx"),
}
RENAMED = {"visium hd segmented", "xenium integers", "cosmx", "merscope"}


def dense(counts, rows=slice(None)):
    indptr, indices, data = counts.read(rows)
    return sparse.csr_array((data, indices, indptr), shape=(len(indptr) - 1, len(counts.genes))).toarray()


def load(source, **options):
    """Everything that a source holds."""
    with open_counts(source, ReadSettings(**options)) as counts:
        names, xy = counts.row_names(slice(None)), counts.coordinates(slice(None))
        return SimpleNamespace(
            values=dense(counts), names=list(names), xy=xy, genes=counts.genes, notes=" ".join(counts.notes)
        )


def refusal(source, **options):
    with pytest.raises(InputError) as caught:
        load(source, **options)
    return str(caught.value)


@pytest.fixture(scope="session")
def kit():
    """This module's matrix, writers and readers."""
    return SimpleNamespace(**globals())


@pytest.fixture(params=[*WITH_POSITIONS, *WITHOUT_POSITIONS])
def layout(request, tmp_path):
    name = request.param
    (folder := tmp_path / "in").mkdir()
    source = {**WITH_POSITIONS, **WITHOUT_POSITIONS}[name](folder)
    return SimpleNamespace(source=source, positioned=name in WITH_POSITIONS, renamed=name in RENAMED)
