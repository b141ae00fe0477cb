"""Accuracy on public data, against the recorded scores of other methods."""

import functools

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray
from scipy import sparse, stats
from spot_inputs import rmse

from daskdeconv import deconvolve_spots
from daskdeconv.cli.main import run

WITH_RNA_TRUTH = [
    *("gut_visium", "merfish_xplat", "pbmc_lowdepth", "pbmc_visium", "pbmc_xplat"),
    *("seqfish_cortex", "starmap_visp"),
]
WITHOUT = ["cellmix_real", "slideseq_cerebellum", "st_pdac", "visium_lymph_node"]


@pytest.fixture(scope="module")
def fitted(data_dir):
    @functools.cache
    def fit(case, **options):
        folder = data_dir / "spatial" / case
        return deconvolve_spots(folder / "spots.h5ad", folder / "reference.h5ad", **options)

    return fit


@pytest.fixture(scope="module")
def truth(data_dir):
    return lambda case, file="truth_rna": pd.read_csv(
        data_dir / "spatial" / case / f"{file}.csv", index_col=0
    )


@pytest.mark.parametrize("case", WITH_RNA_TRUTH + WITHOUT)
def test_every_slide_runs_from_the_command_line(data_dir, tmp_path, case):
    folder, out = data_dir / "spatial" / case, tmp_path / "result.zarr"
    assert (
        run(
            [
                "spots",
                str(folder / "spots.h5ad"),
                "--reference",
                str(folder / "reference.h5ad"),
                "--out",
                str(out),
            ]
        )
        == 0
    )
    np.testing.assert_allclose(xarray.open_zarr(out)["cell_fraction"].sum("cell_type"), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("variable", "file", "column", "bound"),
    [("cell_fraction", "truth", "rmse_cells", 0.85), ("proportion", "truth_rna", "rmse_rna", 0.92)],
)
def test_the_default_leads_the_peers(data_dir, fitted, truth, variable, file, column, bound):
    peers = (
        pd.read_csv(data_dir / "spatial_peers.csv")
        .pivot(index="case", columns="peer", values=column)
        .dropna()
    )
    ours = np.array([rmse(fitted(case, intervals=True)[variable], truth(case, file)) for case in peers.index])
    assert stats.gmean(ours) <= bound * stats.gmean(peers).min()
    assert (ours <= 1.1 * peers.min(axis=1)).all()


@pytest.mark.parametrize("case", WITH_RNA_TRUTH)
def test_intervals_cover_and_beat_a_constant_band(fitted, truth, case):
    result = fitted(case, intervals=True)
    true = truth(case)[result["cell_type"].values].to_numpy()
    estimate, lower, upper = (result[f"proportion{end}"].values for end in ("", "_lower", "_upper"))

    def winkler(lower, upper):
        return np.mean(upper - lower + 40 * (np.maximum(lower - true, 0) + np.maximum(true - upper, 0)))

    assert ((lower <= true) & (true <= upper))[true > 0].mean() >= 0.85
    bands = [
        winkler((estimate - half).clip(0), (estimate + half).clip(max=1)) for half in np.arange(0, 0.7, 0.005)
    ]
    assert winkler(lower, upper) < min(bands)


def test_lack_of_fit_finds_a_type_left_out(data_dir, truth):
    folder, fractions = data_dir / "spatial" / "gut_visium", truth("gut_visium", "truth")
    reference, areas = anndata.read_h5ad(folder / "reference.h5ad"), []
    for name in (fractions > 0.3).sum().nlargest(5, keep="all").index:
        others = reference[reference.obs["cell_type"] != name].copy()
        score = deconvolve_spots(folder / "spots.h5ad", others)["lack_of_fit"].values
        holding, lacking = score[fractions[name] > 0.3], score[fractions[name] == 0]
        areas.append(stats.mannwhitneyu(holding, lacking).statistic / len(holding) / len(lacking))
    assert np.mean([*areas[:4], min(areas[4:])]) >= 0.85  # three types tie for fifth place


def test_doublet_mode(fitted, truth):
    assert (
        rmse(fitted("pbmc_lowdepth", max_types=2)["cell_fraction"], truth("pbmc_lowdepth", "truth")) < 0.231
    )


@pytest.mark.parametrize("case", ["merfish_xplat", "seqfish_cortex", "starmap_visp"])
def test_smoothing_does_no_harm_on_measured_coordinates(fitted, truth, case):
    result = fitted(case, smooth=True)
    assert rmse(result["proportion"], truth(case)) <= 1.02 * rmse(
        result["proportion_unsmoothed"], truth(case)
    )


def test_smoothing_helps_a_thinned_slide(data_dir, truth, rng):
    folder = data_dir / "spatial" / "pbmc_visium"
    spots = anndata.read_h5ad(folder / "spots.h5ad")
    spots.X = sparse.csr_matrix(spots.X)
    spots.X.data = rng.binomial(spots.X.data, 0.01)
    result = deconvolve_spots(spots, folder / "reference.h5ad", smooth=True)
    true = truth("pbmc_visium")
    assert rmse(result["proportion"], true) < 0.9 * rmse(result["proportion_unsmoothed"], true)
