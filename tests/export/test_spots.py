import json
from collections import Counter
from types import SimpleNamespace

import anndata
import numpy as np
import pandas as pd
import pytest
import rdata
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from daskdeconv import InputError, deconvolve_spots, make_signature, open_dataset
from daskdeconv.export import files
from daskdeconv.export.annotate import annotate
from daskdeconv.export.files import export
from daskdeconv.io import results
from daskdeconv.simulate.spots import simulate_slide
from daskdeconv.spots.outputs.tables import doublet_pairs

TYPES = ["L2/3 IT", "CD4+ T", "NA", "0", '=HYPERLINK("x")']
FIRST_SPOTS = ["empty", "=1+1", "@cell", "-5", 'a,"b"\nc']


@pytest.fixture(scope="module")
def slide():
    slide = simulate_slide(60, 200, 5)
    slide.reference.obs["cell_type"] = slide.reference.obs["cell_type"].cat.rename_categories(TYPES)
    slide.spots.obs_names = [*FIRST_SPOTS, *slide.spots.obs_names[5:]]
    slide.spots.obs["section"] = ["a", "b"] * 30
    slide.spots.X.data[: slide.spots.X.indptr[1]] = 0
    return slide


@pytest.fixture(scope="module")
def stored(slide, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "result.zarr"
    deconvolve_spots(slide.spots, slide.reference, out=path, max_types=2, sample_key="section")
    return path


@pytest.fixture(scope="module")
def result(stored):
    return open_dataset(stored).compute()


@pytest.fixture(autouse=True)
def _several_blocks(monkeypatch):
    monkeypatch.setattr(results, "BLOCK_VALUES", 1000)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz"])
def test_text_keeps_names_and_disarms_formulas(stored, result, tmp_path, name):
    export(stored, tmp_path / name)
    separator = "," if name == "a.csv" else "\t"
    table = pd.read_csv(tmp_path / name, sep=separator, index_col=0, keep_default_na=False, na_values="")
    assert list(table.index[:5]) == ["empty", "'=1+1", "'@cell", "-5", 'a,"b"\nc']
    assert_allclose(table[[*TYPES[:4], f"'{TYPES[4]}"]], result["proportion"].sel(cell_type=TYPES), rtol=1e-6)
    assert_allclose(table["cell_fraction:NA"], result["cell_fraction"].sel(cell_type="NA"), rtol=1e-6)
    assert list(table["status"][:2]) == ["no_counts", "fitted"]
    assert f"'{TYPES[4]}" in set(table["chosen_type:1"])
    assert not [cell for cell in [*table, *table.to_numpy().ravel()] if str(cell).startswith("=")]


def test_parquet_is_exact(result, tmp_path):
    export(result, tmp_path / "a.parquet")
    table = pd.read_parquet(tmp_path / "a.parquet")
    assert list(table["spot"][:5]) == FIRST_SPOTS
    assert_array_equal(table[TYPES], result["proportion"].sel(cell_type=TYPES))
    assert_array_equal(table["y"], result["y"])


def test_one_variable(result, tmp_path):
    export(result, tmp_path / "a.parquet", variable="cell_fraction")
    assert set(pd.read_parquet(tmp_path / "a.parquet")) == {"spot", *TYPES}
    export(result, tmp_path / "b.parquet", variable="profile")
    profiles = pd.read_parquet(tmp_path / "b.parquet")
    assert_array_equal(profiles["b:L2/3 IT"], result["profile"].sel(sample="b", cell_type="L2/3 IT"))
    with pytest.raises(InputError, match="did you mean 'proportion'"):
        export(result, tmp_path / "c.csv", variable="proportions")


def test_a_type_named_like_a_column_prefixes_them_all(result, tmp_path):
    export(result.assign_coords(cell_type=["x", "status", "c", "d", "e"]), tmp_path / "a.parquet")
    assert {"x", "proportion:x", "proportion:c"} <= set(pd.read_parquet(tmp_path / "a.parquet"))


def test_a_missing_label_is_na_in_r(stored, result, tmp_path):
    export(stored, tmp_path / "a.rds")
    place = list(rdata.read_rds(tmp_path / "a.rds")).index("chosen_type:2")
    codes = rdata.parser.parse_file(tmp_path / "a.rds").object.value[place].value
    assert_array_equal(np.ma.getmaskarray(codes), result["chosen_type"][:, 1] == "")
    assert codes.mask.any()
    assert codes.min() == 1


def test_h5ad(stored, result, tmp_path):
    export(stored, tmp_path / "a.h5ad")
    data = anndata.read_h5ad(tmp_path / "a.h5ad")
    assert (list(data.obs_names[:5]), list(data.var_names)) == (FIRST_SPOTS, list(result["cell_type"].values))
    assert_array_equal(data.X, result["proportion"])
    assert_array_equal(data.layers["cell_fraction"], result["cell_fraction"])
    assert_array_equal(data.obsm["spatial"][:, 1], result["y"])
    assert_array_equal(data.obsm["chosen_type"], result["chosen_type"])
    assert_array_equal(data.uns["daskdeconv"]["gene_used"], result["gene_used"])
    assert list(data.obs["status"][:2]) == ["no_counts", "fitted"]
    assert json.loads(data.uns["daskdeconv"]["attributes"])["settings"]["max_types"] == 2


def test_a_signature_exports_as_genes_by_types(slide, tmp_path):
    make_signature(slide.reference, out=tmp_path / "s.zarr")
    export(tmp_path / "s.zarr", tmp_path / "s.parquet")
    export(tmp_path / "s.zarr", tmp_path / "s.h5ad")
    assert len(pd.read_parquet(tmp_path / "s.parquet")) == 200
    assert anndata.read_h5ad(tmp_path / "s.h5ad").X.shape == (200, 5)


def test_an_old_file_survives_a_refusal_and_a_failure(result, tmp_path, monkeypatch):
    def fail(dataset, path, variable):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (out := tmp_path / "a.csv").write_text("old")
    with pytest.raises(InputError, match="--overwrite"):
        export(result, out)
    with pytest.raises(InputError, match="must end in"):
        export(result, tmp_path / "a.xlsx")
    monkeypatch.setattr(files, "write_text", fail)
    with pytest.raises(RuntimeError, match="No space"):
        export(result, out, overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_annotate_matches_rows_by_name(slide, result):
    data = slide.spots[[7, 0, 30, 9]].copy()
    data.obs_names = [*data.obs_names[:3], "other"]
    assert annotate(data, result.assign_coords(cell_type=list("abcde"))) is None
    shares = result["proportion"].to_numpy()
    assert_array_equal(data.obsm["deconv_proportion"][list("abcde")][:3], shares[[7, 0, 30]])
    assert data.obsm["deconv_proportion"].loc["other"].isna().all()
    assert list(data.obs["deconv_dominant"].cat.codes) == [shares[7].argmax(), -1, shares[30].argmax(), -1]
    assert list(data.obs["deconv_status"].cat.codes) == [0, 1, 0, -1]
    with pytest.raises(InputError, match="no names match"):
        annotate(data[3:].copy(), result)


@pytest.mark.filterwarnings("ignore:::anndata")
def test_an_annotated_object_can_be_saved_whatever_the_names(slide, stored, result, tmp_path):
    annotate(slide.spots, stored, copy=True).write_h5ad(tmp_path / "a.h5ad")
    data = anndata.read_h5ad(tmp_path / "a.h5ad")
    assert "deconv" not in slide.spots.uns
    assert list(data.uns["deconv"]["cell_type"]) == list(result["cell_type"].values)
    assert_array_equal(np.asarray(data.obsm["deconv_proportion"]), result["proportion"])


def test_overwrite_never_replaces_what_the_result_was_computed_from(tmp_path):
    slide = simulate_slide(20, 50, 3)
    counts, reference = tmp_path / "slide.csv", tmp_path / "reference.h5ad"
    slide.spots.to_df().T.to_csv(counts)
    with anndata.settings.override(allow_write_nullable_strings=True):
        slide.reference.write_h5ad(reference)
    dataset = deconvolve_spots(counts, reference, out=tmp_path / "slide.zarr")
    for result, out in ((tmp_path / "slide.zarr", counts), (dataset, reference)):
        before = out.read_bytes()
        with pytest.raises(InputError, match="would replace the input"):
            export(result, out, overwrite=True)
        assert out.read_bytes() == before


def test_annotating_again_leaves_nothing_of_the_earlier_result():
    slide = simulate_slide(20, 50, 3)
    data = slide.spots.copy()
    data.obs["deconv_mine"] = 1
    annotate(data, deconvolve_spots(slide.spots, slide.reference, max_types=2))
    assert "deconv_call" in data.obs
    annotate(data, deconvolve_spots(slide.spots, slide.reference))
    assert "deconv_call" not in data.obs
    assert "deconv_chosen_type" not in data.obsm
    assert {"deconv_mine", "deconv_status"} <= set(data.obs)


def test_annotate_gives_undecided_spots_no_label_and_keeps_every_column_named(slide, result):
    undecided = result.assign(call=result["call"].copy(data=np.arange(60) % 2))
    data = annotate(slide.spots, undecided, copy=True)
    assert list(data.obs["deconv_dominant"].isna()) == [True, False] * 30
    assert data.uns["deconv"]["names"] == {"L2_3 IT": "L2/3 IT"}
    shares = data.obsm["deconv_proportion"].rename(columns=data.uns["deconv"]["names"])
    assert list(shares.columns) == list(result["cell_type"].values)


def test_doublet_pairs_are_counted_whichever_type_is_larger(stored, result, tmp_path):
    export(stored, tmp_path / "a.parquet", variable="doublets")
    table = pd.read_parquet(tmp_path / "a.parquet")
    expected = Counter(tuple(sorted(pair)) for pair in result["chosen_type"].values[result["call"] == 2])
    assert table.set_index(["first_type", "second_type"])["doublets"].to_dict() == expected
    assert table["doublets"].is_monotonic_decreasing


def test_pairs_that_meet_at_random_are_as_many_as_expected():
    cells = np.random.default_rng(0).choice(list("abcd"), (40_000, 2), p=[0.6, 0.2, 0.1, 0.1])
    calls = {"call": ("spot", 1 + (cells[:, 0] != cells[:, 1])), "chosen_type": (("spot", "rank"), cells)}
    pairs = doublet_pairs(xr.Dataset(calls))
    assert_allclose(pairs["doublets"], pairs["expected"], rtol=0.06)


def test_what_the_result_says_of_types_genes_and_the_slide(slide, result, tmp_path):
    markers = xr.zeros_like(result["unknown_marker"])
    markers[[7, 3]] = [0.2, 0.1]
    result = result.assign(unknown_marker=markers, ambient_share=0.25)
    for name in ("types", "unknown_markers", "ambient_share"):
        export(result, tmp_path / f"{name}.parquet", variable=name)
    assert_allclose(pd.read_parquet(tmp_path / "types.parquet")["marker_support"], result["marker_support"])
    assert list(pd.read_parquet(tmp_path / "unknown_markers.parquet")["gene"]) == ["gene7", "gene3"]
    assert list(pd.read_parquet(tmp_path / "ambient_share.parquet")["ambient_share"]) == [0.25]
    export(result.assign(unknown_marker=0 * markers), tmp_path / "none.csv", variable="unknown_markers")
    assert pd.read_csv(tmp_path / "none.csv").shape == (0, 3)
    found = annotate(slide.spots, result, copy=True).uns["deconv"]
    assert (list(found["unknown_markers"]), found["ambient_share"]) == (["gene7", "gene3"], 0.25)


def test_a_spot_that_is_mostly_unknown_gets_no_label(slide, result):
    unknown = result.drop_vars("call").assign(unknown_share=("spot", np.tile([0.7, 0.2], 30)))
    assert list(annotate(slide.spots, unknown, copy=True).obs["deconv_dominant"].isna()) == [True, False] * 30


def test_of_several_tables_that_with_the_results_rows_is_annotated(slide, result):
    data = SimpleNamespace(tables={"cells": slide.reference.copy(), "spots": slide.spots.copy()})
    assert "deconv" in annotate(data, result, copy=True).tables["spots"].uns
    assert "deconv" not in data.tables["spots"].uns
    data.tables["again"] = slide.spots.copy()
    with pytest.raises(InputError, match="table="):
        annotate(data, result)
    annotate(data, result, table="again")
    assert [name for name, table in data.tables.items() if "deconv" in table.uns] == ["again"]


@pytest.mark.filterwarnings("ignore")
def test_a_spatialdata_is_annotated_and_can_be_saved(slide, result, tmp_path):
    spatialdata = pytest.importorskip("spatialdata")
    table = slide.spots.copy()
    table.obs = table.obs.assign(region=pd.Categorical(["spots"] * 60), number=np.arange(60))
    discs = spatialdata.models.ShapesModel.parse(table.obsm["spatial"], geometry=0, radius=0.5)
    table = spatialdata.models.TableModel.parse(table, "spots", "region", "number")
    data = spatialdata.SpatialData(shapes={"spots": discs}, tables={"table": table})
    annotate(data, result, copy=True).write(tmp_path / "a.zarr")
    assert "deconv" not in data.tables["table"].uns
    saved = spatialdata.read_zarr(tmp_path / "a.zarr")
    assert list(saved.shapes) == ["spots"]
    assert_array_equal(saved.tables["table"].obsm["deconv_proportion"], result["proportion"])
    annotate(data, result)
    assert "deconv_dominant" in data.tables["table"].obs
