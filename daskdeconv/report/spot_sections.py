"""What the page shows of a spots result."""

import xarray as xr

from daskdeconv.report import spot_plots as plots
from daskdeconv.report.maps import dominant_map, misfit_map, type_map
from daskdeconv.report.overview import Overview
from daskdeconv.report.pictures import Picture, Section, chart, map_picture

_MAP_BYTES = 400_000
_ALL_MAPS_BYTES = 4_000_000


def spot_sections(dataset: xr.Dataset) -> list[Section]:
    overview = Overview(dataset)
    present = set(dataset.variables)
    several = len(overview.slides) > 1
    caption = _of_types(overview, plots.MOST_BARS) + "Dots are single slides." * several
    composition = [chart("Composition", plots.plot_composition, overview, caption)]
    judged = "lack_of_fit" in present
    misfit = [chart("How much, over all spots", plots.plot_lack_of_fit, overview)] if judged else []
    if {"gene_residual", "gene_used"} <= present:
        misfit.append(chart("From which genes", plots.plot_unexplained_genes, overview))
    text = "Shares are of a spot's transcripts, so types rich in RNA weigh more than their number of cells."
    maps = []
    if raster := overview.raster:
        caption = "The type with the largest share, which may be well under half."
        composition.insert(0, map_picture(dominant_map(overview), raster, _MAP_BYTES, caption=caption))
        if judged:
            misfit.insert(0, map_picture(misfit_map(overview), raster, _MAP_BYTES))
            misfit[0].title = "Where"
        maps = [_type_maps(overview)]
        if len(raster.tiles) < len(overview.slides):
            text += f" The maps show {len(raster.tiles)} of {len(overview.slides):,} slides."
    else:
        text += " The input has no coordinates, so there are no maps."
    reference: list[Picture] = []
    if {"observed_share", "fitted_share", "gene_used"} <= present:
        caption = "The fit includes any platform factors. Genes far above the line hint at a missing type."
        reference.append(chart("Observed against fitted genes", plots.plot_gene_fit, overview, caption))
    if "type_similarity" in present:
        caption = (
            _of_types(overview, plots.MOST_TYPES)
            + "Of very similar types, trust the sum more than the split."
        )
        reference.append(chart("Similarity of types", plots.plot_type_similarity, overview, caption))
    return [
        Section("The tissue", text, composition),
        *maps,
        Section(
            "Lack of fit",
            "Higher values mark spots with more of some genes than any mixture of the reference's types "
            "would give. A patch of them suggests a type or state that the reference lacks.",
            misfit,
            "beside" if raster else "pair",
        ),
        Section("The reference", "", reference, "pair" if len(overview.types) <= 24 else "wide"),
    ]


def _type_maps(overview: Overview) -> Section:
    raster, types = overview.canvas, overview.mapped_types[: plots.MOST_TYPES]
    most_bytes = min(_MAP_BYTES, _ALL_MAPS_BYTES // len(types))
    pictures = [
        map_picture(type_map(overview, name, shares), raster, most_bytes, "{:.0%}")
        for name, shares in zip(overview.types[types], overview.mapped_shares.T, strict=False)
    ]
    text = (
        _of_types(overview, len(types))
        + "From the most abundant. Each map has its own scale; click one to enlarge it."
    )
    if raster.n_cells < 0.8 * overview.n_spots:
        text += " Spots that share a pixel are averaged."
    return Section("Cell types", text, pictures, "maps" if len(raster.tiles) == 1 else "pair")


def _of_types(overview: Overview, shown: int) -> str:
    return f"The {shown} most abundant of {len(overview.types)} types. " * (shown < len(overview.types))
