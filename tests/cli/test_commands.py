import json
import logging
import os
import subprocess
import sys

import jobs
import pytest
import xarray

from daskdeconv import __version__
from daskdeconv.cli import display
from daskdeconv.cli.main import run
from daskdeconv.engine.progress import Tracker
from daskdeconv.io.settings import IngestSettings
from daskdeconv.jobs import all_jobs
from daskdeconv.spots.settings import SignatureSettings, SpotSettings
from daskdeconv.tumor.settings import TumorSettings

SPOTS = "spots slide.h5ad --reference ref.h5ad"


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    jobs.write_slide(tmp_path / "slide.h5ad")
    jobs.write_reference(tmp_path / "ref.h5ad")
    jobs.write_cohort(tmp_path)


@pytest.fixture
def command(capsys):
    def command(line, status=0):
        code = run(line.split() if isinstance(line, str) else line)
        printed = capsys.readouterr()
        assert code == status, printed.err
        return printed

    return command


def imported_by(line):
    ended = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "daskdeconv", *line.split()],
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr
    return {entry.rpartition("|")[2].strip() for entry in ended.stderr.splitlines()}


def test_version(command):
    assert command("--version").out == f"daskdeconv {__version__}\n"


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("spots", SpotSettings),
        ("tumor", TumorSettings),
        ("signature", SignatureSettings),
        ("ingest", IngestSettings),
    ],
)
def test_help_lists_every_setting(command, name, settings):
    text = command(f"{name} --help").out
    assert all(f"--{field.replace('_', '-')} " in text for field in settings.model_fields)


@pytest.mark.parametrize("name", [*(job.command for job in all_jobs()), "ingest", "report", "export"])
def test_help_says_first_what_must_be_given(command, name):
    usage, _, required, *_ = (text := command(f"{name} --help").out).split("\n\n")
    assert usage.endswith("--out PATH [OPTIONS]")
    assert required.startswith("Required:")
    assert "--out PATH" in required
    assert not set(text) & set("{<")


def test_help_imports_nothing_heavy():
    imported = imported_by("spots --help")
    assert "daskdeconv.jobs" in imported
    assert not imported & {"numpy", "numba", "dask", "zarr", "pandas"}


def test_the_common_path_imports_no_slow_library():
    imported = imported_by(f"{SPOTS} --out r.zarr")
    assert "numba" in imported
    assert not imported & {
        "pandas",
        "xarray",
        "anndata",
        "pyarrow",
        "dask.array",
        "distributed",
        "matplotlib",
        "zarr",
    }


def test_a_run_a_rerun_and_a_change_of_settings(command):
    first = command(f"{SPOTS} --out r.zarr --model multinomial --seed 3 --memory 1GB")
    assert first.out.startswith("Wrote r.zarr\n")
    assert first.err
    attrs = xarray.open_zarr("r.zarr").attrs
    assert (attrs["settings"]["model"], attrs["settings"]["seed"]) == ("multinomial", 3)
    assert all(label in first.out for label in attrs["summary"])

    assert command(f"{SPOTS} --out r.zarr --model multinomial --seed 3").out.startswith(
        "r.zarr is up to date"
    )
    assert "seed was 3 and is now 4" in command(f"{SPOTS} --out r.zarr --model multinomial --seed 4", 2).err
    assert "not up to date" in command(f"{SPOTS} --out r.zarr --check", 1).err
    assert command(f"{SPOTS} --out r.zarr --seed 4 --overwrite --quiet") == ("", "")


def test_json_is_all_that_reaches_stdout(command):
    content = json.loads(
        command("tumor mixed.csv --normal normal.csv --out t.zarr --json --no-expression").out
    )
    assert (content["out"], content["reused"], content["complete"]) == ("t.zarr", False, True)
    assert content["summary"] == xarray.open_zarr("t.zarr").attrs["summary"]
    assert "expression" not in xarray.open_zarr("t.zarr")


@pytest.mark.parametrize("line", [SPOTS, "tumor mixed.csv --normal normal.csv --out t.zarr"])
def test_a_dry_run_writes_nothing(command, tmp_path, line):
    before = set(tmp_path.iterdir())
    assert json.loads(command(f"{line} --dry-run --json").out)["summary"]
    assert set(tmp_path.iterdir()) == before


def test_ingested_counts_and_a_saved_signature_give_the_same_result(command):
    command("ingest slide.h5ad --out counts.zarr")
    command("signature ref.h5ad --out signature.zarr")
    command("spots counts.zarr --reference signature.zarr --out a.zarr")
    command(f"{SPOTS} --out b.zarr")
    xarray.testing.assert_allclose(xarray.open_zarr("a.zarr"), xarray.open_zarr("b.zarr"))


def test_report_and_export(command, tmp_path):
    command(f"{SPOTS} --out r.zarr")
    for line, name in (("report", "r.html"), ("export", "r.csv")):
        command(f"{line} r.zarr --out {name}")
        assert (tmp_path / name).stat().st_size > 1000
        assert "--overwrite" in command(f"{line} r.zarr --out {name}", 2).err
        command(f"{line} r.zarr --out {name} --overwrite")


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("spots [/red]absent.h5ad --reference ref.h5ad --out r.zarr", "[/red]absent.h5ad"),
        (SPOTS, "--out"),
        (f"{SPOTS} --out r.zarr --threads many", "threads = 'many'"),
        (f"{SPOTS} --out r.zarr --model lasso", "'multinomial'"),
        (f"{SPOTS} --out r.zarr --genes absent.txt", "absent.txt"),
        (f"{SPOTS} --out ref.h5ad --overwrite", "ref.h5ad"),
        (f"{SPOTS} --out slide.h5ad/r.zarr", "slide.h5ad/r.zarr"),
        ("tumor mixed.csv --normal absent.csv --out t.zarr", "absent.csv"),
        ("batch absent.toml", "absent.toml"),
    ],
)
def test_bad_input_is_one_message_and_status_2(command, tmp_path, line, named):
    before = set(tmp_path.iterdir())
    printed = command(f"{line} --quiet", 2)
    assert printed.out == ""
    assert printed.err.count("\n") == 1
    assert named in printed.err
    assert set(tmp_path.iterdir()) == before


def test_bad_usage_is_status_2(command):
    assert "--[/bold]" in command(f"{SPOTS} --[/bold]", 2).err


def test_a_fault_of_ours_is_status_1_and_shows_no_credentials(command, monkeypatch):
    def fail(*_, **__):
        raise KeyError("https://me:" + "pa55@127.0.0.1/x")

    monkeypatch.setattr("daskdeconv.spots.job.run", fail)
    assert command(f"{SPOTS} --out r.zarr", 1).err.endswith("KeyError: 'https://127.0.0.1/x'\n")


def test_users_text_is_not_markup_or_terminal_codes(capsys):
    display.print_summary("Done", {"[bold]type": "a\x1b[2J", "spots": 12345}, ["[/x]"])
    assert capsys.readouterr().out == "Done\n  [bold]type  a\\x1b[2J\n  spots       12,345\nNote: [/x]\n"


def run_steps(n_steps):
    tracker = Tracker("Fitting", n_steps)
    for _ in range(n_steps):
        tracker.advance()


def test_a_log_gets_stages_and_progress_lines(capsys, monkeypatch):
    monkeypatch.setattr(display, "_LINE_SECONDS", -1)
    with display.reporting(quiet=False):
        run_steps(3)
    lines = [line.split(" ", 2)[2] for line in capsys.readouterr().err.splitlines()]
    assert lines == ["Fitting", "Fitting: 1 of 3 blocks", "Fitting: 2 of 3 blocks, 0 s left"]
    assert not logging.getLogger("daskdeconv").handlers


def test_a_terminal_gets_a_bar(monkeypatch):
    monkeypatch.setattr(display, "_BAR_AFTER_SECONDS", -1)
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = os.openpty()
    with os.fdopen(terminal, "w", encoding="utf-8") as stream, os.fdopen(screen, "rb", buffering=0) as shown:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", stream)
            with display.reporting(quiet=False):
                run_steps(2)
            print("END", file=stream, flush=True)
        text = b""
        while b"END" not in text:
            text += shown.read(4096)
    assert text.startswith(b"Fitting\r\n")
    assert b"50%" in text
