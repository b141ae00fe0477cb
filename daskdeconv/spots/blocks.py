"""The work on one block of spots: read, fit, assess."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from daskdeconv.engine.graphs import add_totals, share, task
from daskdeconv.errors import InputError
from daskdeconv.io.scales import scale_of
from daskdeconv.mixture import rows as row_tools
from daskdeconv.mixture.kernels.fit import Rows
from daskdeconv.spots.calibration.model import Calibration, SlideModel
from daskdeconv.spots.outputs import calls, composition, uncertainty
from daskdeconv.spots.outputs.assessment import lack_of_fit
from daskdeconv.spots.outputs.composition import Classes
from daskdeconv.spots.study import Study
from daskdeconv.spots.variables import (
    CALLS,
    ENDS,
    FITTED,
    MOSTLY_UNKNOWN,
    NOT_CONVERGED,
    SMOOTHED,
    STATUSES,
    VARIABLES,
    ZERO_LIKELIHOOD,
)
from daskdeconv.store.blocks import Blocks
from daskdeconv.store.variables import BlockOutput

_ALWAYS = (
    *("spot", "status", "total_counts", "fitted_counts", "unknown_share", "log_likelihood", "lack_of_fit"),
    *("overdispersion", "iterations", "optimality_gap", "types_on_boundary"),
)


@dataclass(frozen=True, eq=False)
class Recipe:
    """What to make of each spot. `slide_numbers` has the calibration's number for each input slide."""

    calibration: Calibration
    slide_numbers: np.ndarray
    classes: Classes | None
    intervals: bool
    max_types: int | None
    smooth: bool = False
    check_scale: bool = False  # of each block, if the input was opened without a look at its values

    def slide(self, number: int) -> SlideModel:
        return self.calibration.slide(self.slide_numbers[number])

    @cached_property
    def share_names(self) -> list[str]:
        names = ["proportion", "cell_fraction"] if self.calibration.has_cell_sizes else ["proportion"]
        if self.classes:
            names += [f"class_{name}" for name in names]
        if self.intervals:
            names += [name + end for name in names for end in ENDS]
        return names

    def estimate_names(self, study: Study) -> list[str]:
        """The variables that follow from the final proportions."""
        wanted = {
            "cell_count": study.nuclei is not None,
            "chosen_type": self.max_types,
            "call": self.max_types,
        }
        return [*self.share_names, *(name for name in wanted if wanted[name])]

    def block_names(self, study: Study) -> list[str]:
        """The variables that `fit_block` fills."""
        estimates = self.estimate_names(study)
        if self.smooth:
            estimates = [f"{name}_unsmoothed" for name in estimates if name in SMOOTHED]
        optional = {
            ("x", "y"): study.counts.has_coordinates,
            ("slide",): study.sample_key,
            ("exposure",): self.calibration.method.model == "negative-binomial",
            ("presence_p_value",): self.intervals,
            ("confidence",): self.max_types,
        }
        return [
            *_ALWAYS,
            *estimates,
            *(name for names, wanted in optional.items() if wanted for name in names),
        ]

    def sizes(self, study: Study) -> dict[str, int]:
        n_types = self.calibration.n_types
        return {
            "spot": study.counts.n_rows,
            "cell_type": n_types,
            "cell_class": len(self.classes.names) if self.classes else 0,
            "rank": min(self.max_types or 0, n_types),
        }

    def bytes_per_spot(self, study: Study) -> float:
        arrays_over_types = 32 if self.intervals else 8
        entries = study.counts.n_entries / study.counts.n_rows
        return 12 * entries + 8 * arrays_over_types * len(self.calibration.component_type) + 400

    def finish(
        self, proportion: np.ndarray, ends: dict[str, np.ndarray], sizes: np.ndarray
    ) -> dict[str, np.ndarray]:
        """The variables of `share_names`, given the proportions' intervals and the cells' sizes."""
        values = composition.estimates(proportion, sizes, self.classes)
        if self.intervals:
            return composition.with_intervals(values, ends, sizes, self.classes, self.calibration)
        return values


def _intervals(
    counts: Rows, chosen: np.ndarray, slide: SlideModel, shares: np.ndarray, classes: Classes | None
) -> dict[str, np.ndarray]:
    n_types = slide.shown.n_types
    groups = np.vstack([np.eye(n_types, dtype=bool), *([classes.members] if classes else [])])
    *ends, p_value = uncertainty.intervals(counts, chosen, slide, shares, groups)
    values = {"presence_p_value": p_value[:, :n_types]}
    for end, bound in zip(ENDS, ends, strict=True):
        values |= {f"proportion{end}": bound[:, :n_types], f"class_proportion{end}": bound[:, n_types:]}
    return values


def _fit_slide(counts: Rows, slide: SlideModel, recipe: Recipe) -> BlockOutput:
    """Spots that are all of one slide."""
    calibration = recipe.calibration
    values: dict[str, np.ndarray] = {}
    depth, status = slide.screen(counts)
    fitted, fitter = status == FITTED, slide.fitter()
    fits = fitter.fit(counts, fitted, assess=not recipe.max_types)
    mixture = fitter.proportions(fits.shares)
    unknown = np.where(fitted, mixture[:, ~slide.shown.known].sum(1), np.nan)

    if recipe.intervals or recipe.max_types:
        # Both rest on the multinomial fit, with allowances for overdispersion that hold for any model.
        multinomial, possible = slide.fitter("multinomial"), fitted & ~slide.impossible(counts)
        shares = fits.shares if multinomial is fitter else multinomial.fit(counts, possible).shares
        if recipe.intervals:
            values |= _intervals(counts, possible, slide, shares, recipe.classes)
            values["presence_p_value"][unknown >= MOSTLY_UNKNOWN] = 1
        if recipe.max_types:
            few, confidence = calls.restrict(counts, possible, slide, shares, recipe.max_types)
            few[fitted & ~possible] = calls.keep_largest(fits.shares[fitted & ~possible], recipe.max_types)
            fits = fitter.fit(counts, fitted, start=few, keep_zeros=True, assess=True)
            mixture = fitter.proportions(fits.shares)

    proportion = slide.known_proportions(counts, mixture)
    if recipe.max_types and not slide.shown.known.all():
        proportion = calls.keep_largest(proportion, recipe.max_types)
    transcripts = row_tools.depths(counts)
    misfit, gene_misfit = lack_of_fit(counts, transcripts, fitted, calibration, proportion)
    summed, explained = np.einsum("sk->k", proportion), (transcripts @ mixture).astype(np.float32)
    n_components = np.einsum("sk->s", mixture > 0, dtype=np.int32)
    proportion[~fitted] = np.nan  # and so may `mixture` be, from here on
    absent = (proportion == 0).astype(np.float32)
    status[fitted & ~(fits.gap <= fitter.problem.objective.tolerance)] = NOT_CONVERGED
    freedom = np.maximum(slide.fitted.sum() - n_components, 1)
    values |= recipe.finish(proportion, values, slide.rna_per_cell)
    values |= {
        "status": status,
        "fitted_counts": depth,
        "unknown_share": unknown,
        "exposure": np.where(fitted, np.einsum("sk->s", fits.shares), np.nan),
        "log_likelihood": np.where(status == ZERO_LIKELIHOOD, -np.inf, fits.log_likelihood),
        "lack_of_fit": misfit,
        "overdispersion": fits.chi_squared / freedom,
        "iterations": fits.iterations,
        "optimality_gap": fits.gap,
        "types_on_boundary": np.einsum("sk->s", absent),
    }
    totals = {
        "status": np.bincount(status, minlength=len(STATUSES)),
        "observed": row_tools.gene_totals(counts, len(calibration.gene), fitted),
        "expected": slide.shown.profiles @ explained,
        "gene_excess": gene_misfit,
        "proportion": summed,
        "unknown": np.nansum(unknown),
        "mostly_unknown": np.sum(unknown >= MOSTLY_UNKNOWN),
        "absent": np.einsum("sk->k", absent).astype(np.int64),
        "chi_squared": np.nansum(fits.chi_squared),
        "freedom": freedom[np.isfinite(fits.chi_squared)].sum(),
    }
    if recipe.max_types:
        values |= calls.call_types(proportion, confidence, unknown, calibration, recipe.max_types)
        totals["calls"] = np.bincount(values["call"], minlength=len(CALLS))
    return BlockOutput(values, totals)


def _fit_slides(counts: Rows, slides: np.ndarray, recipe: Recipe) -> BlockOutput:
    if (slides == slides[0]).all():
        return _fit_slide(counts, recipe.slide(slides[0]), recipe)
    parts, totals = defaultdict(list), add_totals()
    for slide in np.unique(slides):
        output = _fit_slide(row_tools.take(counts, slides == slide), recipe.slide(slide), recipe)
        totals = add_totals(totals, output.totals)
        for name, part in output.values.items():
            parts[name].append(part)
    input_order = np.argsort(np.argsort(slides, kind="stable"))
    return BlockOutput({name: np.concatenate(pieces)[input_order] for name, pieces in parts.items()}, totals)


def cell_counts(rows: slice, study: Study, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """`cell_count`, if there are nuclei."""
    if study.nuclei is None:
        return {}
    fractions = values.get("cell_fraction", values["proportion"])
    return {"cell_count": composition.apportion(fractions, study.nuclei_of(rows))}


def fit_block(rows: slice, study: Study, recipe: Recipe) -> BlockOutput:
    if recipe.check_scale and scale_of(study.counts, rows) == "log":
        raise InputError(f"{study.counts.name}: the values are log-normalised; give raw counts")
    counts, total_counts = study.read(rows)
    slides = study.slides(rows)
    values, totals = _fit_slides(counts, slides, recipe)
    values |= cell_counts(rows, study, values)
    values |= {f"{name}_unsmoothed": values[name] for name in SMOOTHED if name in values}
    x, y = study.counts.coordinates(rows).T
    labels = {"spot": study.counts.row_names(rows), "x": x, "y": y, "slide": study.slide_names[slides]}
    return BlockOutput({**values, **labels, "total_counts": total_counts}, totals)


def spot_blocks(study: Study, recipe: Recipe, block_rows: int) -> Blocks:
    """The graph that fits every spot, each block on its own."""
    shared = share(recipe)
    return Blocks(
        VARIABLES.select(recipe.block_names(study)),
        recipe.sizes(study),
        "spot",
        block_rows,
        lambda rows: task(fit_block, rows, study.holding(rows), shared),
    )
