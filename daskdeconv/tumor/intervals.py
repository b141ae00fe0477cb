"""95% intervals for the proportions: each sample's own error, and that of the scale which all share."""

from dataclasses import replace

import numpy as np

from daskdeconv.engine.executor import Executor
from daskdeconv.tumor.ascent import Ascent, maximise
from daskdeconv.tumor.proportions import JointFit
from daskdeconv.tumor.scale import Scale

_LEAST_ERROR = 0.01
"""Genes are not independent, so no number of them fixes a share more closely."""


def bounds(proportion: np.ndarray, error: np.ndarray, scale: Scale) -> tuple[np.ndarray, np.ndarray]:
    tumor, normals = proportion[:, -1:], proportion[:, :-1]
    mean, blend = scale.mean[-1], normals / normals.sum(axis=1, keepdims=True)
    own = 1.96 * np.hypot(error, _LEAST_ERROR)
    # Where there is next to no tumour, the samples' order is noise and the bound applies to all alike.
    reach = (tumor + 0.02) / (mean + 0.02)
    less, more = tumor * (1 - scale.lower / mean), reach * (scale.upper - mean)
    split = scale.split_error * (1 - tumor)
    down = np.hstack([np.hypot(blend * more, split), less])
    up = np.hstack([np.hypot(blend * less, split), more])
    return np.clip(proportion - np.hypot(own, down), 0, 1), np.clip(proportion + np.hypot(own, up), 0, 1)


def profile_scale(joint: JointFit, best: Ascent, executor: Executor, max_iterations: int) -> Scale:
    """For the plain estimator: refit with the mean tumour share held at other values."""
    proportion, _ = joint.place(joint.unpack(best.point)[1])
    weight, mean = np.full(len(proportion), 1 / len(proportion)), proportion.mean(axis=0)
    logit = np.log(mean[-1] / mean[:-1].sum())
    candidates = 1 / (1 + np.exp(-logit - np.array([-0.6, -0.15, 0.0, 0.15, 0.6])))
    heights = []
    for share in candidates:
        target = np.append(mean[:-1] / mean[:-1].sum() * (1 - share), share)
        design = replace(joint.design, mean=target, weight=weight, held=True)
        tumor, samples = joint.unpack(best.point.copy())
        samples[:, 1:] = np.log(proportion / mean)[:, 1:] - np.log(proportion / mean)[:, :1]
        held = JointFit(joint.panel, design, executor)
        start = Ascent.start(np.append(tumor, samples))
        heights.append(maximise(held, start, 20 * joint.tolerance, max_iterations).trace[-1])
    # Near a maximum, the root of the drop in log-likelihood is linear in the share.
    root = np.sqrt(2 * np.maximum(heights[2] - np.array(heights), 0))
    lower = np.interp(1.96, np.maximum.accumulate(root[2::-1]), candidates[2::-1], right=0.0)
    upper = np.interp(1.96, np.maximum.accumulate(root[2:]), candidates[2:], right=1.0)
    return Scale(mean, weight, float(lower), float(upper), 0.0, candidates, np.array(heights))
