"""Small inputs for both jobs, each runnable from Python and as a command."""

import anndata
import numpy as np
import pandas as pd
import xarray
from scipy import sparse

import daskdeconv

GENES = pd.Index([f"G{index}" for index in range(120)])
PROFILES = np.random.default_rng(0).dirichlet(np.full(len(GENES), 0.5), 3)


def _cells(counts, **obs):
    rows = pd.DataFrame(obs, index=[f"r{index}" for index in range(len(counts))])
    return anndata.AnnData(
        sparse.csr_matrix(counts.astype("float32")), obs=rows, var=pd.DataFrame(index=GENES)
    )


def write_reference(path, seed=0):
    types = np.repeat(np.arange(3), 30)
    counts = np.random.default_rng(seed).poisson(2000 * PROFILES[types])
    _cells(counts, cell_type=pd.Categorical.from_codes(types, ["A", "B", "C"])).write_h5ad(path)
    return path


def write_slide(path, seed=0, spots=60):
    random = np.random.default_rng(seed)
    slide = _cells(random.poisson(500 * random.dirichlet(np.ones(3), spots) @ PROFILES))
    slide.obsm["spatial"] = random.uniform(0, 100, (spots, 2))
    slide.write_h5ad(path)
    return path


def write_cohort(folder, seed=0):
    random = np.random.default_rng(seed)
    normal_mean = random.normal(8, 1, (len(GENES), 1))
    tumor_mean = normal_mean + random.normal(0, 1.5, normal_mean.shape)

    def draw(mean, spread):
        return 2 ** random.normal(mean, spread, (len(GENES), 12))

    share = random.uniform(0.2, 0.9, 12)
    mixed = (1 - share) * draw(normal_mean, 0.2) + share * draw(tumor_mean, 0.4)
    for name, values in (("mixed", mixed), ("normal", draw(normal_mean, 0.2))):
        pd.DataFrame(values, index=GENES).add_prefix(name).to_csv(folder / f"{name}.csv")
    return folder / "mixed.csv", folder / "normal.csv"


class Job:
    """`run` gives the dataset; `arguments` is the same run as a command for `faults.run`."""

    def __init__(self, kind, folder):
        self.kind = kind
        if kind == "spots":
            self.inputs = write_slide(folder / "slide.h5ad"), write_reference(folder / "reference.h5ad")
        else:
            self.inputs = write_cohort(folder)
        self.undisturbed = self.run(None, threads=1)

    def run(self, out, client=None, **options):
        first, second = self.inputs
        if self.kind == "spots":
            return daskdeconv.deconvolve_spots(first, second, out=out, client=client, **options)
        return daskdeconv.deconvolve_tumor(first, [second], out=out, client=client, **options)

    def arguments(self, out, **options):
        flags = [
            f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}")
            for key, value in options.items()
        ]
        first, second = self.inputs
        return [
            self.kind,
            first,
            "--reference" if self.kind == "spots" else "--normal",
            second,
            "--out",
            out,
            *flags,
        ]

    def assert_undisturbed(self, dataset):
        assert dataset.attrs["complete"] is True
        np.testing.assert_allclose(dataset["proportion"], self.undisturbed["proportion"], rtol=0, atol=1e-5)
        xarray.testing.assert_allclose(dataset, self.undisturbed, rtol=1e-3, atol=1e-4)
