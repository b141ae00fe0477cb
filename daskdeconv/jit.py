"""The one way that kernels are compiled, and elementary functions that vectorise.

Call each kernel with one set of argument types: processes that cache different signatures of a
function at once can corrupt numba's cache.
"""

import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering sums lets loops vectorise. The rest of fastmath would break tests for NaN and infinity.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz", "arcp"}}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    return cast(Function, numba.njit(cache=True, no_cfunc_wrapper=True, **_OPTIONS)(function))


def routine(function: Function) -> Function:
    """Compile a function that only kernels call and that allocates nothing.

    It needs no Python wrapper and counts no array references, which makes it quicker to compile and to call.
    """
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return cast(Function, numba.njit(**options, **_OPTIONS)(function))


def inline(function: Function) -> Function:
    """Compile a small scalar function into its callers, so that their loops still vectorise."""
    return cast(Function, numba.njit(forceinline=True, no_cfunc_wrapper=True, **_OPTIONS)(function))


@inline
def fast_log(x: float) -> float:
    """Natural logarithm of a positive, normal float64, to 1e-12. Unlike libm's, it vectorises."""
    # Split x into 2**exponent * mantissa with the mantissa in [sqrt(1/2), sqrt(2)).
    bits = np.float64(x).view(np.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    z = s * s
    atanh = 1 + z * (1 / 3 + z * (1 / 5 + z * (1 / 7 + z * (1 / 9 + z * (1 / 11 + z * (1 / 13 + z / 15))))))
    return np.int32(exponent) * 0.6931471805599453 + 2.0 * s * atanh


class _CompileNotice(event.Listener):
    """Explains the wait, once, when one of our kernels is not in the cache."""

    said = False

    def on_start(self, started: event.Event) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("daskdeconv."):
            self.said = True
            logging.getLogger(__name__).info("Compiling kernels for this machine; later runs reuse them")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
