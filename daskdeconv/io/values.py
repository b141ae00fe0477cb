"""Telling raw counts from values that were normalised or logged."""

import numpy as np

from daskdeconv.io.counts import Counts

_ROWS = 48
_LEVELS = 12
_LOG_BASES = (np.e, 2.0, 10.0)
_LARGEST_LOG = 30


def are_counts(values: np.ndarray) -> bool:
    return values.dtype.kind in "biuf" and bool(np.all((values >= 0) & (values == np.floor(values))))


def scale_of(counts: Counts) -> str:
    """One of "counts", "fractional", "normalised" and "log", judged on a few rows."""
    block = counts.read(slice(0, _ROWS))
    if block.indptr[-1] < 1000 and counts.n_rows > _ROWS:
        block = counts.read(slice(0, 100 * _ROWS))
    if are_counts(block.data):
        return "counts"
    rows = [row for row in np.split(block.data.astype(np.float64), block.indptr[1:-1]) if len(row)][:200]
    linear_misfit = _lattice_misfit(rows)
    if block.data.max() < _LARGEST_LOG:
        if counts.declared_log:
            return "log"
        for base in _LOG_BASES:
            unlogged = [base**row - 1 for row in rows]
            if _lattice_misfit(unlogged) < min(0.01, linear_misfit / 2):
                return "log"
            if (
                _spread_of_totals(unlogged) < min(0.02, _spread_of_totals(rows) / 3)
                and _spread_of_totals(rows) > 1e-3
            ):
                return "log"
    return "normalised" if _spread_of_totals(rows) < 1e-3 else "fractional"


def _spread_of_totals(rows: list[np.ndarray]) -> float:
    totals = np.array([row.sum() for row in rows])
    return float(np.ptp(totals) / totals.mean()) if len(totals) > 2 and totals.any() else np.inf


def _lattice_misfit(rows: list[np.ndarray]) -> float:
    """How far each row's smallest values are from whole multiples of one step, as scaled counts would be."""
    misfits: list[float] = []
    for row in rows:
        levels = np.unique(row[row > 0])[:_LEVELS]
        if len(levels) > 1:
            multiples = np.round(levels / np.diff(levels, prepend=0).min())
            if multiples[-1] < 1000:
                misfits.extend(np.abs(levels * multiples[0] / levels[0] - multiples)[1:])
            else:
                misfits.extend([0.25] * (len(levels) - 1))
    return float(np.quantile(misfits, 0.75)) if len(misfits) >= 5 else np.inf
