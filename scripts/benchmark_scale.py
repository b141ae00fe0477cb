"""Measure how the spots job scales: memory, a hard cap, resuming, and a second worker. Linux only.

    python scripts/benchmark_scale.py REFERENCE.h5ad FOLDER [growth] [resume] [workers] [cap]

Inputs are made in FOLDER from the reference's cells, and kept. `cap` needs about 15 GB there.
"""

import argparse
import logging
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import measuring

CAP_BYTES = 2 * 10**9
PROJECTED_SPOTS, PROJECTED_CORES = 10**8, 256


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

    def on_workers(self, n_workers):
        """Seconds for the whole job, for its block-mapping stage, and for a task that does nothing."""
        import daskdeconv.spots.job as job
        from daskdeconv.engine import progress
        from daskdeconv.engine.executor import open_client, open_executor
        from daskdeconv.spots.settings import SpotSettings

        records = []
        progress.log.setLevel(logging.DEBUG)
        progress.log.filters = [records.append]
        settings, runs = SpotSettings(workers=n_workers, threads=1, overwrite=True), []
        with open_client(settings) as client:
            for n_bins in [self.n_bins // 10] + [self.n_bins] * self.repeats:  # the first loads the kernels
                counts, began = self.bins(n_bins), time.perf_counter()
                records.clear()
                job.run(counts, self.reference, settings, out=self.out, client=client)
                fitting = [
                    r for r in records if hasattr(r, "progress") and r.progress.stage == "Fitting spots"
                ]
                runs.append((time.perf_counter() - began, fitting[-1].created - fitting[0].created))
            with open_executor(settings, client) as executor:
                began = time.perf_counter()
                list(executor.map(abs, range(2000)))
                task_seconds = (time.perf_counter() - began) / 2000
        return *sorted(runs[1:])[self.repeats // 2], task_seconds, fitting[0].progress.total

    def workers(self):
        whole, stage, _, n_blocks = self.on_workers(1)
        _, stage_on_two, task_seconds, _ = self.on_workers(2)
        serial, scale = whole - stage, PROJECTED_SPOTS / self.n_bins
        print(f"{n_blocks} blocks: {stage:.1f} s on one worker, {stage_on_two:.1f} s on two")
        print(
            f"  {stage / stage_on_two:.2f}x; serial part {serial:.2f} s ({serial / whole:.1%} on one worker)"
        )
        print(f"  scheduler cost {task_seconds * 1000:.1f} ms a block")
        parallel, scheduling = stage * scale / PROJECTED_CORES, task_seconds * n_blocks * scale
        print(
            f"projection to {PROJECTED_SPOTS:,} spots on {PROJECTED_CORES} cores: blocks {parallel:.0f} s, "
            f"scheduling {scheduling:.0f} s, serial part {serial:.0f} to {serial * scale:.0f} s"
        )


def main():
    parts = ["growth", "resume", "cap", "workers"]  # workers last, since it makes this process large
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
