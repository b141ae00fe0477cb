"""Step 1: the joint fit of every sample's proportions and the selected genes' tumour parameters."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskdeconv.engine.executor import Executor
from daskdeconv.engine.mapping import split
from daskdeconv.tumor.ascent import Preconditioner
from daskdeconv.tumor.likelihood import Panel, Terms, first_guess, information, terms

_CELLS_A_TASK = 60_000
"""Fixed, so that sums are formed in one order and the fit is the same to the bit wherever it runs."""
_LOGIT_SD, _SIZE_SD, _LOGIT_WALL = 3.0, 0.15, 8.0


@dataclass(frozen=True)
class Design:
    """What is fixed while the proportions are fitted."""

    log_size: np.ndarray
    mean: np.ndarray
    """The cohort's mean proportions, with samples weighted by `weight`. The fit starts from them."""
    weight: np.ndarray
    held: bool
    """Whether the mean tumour share stays where it starts."""
    spike_ins: np.ndarray
    """The log weights of the panel's last columns, which are not fitted."""


def _part_terms(genes: slice, panel: Panel, tumor: np.ndarray, log_weight: np.ndarray) -> Terms:
    return terms(panel[genes], tumor[genes], log_weight)


def _part_information(genes: slice, panel: Panel, tumor: np.ndarray, log_weight: np.ndarray) -> Any:
    return information(panel[genes], tumor[genes], log_weight)


class JointFit:
    """The objective. A point is the genes' parameters, then for each sample a log size and its logits.

    Logits are relative to the first normal and to the design's mean. A held mean is not penalised but met
    exactly, by a shift that all samples share, so the fit has no constraints left.
    """

    def __init__(self, panel: Panel, design: Design, executor: Executor) -> None:
        self.panel, self.design, self._executor = panel, design, executor
        self._shared = executor.share(panel)
        self._parts = split(slice(0, len(panel)), max(1, _CELLS_A_TASK // panel.values.shape[1]))
        self._shape = (len(design.log_size), len(design.mean))
        self.tolerance = 5e-3 + 1e-6 * panel.values.size

    def start(self) -> np.ndarray:
        samples = np.zeros(self._shape)
        return np.append(first_guess(self.panel, self._log_weight(*self.place(samples))), samples)

    def unpack(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        genes, samples = np.split(point, [2 * len(self.panel)])
        return genes.reshape(-1, 2), samples.reshape(self._shape)

    def place(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's proportions and log size factor."""
        design = self.design
        logits = np.log(design.mean) + samples * (np.arange(self._shape[1]) > 0)
        for _ in range(100):
            odds = np.exp(logits - logits.max(axis=1, keepdims=True))
            shares = odds / odds.sum(axis=1, keepdims=True)
            gap = design.mean[-1] - design.weight @ shares[:, -1]
            if not design.held or abs(gap) < 1e-13:
                break
            logits[:, -1] += np.clip(gap / self._mean_slopes(shares)[:, -1].sum(), -1, 1)
        stretch = 0.0 if self.panel.plain else samples[:, 0] - design.weight @ samples[:, 0]
        return shares, design.log_size + stretch

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        tumor, samples = self.unpack(point)
        shares, log_size = self.place(samples)
        log_weight = self._log_weight(shares, log_size)
        parts = list(self._executor.map(_part_terms, self._parts, self._shared, tumor, log_weight))
        by_weight = np.sum([part.by_sample for part in parts], axis=0)[: len(shares)]
        by_size = by_weight.sum(axis=1)
        gradient = by_weight - shares * by_size[:, None]
        if self.design.held:
            slopes = self._mean_slopes(shares)
            gradient -= slopes * gradient[:, -1].sum() / slopes[:, -1].sum()
        gradient[:, 0] = 0.0 if self.panel.plain else by_size - self.design.weight * by_size.sum()
        excess, precision = self._prior(samples)
        value = sum(part.value.sum() for part in parts) - 0.5 * (precision * excess**2).sum()
        return value, np.append(
            np.concatenate([part.by_gene for part in parts]), gradient - precision * excess
        )

    def preconditioner(self, point: np.ndarray) -> Preconditioner:
        inverses = self._inverse_information(point)

        def multiply(vector: np.ndarray) -> np.ndarray:
            pairs = zip(inverses, self.unpack(vector), strict=True)
            return np.append(*((inverse * part[:, None, :]).sum(axis=2) for inverse, part in pairs))

        return multiply

    def standard_errors(self, point: np.ndarray) -> np.ndarray:
        """Of each proportion, with the genes' parameters and so the overall scale taken as known."""
        shares, _ = self.place(self.unpack(point)[1])
        jacobian = shares[:, :, None] * (np.eye(self._shape[1]) - shares[:, None, :])
        jacobian[:, :, 0] = 0.0
        return np.sqrt(np.einsum("icj,ijk,ick->ic", jacobian, self._inverse_information(point)[1], jacobian))

    def _inverse_information(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        tumor, samples = self.unpack(point)
        shares, log_size = self.place(samples)
        log_weight = self._log_weight(shares, log_size)
        parts = list(self._executor.map(_part_information, self._parts, self._shared, tumor, log_weight))
        jacobian = np.eye(self._shape[1]) - shares[:, None, :]
        jacobian[:, :, 0] = not self.panel.plain
        blocks = (
            jacobian.transpose(0, 2, 1)
            @ np.sum([part[1] for part in parts], axis=0)[: len(shares)]
            @ jacobian
        )
        excess, precision = self._prior(samples)
        # Near 0 or 1 the likelihood still bends a logit's surface, though it holds no expected information.
        blocks += (precision * (excess != 0 if self.panel.plain else 1) + 0.2)[..., None] * np.eye(
            self._shape[1]
        )
        return np.linalg.inv(np.concatenate([part[0] for part in parts])), np.linalg.inv(blocks)

    def _prior(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What is penalised of each sample's parameters, and how hard."""
        if self.panel.plain:
            return samples - np.clip(samples, -_LOGIT_WALL, _LOGIT_WALL), np.ones(self._shape[1])
        return samples, np.array([_SIZE_SD, _LOGIT_SD, _LOGIT_SD])[: self._shape[1]] ** -2.0

    def _mean_slopes(self, shares: np.ndarray) -> np.ndarray:
        """The derivative of the mean tumour share by each sample's logits."""
        is_tumor = np.arange(self._shape[1]) == self._shape[1] - 1
        return (self.design.weight * shares[:, -1])[:, None] * (is_tumor - shares) + 1e-18

    def _log_weight(self, shares: np.ndarray, log_size: np.ndarray) -> np.ndarray:
        return np.vstack([np.log(shares) + log_size[:, None], self.design.spike_ins])
