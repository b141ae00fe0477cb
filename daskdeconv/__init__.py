"""Deconvolution of spatial spots and tumour samples, fast and in bounded memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from daskdeconv.errors import InputError, RunError
from daskdeconv.version import __version__

if TYPE_CHECKING:
    from daskdeconv.batch.collection import open_results
    from daskdeconv.engine.result import open_dataset
    from daskdeconv.spots.expression import type_expression
    from daskdeconv.spots.job import deconvolve_spots
    from daskdeconv.spots.signature import make_signature
    from daskdeconv.tumor.job import deconvolve_tumor

# Imported on first use, so that the command line starts at once.
_HOMES = {
    "deconvolve_spots": "spots.job",
    "deconvolve_tumor": "tumor.job",
    "make_signature": "spots.signature",
    "open_dataset": "engine.result",
    "open_results": "batch.collection",
    "type_expression": "spots.expression",
}

__all__ = [
    "InputError",
    "RunError",
    "__version__",
    "deconvolve_spots",
    "deconvolve_tumor",
    "make_signature",
    "open_dataset",
    "open_results",
    "type_expression",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
