"""Sums of the residuals of fitted spots."""

import numpy as np

from daskdeconv.jit import kernel
from daskdeconv.mixture.kernels.fit import Rows
from daskdeconv.mixture.kernels.simd import LANES, store
from daskdeconv.mixture.kernels.spot import Spot, mix
from daskdeconv.mixture.kernels.sums import held_vectors, mix_eight
from daskdeconv.mixture.kernels.tiles import next_eight


@kernel
def misfit_rows(
    rows: Rows,
    chosen: np.ndarray,
    profiles: np.ndarray,
    proportions: np.ndarray,
    suspicion: np.ndarray,
    depth: np.ndarray,
    scale: np.ndarray,
    by_spot: np.ndarray,
    by_gene: np.ndarray,
) -> None:
    """Sums of standardised residuals beyond 1, times each gene's `suspicion` and each spot's `scale`.

    The floor on the variance means that a lone count never qualifies.
    """
    indptr, indices, data = rows
    starts, genes = np.empty(proportions.shape[1], np.uint32), np.empty(len(suspicion) + 1, np.uint32)
    counts, excess = np.zeros(len(suspicion) + LANES), np.zeros(len(suspicion) + LANES)
    for row in chosen:
        n, held = 0, held_vectors(proportions, row, starts)
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            genes[np.uint32(n)], counts[np.uint32(n)] = indices[entry], data[entry]
            n += data[entry] > 1
        for place in range(0, n, LANES):
            store(excess, place, mix_eight(profiles, next_eight(genes, place, n), proportions, row, held))
        for place in range(-(-n // LANES) * LANES):
            mean = depth[row] * excess[place]
            excess[place] = max((counts[place] - mean) / np.sqrt(1 + mean + 0.1 * mean * mean) - 1, 0.0)
        total = 0.0
        for place in range(n):
            part = excess[place] * suspicion[genes[place]] * scale[row]
            by_gene[genes[place]] += part
            total += part
        by_spot[row] = total


@kernel
def dispersion_sums(
    rows: Rows, x: np.ndarray, spot: Spot, excess: np.ndarray, information: np.ndarray
) -> None:
    """For each gene, weighted sums over spots of (y - mu)^2 - y and of mu^2; their ratio is a dispersion."""
    indptr, indices, data = rows
    n_genes, counts, mean, dispersion = len(excess), spot.counts, spot.mean, spot.dispersion
    for row in range(len(x)):
        mix(spot, len(mean), x[row], mean)
        counts[:] = 0
        for entry in range(indptr[row], indptr[row + 1]):
            counts[indices[entry]] = data[entry]
        n_present, precision = 0, 0.0
        for k in range(x.shape[1]):
            n_present += x[row, k] > 0
        for gene in range(n_genes):
            precision += mean[gene] / (1 + dispersion[gene] * mean[gene])
        for gene in range(n_genes):
            mu, damping = mean[gene], 1 / (1 + dispersion[gene] * mean[gene])
            # The fit follows each count a little, which hides this share of its variance.
            leverage = min(n_present * mu * damping / precision, 0.9)
            excess[gene] += ((counts[gene] - mu) ** 2 - counts[gene] + leverage * mu / damping) * damping**2
            information[gene] += (mu * damping) ** 2
