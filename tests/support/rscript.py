"""Running R, where it is installed."""

import shutil
import subprocess

import pytest


def run_r(folder, script, package="Matrix"):
    if not shutil.which("Rscript"):
        pytest.skip("R is not installed (Debian has r-cran-seurat and r-bioc-singlecellexperiment)")
    guard = f'if (!requireNamespace("{package}", quietly = TRUE)) quit(status = 7)\n'
    (folder / "script.R").write_text(guard + script)
    ended = subprocess.run(["Rscript", "script.R"], cwd=folder, capture_output=True, text=True)
    if ended.returncode == 7:
        pytest.skip(f"R has no {package}")
    assert ended.returncode == 0, ended.stderr
    return folder
