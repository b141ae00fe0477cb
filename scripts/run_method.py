"""Run one method on data in memory. Save its estimates, and print the wall and CPU time of the call alone.

    python scripts/run_method.py METHOD COUNTS REFERENCE OUT.npz [--warm] [--options JSON]

Each method imports its own package, so the peers can have an interpreter of their own.
"""

import argparse
import importlib
import json
import time
from functools import partial

import anndata
import numpy as np
import pandas as pd


def run_daskdeconv(function, counts, reference, **options):
    import daskdeconv

    return getattr(daskdeconv, function)(counts, reference, **options)["proportion"].to_pandas()


def run_flashdeconv(spots, reference, **options):
    import flashdeconv

    if "spatial" not in spots.obsm:
        spots.obsm["spatial"] = np.random.default_rng(0).random((spots.n_obs, 2))
        options["lambda_spatial"] = 0.0
    flashdeconv.tl.deconvolve(spots, reference, **options)
    return spots.obsm["flashdeconv"]


def run_tacco(spots, reference):
    import tacco

    spots.X, reference.X = spots.X.astype(np.float32), reference.X.astype(np.float32)
    return tacco.tl.annotate(spots, reference, "cell_type", verbose=0)


def run_rctd(spots, reference, mode, **options):
    import rctd

    shallow = np.median(np.asarray(spots.X.sum(1))) < 1000
    config = rctd.RCTDConfig(compile=False, device="cpu", UMI_min_sigma=100 if shallow else 300)
    fit = rctd.run_rctd(spots, rctd.Reference(reference, cell_min=1, min_UMI=1), mode, config, **options)
    weights = np.maximum(fit.weights, 0)
    if mode == "doublet":
        singlet = fit.spot_class == rctd.SPOT_CLASS_NAMES.index("singlet")
        first, types = np.where(singlet, 1, fit.weights_doublet[:, 0])[:, None], np.eye(weights.shape[1])
        weights = first * types[fit.first_type] + (1 - first) * types[fit.second_type]
    weights = pd.DataFrame(weights, spots.obs_names[fit.pixel_mask], fit.cell_type_names)
    return weights.div(weights.sum(axis=1), axis=0).reindex(spots.obs_names)


METHODS = {
    "deconvolve_spots": partial(run_daskdeconv, "deconvolve_spots"),
    "deconvolve_tumor": partial(run_daskdeconv, "deconvolve_tumor"),
    "flashdeconv": run_flashdeconv,
    "flashdeconv_pearson": partial(run_flashdeconv, preprocess="pearson"),
    "rctd_doublet": partial(run_rctd, mode="doublet"),
    "rctd_full": partial(run_rctd, mode="full"),
    "tacco": run_tacco,
}


def load(path):
    return pd.read_csv(path, index_col=0) if path.endswith(".csv") else anndata.read_h5ad(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("method", choices=METHODS)
    for name in ("counts", "reference", "out"):
        parser.add_argument(name)
    parser.add_argument("--warm", action="store_true", help="time a second call, after imports and loading")
    parser.add_argument("--options", type=json.loads, default={}, help="keyword arguments of the method")
    arguments = parser.parse_args()
    counts, reference = load(arguments.counts), load(arguments.reference)
    method = partial(METHODS[arguments.method], **arguments.options)
    if arguments.warm:
        method(counts[:2000].copy(), reference)
    else:
        importlib.import_module(arguments.method.partition("_")[0].replace("deconvolve", "daskdeconv"))
    wall, cpu = time.perf_counter(), time.process_time()
    estimates = method(counts, reference)
    print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu]))
    np.savez(arguments.out, estimates=estimates, types=list(map(str, estimates)))


if __name__ == "__main__":
    main()
