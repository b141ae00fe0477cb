"""Deconvolution of spatial spots and tumour samples, fast and in bounded memory."""

from daskdeconv.errors import InputError
from daskdeconv.version import __version__

__all__ = ["InputError", "__version__"]
