"""From a signature and the slides of a study to their calibration."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskdeconv.data.names import examples
from daskdeconv.engine.executor import Executor, Threads
from daskdeconv.engine.graphs import share, task
from daskdeconv.errors import InputError
from daskdeconv.mixture import rows as row_tools
from daskdeconv.mixture.dispersion import LARGEST_CONCENTRATION
from daskdeconv.mixture.kernels.fit import Rows
from daskdeconv.mixture.profiles import PSEUDOCOUNT
from daskdeconv.mixture.rows import normalise
from daskdeconv.spots.calibration import noise, sampling, slides
from daskdeconv.spots.calibration.adaptation import Adapted, ShrunkReference, adapt
from daskdeconv.spots.calibration.ambient import Background
from daskdeconv.spots.calibration.genes import choose_genes, marker_support
from daskdeconv.spots.calibration.model import VARIABLES, Calibration, Method
from daskdeconv.spots.calibration.sizes import fit_sizes
from daskdeconv.spots.calibration.updates import OFF, Belief
from daskdeconv.spots.calibration.zero_filled import filled_in, find_zero_filled
from daskdeconv.spots.parameters import Parameters
from daskdeconv.spots.reference.signature import Signature, sum_repeats
from daskdeconv.spots.settings import CalibrationSettings
from daskdeconv.spots.study import Study
from daskdeconv.spots.variables import FITTED, TOO_FEW_COUNTS

N_SAMPLED = "spots sampled for shared parameters"
_SPOTS_A_SLIDE = 1000  # from which a slide's own effects are measured


def _textbook(signature: Signature, studies: Sequence[Study], method: Method) -> Calibration:
    """The reference's profiles as they are, on all genes, with nothing of any slide's."""
    n_genes, n_types = signature.counts.shape
    profiles = np.divide(signature.counts, signature.counts.sum(0), dtype=np.float32)
    names = np.concatenate([study.slide_names for study in studies])
    values = {
        **dict.fromkeys(("gene_weight", "platform_factor", "dispersion"), np.ones(n_genes)),
        **dict.fromkeys(("size_error", "handicap", "doubt"), np.zeros(n_types)),
        **dict.fromkeys(("depth", "heterogeneity", "mismatch"), 0.0),
        **dict.fromkeys(("usual_depth", "usual_misfit"), (1.0,)),
        "gene": signature.gene,
        "other_name": signature.other_name,
        "surplus": np.where(profiles.any(1), 0.0, 2.0),
        "cell_type": signature.cell_type,
        "reference_cells": signature.n_cells,
        "reference_counts": signature.counts.sum(0),
        "reference_profile": profiles,
        "rna_per_cell": signature.rna_per_cell,
        "marker_support": np.ones(n_types),
        "profile": profiles,
        "component_type": np.arange(n_types),
        "abundance": np.full(n_types, 1 / n_types),
        "sample": names,
        "sample_mark": [study.mark if len(names) > 1 else "" for study in studies for _ in study.slide_names],
        "slide_factor": np.ones((len(names), n_genes), np.float32),
        "ambient_share": np.zeros(len(names)),
        "ambient_profile": np.zeros((len(names), n_genes), np.float32),
        "concentration": LARGEST_CONCENTRATION,
        "scatter": 1.0,
    }
    adjustments: dict[str, object] = {
        "shared genes with no counts in the reference": (~profiles.any(1)).sum()
    }
    return Calibration(
        method, adjustments, [], **{name: VARIABLES[name].cast(value) for name, value in values.items()}
    )


def _background(study: Study, n_genes: int) -> Background | None:
    """The off-tissue spots of an input that is one slide."""
    counts = study.counts
    if counts.background is None or len(study.slide_names) > 1:
        return None
    return Background(
        sum_repeats(counts.background, study.gene_map, n_genes), counts.background_spots
    ).if_telling()


def _draw(
    studies: Sequence[Study], candidates: Sequence[list[np.ndarray]], n_types: int, executor: Executor
) -> tuple[Rows, np.ndarray]:
    """A sample in which the slides have equal parts, and the slide of each of its spots."""
    n_slides = sum(map(len, candidates))
    parts, numbers, first = [], [], 0
    for study, own in zip(studies, candidates, strict=True):
        quota = -(-sampling.sample_size(study, n_types) // n_slides)
        rows = np.concatenate([order[:quota] for order in own])
        slide = np.concatenate(
            [np.full(len(order[:quota]), first + number) for number, order in enumerate(own)]
        )
        parts.append(sampling.draw(study, rows))
        numbers.append(slide[np.argsort(rows)])
        first += len(own)
    samples = executor.compute(parts, "Calibrating")
    return row_tools.stack([sample.counts for sample in samples]), np.concatenate(numbers)


def _adjustments(adapted: Adapted, spread: float) -> dict[str, object]:
    belief, components = adapted.belief, adapted.belief.components
    holds = {"platform prior": belief.platform_hold, "refinement prior": belief.refinement_hold}
    return {
        "fewest counts fitted": belief.parameters.fewest_counts,
        "pseudocount": PSEUDOCOUNT,
        "borrowing": adapted.borrowing,
        **{name: "off" if hold == OFF else hold for name, hold in holds.items()},
        "spread of the platform factors": round(spread, 3),
        "further states of types": components.known.sum() - components.n_types,
        "unknown types": (~components.known).sum(),
    }


class _Learnt(NamedTuple):
    """An adaptation, with the usable spots that it was made on and the reference as it was used."""

    adapted: Adapted
    sample: Rows
    slide: np.ndarray
    reference: ShrunkReference
    filled: np.ndarray  # (gene, type): zeros that were taken as not measured


def _learn(
    signature: Signature,
    sample: Rows,
    slide: np.ndarray,
    background: Background | None,
    choose: bool,
    parameters: Parameters,
    threads: Threads,
) -> _Learnt:
    """Clean the sample and the reference, `choose` genes if told to, and adapt the profiles."""
    parameters, counts = parameters.for_cells(noise.heterogeneity_of_cells(signature)), signature.counts
    sample = row_tools.without_wild_counts(sample, len(counts))
    if (filled := find_zero_filled(counts, sample)).any():
        counts = filled_in(counts, filled)
    reference = ShrunkReference(counts, signature.variability, signature.states, threads)
    fitted = filled.sum(1) == 0
    if choose:
        fitted &= choose_genes(reference.profiles(), signature.variability, sample, parameters)
    usable = row_tools.totals(sample, fitted) >= parameters.fewest_counts
    sample, slide = row_tools.take(sample, usable), slide[usable]
    adapted = adapt(reference, sample, slide, fitted, background, parameters, threads)
    return _Learnt(adapted, sample, slide, reference, filled)


def _zero_filled_notes(signature: Signature, filled: np.ndarray) -> list[str]:
    if not filled.any():
        return []
    return [
        "genes that part of the reference seems never to have measured were not fitted "
        f"({filled.any(1).sum():,} in all): {examples(signature.gene[filled.any(1)], 20)}. The spots "
        f"show them in {examples(signature.cell_type[filled.any(0)])}, where the reference has only zeros"
    ]


def _with_adaptation(calibration: Calibration, signature: Signature, learnt: _Learnt) -> Calibration:
    adapted, sample, slide, reference, filled = learnt
    parameters, counts = adapted.belief.parameters, reference.counts
    unadapted, notes = reference.profiles(adapted.borrowing), _zero_filled_notes(signature, filled)
    belief, observed = adapted.belief, row_tools.gene_totals(sample, len(counts))
    factor, profiles = belief.factor(adapted.counts), belief.posterior(adapted.counts)
    spread = belief.spread(factor, adapted.counts)[1]
    proportions = normalise(belief.components.by_type(adapted.proportions), axis=1)
    proportions[~proportions.any(1)] = 1 / calibration.n_types
    depth = row_tools.depths(sample)
    if calibration.has_cell_sizes:
        usual_depth = np.exp(np.bincount(slide, np.log(depth)) / np.maximum(np.bincount(slide), 1))
        in_reference = (
            signature.rna_per_cell
            * row_tools.over_genes(factor, unadapted)
            * counts.sum(0)
            / signature.counts.sum(0)
        )
        sizes = fit_sizes(
            in_reference, signature.n_cells, spread, proportions, depth / usual_depth[slide], parameters
        )
        calibration = calibration.having(rna_per_cell=sizes.rna_per_cell, size_error=sizes.error)
    adjustments = (
        calibration.adjustments | _adjustments(adapted, spread) | {"zero-filled genes": filled.any(1).sum()}
    )
    calibration = replace(calibration, notes=notes, adjustments=adjustments).having(
        gene_weight=belief.weights,
        platform_factor=factor,
        surplus=np.maximum(
            np.log((observed + 20) / (row_tools.over_types(unadapted, depth @ proportions) + 20)), 0
        ),
        reference_profile=unadapted,
        marker_support=marker_support(
            sample, row_tools.times(unadapted, factor), proportions, belief.weights
        ),
        profile=profiles,
        component_type=belief.components.owner,
        mismatch=adapted.moved + parameters.platform_mismatch * spread**2,
        handicap=belief.components.handicap,
        doubt=np.append(np.zeros(belief.components.known.sum()), adapted.doubt),
        abundance=normalise(adapted.counts.sum(0, np.float64), axis=0),
    )
    if len(calibration.sample) == 1:
        calibration = calibration.having(
            ambient_share=[belief.ambient.share], ambient_profile=[belief.ambient.profile]
        )
    return calibration


def _slide_effects(
    sample: sampling.Sample, background: Background | None, belief: Belief, fitted: np.ndarray
) -> slides.SlideEffects:
    return slides.slide_effects(sample.counts, background, belief, fitted)


def _with_slides(
    calibration: Calibration,
    adapted: Adapted,
    studies: Sequence[Study],
    candidates: Sequence[list[np.ndarray]],
    executor: Executor,
) -> Calibration:
    fitted = calibration.gene_weight > 0
    shared = (
        share(slides.shared_belief(adapted.belief, calibration.components, adapted.counts, fitted)),
        share(fitted),
    )
    tasks = [
        task(
            _slide_effects,
            sampling.draw(study, order[:_SPOTS_A_SLIDE]),
            _background(study, len(fitted)),
            *shared,
        )
        for study, own in zip(studies, candidates, strict=True)
        for order in own
    ]
    effects = executor.compute(tasks, "Measuring each slide")
    return calibration.having(
        slide_factor=[own.factor for own in effects],
        ambient_share=[own.ambient.share for own in effects],
        ambient_profile=[own.ambient.profile for own in effects],
    )


def _profiles(
    signature: Signature,
    studies: Sequence[Study],
    method: Method,
    settings: CalibrationSettings,
    executor: Executor,
) -> tuple[Calibration, Rows]:
    """A calibration that still lacks its yardsticks of noise, and the sample that it was made on."""
    candidates = [sampling.candidates(study, settings.seed) for study in studies]
    sample, slide = _draw(studies, candidates, len(signature.cell_type), executor)
    n_genes, several = len(signature.gene), sum(map(len, candidates)) > 1
    if method.plain or (row_tools.depths(sample) < method.fewest_counts).all():
        return _textbook(signature, studies, method), sample
    background, choose = None if several else _background(studies[0], n_genes), settings.genes is None
    learnt = _learn(signature, sample, slide, background, choose, method.parameters, executor.local)
    calibration = _with_adaptation(_textbook(signature, studies, method), signature, learnt)
    if several:
        calibration = _with_slides(calibration, learnt.adapted, studies, candidates, executor)
    return calibration, sample


def calibrate(
    signature: Signature,
    studies: Sequence[Study],
    method: Method,
    settings: CalibrationSettings,
    executor: Executor,
    with_scatter: bool = True,
) -> Calibration:
    """Fit what the slides share. Only intervals and calls need the scatter, which is slow to compile."""
    calibration, sample = _profiles(signature, studies, method, settings, executor)
    model = calibration.slide(-1)
    depth, status = model.screen(sample)
    usable = (status == FITTED) & ~model.impossible(sample)
    calibration.adjustments[N_SAMPLED] = usable.sum()
    if not usable.any():
        if (status == TOO_FEW_COUNTS).any() and (sample[2] % 1).any():
            raise InputError(
                f"{studies[0].counts.name}: its values are fractions, and no spot adds up to "
                f"{method.fewest_counts}; give raw counts, or fit shares with --plain"
            )
        return calibration.having(concentration=settings.concentration or LARGEST_CONCENTRATION)
    sample = row_tools.take(sample, usable)
    calibration = noise.with_overdispersion(
        calibration.having(depth=np.median(depth[usable])), sample, settings.concentration
    )
    calibration = noise.with_usual_misfit(calibration, sample)
    return (
        noise.with_scatter(calibration, sample, noise.heterogeneity_of_cells(signature))
        if with_scatter
        else calibration
    )
