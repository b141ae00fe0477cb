"""How near the two jobs' inner loops come to the processor's arithmetic limit, and what they are made of.

python scripts/benchmark_kernels.py
"""

import re

import numba
import numpy as np
from measuring import cpu_seconds, print_header, print_row

from daskdeconv.mixture.kernels import spot
from daskdeconv.tumor.kernels import quadrature

FLOPS_A_NODE = 73  # counted in quadrature.integrate: logarithm 24, exponential 24, the rest 25
ARITHMETIC = r"\tv(?:fn?m(?:add|sub)\d+|mul|add|sub|div)"


@numba.njit(fastmath={"contract"})
def multiply_add(values):
    half, one = values.dtype.type(0.5), values.dtype.type(1)
    for _ in range(100_000):
        for i in range(len(values)):
            x = values[i]
            for _ in range(16):
                x = x * half + one
            values[i] = x


@numba.njit
def integrate(start, spacing):
    space = start.copy()
    for _ in range(2000):
        space[: quadrature.LOG_MASS] = start[: quadrature.LOG_MASS]
        quadrature.integrate(space, 26.0, spacing)
    return 2000 * quadrature.LANES * (int(space[quadrature.NODES]) + 1)


@numba.njit
def hessians(memory, n_genes, types, out, repeats):
    for _ in range(repeats):
        spot.information(memory, n_genes, types, len(types), out)


def quadrature_rate():
    """From the time that more nodes add, which leaves out finding the window."""
    start = np.zeros(quadrature.WORKSPACE)
    start[: quadrature.LOG_MASS] = np.repeat([0.7, 0.7, 0.3, 0.3, 1e300], quadrature.LANES)
    extra_nodes = integrate(start, 0.05) - integrate(start, 1.0)
    return (
        FLOPS_A_NODE
        * extra_nodes
        / (cpu_seconds(integrate, start, 0.05) - cpu_seconds(integrate, start, 1.0))
    )


def hessian_rate(n_genes, n_types=10, repeats=20_000):
    """Only the lower triangle's multiply-adds count."""
    memory, out = spot.empty_spot(n_types, n_genes, np.float32), np.zeros((16, 16))
    seconds = cpu_seconds(hessians, memory, n_genes, np.arange(n_types, dtype=np.uint32), out, repeats)
    return repeats * n_genes * n_types * (n_types + 1) / seconds


def instructions(*routines):
    assembly = "".join(routine.inspect_asm(routine.signatures[-1]) for routine in routines)
    packed, scalar = (
        re.findall(ARITHMETIC + r"p[sd]\t.*%([xyz])mm\d+", assembly),
        re.findall(ARITHMETIC + "s[sd]\t", assembly),
    )
    return [*map(packed.count, "zyx"), len(scalar)]


if __name__ == "__main__":
    single, double = (2 * 16 * 1024 * 100_000 / cpu_seconds(multiply_add, np.ones(1024, t)) for t in "fd")
    print(f"Multiply-adds alone: {single / 1e9:.0f} GFLOP/s in float32, {double / 1e9:.0f} in float64")
    print_header(["Loop"], ["GFLOP/s", "Of the limit", "512-bit", "256-bit", "128-bit", "Scalar"])
    for name, rate, peak, routine in (
        ("spots: a float32 Hessian of 10 types, 176 genes", hessian_rate(176), single, spot.information),
        ("spots: the same, 1,600 genes", hessian_rate(1600), single, spot.information),
        ("tumor: quadrature nodes, float64", quadrature_rate(), double, quadrature.integrate),
    ):
        print_row([name, f"{rate / 1e9:.0f}", f"{rate / peak:.0%}", *instructions(routine)])
