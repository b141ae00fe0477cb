"""A calibration: all that is needed to fit a spot, whichever other spots come with it."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from pydantic_core import to_json

from daskdeconv.data.genes import Genes
from daskdeconv.mixture import rows as row_tools
from daskdeconv.mixture.components import Components
from daskdeconv.mixture.fitting import SINGLE_TOLERANCE, TOLERANCE, Fitter, make_fitter
from daskdeconv.mixture.kernels.fit import Rows
from daskdeconv.mixture.models import Model
from daskdeconv.mixture.rows import normalise
from daskdeconv.spots.calibration.ambient import Ambient
from daskdeconv.spots.parameters import Parameters
from daskdeconv.spots.reference.signature import sum_repeats
from daskdeconv.spots.study import Study
from daskdeconv.spots.variables import FITTED, MOSTLY_UNKNOWN, NO_COUNTS, TOO_FEW_COUNTS, ZERO_LIKELIHOOD
from daskdeconv.store.variables import Catalogue, Variable

_LEAST_DEPTH = 200  # shallower spots are cheap to fit more closely
_GENE, _TYPE, _COMPONENT, _SLIDE = ("gene",), ("cell_type",), ("component",), ("sample",)

VARIABLES = Catalogue(
    Variable("gene", _GENE, "str", "gene that the slides and the reference have in common"),
    Variable("other_name", _GENE, "str", "the gene's id or symbol; empty if there is none"),
    Variable("gene_weight", _GENE, "float64", "weight of the gene in the fit; 0 if it is not fitted"),
    Variable(
        "platform_factor", _GENE, "float64", "how much better the slides see the gene than the reference"
    ),
    Variable("surplus", _GENE, "float64", "logarithm of the gene's excess over the reference's own profiles"),
    Variable(
        "dispersion", _GENE, "float64", "negative binomial: alpha, where variance = mean + alpha mean^2"
    ),
    Variable("cell_type", _TYPE, "str", "cell type"),
    Variable("reference_cells", _TYPE, "int64", "cells of the type in the reference; 0 for a table"),
    Variable("reference_counts", _TYPE, "float64", "counts of the type in the reference"),
    Variable(
        "reference_profile", (*_GENE, *_TYPE), "float32", "the gene's share of the type, before adapting"
    ),
    Variable("rna_per_cell", _TYPE, "float64", "relative transcripts in a cell; NaN if not known"),
    Variable("size_error", _TYPE, "float64", "standard error of the logarithm of rna_per_cell"),
    Variable("marker_support", _TYPE, "float64", "the type's markers as seen, over what its share implies"),
    Variable("profile", (*_GENE, *_COMPONENT), "float32", "the gene's share of the component's transcripts"),
    Variable(
        "component_type", _COMPONENT, "int64", "number of the component's type; one past the last if unknown"
    ),
    Variable(
        "handicap", _COMPONENT, "float64", "margin by which the component must fit better than the types"
    ),
    Variable("doubt", _COMPONENT, "float64", "chance that an unknown component is a known type after all"),
    Variable("abundance", _COMPONENT, "float64", "the component's share of the sampled spots' counts"),
    Variable("sample", _SLIDE, "str", "slide"),
    Variable("sample_mark", _SLIDE, "str", "digest by which the slide's input is recognised"),
    Variable("slide_factor", (*_SLIDE, *_GENE), "float32", "the slide's platform factor over the study's"),
    Variable("ambient_share", _SLIDE, "float64", "share of a spot's counts that is ambient RNA"),
    Variable("ambient_profile", (*_SLIDE, *_GENE), "float32", "the gene's share of the ambient RNA"),
    Variable("usual_depth", ("knot",), "float64", "counts of a spot, at points along their range"),
    Variable("usual_misfit", ("knot",), "float64", "excess counts of a usual spot of that depth"),
    Variable("concentration", (), "float64", "Dirichlet-multinomial concentration, over the fitted genes"),
    Variable("mismatch", (), "float64", "how far the reference is from the slides; it widens intervals"),
    Variable("depth", (), "float64", "median counts of a sampled spot on the fitted genes"),
    Variable("scatter", (), "float64", "variance that the residuals imply, over that of Poisson counts"),
    Variable(
        "heterogeneity", (), "float64", "from 0 if cells of a type are all alike, to 1 as in real tissue"
    ),
)


@dataclass(frozen=True)
class Method:
    """The choices that a calibration was made with, which hold for every spot that it is applied to."""

    model: Model
    plain: bool
    parameters: Parameters = field(default_factory=Parameters)

    @property
    def fewest_counts(self) -> int:
        return 0 if self.plain else self.parameters.fewest_counts


@dataclass(frozen=True, eq=False)
class Calibration:
    """The arrays are the stored variables. `adjustments` and `notes` say how they came about."""

    method: Method
    adjustments: dict[str, object]
    notes: list[str]
    gene: np.ndarray
    other_name: np.ndarray
    gene_weight: np.ndarray
    platform_factor: np.ndarray
    surplus: np.ndarray
    dispersion: np.ndarray
    cell_type: np.ndarray
    reference_cells: np.ndarray
    reference_counts: np.ndarray
    reference_profile: np.ndarray
    rna_per_cell: np.ndarray
    size_error: np.ndarray
    marker_support: np.ndarray
    profile: np.ndarray
    component_type: np.ndarray
    handicap: np.ndarray
    doubt: np.ndarray
    abundance: np.ndarray
    sample: np.ndarray
    sample_mark: np.ndarray
    slide_factor: np.ndarray
    ambient_share: np.ndarray
    ambient_profile: np.ndarray
    usual_depth: np.ndarray
    usual_misfit: np.ndarray
    concentration: np.ndarray
    mismatch: np.ndarray
    depth: np.ndarray
    scatter: np.ndarray
    heterogeneity: np.ndarray

    @classmethod
    def of(cls, values: Mapping[str, object], attrs: Mapping) -> "Calibration":
        """From its variables by name, and the attributes that it was stored with."""
        method = Method(attrs["settings"]["model"], attrs["settings"]["plain"])
        arrays = {name: variable.cast(values[name]) for name, variable in VARIABLES.items()}
        return cls(method, dict(attrs["adjustments"]), list(attrs["notes"]), **arrays)

    @classmethod
    def restore(cls, checkpoint: Mapping[str, np.ndarray]) -> "Calibration":
        return cls.of(checkpoint, json.loads(checkpoint["attrs"].item()))

    def checkpoint(self) -> dict[str, object]:
        settings = {"model": self.method.model, "plain": self.method.plain}
        attrs = {"settings": settings, "adjustments": self.adjustments, "notes": self.notes}
        return {**self.values, "attrs": to_json(attrs, fallback=lambda item: item.tolist()).decode()}

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_only_slide"}

    @property
    def values(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in VARIABLES}

    def having(self, **values: object) -> "Calibration":
        """With other values of some variables, at the precision in which they are stored."""
        return replace(self, **{name: VARIABLES[name].cast(value) for name, value in values.items()})  # type: ignore[arg-type]

    @property
    def genes(self) -> Genes:
        return Genes(self.gene, self.other_name if any(self.other_name) else None)

    @property
    def n_types(self) -> int:
        return len(self.cell_type)

    @property
    def has_cell_sizes(self) -> bool:
        return bool(np.isfinite(self.rna_per_cell).all())

    @property
    def tolerance(self) -> float:
        """The gap in likelihood, for each count, at which a fit stops."""
        if self.method.plain:
            return TOLERANCE
        return max(self.method.parameters.last_nats / max(float(self.depth), _LEAST_DEPTH), SINGLE_TOLERANCE)

    @property
    def spill_limit(self) -> float:
        """The share under which a second type is taken for a neighbour's spill-over, and not for a cell."""
        return float(min(2 * self.heterogeneity, 1) * self.method.parameters.most_spill)

    @property
    def components(self) -> Components:
        return Components(self.profile, self.component_type, self.n_types, self.handicap)

    def on_genes(self, places: np.ndarray, genes: Genes) -> "Calibration":
        """For a slide that has `genes`, among which each of ours has its place, or -1."""
        if np.array_equal(places, np.arange(len(genes))):
            return self.having(gene=genes.names)
        source = np.zeros(len(genes), np.int64)
        source[places[places >= 0]] = np.flatnonzero(places >= 0)
        profile, reference, ambient = (
            sum_repeats(values, places, len(genes))
            for values in (self.profile, self.reference_profile, self.ambient_profile.T)
        )
        fitted_share = (self.gene_weight > 0) @ self.profile @ self.abundance
        by_gene = ("other_name", "gene_weight", "platform_factor", "surplus", "dispersion")
        return self.having(
            **{name: getattr(self, name)[source] for name in by_gene},
            gene=genes.names,
            profile=normalise(profile, axis=0),
            reference_profile=normalise(reference, axis=0),
            rna_per_cell=self.rna_per_cell * profile.sum(0)[: self.n_types],
            depth=self.depth * ((self.gene_weight[source] > 0) @ profile @ self.abundance) / fitted_share,
            slide_factor=self.slide_factor[:, source],
            ambient_profile=normalise(ambient, axis=0).T,
        )

    def slide_numbers(self, study: Study) -> np.ndarray:
        """Which of our slides each of an input's is. A slide that we have never seen is -1.

        A slide is known by its input and its name, or else by a name that only one of ours has. A calibration
        that was made on one slide treats every slide as that one.
        """
        if len(self.sample) == 1:
            return np.zeros(len(study.slide_names), np.int64)
        times_named = Counter(self.sample)
        by_name = {name: place for place, name in enumerate(self.sample) if name and times_named[name] == 1}
        by_input = {pair: place for place, pair in enumerate(zip(self.sample_mark, self.sample, strict=True))}
        return np.array(
            [by_input.get((study.mark, name), by_name.get(name, -1)) for name in study.slide_names]
        )

    def slide(self, number: int) -> "SlideModel":
        """The model of one of our slides or, for -1, of the study as a whole."""
        if len(self.sample) == 1:
            return self._only_slide
        if number < 0:
            return SlideModel(self, np.ones(len(self.gene), np.float32), Ambient(0.0, self.profile[:, 0]))
        return SlideModel(
            self, self.slide_factor[number], Ambient(self.ambient_share[number], self.ambient_profile[number])
        )

    @cached_property
    def _only_slide(self) -> "SlideModel":
        return SlideModel(self, self.slide_factor[0], Ambient(self.ambient_share[0], self.ambient_profile[0]))


class SlideModel:
    """A calibration as it holds on one slide. `own` has the profiles, and `shown` adds ambient RNA."""

    def __init__(self, calibration: Calibration, factor: np.ndarray, ambient: Ambient) -> None:
        self.calibration, self.method = calibration, calibration.method
        self.factor, self.ambient = factor, ambient
        self.own = calibration.components if (factor == 1).all() else calibration.components.times(factor)
        self.shown = self.own.with_profiles(ambient.blend(self.own.profiles))
        seen = row_tools.over_genes(factor, calibration.profile)
        self.rna_per_cell = calibration.rna_per_cell * seen[: calibration.n_types]
        self.fitted = calibration.gene_weight > 0
        self._fitters: dict[tuple[Model, str], Fitter] = {}

    @cached_property
    def types(self) -> Components:
        """The components as shown, with each type's states mixed into one."""
        return self.shown.merged(self.calibration.abundance)

    def weights(self, model: Model) -> np.ndarray:
        """Least squares has no variance of its own, so by default its weights supply the Poisson part too."""
        weights = self.calibration.gene_weight
        if model == "least-squares" and not self.method.plain:
            return weights / (self.shown.profiles.mean(1, np.float64) + 1e-300)
        return weights if model in ("multinomial", "least-squares") else self.fitted.astype(np.float64)

    def fitter(self, model: Model | None = None, components: str = "shown") -> Fitter:
        """A fitter of the `shown` components or of the `types`, under the calibration's model unless told."""
        model = model or self.method.model
        if (model, components) not in self._fitters:
            chosen: Components = getattr(self, components)
            self._fitters[model, components] = make_fitter(
                chosen.profiles,
                self.weights(model),
                model,
                concentration=float(self.calibration.concentration),
                dispersion=self.calibration.dispersion,
                handicap=chosen.handicap,
                tolerance=self.calibration.tolerance,
            )
        return self._fitters[model, components]

    def screen(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Each spot's counts on the fitted genes, and its status before fitting."""
        depth = row_tools.totals(rows, self.fitted)
        status = np.where(depth > 0, FITTED, NO_COUNTS)
        status[(depth > 0) & (depth < self.method.fewest_counts)] = TOO_FEW_COUNTS
        if self.method.model != "least-squares":
            status[self.impossible(rows)] = ZERO_LIKELIHOOD
        return depth, status

    def impossible(self, rows: Rows) -> np.ndarray:
        """Which spots have a count on a fitted gene that no type expresses."""
        if not self._unexpressed.any():
            return np.zeros(row_tools.n_rows(rows), bool)
        return row_tools.totals(rows, self._unexpressed) > 0

    @cached_property
    def _unexpressed(self) -> np.ndarray:
        return self.fitted & ~self.shown.profiles.any(1)

    def known_proportions(self, rows: Rows, mixture: np.ndarray) -> np.ndarray:
        """From the proportions of all components, the types' shares of what is known.

        The fit without the unknown components has a say as far as they are in doubt. It also fills up a spot
        that is nearly all unknown, since the little that is left of such a spot is mostly noise.
        """
        shown, proportions = self.shown, self.shown.by_type(mixture)
        unknown = mixture @ ~shown.known
        if not unknown.any():
            return proportions
        doubt = mixture @ self.calibration.doubt / np.maximum(unknown, 1e-30)
        lacking = np.maximum(unknown - MOSTLY_UNKNOWN, 0)
        fitter = self.fitter("multinomial")
        start = normalise((mixture + 0.01) * shown.known, axis=1)
        refit = fitter.fit(rows, doubt + lacking > 0, start, keep_zeros=True)
        without = shown.by_type(fitter.proportions(refit.shares))
        proportions = normalise(proportions + lacking[:, None] * without, axis=1)
        return proportions + doubt[:, None] * (without - proportions)
