"""Objects that R itself writes, against the same data as AnnData, and R reading our export."""

import gzip
import struct

import numpy as np
import pandas as pd
import pytest
import rdata
from numpy.testing import assert_allclose, assert_array_equal
from rscript import run_r

from daskdeconv import InputError, deconvolve_spots, export_result
from daskdeconv.io import regroup
from daskdeconv.io.open import open_reference, open_table

TYPES = ["Naïve T", "L2/3 IT", None] * 4
FIGURES = [
    ("pbmc_small.rda", (80, 230), 19_633),
    ("spatial_count.RData", (428, 25_753), 1_381_648),
    ("ref_downsampled.rds", (330, 10_237), 1_469_024),
    ("spe.rds", (90, 17_729), 1_166_435),
]
PREAMBLE = """
suppressMessages(library(Matrix))
dense <- as.matrix(read.csv("counts.csv", row.names = 1, check.names = FALSE))
counts <- as(dense, "CsparseMatrix")
cells <- read.csv("cells.csv", row.names = 1, na.strings = "", encoding = "UTF-8")
types <- cells["cell_type"]
xy <- cells[c("x", "y")]
"""
PLAIN = """
saveRDS(dense, "dense.rds", compress = "xz")
saveRDS(counts, "sparse.rds", compress = FALSE)
saveRDS(as(counts, "TsparseMatrix"), "triplets.rds", version = 2)
saveRDS(as(counts, "RsparseMatrix"), "rows.rds", compress = "bzip2")
saveRDS(as.data.frame(dense), "frame.rds")
saveRDS(data.frame(gene = rownames(dense), dense, row.names = NULL, check.names = FALSE), "flat.rds")
saveRDS(setNames(factor(types$cell_type), rownames(types))[12:1], "labels.rds")
write.csv(types, "labels.csv", fileEncoding = "UTF-8")
extras <- list(as.raw(1:3), compiler::cmpfun(function(x) mean(x) + 1), base::mean, new.env())
doubled <- 2 * counts
save(counts, xy, extras, doubled, file = "workspace.RData")
setClass("Reference", representation(cell_types = "factor", counts = "dgCMatrix", nUMI = "numeric"))
labels <- setNames(factor(types$cell_type), rownames(types))
saveRDS(new("Reference", cell_types = labels, counts = counts, nUMI = colSums(counts)), "reference.rds")
setClass("SpatialRNA", representation(coords = "data.frame", counts = "dgCMatrix", nUMI = "numeric"))
saveRDS(new("SpatialRNA", coords = xy[12:1, ], counts = counts, nUMI = colSums(counts)), "puck.rds")
"""
SEURAT = """
suppressMessages(library(SeuratObject))
object <- CreateSeuratObject(counts, meta.data = types)
object[["slice"]] <- CreateFOV(list(centroids = CreateCentroids(data.frame(xy, cell = rownames(xy))[12:1, ])),
                               type = "centroids", assay = "RNA")
object[["SCT"]] <- CreateAssayObject(counts = counts * 2)
DefaultAssay(object) <- "SCT"
saveRDS(object, "seurat.rds")
if (packageVersion("SeuratObject") >= "5") {
  part <- function(i) CreateSeuratObject(counts[, i], meta.data = types[i, , drop = FALSE])
  saveRDS(merge(part(1:5), part(6:12)), "merged.rds")
  object[["RNA"]] <- split(object[["RNA"]], f = rep(c("b", "a"), 6))
  saveRDS(object, "split.rds")
}
"""
BIOCONDUCTOR = """
suppressMessages(library(SingleCellExperiment))
saveRDS(SingleCellExperiment(list(logcounts = log1p(counts), counts = counts), colData = cells), "sce.rds")
saveRDS(SummarizedExperiment(list(log1p(dense), dense), colData = cells), "se.rds")
saveRDS(Biobase::ExpressionSet(dense, Biobase::AnnotatedDataFrame(types)), "eset.rds")
"""


def written(script, package="Matrix"):
    @pytest.fixture(scope="module")
    def folder(kit, tmp_path_factory):
        folder = tmp_path_factory.mktemp("r")
        kit.frame().to_csv(folder / "counts.csv")
        pd.DataFrame(kit.XY, kit.SPOTS, ["x", "y"]).assign(cell_type=TYPES).to_csv(folder / "cells.csv")
        return run_r(folder, PREAMBLE + script, package)

    return folder


plain = written(PLAIN)
seurat = written(SEURAT, "SeuratObject")
bioconductor = written(BIOCONDUCTOR, "SingleCellExperiment")


def assert_counts(kit, source, positioned, **options):
    found = kit.load(source, **options)
    assert_array_equal(found.values, kit.VALUES)
    assert (found.names, list(found.genes.names)) == (kit.SPOTS, kit.GENES)
    assert_array_equal(found.xy, kit.XY * (1 if positioned else np.nan))
    assert_array_equal(open_table(source).read(slice(None)), kit.VALUES.T)


def assert_same_result(kit, spots, reference, **options):
    cells = kit.annotated()
    cells.obs["cell_type"] = TYPES
    found, expected = deconvolve_spots(spots, reference, **options), deconvolve_spots(cells, cells)
    for name in ("proportion", "cell_fraction"):
        assert_allclose(found[name].sel(cell_type=expected["cell_type"]), expected[name], atol=1e-5)
    assert found.sizes["cell_type"] == 2


@pytest.mark.parametrize("on_disk", [False, True])
def test_matrices_and_data_frames(kit, plain, monkeypatch, on_disk):
    monkeypatch.setattr(regroup, "SPOOL_BYTES", 100 if on_disk else 10**6)
    for name in ("dense", "sparse", "triplets", "rows", "frame", "flat"):
        assert_counts(kit, plain / f"{name}.rds", positioned=False)


def test_a_workspace_needs_a_choice(kit, plain):
    assert "'counts', 'xy', 'extras', 'doubled'; choose one" in kit.refusal(plain / "workspace.RData")
    assert_counts(kit, f"{plain}/workspace.RData#counts", True, coordinates=f"{plain}/workspace.RData#xy")
    once, twice = (open_table(f"{plain}/workspace.RData#{name}") for name in ("counts", "doubled"))
    assert once.fingerprint() != twice.fingerprint()


def test_labels_beside_a_matrix(kit, plain):
    for labels in ("labels.rds", "labels.csv"):
        assert_same_result(kit, plain / "dense.rds", plain / "sparse.rds", labels=plain / labels)


def test_spacexr(kit, plain):
    assert_counts(kit, plain / "puck.rds", positioned=True)
    assert_counts(kit, f"{plain}/puck.rds#counts", positioned=False)
    assert_same_result(kit, plain / "puck.rds", plain / "reference.rds")


@pytest.mark.parametrize("name", ["seurat.rds", "split.rds", "merged.rds"])
def test_seurat(kit, seurat, name):
    if not (seurat / name).exists():
        pytest.skip("split layers need version 5 of SeuratObject")
    assert_counts(kit, seurat / name, positioned=name != "merged.rds")
    assert_same_result(kit, seurat / name, seurat / name)
    assert_array_equal(kit.load(seurat / "seurat.rds", layer="SCT").values, 2 * kit.VALUES)


@pytest.mark.parametrize("name", ["sce.rds", "se.rds", "eset.rds"])
def test_bioconductor(kit, bioconductor, name):
    assert_counts(kit, bioconductor / name, positioned=name != "eset.rds")
    assert_same_result(kit, bioconductor / name, bioconductor / name)


def test_r_reads_our_export(kit, seurat):
    result = deconvolve_spots(seurat / "seurat.rds", seurat / "seurat.rds", max_types=1)
    export_result(result, seurat / "result.rds")
    script = """
    object <- SeuratObject::AddMetaData(readRDS("seurat.rds"), result <- readRDS("result.rds"))
    stopifnot(is.data.frame(result), all(c("Na\\u00efve T", "L2/3 IT") %in% names(result)))
    stopifnot(is.factor(result$deconv_status))
    write.csv(data.frame(share = result[["L2/3 IT"]], object[["deconv_status"]]), "back.csv")
    """
    back = pd.read_csv(run_r(seurat, script, "SeuratObject") / "back.csv", index_col=0)
    assert list(back.index) == kit.SPOTS
    assert_allclose(back["share"], result["proportion"].sel(cell_type="L2/3 IT"), atol=1e-6)
    assert list(back["deconv_status"] == "fitted") == list(result["status"] == 0)


def test_a_data_frame_is_read_without_r(kit, tmp_path):
    rdata.write_rds(tmp_path / "a.rds", kit.frame().astype(float))
    assert_counts(kit, tmp_path / "a.rds", positioned=False)
    content = gzip.decompress((tmp_path / "a.rds").read_bytes())
    (tmp_path / "a.rds").write_bytes(content[:-30])
    assert "cut short" in kit.refusal(tmp_path / "a.rds")


@pytest.mark.parametrize("vector", [struct.pack(">iiq", 14, -1, 2**40), struct.pack(">ii", 16, 2**31 - 1)])
def test_a_vector_past_the_limit_is_refused_before_it_is_read(kit, tmp_path, vector):
    (tmp_path / "a.rds").write_bytes(b"X\n" + struct.pack(">iii", 2, 0, 0) + vector)
    assert "more than the limit" in kit.refusal(tmp_path / "a.rds")


def test_objects_from_other_projects(kit, data_dir):
    """The figures are R's own, from dim() and sum() of each object's counts."""
    folder = data_dir / "vendor/r_objects"
    for name, shape, total in FIGURES:
        found = kit.load(folder / name)
        assert (found.values.shape, found.values.sum()) == (shape, total)
        assert np.isfinite(found.xy).all() == (name == "spe.rds" or name.startswith("spatial"))
    assert list(found.xy[0]) == [3932, 1360]
    with open_reference(folder / "pbmc_small.rda", "groups") as cells:
        assert list(np.bincount(cells.annotation("groups", slice(None))[0])) == [44, 36]
    with pytest.raises(InputError, match="its columns are 'orig"), open_reference(folder / "pbmc_small.rda"):
        pass
