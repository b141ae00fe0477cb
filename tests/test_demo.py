import json

import numpy as np
import pandas as pd
import pytest
import xarray

from daskdeconv import InputError, demo
from daskdeconv.cli.main import run


def snapshot(folder):
    return {
        path: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("*") if path.is_file()
    }


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    (folder / "notes.txt").write_text("mine")
    return folder, demo.run(folder)


@pytest.mark.parametrize(
    ("job", "label", "columns"),
    [("spots", "RMSE of proportion", slice(None)), ("tumor", "RMSE of the tumour share", ["tumor"])],
)
def test_the_error_shown_is_that_of_the_files_and_is_small(first_run, job, label, columns):
    folder, summary = first_run
    truth = pd.read_csv(folder / f"{job}-truth.csv", index_col=0).loc[:, columns]
    estimate = xarray.open_zarr(folder / f"{job}.zarr")["proportion"].to_pandas().loc[:, columns]
    assert summary[label] == pytest.approx(np.sqrt(np.mean((estimate.values - truth.values) ** 2)), abs=1e-4)
    assert summary[label] < 0.05
    assert "<img" in (folder / f"{job}.html").read_text(encoding="utf-8")


def test_a_second_run_changes_nothing(first_run, capsys):
    folder, summary = first_run
    before = snapshot(folder)
    assert run(["demo", "--out", str(folder), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["summary"] == summary
    assert snapshot(folder) == before
    assert (folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["mixed.csv", "spots.h5ad/mine", "spots.zarr/mine", "tumor.html"])
def test_a_file_of_the_users_is_never_replaced(tmp_path, name):
    mine = tmp_path / name
    mine.parent.mkdir(exist_ok=True)
    mine.write_text("mine")
    with pytest.raises(InputError, match=name.partition("/")[0]):
        demo.run(tmp_path)
    assert mine.read_text() == "mine"


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(InputError, match="is a file"):
        demo.run(tmp_path / "file")
