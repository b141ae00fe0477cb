"""The one way that kernels are compiled, and elementary functions that vectorise.

Call each kernel with one set of argument types: processes that cache different signatures of a
function at once can corrupt numba's cache.
"""

import inspect
import logging
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, event
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering sums lets loops vectorise. The rest of fastmath would break tests for NaN and infinity.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
}


@cache
def _sources_checksum(folder: Path) -> int:
    """Of the files here and in `folder` that hold compiled code."""
    sources = (
        path.read_bytes() for path in sorted({*Path(__file__).parent.glob("*.py"), *folder.glob("*.py")})
    )
    return zlib.crc32(b"".join(source for source in sources if b".jit " in source or b"from numba" in source))


class _KernelCache(caching.FunctionCache):
    """numba's cache, but quick to load from, and renewed when a callee in a neighbouring file changes."""

    def load_overload(self, sig: object, target_context: object) -> object:
        # numba would first import its whole compiler, and SciPy, which adds a quarter of a second to
        # each run. These methods are private, so a test fails if numba stops calling them.
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)

    def _index_key(self, sig: object, codegen: object) -> object:
        return super()._index_key(sig, codegen), _sources_checksum(
            Path(inspect.getfile(self._py_func)).parent
        )


def kernel(function: Function, **options: Any) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    dispatcher: Any = numba.njit(**options, **_OPTIONS)(function)
    if not numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        # Where no folder can be written, numba refuses to make a cache, and each run compiles anew.
        try:
            dispatcher._cache = _KernelCache(function)
        except RuntimeError:
            _CompileNotice.message = "Compiling kernels; set NUMBA_CACHE_DIR to a folder that can keep them"
    return cast(Function, dispatcher)


def in_both_precisions(function: Function) -> dict[type, Function]:
    """A kernel for float32 working memory and one for float64, each with its own cache. Neither allocates."""
    kernels: dict[type, Any] = {}
    for precision in (np.float32, np.float64):
        copy = FunctionType(function.__code__, function.__globals__)
        copy.__qualname__ = f"{function.__qualname__}_{precision.__name__}"
        kernels[precision] = kernel(copy, _nrt=False)
    return kernels


def routine(function: Function) -> Function:
    """Compile a function that only kernels call and that allocates nothing.

    It needs no Python wrapper and counts no array references, which makes it quicker to compile and to call.
    """
    options: dict[str, Any] = {"no_cpython_wrapper": True, "_nrt": False}
    return cast(Function, numba.njit(**options, **_OPTIONS)(function))


def inline(function: Function) -> Function:
    """Compile a small scalar function into its callers, so that their loops still vectorise."""
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))


@inline
def fast_exp(x: float) -> float:
    """The exponential to a relative 1e-11, with x clipped to +-700. Unlike libm's, it vectorises."""
    x = min(max(x, -700.0), 700.0)
    power = np.floor(x * 1.4426950408889634 + 0.5)
    r = x - power * 0.6931471805599453
    # The series is summed in pairs of terms, which need not wait for each other.
    r2 = r * r
    r4 = r2 * r2
    tail = (1 / 24 + r / 120) + r2 * (1 / 720 + r / 5040) + r4 * (1 / 40320 + r / 362880)
    series = (1 + r) + r2 * (1 / 2 + r / 6) + r4 * tail
    # Adding 2**52 leaves a whole number in a float's lowest bits.
    return series * np.int64(np.float64(power + (2.0**52 + 1023)).view(np.int64) << 52).view(np.float64)


@inline
def fast_log(x: float) -> float:
    """Natural logarithm of a positive, normal float64, to 1e-12. Unlike libm's, it vectorises."""
    # Split x into 2**exponent * mantissa with the mantissa in [sqrt(1/2), sqrt(2)).
    bits = np.float64(x).view(np.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    z = s * s
    z2 = z * z
    atanh = (1 + z / 3) + z2 * (1 / 5 + z / 7) + z2 * z2 * ((1 / 9 + z / 11) + z2 * (1 / 13 + z / 15))
    return np.int32(exponent) * 0.6931471805599453 + 2.0 * s * atanh


class _CompileNotice(event.Listener):
    """Explains the wait, once, when one of our kernels is not in the cache."""

    said = False
    message = "Compiling kernels for this machine; later runs reuse them"

    def on_start(self, started: event.Event) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("daskdeconv."):
            self.said = True
            logging.getLogger(__name__).info(self.message)

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
