"""Stores as released versions wrote them. Add a sample for each new format; never rewrite one."""

import shutil
from pathlib import Path

import jobs
import numpy as np
import pytest
import xarray

import daskdeconv

FIRST_PROPORTIONS = {"spots-1": [0.4335, 0.5665, 0.0], "tumor-1": [0.3603, 0.6397]}


@pytest.fixture
def frozen(tmp_path):
    def unpack(name):
        shutil.unpack_archive(Path(__file__).with_name("frozen") / f"{name}.zip", tmp_path / name)
        return tmp_path / name

    return unpack


@pytest.mark.parametrize(("name", "rows"), [("spots-1", "spot"), ("tumor-1", "sample")])
def test_a_result_opens_exports_and_reports(frozen, tmp_path, name, rows):
    store = frozen(name)
    result = daskdeconv.open_dataset(store).load()
    assert (result.attrs["kind"], result.attrs["format_version"]) == (name[:-2], 1)
    np.testing.assert_allclose(result["proportion"][0], FIRST_PROPORTIONS[name], atol=1e-4)
    np.testing.assert_array_equal(xarray.open_zarr(store)["proportion"], result["proportion"])

    daskdeconv.export_result(store, tmp_path / "table.csv")
    assert len((tmp_path / "table.csv").read_text().splitlines()) == 1 + result.sizes[rows]
    daskdeconv.write_report(store, tmp_path / "report.html")
    assert "<img" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_signature_still_serves_as_a_reference(frozen, tmp_path):
    slide, cells = jobs.write_slide(tmp_path / "slide.h5ad"), jobs.write_reference(tmp_path / "cells.h5ad")
    saved, fresh = (daskdeconv.deconvolve_spots(slide, source) for source in (frozen("signature-1"), cells))
    np.testing.assert_allclose(saved["proportion"], fresh["proportion"], atol=0.05)
