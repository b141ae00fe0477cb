"""Measure how the spots job scales: memory, a hard cap, resuming, and a second worker. Linux only.

    python scripts/benchmark_scale.py REFERENCE.h5ad FOLDER [growth] [resume] [workers] [cap] [smoothing]

Inputs are made in FOLDER from the reference's cells, and kept.
`cap` and `smoothing` each need about 15 GB there.
"""

import argparse
import json
import logging
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import measuring
from benchmark_inputs import write_study

CAP_BYTES = 2 * 10**9
PROJECTED_SPOTS, PROJECTED_CORES = 10**8, 256


class Split(NamedTuple):
    """Seconds of a job in its block-mapping stage, and outside it."""

    stage: float
    serial: float
    n_blocks: int


def cap_memory():
    """A hard limit on all private writable memory, touched or not."""
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))


def write_bins(out, reference, n_bins):
    import anndata
    import make_bins

    make_bins.write_bins(anndata.read_h5ad(reference), n_bins, out)


def write_many_cells(out, reference, n_cells):
    """The reference's cells, repeated."""
    import anndata
    import numpy as np
    import pandas as pd
    import zarr
    from anndata.io import sparse_dataset, write_elem
    from scipy import sparse

    cells = anndata.read_h5ad(reference)
    counts, chosen = sparse.csr_matrix(cells.X, dtype="float32"), np.arange(n_cells) % cells.n_obs
    names = pd.Index([f"cell{n}" for n in range(n_cells)], dtype=object)
    store = zarr.open_group(out, mode="w", zarr_format=2)
    store.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
    write_elem(store, "obs", cells.obs[["cell_type"]].astype("category").iloc[chosen].set_axis(names))
    write_elem(store, "var", cells.var[[]])
    write_elem(store, "X", counts[chosen[:1]], dataset_kwargs={"indptr_dtype": "int64", "chunks": (2**18,)})
    for start in range(1, n_cells, 20_000):
        sparse_dataset(store["X"]).append(counts[chosen[start : start + 20_000]])


class Bench:
    def __init__(self, reference, folder, n_bins, repeats):
        self.reference, self.folder, self.n_bins, self.repeats = reference, folder, n_bins, repeats
        self.out = folder / "result.zarr"
        self.unfinished = folder / "result.zarr.partial"

    def bins(self, n_bins):
        return measuring.made(self.folder / f"bins-{n_bins}.zarr", write_bins, self.reference, n_bins)

    def cells(self, n_cells):
        return measuring.made(
            self.folder / f"cells-{n_cells}.zarr", write_many_cells, self.reference, n_cells
        )

    def clear(self):
        for path in (self.out, self.unfinished):
            shutil.rmtree(path, ignore_errors=True)

    def command(self, counts, reference=None):
        options = ["--reference", reference or self.reference, "--out", self.out, "--threads", "2", "--quiet"]
        return [*measuring.DASKDECONV, "spots", counts, *options]

    def measure(self, *inputs, **options):
        self.clear()
        return measuring.measure(self.command(*inputs), **options)

    def median(self, counts):
        return measuring.median(lambda: self.measure(counts), self.repeats)

    def growth(self):
        small, large = self.median(self.bins(self.n_bins // 10)), self.median(self.bins(self.n_bins))
        print(f"{self.n_bins // 10:,} bins: {small}\n{self.n_bins:,} bins: {large}")
        print(
            f"  {large.peak_mb / small.peak_mb:.2f}x the peak, {large.seconds / small.seconds:.1f}x the time"
        )

    def cap(self):
        many_bins, many_cells = self.bins(10 * self.n_bins), self.cells(self.n_bins)
        print(f"{10 * self.n_bins:,} bins, capped at 2 GB: {self.measure(many_bins, preexec_fn=cap_memory)}")
        cost = self.measure(self.bins(self.n_bins // 10), many_cells, preexec_fn=cap_memory)
        print(f"a reference of {self.n_bins:,} cells, capped at 2 GB: {cost}")

    def smoothed(self, n_bins, n_slides, shuffled, depth=50):
        """The cost of a capped run with --smooth, and on how many slides it chose to smooth."""
        name = f"study-{n_bins}-{n_slides}-{depth}-{'shuffled' if shuffled else 'sorted'}.h5ad"
        counts = measuring.made(
            self.folder / name, write_study, self.reference, n_bins, n_slides, shuffled, depth
        )
        self.clear()
        command = [*self.command(counts), "--smooth", "--sample-key", "slide"]
        cost = measuring.measure(command, preexec_fn=cap_memory)
        adjustments = json.loads((self.out / "zarr.json").read_text())["attributes"]["adjustments"]
        return cost, sum(strength > 0 for strength in adjustments["smoothing strength"])

    def smoothing(self):
        """The bins are shallow, since a large slide of deeper ones turns the smoothing off."""
        figures = ["Slides smoothed", "Seconds", "CPU s", "Peak MB", "Against sorted: wall, CPU"]
        measuring.print_header(["Bins", "Slides", "Rows"], figures)
        for tenths, n_slides in ((1, 300), (20, 1), (100, 1)):
            n_bins = tenths * self.n_bins // 10
            runs = [self.smoothed(n_bins, n_slides, shuffled) for shuffled in (False, True)]
            for rows, (cost, n_smoothed) in zip(("sorted", "shuffled"), runs, strict=True):
                first = runs[0][0]
                ratio = f"{cost.seconds / first.seconds:.2f}x, {cost.cpu_seconds / first.cpu_seconds:.2f}x"
                measuring.print_row([f"{n_bins:,}", n_slides, rows, n_smoothed, *map(round, cost), ratio])

    def resume(self):
        counts = self.bins(self.n_bins)
        whole = self.median(counts)
        n_blocks = len(list((self.out / "status" / "c").iterdir()))
        self.clear()
        with subprocess.Popen(self.command(counts)) as process:
            while (done := len(list(self.unfinished.glob("run-*/stage-1-*/[0-9]*")))) < 0.75 * n_blocks:
                if process.poll() is not None:
                    sys.exit("the run ended before it could be killed")
                time.sleep(0.01)
            process.kill()
        rerun = measuring.measure(self.command(counts))
        print(f"killed after {done} of {n_blocks} blocks; rerun: {rerun}; whole run: {whole}")
        print(f"  the rerun takes {rerun.seconds / whole.seconds:.0%} of a whole run")

    def split(self, client, n_bins):
        from daskdeconv.engine import progress
        from daskdeconv.spots import job
        from daskdeconv.spots.settings import SpotSettings

        def once():
            self.clear()
            counts, records, began = self.bins(n_bins), [], time.perf_counter()
            progress.log.setLevel(logging.DEBUG)
            progress.log.filters = [records.append]
            job.run(counts, self.reference, SpotSettings(), out=self.out, client=client)
            whole = time.perf_counter() - began
            fitting = [r for r in records if hasattr(r, "progress") and r.progress.stage == "Fitting spots"]
            stage = fitting[-1].created - fitting[0].created
            return Split(stage, whole - stage, fitting[0].progress.total)

        return measuring.median(once, self.repeats)

    def workers(self):
        from daskdeconv.engine.executor import open_client, open_executor
        from daskdeconv.engine.settings import RunSettings

        with open_client(RunSettings(workers=1, threads=1)) as client:
            self.split(client, self.n_bins // 10)  # loads the kernels
            small, one = self.split(client, self.n_bins // 10), self.split(client, self.n_bins)
        with open_client(RunSettings(workers=2, threads=1)) as client:
            self.split(client, self.n_bins // 10)
            two = self.split(client, self.n_bins)
            with open_executor(RunSettings(), client) as executor:
                began = time.perf_counter()
                list(executor.map(abs, range(2000)))
                task_seconds = (time.perf_counter() - began) / 2000
        print(f"{one.n_blocks} blocks: {one.stage:.1f} s on one worker, {two.stage:.1f} s on two")
        print(f"  {one.stage / two.stage:.2f}x; scheduler cost {task_seconds * 1000:.1f} ms a block")
        share = one.serial / (one.serial + one.stage)
        print(f"  serial part {one.serial:.2f} s ({share:.1%}); {small.serial:.2f} s for a tenth of the bins")

        scale = PROJECTED_SPOTS / self.n_bins
        serial = one.serial + max(one.serial - small.serial, 0) / 0.9 * (scale - 1)
        blocks, scheduling = 2 * two.stage * scale / PROJECTED_CORES, task_seconds * one.n_blocks * scale
        print(f"projection to {PROJECTED_SPOTS:,} spots on {PROJECTED_CORES} cores:")
        print(f"  serial {serial:.0f} s + the longer of blocks {blocks:.0f} s, scheduling {scheduling:.0f} s")


def main():
    parts = [
        "growth",
        "resume",
        "cap",
        "smoothing",
        "workers",
    ]  # workers last, since it makes this process large
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("reference", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--bins", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="runs of which the median is taken")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown part: {', '.join(unknown)}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(arguments.reference, arguments.folder, arguments.bins, arguments.repeats)
    bench.measure(bench.bins(arguments.bins // 10))  # compiles the kernels
    for part in parts:
        if part in arguments.parts:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
