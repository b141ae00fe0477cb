import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from daskdeconv import InputError, deconvolve_spots
from daskdeconv.io import results
from daskdeconv.report import spot_plots
from daskdeconv.report.overview import Overview
from daskdeconv.report.page import write_report
from daskdeconv.simulate.spots import simulate_slide

TYPES = ["<script>alert(1)</script>", r"$\bad{$", "_L2/3 & 漢", "0"]


@pytest.fixture(scope="module")
def result():
    slide = simulate_slide(400, 300, 4)
    slide.reference.obs["cell_type"] = slide.reference.obs["cell_type"].cat.rename_categories(TYPES)
    slide.spots.obs["section"] = np.repeat(["<b>first", "second"], 200)
    slide.spots.X.data[: slide.spots.X.indptr[1]] = 0
    return deconvolve_spots(slide.spots, slide.reference, sample_key="section")


def test_the_page_is_whole_and_names_stay_text(result, report):
    page = report(result)
    assert not page.tags & {"script", "b"}
    assert all(link.startswith(("data:", "#")) for link in page.links)
    assert {*TYPES, "<b>first"} <= set(page.texts)
    assert set(TYPES) <= page.chart_texts
    titles = ["What deserves attention", "1 of 400 spots have the status 'no counts'.", "Dominant type"]
    titles += ["Composition", "Where", "Observed against fitted genes", "Similarity of types", "sample_key"]
    places = [page.texts.index(title) for title in titles]
    assert places == sorted(places)


def test_chromium_has_no_complaint_unless_the_page_reaches_out(result, report):
    page = report(result)
    assert page.browse() == []
    page.path.write_text(
        page.path.read_text("utf-8").replace("<footer>", '<img src="x.png"><footer>'), "utf-8"
    )
    assert page.browse()


def test_without_coordinates_or_estimates_or_a_second_spot(result, report):
    for unplaced in (result.drop_vars(["x", "y"]), result.assign_coords(x=result["x"] * np.nan)):
        assert "Dominant type" not in report(unplaced).texts
        with pytest.raises(InputError, match="no coordinates"):
            spot_plots.plot_dominant_type(unplaced)
    assert "no estimate" in report(result.isel(spot=[0])).texts
    assert TYPES[0] in report(result.isel(spot=[1, 2]).sel(cell_type=TYPES[:1])).texts


def test_maps_show_each_spot_where_it_is(result, monkeypatch):
    monkeypatch.setattr(results, "BLOCK_VALUES", 1000)
    overview = Overview(result)
    raster = overview.canvas
    image = raster.image(overview.cell_means("proportion", np.array([2]))[:, 0])
    pixels = raster.pixels(np.repeat([0, 1], 200), np.column_stack([result["x"], result["y"]]))
    assert_allclose(image.flat[pixels], result["proportion"][:, 2])
    rows, columns = np.divmod(pixels, raster.shape[1])
    assert columns[0] < columns[1] < columns[200]
    assert rows[0] < rows[20]
    assert raster.tissue[rows[0] : rows[199], columns[0] : columns[199]].all()


def test_spots_in_one_pixel_are_averaged(result):
    overview = Overview(result.drop_vars("slide").assign_coords(x=result["x"] * 0, y=result["y"] // 10))
    halves = result["lack_of_fit"].coarsen(spot=200, coord_func="max").construct(spot=("half", "n")).mean("n")
    assert_allclose(overview.cell_means("lack_of_fit")[:, 0], halves, rtol=1e-5)


def test_composition_shows_the_mean_proportions(result):
    bars = spot_plots.plot_composition(result).axes[0].patches
    assert_allclose([bar.get_width() for bar in bars], np.sort(result["mean_proportion"])[::-1], rtol=1e-5)


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize("name", [name for name in vars(spot_plots) if name.startswith("plot_")])
def test_every_plot_can_be_saved(result, tmp_path, name):
    getattr(spot_plots, name)(result).savefig(tmp_path / "plot.png", dpi=40)
    assert (tmp_path / "plot.png").stat().st_size > 500


def test_plotting_leaves_pyplot_alone():
    script = "import sys, daskdeconv.report.page; sys.exit('matplotlib.pyplot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_an_existing_file_is_kept(result, tmp_path):
    (tmp_path / "a.html").write_text("old")
    with pytest.raises(InputError, match="--overwrite"):
        write_report(result, tmp_path / "a.html")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_selection_is_reported_as_far_as_it_goes(result, report):
    assert "Composition" in report(result[["proportion"]]).texts
    with pytest.raises(InputError, match="holds no proportions"):
        report(result.isel(spot=[]))


def test_a_report_replaces_only_a_page(result, tmp_path):
    with pytest.raises(InputError, match=r"must end in \.html"):
        write_report(result, tmp_path / "counts.csv", overwrite=True)


def test_results_opened_together_are_not_drawn_over_one_another(result, report):
    with pytest.raises(InputError, match="several results"):
        report(result.assign(gene_used=result["gene_used"].expand_dims(result=["a", "b"])))
