"""What the page shows of a tumour result."""

from functools import partial

import xarray as xr

from daskdeconv.io.results import labels_of
from daskdeconv.report import tumor_plots as plots
from daskdeconv.report.pictures import Section, chart

_FIT_CHARTS = (
    (
        plots.SCALE_PROFILE,
        "Likelihood along the overall scale",
        plots.plot_scale_likelihood,
        "Where the curve is flat, the data fix the order of the samples but not how much tumour they hold.",
    ),
    (plots.TRACE, "Convergence", plots.plot_convergence, "The last steps should gain next to nothing."),
)


def tumor_sections(dataset: xr.Dataset) -> list[Section]:
    fit = [
        chart(title, plot, dataset, caption)
        for variable, title, plot, caption in _FIT_CHARTS
        if variable in dataset and dataset[variable].size > 1
    ]
    normals = list(labels_of(dataset, "component")[:-1]) if {"mu", "mean"} & set(dataset.data_vars) else []
    expression = [
        chart(f"Tumour against {normal}", partial(plots.plot_tumor_against_normal, normal=normal), dataset)
        for normal in normals
    ]
    return [
        Section(
            "Proportions",
            "Lines are 95% intervals. The order of samples is usually more certain than their common scale, "
            "so much of an interval is shared by the whole cohort.",
            [chart("Shares of each sample's signal", plots.plot_proportions, dataset)],
            "wide",
        ),
        Section("The fit", "", fit),
        Section("Expression", "A dot is a gene. Those above the line are higher in the tumour.", expression),
    ]
