"""Accuracy, speed and scaling of the tumour job, beside R's DeMixT.

python scripts/benchmark_tumor.py [PART ...] --data DIR --work DIR
"""

import argparse
import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

from measuring import DASKDECONV, cpu_seconds, made, measure, print_header, print_row

# CPU seconds of R DeMixT 2.0 on one thread of another machine: both steps on sim_2comp with its defaults,
# and a gene and sample with three components.
RECORDED_R = {"sim_2comp": 505.0, "cell of three": 0.40}
R_PROGRAM = """
suppressMessages({library(DeMixT); library(SummarizedExperiment)})
read <- function(path) SummarizedExperiment(as.matrix(read.csv(path, row.names = 1)))
inputs <- lapply(commandArgs(TRUE), read)
cat("\\n", system.time(DeMixT(inputs[[1]], inputs[[2]], nthread = 1))[["user.self"]])
"""
SOURCES = {
    "cell lines": ["cellline2_h1092", "cellline3_h1092"],
    "mixology": ["mixology2_celseq2_thinned", "mixology2_celseq2", "mixology3_celseq2"],
    "rat, two tissues": ["rat2_brain"],
    "rat, three tissues": ["rat3_liver"],
}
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


def sources(data, work):
    """Choose the scale's constants on all sources but one, and score them on that one."""
    import pandas as pd

    from daskdeconv.tumor import scale, step1

    defaults = scale.EDGE_QUANTILE, scale.RESIDUAL, scale.BRIGHT_GENES
    cases = {case: source for source, names in SOURCES.items() for case in names}
    inputs, errors = {case: read_case(data / case) for case in cases}, {}
    for quantile, level, genes in itertools.product((0.001, 0.005, 0.02), (0, 0.02, 0.1), (500, 2000)):
        with (
            mock.patch.multiple(scale, EDGE_QUANTILE=quantile, RESIDUAL=level, BRIGHT_GENES=genes),
            mock.patch.multiple(step1, BRIGHT_GENES=genes),
        ):
            errors[quantile, level, genes] = {
                case: score(fit(*tables, expression=False), pd.read_csv(data / case / "truth.csv"))[0]
                for case, tables in inputs.items()
            }
    by_source = pd.DataFrame(errors).groupby(cases).mean()
    print_header(["Source left out", "Chosen: quantile, level, genes"], ["Its error", "With the defaults"])
    for source in SOURCES:
        chosen, own = by_source.drop(source).prod().idxmin(), by_source.loc[source]
        print_row([source, ", ".join(map(str, chosen)), f"{own[chosen]:.3f}", f"{own[defaults]:.3f}"])


def normals(data, work):
    """Patients' normal samples, split at random into references and a cohort, which should hold no tumour."""
    import numpy as np

    rng = np.random.default_rng(1)
    print_header(["References (90 splits)"], ["Mean share", "Cohorts above 0.05", "Intervals that reach 0"])
    tables = [
        read_case(data / case)[1][0] for case in ("cohort_lung_beer", "cohort_prostate", "lcm_prostate")
    ]
    for n in (3, 5, 7):
        splits = (table.sample(frac=1, axis=1, random_state=rng) for table in tables * 30)
        results = [fit(split.iloc[:, n:], [split.iloc[:, :n]], expression=False) for split in splits]
        shares = np.array([result["proportion"][:, -1].mean() for result in results])
        reach = np.mean([(result["proportion_lower"][:, -1] == 0).mean() for result in results])
        print_row([n, f"{shares.mean():.3f}", f"{(shares > 0.05).mean():.0%}", f"{reach:.0%}"])


def simulated(data, work):
    import numpy as np

    from daskdeconv.simulate.tumor import simulate_cohort

    print_header(["Design (10 cohorts)"], ["Error", "Worst cohort", "Coverage", "Width"])
    for name, design in DESIGNS.items():
        cohorts = (simulate_cohort(seed=seed, **design) for seed in range(100, 110))
        scores = np.array([score(fit(c.mixed, c.normals, expression=False), c.proportion) for c in cohorts])
        figures = [scores[:, 0].mean(), scores[:, 0].max(), *scores[:, 2:].mean(axis=0)]
        print_row([name, *(f"{value:.3f}" for value in figures)])


def r_seconds(folder):
    loads = ["Rscript", "-e", "library(DeMixT)"]
    if not shutil.which("Rscript") or subprocess.run(loads, capture_output=True).returncode:
        return RECORDED_R["sim_2comp"], "recorded"
    command = [
        "Rscript",
        "-e",
        R_PROGRAM,
        *(folder.resolve() / f"{name}.csv.gz" for name in ("mixed", "normal1")),
    ]
    with tempfile.TemporaryDirectory() as scratch:  # it writes into its working folder
        printed = subprocess.run(command, capture_output=True, check=True, cwd=scratch).stdout
    return float(printed.split()[-1]), "run now"


def speed(data, work):
    print_header(["Both steps, warm, in process"], ["CPU s", "R, CPU s", "Times as fast"])
    ours, (theirs, source) = cpu_seconds(fit, *read_case(data / "sim_2comp")), r_seconds(data / "sim_2comp")
    print_row(["sim_2comp", f"{ours:.2f}", f"{theirs:.0f} ({source})", f"{theirs / ours:,.0f}"])
    mixed, normals = read_case(data / "sim_3comp")
    ours, theirs = cpu_seconds(fit, mixed, normals) / mixed.size, RECORDED_R["cell of three"]
    print_row(
        ["sim_3comp, a gene and sample", f"{ours:.1e}", f"{theirs} (recorded)", f"{theirs / ours:,.0f}"]
    )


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
    parts = {part.__name__: part for part in (scaling, accuracy, sources, normals, simulated, speed)}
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
