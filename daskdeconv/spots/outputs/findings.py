"""What a finished run says of its genes and types, and of itself."""

from collections.abc import Mapping

import numpy as np

from daskdeconv.data.names import examples
from daskdeconv.engine.graphs import Totals
from daskdeconv.mixture.rows import normalise
from daskdeconv.spots.blocks import Recipe
from daskdeconv.spots.calibration.model import Calibration, SlideModel
from daskdeconv.spots.outputs.similarity import inseparable_groups, type_similarity
from daskdeconv.spots.study import Study
from daskdeconv.spots.variables import CALLS, FITTED, NOT_CONVERGED, STATUSES, ZERO_LIKELIHOOD

_FEW_CELLS = 25
_FEW_GENES_A_TYPE = 8
_NOTABLE_SHARE = 0.02
_NOTABLE_AMBIENT = 0.1
_WEAK_SUPPORT = 0.6
_NOTABLE_MISMATCH = 0.24


def _n_estimated(totals: Totals) -> int:
    return max(int(totals["status"][FITTED] + totals["status"][NOT_CONVERGED]), 1)


def slide_values(slide: SlideModel) -> dict[str, np.ndarray]:
    """The variables that each slide has its own of."""
    calibration, model = slide.calibration, slide.method.model
    profile = slide.own.type_profiles(calibration.abundance)
    values = {
        "platform_factor": calibration.platform_factor * slide.factor,
        "profile": profile,
        "gene_weight": slide.weights(model),
        "ambient_share": np.array(slide.ambient.share),
    }
    if model == "dirichlet-multinomial":
        values["concentration"] = calibration.concentration
    if model == "negative-binomial":
        values["dispersion"] = np.where(slide.fitted & profile.any(1), calibration.dispersion, np.nan)
    if calibration.has_cell_sizes:
        values["rna_per_cell"] = slide.rna_per_cell
    return values


def _unknown_genes(calibration: Calibration) -> dict[str, np.ndarray]:
    """The unknown part's profile, and how far each gene sets it apart from every known type."""
    profile, known = calibration.profile, calibration.components.known
    if known.all():
        return {"unknown_profile": np.full(len(profile), np.nan), "unknown_marker": np.zeros(len(profile))}
    unknown = normalise(profile[:, ~known] @ calibration.abundance[~known], axis=0)
    excess = np.maximum(np.log(unknown / profile[:, known].max(1)), 0)
    return {"unknown_profile": unknown, "unknown_marker": unknown * excess * (calibration.gene_weight > 0)}


def study_values(study: Study, recipe: Recipe) -> dict[str, np.ndarray]:
    """The labels, and the variables over genes and types that are known before any spot is fitted."""
    calibration = recipe.calibration
    values = {
        "gene": calibration.gene,
        "cell_type": calibration.cell_type,
        "other_type": calibration.cell_type,
        "gene_used": calibration.gene_weight > 0,
        "reference_cells": calibration.reference_cells,
        "marker_support": calibration.marker_support,
        "type_similarity": type_similarity(calibration),
        "inseparable_group": inseparable_groups(calibration),
        **_unknown_genes(calibration),
    }
    if study.sample_key:
        values["sample"] = study.slide_names
    if recipe.max_types:
        values["rank"] = np.arange(recipe.sizes(study)["rank"]) + 1
    if recipe.classes:
        values |= {"cell_class": recipe.classes.names, "type_class": recipe.classes.of_type}
    return values


def mean_values(totals: Totals) -> dict[str, np.ndarray]:
    """The variables that are averages over all fitted spots."""
    return {
        "observed_share": normalise(totals["observed"], axis=0),
        "fitted_share": normalise(totals["expected"], axis=0),
        "gene_residual": totals["gene_excess"] / _n_estimated(totals),
        "mean_proportion": totals["proportion"] / _n_estimated(totals),
        "boundary_share": totals["absent"] / _n_estimated(totals),
    }


def _leading(scores: np.ndarray, most: int) -> list[int]:
    return [place for place in np.argsort(-scores, kind="stable")[:most] if scores[place] > 0]


def summary(
    study: Study, recipe: Recipe, values: Mapping[str, np.ndarray], totals: Totals
) -> dict[str, object]:
    calibration, means = recipe.calibration, values["mean_proportion"]
    commonest = (f"{calibration.cell_type[k]} ({means[k]:.0%})" for k in _leading(means, 5))
    lines = {
        "model": f"{calibration.method.model} (plain)"
        if calibration.method.plain
        else calibration.method.model,
        "spots": study.counts.n_rows,
        "spots fitted": totals["status"][FITTED],
        "cell types": calibration.n_types,
        "genes shared": len(calibration.gene),
        "genes fitted": values["gene_used"].sum(),
        "largest mean proportions": ", ".join(commonest),
        "mean unknown share": round(float(totals["unknown"] / _n_estimated(totals)), 3),
        "variance over multinomial": round(float(totals["chi_squared"] / max(totals["freedom"], 1)), 2),
        "mean lack of fit": round(float(values["gene_residual"].sum()), 3),
    }
    if study.sample_key:
        lines["slides"] = len(study.slide_names)
    if recipe.max_types:
        lines["calls"] = ", ".join(
            f"{n:,} {call}" for call, n in zip(CALLS, totals["calls"], strict=True) if n
        )
    return lines


def calibration_adjustments(calibration: Calibration) -> dict[str, object]:
    return calibration.adjustments | {"genes fitted": (calibration.gene_weight > 0).sum()}


def adjustments(recipe: Recipe, totals: Totals) -> dict[str, object]:
    """Every filter and adjustment."""
    calibration = recipe.calibration
    record = calibration_adjustments(calibration)
    record |= {f"spots: {status}": count for status, count in zip(STATUSES, totals["status"], strict=True)}
    if recipe.intervals or recipe.max_types:
        record["allowance for differences between cells"] = calibration.heterogeneity
    if recipe.max_types:
        record["second types taken for spill-over, up to the share"] = calibration.spill_limit
    return record


def _status_notes(totals: Totals) -> list[str]:
    found = []
    for code, (status, count) in enumerate(zip(STATUSES, totals["status"], strict=True)):
        if count and code != FITTED:
            note = f"{count:,} of {totals['status'].sum():,} spots have the status '{status}'"
            if code == ZERO_LIKELIHOOD:
                note += " (counts on genes that no type expresses; leave out --plain)"
            found.append(note)
    return found


def _evidence_notes(calibration: Calibration, values: Mapping[str, np.ndarray]) -> list[str]:
    """Where the data are too weak for the question."""
    types, cells, found = calibration.cell_type, calibration.reference_cells, []
    if (n_genes := values["gene_used"].sum()) < _FEW_GENES_A_TYPE * len(types):
        found.append(
            f"only {n_genes:,} shared genes tell {len(types):,} types apart, so expect large errors between "
            "related types; broader types (--merge-types) are safer"
        )
    if calibration.mismatch >= _NOTABLE_MISMATCH:
        found.append(
            "the reference is far from this slide, so a type's overall level may be well off and single "
            "spots say little; trust differences between regions more"
        )
    doubtful = (calibration.marker_support < _WEAK_SUPPORT) & (values["mean_proportion"] >= _NOTABLE_SHARE)
    if doubtful.any():
        found.append(
            f"the markers of {examples(types[doubtful], 20)} are weak in the spots that were given them, so "
            "that share may belong to a state or a type that the reference lacks"
        )
    for group in range(1, values["inseparable_group"].max() + 1):
        names = examples(types[values["inseparable_group"] == group], 20)
        found.append(f"a spot's counts cannot separate {names}: trust their sum, not the split")
    if (small := (cells > 0) & (cells < _FEW_CELLS)).any():
        sizes = ", ".join(f"{name} ({n})" for name, n in zip(types[small], cells[small], strict=True))
        found.append(f"types with under {_FEW_CELLS} reference cells are kept, but less certain: {sizes}")
    return found


def notes(study: Study, recipe: Recipe, values: Mapping[str, np.ndarray], totals: Totals) -> list[str]:
    """What deserves attention, the gravest first."""
    calibration, found = recipe.calibration, _status_notes(totals)
    unknown = totals["unknown"] / _n_estimated(totals)
    if unknown >= _NOTABLE_SHARE or totals["mostly_unknown"] >= _NOTABLE_SHARE / 4 * _n_estimated(totals):
        markers = examples(calibration.gene[_leading(values["unknown_marker"], 8)], 8)
        found.append(
            f"{unknown:.0%} of the RNA fits no type of the reference (unknown_share), and "
            f"{totals['mostly_unknown']:,} spots or cells are mostly such RNA; its markers are {markers}"
        )
    found += _evidence_notes(calibration, values)
    ambient = max(recipe.calibration.ambient_share[recipe.slide_numbers] * (recipe.slide_numbers >= 0))
    if ambient >= _NOTABLE_AMBIENT:
        most = "up to" if len(recipe.slide_numbers) > 1 else "about"
        found.append(f"{most} {ambient:.0%} of the counts look like ambient RNA, and were allowed for")
    if study.nuclei is not None and not calibration.has_cell_sizes:
        found.append(
            "the reference does not give RNA per cell, so cell_count takes all types to be of one size"
        )
    return found
