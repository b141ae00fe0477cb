"""The spots job, from inputs to result: calibrate, fit each block, and store."""

import time
import weakref
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from daskdeconv.data.counts import Counts
from daskdeconv.data.names import examples
from daskdeconv.engine.executor import Executor, open_executor
from daskdeconv.engine.graphs import Totals, share, task
from daskdeconv.errors import InputError
from daskdeconv.io.lists import side_fingerprints
from daskdeconv.io.open import open_counts
from daskdeconv.io.spatial.images import image_values
from daskdeconv.paths import PathLike, public_name
from daskdeconv.spots.blocks import Recipe, fit_block, spot_blocks
from daskdeconv.spots.calibration.fit import N_SAMPLED
from daskdeconv.spots.calibration.job import calibration_bytes, calibration_of, match, open_inputs
from daskdeconv.spots.calibration.model import Calibration, Method
from daskdeconv.spots.outputs import findings
from daskdeconv.spots.outputs.composition import find_classes
from daskdeconv.spots.parameters import METHOD_VERSION, Parameters
from daskdeconv.spots.reference.job import signature_of
from daskdeconv.spots.reference.sources import Reference, calibration_in, fingerprint, open_saved
from daskdeconv.spots.settings import FitSettings, SpotSettings
from daskdeconv.spots.study import Study, share_genes
from daskdeconv.spots.variables import VARIABLES, by_slide
from daskdeconv.store.blocks import Blocks
from daskdeconv.store.formats import stamp
from daskdeconv.store.opening import Result, open_result
from daskdeconv.store.stored import FORMAT_VERSION, LONGEST_INDEX
from daskdeconv.store.variables import BlockOutput

if TYPE_CHECKING:
    import xarray
    from distributed import Client

# For dry runs: storing adds to a block's time, and adapting lasts a few fits of its sample.
_WITH_STORING, _FITS_OF_SAMPLE = 1.25, 5
_STARTING_BYTES, _SLIDE_COPIES, _BYTES_A_SAMPLED_ENTRY = 220_000_000, 6, 30  # as measured at the peak
_CALIBRATING_OPTIONS = ("model", "plain", "concentration", "genes")


def run(
    counts: object,
    reference: object,
    settings: SpotSettings,
    *,
    out: "PathLike | None" = None,
    client: "Client | None" = None,
    parameters: Parameters | None = None,
) -> Result:
    with open_inputs([counts], reference, settings, out) as ((spots,), source):
        settings = _in_force(settings, spots, source)
        columns = settings.sample_key, settings.nuclei_key if settings.nuclei is None else None
        fingerprints = {
            "counts": spots.fingerprint(*columns),
            "reference": fingerprint(source, settings.labels),
            **side_fingerprints(settings),
            **({"parameters": repr(parameters)} if parameters else {}),
        }
        with open_result(
            out, "spots", settings, fingerprints, [*spots.paths, *source.paths], METHOD_VERSION
        ) as result:
            if not result.complete:
                with open_executor(settings, client, result.paths) as executor:
                    study, calibration = _calibrate(
                        spots, source, settings, parameters or Parameters(), executor, result
                    )
                    if len(study.slide_names) == 1:
                        image = image_values(spots.image, counts)
                        result.write(VARIABLES.select(image), image)
                    _deconvolve(study, calibration, settings, result, executor)
            return result


def _in_force(settings: SpotSettings, spots: Counts, source: Reference) -> SpotSettings:
    """The settings, with what the inputs decide: the column of slides, and a calibration's model."""
    if settings.smooth and not spots.has_coordinates:
        raise InputError(
            f"{spots.name}: has no coordinates, which --smooth needs (in AnnData: obsm['spatial'])"
        )
    decided: dict[str, object] = {"sample_key": settings.sample_key or spots.slide_key}
    if calibration := calibration_in(source):
        decided |= {"model": calibration.method.model, "plain": calibration.method.plain}
        for option in settings.model_fields_set.intersection(_CALIBRATING_OPTIONS):
            if getattr(settings, option) is not None and (
                option not in decided or getattr(settings, option) != decided[option]
            ):
                raise InputError(f"{source.name}: is a calibration; give --{option} when making it")
    return settings.model_copy(update=decided)


def _apply(spots: Counts, saved: Calibration, name: str, settings: FitSettings) -> tuple[Study, Calibration]:
    """The spots and a calibration that was made before, on the genes that they share."""
    shared = share_genes([spots], saved.genes, name)
    calibration = saved.on_genes(shared.of_reference, shared.genes)
    if (silent := ~calibration.profile[:, : saved.n_types].any(0)).any():
        raise InputError(
            f"{spots.name}: has none of the genes of {examples(saved.cell_type[silent])}; "
            "calibrate on this slide"
        )
    study = Study.of(spots, shared.of_counts[0], settings.sample_key)
    notes = [*saved.notes, *(note for note in shared.notes if note not in saved.notes)]
    if n_lacking := int(((shared.of_reference < 0) & (saved.gene_weight > 0)).sum()):
        notes.append(
            f"{n_lacking:,} of the genes that {name} fits are not in {spots.name}, which lowers lack_of_fit"
        )
    if n_unseen := int((saved.slide_numbers(study) < 0).sum()):
        which = f"{n_unseen:,} slides of {spots.name} are" if n_unseen > 1 else f"a slide of {spots.name} is"
        notes.append(f"{which} new to {name}, so the study's shared profiles were used, with no ambient RNA")
    return study.with_nuclei(settings.nuclei, settings.nuclei_key), replace(calibration, notes=notes)


def _calibrate(
    spots: Counts,
    source: Reference,
    settings: SpotSettings,
    parameters: Parameters,
    executor: Executor,
    result: Result | None = None,
) -> tuple[Study, Calibration]:
    if saved := calibration_in(source):
        return _apply(spots, saved, source.name, settings)
    signature, (study,), genes_left = match(
        [spots], signature_of(source, settings.labels, executor, result), source.name, settings
    )
    study = study.with_nuclei(settings.nuclei, settings.nuclei_key)
    if result and (checkpoint := result.load("calibration")):
        method = Method(settings.model, settings.plain, parameters)
        return study, replace(Calibration.restore(checkpoint), method=method)
    with_scatter = bool(settings.intervals or settings.max_types)
    calibration = calibration_of(signature, [study], genes_left, settings, parameters, executor, with_scatter)
    if result:
        result.save("calibration", calibration.checkpoint())
    return study, calibration


def _recipe(study: Study, calibration: Calibration, settings: FitSettings) -> Recipe:
    slide_numbers = calibration.slide_numbers(study)
    classes = find_classes(settings.classes, calibration)
    return Recipe(calibration, slide_numbers, classes, settings.intervals, settings.max_types)


def _block_rows(study: Study, recipe: Recipe, settings: FitSettings, executor: Executor) -> int:
    """A caller's Dask array keeps its chunks as blocks, so that a block needs just one of them."""
    if study.counts.chunk_rows and not settings.block_size:
        return study.counts.chunk_rows
    bytes_per_spot = 1.0 if settings.block_size else recipe.bytes_per_spot(study)
    return executor.block_rows(study.counts.n_rows, bytes_per_spot)


def _slide_block(slides: slice, recipe: Recipe) -> BlockOutput:
    each = [findings.slide_values(recipe.slide(slide)) for slide in range(slides.start, slides.stop)]
    return BlockOutput({name: np.stack([values[name] for values in each]) for name in each[0]}, {})


def _slide_blocks(recipe: Recipe, executor: Executor) -> Blocks:
    """Each slide's own variables. A thousand slides' profiles would not fit in memory at once."""
    calibration, shared, n_slides = recipe.calibration, share(recipe), len(recipe.slide_numbers)
    variables = [by_slide(VARIABLES[name]) for name in findings.slide_values(recipe.slide(0))]
    sizes = {"sample": n_slides, "gene": len(calibration.gene), "cell_type": calibration.n_types}
    block_rows = executor.block_rows(n_slides, 6 * calibration.profile.nbytes)
    return Blocks(variables, sizes, "sample", block_rows, lambda slides: task(_slide_block, slides, shared))


def _deconvolve(
    study: Study, calibration: Calibration, settings: SpotSettings, result: Result, executor: Executor
) -> None:
    """Fit every spot, smooth if asked, and say what was found."""
    recipe = replace(_recipe(study, calibration, settings), smooth=settings.smooth)
    blocks = spot_blocks(study, recipe, _block_rows(study, recipe, settings, executor))
    totals: Totals = result.fill(blocks, executor, "Fitting spots")
    adjustments, notes = findings.adjustments(recipe, totals), [*study.counts.notes, *calibration.notes]
    if settings.smooth:
        from daskdeconv.spots.smoothing.stage import smooth

        smoothed = smooth(study, recipe, settings.seed, result, executor)
        totals |= smoothed.totals
        adjustments |= smoothed.adjustments
        notes = smoothed.notes + notes

    values = findings.study_values(study, recipe) | findings.mean_values(totals)
    if study.sample_key:
        result.fill(_slide_blocks(recipe, executor), executor)
    else:
        values |= findings.slide_values(recipe.slide(0))
    result.write(VARIABLES.select(values), values)
    result.finish(
        findings.summary(study, recipe, values, totals),
        adjustments,
        findings.notes(study, recipe, values, totals) + notes,
    )


def lazy_fit(counts: object, calibration: object, settings: FitSettings) -> "xarray.Dataset":
    """The graph that `run` stores, as a Dataset. It lacks only the averages over all spots."""
    import xarray

    saved = open_saved(calibration)
    if saved is None or not (fitted := calibration_in(saved)):
        raise InputError(f"{public_name(calibration)} is not a calibration; make one with calibrate_spots")
    with ExitStack() as stack:
        spots = stack.enter_context(open_counts(counts, settings, saved.genes, lazy=True))
        study, applied = _apply(spots, fitted, saved.name, settings)
        recipe = replace(
            _recipe(study, applied, settings), check_scale=bool(spots.chunk_rows and not settings.layer)
        )
        # Any temporary copy of the counts must last as long as the graph, which holds the recipe.
        weakref.finalize(recipe, stack.pop_all().close)
    executor = Executor(settings)
    arrays = spot_blocks(study, recipe, _block_rows(study, recipe, settings, executor)).arrays()
    values = findings.study_values(study, recipe)
    if study.sample_key:
        arrays |= _slide_blocks(recipe, executor).arrays()
    else:
        values |= findings.slide_values(recipe.slide(0))
    if spots.n_rows <= LONGEST_INDEX:
        values["spot"] = spots.row_names(slice(None))
    for variable in VARIABLES.select(values):
        arrays[variable.name] = xarray.Variable(
            variable.dims, variable.cast(values[variable.name]), variable.attrs
        )
    labels = {name: arrays.pop(name) for name in list(arrays) if VARIABLES[name].coordinate or name == "spot"}
    attrs = {
        **stamp("spots", FORMAT_VERSION),
        "settings": settings.method(),
        "notes": [*spots.notes, *applied.notes],
    }
    dataset = xarray.Dataset(arrays, xarray.Coordinates(labels, indexes={}), attrs)
    return dataset.set_xindex("spot") if "spot" in values else dataset


def _seconds_a_spot(study: Study, recipe: Recipe) -> float:
    """From the first spots, of which more are taken until they last long enough to time."""
    fit_block(slice(0, 1), study, recipe)  # so that compiling is not timed
    n_spots = 16
    while True:
        started, n_spots = time.perf_counter(), min(4 * n_spots, study.counts.n_rows)
        fit_block(slice(0, n_spots), study, recipe)
        seconds = time.perf_counter() - started
        if seconds > 0.1 or n_spots == study.counts.n_rows:
            return seconds / n_spots


def plan(counts: object, reference: object, settings: SpotSettings) -> dict[str, object]:
    """What a run would do. To be quick, it chooses genes but does not adapt the profiles."""
    local, unadapted = settings.on_threads(), Parameters(adapt=False)
    with (
        open_inputs([counts], reference, local, None) as ((spots,), source),
        open_executor(local) as executor,
    ):
        settings, started = _in_force(settings, spots, source), time.perf_counter()
        study, calibration = _calibrate(spots, source, settings, unadapted, executor)
        recipe, serial = _recipe(study, calibration, settings), 1 + time.perf_counter() - started
        seconds_a_spot, bytes_per_spot = _seconds_a_spot(study, recipe), recipe.bytes_per_spot(study)
        block_rows = _block_rows(study, recipe, settings, executor)
    slots = settings.workers or executor.slots
    fitting = seconds_a_spot * spots.n_rows * (_WITH_STORING + settings.smooth / 4) / slots
    memory = _STARTING_BYTES + slots * block_rows * bytes_per_spot
    memory += _SLIDE_COPIES * calibration.slide_factor.nbytes
    if not calibration_in(source) and not settings.plain:
        n_sampled = cast(int, calibration.adjustments[N_SAMPLED])
        memory += calibration_bytes(*calibration.reference_profile.shape)
        memory += _BYTES_A_SAMPLED_ENTRY * n_sampled * spots.n_entries / spots.n_rows
        serial += _FITS_OF_SAMPLE * seconds_a_spot * n_sampled
    steps = {
        name: count
        for name, count in findings.calibration_adjustments(calibration).items()
        if name.startswith("genes ")
    }
    return {
        "spots": spots.n_rows,
        "coordinates": "yes" if spots.has_coordinates else "no",
        "slides": len(study.slide_names),
        "cell types": calibration.n_types,
        "reference cells": int(calibration.reference_cells.sum()),
        **{name: int(count) for name, count in steps.items()},  # type: ignore[call-overload]
        "spots in a block": block_rows,
        "estimated seconds": round(serial + fitting, 1),
        "estimated memory (MB)": round(memory / 1e6),
        "notes": [*spots.notes, *calibration.notes],
    }
