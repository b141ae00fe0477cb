"""The accuracy of the spots job on public slides with a known truth, as Markdown.

    python scripts/benchmark_accuracy.py DATA [SECTION ...] [--peers-python PYTHON --folder DIR]

Sections: peers, ablation, intervals, missing, sparse, smoothing. DATA is laid out as docs/benchmarks.md says.
Given an interpreter that has flashdeconv, rctd-py and tacco, they are run and their estimates kept in DIR.
Without one, the scores recorded in DATA are shown.
"""

import argparse
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import get_args
from unittest.mock import patch

import anndata
import numpy as np
import pandas as pd
from measuring import measure, print_header, print_row
from scipy import sparse, stats

from daskdeconv import deconvolve_spots
from daskdeconv.spots import adaptation, calibration, profiles
from daskdeconv.spots.settings import Model

SOURCE_OF_CASE = {
    "cellmix_real": "cell lines",
    "gut_visium": "gut",
    "merfish_xplat": "MERFISH",
    "pbmc_lowdepth": "PBMC",
    "pbmc_visium": "PBMC",
    "pbmc_xplat": "PBMC",
    "seqfish_cortex": "seqFISH+",
    "starmap_visp": "STARmap",
}
SOURCES = pd.Series(SOURCE_OF_CASE)
PEERS = {
    "rctd_full": "rctd-py, full mode",
    "flashdeconv": "FlashDeconv",
    "flashdeconv_pearson": "FlashDeconv, Pearson",
    "tacco": "TACCO",
}
TRUTHS = {"cell_fraction": ("truth.csv", "rmse_cells"), "proportion": ("truth_rna.csv", "rmse_rna")}
SECTIONS = ("peers", "ablation", "intervals", "missing", "sparse", "smoothing")


def rmse(estimates, truth):
    """Over all spots and types. A spot with no estimate counts as a uniform guess."""
    estimates = estimates.reindex(columns=truth.columns, fill_value=0).fillna(1 / truth.shape[1])
    return float(np.sqrt(np.mean((estimates.to_numpy() - truth.to_numpy()) ** 2)))


@contextmanager
def held_off(prior):
    update, off = adaptation._update, {prior: adaptation.NO_ADJUSTMENT}
    with patch.object(adaptation, "_update", lambda *given: update(*given[:2], given[2]._replace(**off))):
        yield


STEPS = {
    "borrowing between types": lambda: patch.object(calibration, "borrowing_strength", lambda _, own: own),
    "gene selection": lambda: patch.object(profiles, "MOST_GENES", None),
    "gene weights": lambda: patch.object(profiles, "OVERDISPERSION", 0.0),
    "platform factors": lambda: held_off("platform_prior"),
    "profile refinement": lambda: held_off("refinement_prior"),
}
ABLATIONS = {
    **{step: [take_out] for step, take_out in STEPS.items()},
    "all five": STEPS.values(),
    "the held-out check": [lambda: patch.object(adaptation, "_climb", lambda _, strengths, __: strengths)],
}


class Bench:
    def __init__(self, data, peers_python, folder):
        self.data, self.peers_python, self.folder = data, peers_python, folder
        self.fitted = cache(self.fit)

    def inputs(self, case):
        return [self.data / "spatial" / case / f"{name}.h5ad" for name in ("spots", "reference")]

    def fit(self, case, model="multinomial", **options):
        return deconvolve_spots(*self.inputs(case), model=model, **options)

    def truths(self, variable):
        files = {case: self.data / "spatial" / case / TRUTHS[variable][0] for case in SOURCE_OF_CASE}
        return {case: pd.read_csv(file, index_col=0) for case, file in files.items() if file.exists()}

    def errors(self, estimate, variable="cell_fraction"):
        return pd.Series({case: rmse(estimate(case), truth) for case, truth in self.truths(variable).items()})

    def our_errors(self, variable, model="multinomial"):
        return self.errors(lambda case: self.fitted(case, model)[variable].to_pandas(), variable)

    def peer_estimates(self, peer, case):
        if not (out := self.folder / f"{peer}-{case}.npz").exists():
            script = Path(__file__).with_name("run_method.py")
            measure([self.peers_python, script, peer, *self.inputs(case), out])
        with np.load(out) as saved:
            return pd.DataFrame(saved["estimates"], columns=saved["types"])

    def peer_errors(self, peer, variable):
        if self.peers_python:
            return self.errors(lambda case: self.peer_estimates(peer, case), variable)
        recorded = pd.read_csv(self.data / "spatial_peers.csv", index_col=["peer", "case"])
        return recorded.loc[peer, TRUTHS[variable][1]].dropna()

    def peers(self):
        """Every model and peer; then the default over the best peer, with each source left out."""
        ratios = {}
        for variable in TRUTHS:
            ours = {model: self.our_errors(variable, model) for model in get_args(Model)}
            suffix = "" if self.peers_python else " (recorded)"
            peers = pd.DataFrame({PEERS[peer] + suffix: self.peer_errors(peer, variable) for peer in PEERS})
            best = stats.gmean(peers).min()
            print_header([f"RMSE of `{variable}`"], [*peers.index, "Geometric mean", "Over the best peer's"])
            for name, errors in (*ours.items(), *peers.items()):
                mean = stats.gmean(errors)
                print_row([name, *(f"{error:.3f}" for error in (*errors[peers.index], mean, mean / best))])
            rests = [peers.index[SOURCES[peers.index] != source] for source in SOURCES.unique()]
            ratios[variable] = [
                stats.gmean(ours["multinomial"][rest]) / stats.gmean(peers.loc[rest]).min() for rest in rests
            ]
        print_header(["The default over the best peer, without"], list(SOURCES.unique()))
        for variable, values in ratios.items():
            print_row([f"`{variable}`", *(f"{value:.2f}" for value in values)])

    def ablation(self):
        """The RMSE of cell fractions without a step, over that with it."""
        errors = {}
        for step, changes in ABLATIONS.items():
            with ExitStack() as stack:
                for change in changes:
                    stack.enter_context(change())
                errors[step] = self.errors(lambda case: self.fit(case)["cell_fraction"].to_pandas())
        errors["RNA per cell"] = self.errors(lambda case: self.fitted(case)["proportion"].to_pandas())
        default = self.our_errors("cell_fraction")
        print_header(["Without"], [*SOURCES.unique(), "All sources", "Least, leaving one source out"])
        for step, without in errors.items():
            sources = (without / default).groupby(SOURCES, sort=False).agg(stats.gmean)
            least = min(stats.gmean(sources.drop(source)) for source in sources.index)
            print_row([step, *(f"{ratio:.2f}" for ratio in (*sources, stats.gmean(sources), least))])

    def intervals(self):
        print_header(
            ["Case"], ["Non-zero truths covered", "Mean width", "Winkler score", "Best constant band"]
        )
        for case, truth in self.truths("proportion").items():
            fit = self.fit(case, intervals=True).sel(cell_type=list(truth.columns))
            true, centre = truth.to_numpy(), fit["proportion"].values
            lower, upper = fit["proportion_lower"].values, fit["proportion_upper"].values
            halves = np.arange(0, 0.7, 0.005)
            band = min(winkler((centre - h).clip(0), (centre + h).clip(max=1), true) for h in halves)
            covered = ((lower <= true) & (true <= upper))[true > 0].mean()
            scores = (upper - lower).mean(), winkler(lower, upper, true), band
            print_row([case, f"{covered:.1%}", *(f"{score:.3f}" for score in scores)])

    def missing(self, case="gut_visium"):
        truth, (spots, cells) = self.truths("cell_fraction")[case], self.inputs(case)
        reference = anndata.read_h5ad(cells)
        print_header(["Type left out"], ["Spots where it is over 0.3", "AUC of `lack_of_fit`"])
        for name, n_spots in (truth > 0.3).sum().nlargest(5, keep="all").items():
            score = deconvolve_spots(spots, reference[reference.obs["cell_type"] != name].copy())[
                "lack_of_fit"
            ]
            holding, lacking = score.values[truth[name] > 0.3], score.values[truth[name] == 0]
            print_row([name, n_spots, f"{np.mean(holding[:, None] > lacking):.2f}"])

    def sparse(self, case="pbmc_lowdepth"):
        estimates = {
            "default": self.fitted(case)["cell_fraction"].to_pandas(),
            **{
                f"`--max-types {n}`": self.fit(case, max_types=n)["cell_fraction"].to_pandas() for n in (2, 3)
            },
        }
        if self.peers_python:
            estimates["rctd-py, doublet mode"] = self.peer_estimates("rctd_doublet", case)
        print_header([case], ["RMSE of `cell_fraction`"])
        for name, estimate in estimates.items():
            print_row([name, f"{rmse(estimate, self.truths('cell_fraction')[case]):.3f}"])

    def smoothing(self):
        rng, truths = np.random.default_rng(0), self.truths("proportion")
        print_header(["Case", "Positions"], ["RMSE of `proportion`", "With `--smooth`"])
        trials = [(case, 1, "measured") for case in ("merfish_xplat", "seqfish_cortex", "starmap_visp")]
        trials += [
            ("pbmc_visium", *trial) for trial in ((1, "simulated"), (0.01, "simulated"), (0.01, "shuffled"))
        ]
        for case, kept, positions in trials:
            spots, reference = map(anndata.read_h5ad, self.inputs(case))
            spots.X = sparse.csr_matrix(spots.X)
            spots.X.data = rng.binomial(spots.X.data.astype(np.int64), kept)
            if positions == "shuffled":
                spots.obsm["spatial"] = rng.permutation(spots.obsm["spatial"])
            fit = deconvolve_spots(spots, reference, smooth=True)
            errors = (
                rmse(fit[name].to_pandas(), truths[case]) for name in ("proportion_unsmoothed", "proportion")
            )
            label = case + f", {kept:.0%} of its counts" * (kept < 1)
            print_row([label, positions, *(f"{error:.4f}" for error in errors)])


def winkler(lower, upper, truth):
    """The interval score at 95%: the width, and 40 times any miss."""
    return np.mean(upper - lower + 40 * (np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("sections", nargs="*", default=SECTIONS)
    parser.add_argument("--peers-python")
    parser.add_argument("--folder", type=Path, default="daskdeconv-benchmarks")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"unknown section: {', '.join(unknown)}")
    if arguments.peers_python:
        arguments.folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(arguments.data, arguments.peers_python, arguments.folder)
    for section in arguments.sections:
        getattr(bench, section)()


if __name__ == "__main__":
    main()
