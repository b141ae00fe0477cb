"""Accuracy, speed and scaling of the tumour job, beside R's DeMixT.

python scripts/benchmark_tumor.py [accuracy] [simulated] [speed] [kernel] [scaling] --data DIR --work DIR
"""

import argparse
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from measuring import DASKDECONV, made, measure, print_header, print_row

# CPU seconds of R DeMixT 2.0 on one thread of another machine: both steps on sim_2comp with its defaults,
# and a gene and sample with three components.
RECORDED_R = {"sim_2comp": 505.0, "cell of three": 0.40}
FLOPS_A_NODE = 73  # counted in quadrature.integrate: logarithm 24, exponential 24, the rest 25
R_PROGRAM = """
suppressMessages({library(DeMixT); library(SummarizedExperiment)})
read <- function(path) SummarizedExperiment(as.matrix(read.csv(path, row.names = 1)))
inputs <- lapply(commandArgs(TRUE), read)
cat("\\n", system.time(DeMixT(inputs[[1]], inputs[[2]], nthread = 1))[["user.self"]])
"""
DESIGNS = {
    "no tumour": {"purity": (0, 0)},
    "purity 0.05 to 0.3": {"purity": (0.05, 0.3)},
    "purity 0.25 to 0.75": {"purity": (0.25, 0.75)},
    "purity 0.7 to 0.95": {"purity": (0.7, 0.95)},
    "three components": {"components": 3},
}


def read_case(folder):
    import pandas as pd

    paths = [folder / "mixed.csv.gz", *sorted(folder.glob("normal?.csv.gz"))]
    mixed, *normals = (pd.read_csv(path, index_col=0) for path in paths)
    return mixed, normals


def fit(mixed, normals, **options):
    from daskdeconv import deconvolve_tumor

    return deconvolve_tumor(mixed, normals, threads=1, **options)


def score(result, truth):
    """Mean absolute error of the tumour share and of all shares; the tumour intervals' coverage and width."""
    truth = truth[list(result["component"].values)].to_numpy()
    error = abs(result["proportion"].values - truth)
    lower, upper = (result[f"proportion_{end}"].values[:, -1] for end in ("lower", "upper"))
    covered = (lower <= truth[:, -1]) & (truth[:, -1] <= upper)
    return error[:, -1].mean(), error.mean(), covered.mean(), (upper - lower).mean()


def accuracy(data, work):
    import numpy as np
    import pandas as pd

    recorded, ratios = pd.read_csv(data.parent / "demixt.csv").groupby("case")["mae"].min(), []
    print_header(["Case"], ["Mean share", "Error", "All components", "Coverage", "Width", "R (recorded)"])
    for folder in sorted(path for path in data.iterdir() if path.is_dir()):
        result, figures = fit(*read_case(folder)), [""] * 5
        if (folder / "truth.csv").exists():
            scores = [*score(result, pd.read_csv(folder / "truth.csv")), recorded.get(folder.name, np.nan)]
            figures = ["" if np.isnan(value) else f"{value:.3f}" for value in scores]
            if folder.name in recorded and not folder.name.startswith("sim"):
                ratios.append(scores[0] / scores[-1])
        print_row([folder.name, f"{result.attrs['summary']['mean tumour share']:.2f}", *figures])
    print(f"\nReal mixtures, geometric mean of our error over R's best: {np.exp(np.log(ratios).mean()):.2f}")
    truth = pd.read_csv(data / "sim_2comp/truth_genes.csv")["mu_tumor"].to_numpy()
    error = fit(*read_case(data / "sim_2comp"))["mu"].values[:, -1] - truth
    print(f"sim_2comp, RMSE of the tumour's mu over all genes: {np.sqrt(np.mean(error**2)):.3f}")


def simulated(data, work):
    import numpy as np

    from daskdeconv.simulate.tumor import simulate_cohort

    print_header(["Design (10 cohorts)"], ["Error", "Worst cohort", "Coverage", "Width"])
    for name, design in DESIGNS.items():
        cohorts = (simulate_cohort(seed=seed, **design) for seed in range(100, 110))
        scores = np.array([score(fit(c.mixed, c.normals, expression=False), c.proportion) for c in cohorts])
        figures = [scores[:, 0].mean(), scores[:, 0].max(), *scores[:, 2:].mean(axis=0)]
        print_row([name, *(f"{value:.3f}" for value in figures)])


def cpu_seconds(function, *arguments):
    """The median of five warm calls."""
    times = []
    for _ in range(6):
        began = time.process_time()
        function(*arguments)
        times.append(time.process_time() - began)
    return sorted(times[1:])[2]


def r_seconds(folder):
    loads = ["Rscript", "-e", "library(DeMixT)"]
    if not shutil.which("Rscript") or subprocess.run(loads, capture_output=True).returncode:
        return RECORDED_R["sim_2comp"], "recorded"
    command = ["Rscript", "-e", R_PROGRAM, folder / "mixed.csv.gz", folder / "normal1.csv.gz"]
    return float(subprocess.run(command, capture_output=True, check=True).stdout.split()[-1]), "run now"


def speed(data, work):
    print_header(["Both steps, warm, in process"], ["CPU s", "R, CPU s", "Times as fast"])
    ours, (theirs, source) = cpu_seconds(fit, *read_case(data / "sim_2comp")), r_seconds(data / "sim_2comp")
    print_row(["sim_2comp", f"{ours:.2f}", f"{theirs:.0f} ({source})", f"{theirs / ours:,.0f}"])
    mixed, normals = read_case(data / "sim_3comp")
    ours, theirs = cpu_seconds(fit, mixed, normals) / mixed.size, RECORDED_R["cell of three"]
    print_row(
        ["sim_3comp, a gene and sample", f"{ours:.1e}", f"{theirs} (recorded)", f"{theirs / ours:,.0f}"]
    )


def kernel(data, work):
    """The rate of the node loop, from the time that more nodes add, and the instructions it is made of."""
    import numba
    import numpy as np

    from daskdeconv.tumor import quadrature

    @numba.njit
    def repeat(start, spacing):
        space = start.copy()
        for _ in range(2000):
            space[: quadrature.LOG_MASS] = start[: quadrature.LOG_MASS]
            quadrature.integrate(space, 26.0, spacing)
        return 2000 * quadrature.LANES * (int(space[quadrature.NODES]) + 1)

    @numba.njit(fastmath={"contract"})
    def multiply_add(values):
        for _ in range(100_000):
            for i in range(len(values)):
                x = values[i]
                for _ in range(16):
                    x = x * 0.5 + 1.0
                values[i] = x

    peak = 2 * 16 * 1024 * 100_000 / cpu_seconds(multiply_add, np.ones(1024))
    start = np.repeat([0.7, 0.7, 0.3, 0.3, 1e300, *[0.0] * 10], quadrature.LANES)
    extra_nodes = repeat(start, 0.05) - repeat(start, 1.0)
    seconds = (cpu_seconds(repeat, start, 0.05) - cpu_seconds(repeat, start, 1.0)) / extra_nodes
    rate = FLOPS_A_NODE / seconds
    print(f"\n{rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of a loop of multiply-adds ({peak / 1e9:.0f})")
    assembly = quadrature.integrate.inspect_asm(quadrature.integrate.signatures[0])
    packed = re.findall(r"\tv(?:fn?m(?:add|sub)\d+|mul|add|sub|div)pd\t.*%([xyz])mm\d+", assembly)
    scalar = re.findall(r"\tv(?:fn?m(?:add|sub)\d+|mul|add|sub|div)sd\t", assembly)
    widths = {bits: packed.count(letter) for letter, bits in {"x": 128, "y": 256, "z": 512}.items()}
    print(f"A node takes {seconds * 1e9:.2f} ns. Instructions by width: {widths}; scalar: {len(scalar)}")


def write_cohort(out, samples):
    from daskdeconv.io.ingest import ingest
    from daskdeconv.simulate.tumor import simulate_cohort

    cohort = simulate_cohort(genes=20_000, samples=samples)
    out.mkdir(exist_ok=True)
    ingest(cohort.mixed, out / "mixed.zarr", bulk=True, overwrite=True)
    cohort.normals[0].to_parquet(out / "normal.parquet")


def scaling(data, work):
    print_header(["Samples by 20,000 genes"], ["Seconds", "CPU s", "Peak MB"])
    for samples in (200, 2000):
        folder = made(work / f"cohort-{samples}", write_cohort, samples)
        inputs = [folder / "mixed.zarr", "--normal", folder / "normal.parquet"]
        cost = measure(
            [*DASKDECONV, "tumor", *inputs, "--out", folder / "result.zarr", "--overwrite", "--quiet"]
        )
        print_row([samples, *(f"{value:.1f}" for value in cost)])


def main():
    # Scaling comes first: a child's peak memory counts its parent's.
    parts = {part.__name__: part for part in (scaling, accuracy, simulated, speed, kernel)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; default: all")
    parser.add_argument("--data", type=Path, default=os.environ.get("DASKDECONV_DATA", "."))
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "daskdeconv-benchmarks")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    options.work.mkdir(parents=True, exist_ok=True)
    for name, part in parts.items():
        if name in (options.parts or parts):
            part(options.data / "tumor", options.work)


if __name__ == "__main__":
    main()
