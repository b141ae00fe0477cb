"""Seeded tumour cohorts with known proportions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Cohort:
    """Tables with genes in rows, and the truth behind them."""

    mixed: pd.DataFrame
    normals: list[pd.DataFrame]
    proportion: pd.DataFrame
    """Samples by components."""
    mu: pd.DataFrame
    """Genes by components, in log2 units; so is `sigma`."""
    sigma: pd.DataFrame


def simulate_cohort(
    *,
    genes: int = 600,
    samples: int = 50,
    references: int = 30,
    purity: tuple[float, float] = (0.25, 0.75),
    components: int = 2,
    depth: float | None = None,
    seed: int = 0,
) -> Cohort:
    """Mix log2-normal components of equal expected totals.

    Tumour shares are uniform over `purity`, or Dirichlet(2, 2, 3) with three components. With a `depth`,
    each sample is read as Poisson counts with that expected total.
    """
    rng = np.random.default_rng(seed)
    mu = rng.normal(8, 1.5, (genes, 1)) + rng.normal(0, 1.5, (genes, components))
    sigma = rng.uniform(0.1, 0.7, (genes, components))
    totals = np.exp2(mu + np.log(2) * sigma**2 / 2).sum(axis=0)
    mu += np.log2(totals[0] / totals)
    if components == 2:
        tumor = rng.uniform(*purity, samples)
        proportion = np.column_stack([1 - tumor, tumor])
    else:
        proportion = rng.dirichlet([2, 2, 3], samples)

    gene_names = pd.Index([f"gene{g + 1}" for g in range(genes)], name="gene")
    names = [*(f"normal{c + 1}" for c in range(components - 1)), "tumor"]

    def draw(component: int, n: int) -> np.ndarray:
        return np.exp2(rng.normal(mu[:, [component]], sigma[:, [component]], (genes, n)))

    def measure(values: np.ndarray, prefix: str) -> pd.DataFrame:
        if depth is not None:
            values = rng.poisson(values * depth / totals[0])
        return pd.DataFrame(values, gene_names, [f"{prefix}{i + 1}" for i in range(values.shape[1])])

    total = np.zeros((genes, samples))
    for c in range(components):
        total += proportion[:, c] * draw(c, samples)
    mixed = measure(total, "sample")
    return Cohort(
        mixed=mixed,
        normals=[measure(draw(c, references), f"{name}_") for c, name in enumerate(names[:-1])],
        proportion=pd.DataFrame(proportion, mixed.columns.rename("sample"), names),
        mu=pd.DataFrame(mu, gene_names, names),
        sigma=pd.DataFrame(sigma, gene_names, names),
    )
