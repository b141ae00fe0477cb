"""Time, peak memory and size of a stored result's report and exports.

python scripts/benchmark_report.py RESULT.zarr
"""

import sys
import tempfile
from pathlib import Path

from measuring import DASKDECONV, measure

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for command, suffix in (("report", "html"), *(("export", s) for s in ("csv", "parquet", "h5ad"))):
            out = Path(folder, f"result.{suffix}")
            cost = measure([*DASKDECONV, command, sys.argv[1], "--out", out, "--quiet"])
            print(f"{suffix}: {cost}, file {out.stat().st_size / 1e6:.1f} MB")
