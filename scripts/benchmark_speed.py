"""Wall time, CPU time and peak memory of every command, model and mode, as one Markdown table.

    python scripts/benchmark_speed.py DATA FOLDER [SECTION ...] [--peers-python PYTHON] [--shrink N]

Sections: start, flashdeconv, rctd, modes, shapes, breadth, tumor, files.
DATA is laid out as docs/benchmarks.md says.
Inputs are made in FOLDER (about 5 GB), and kept. Peers are run only with an interpreter that has them.
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmark_inputs import write_cohort, write_real_bins, write_slide, write_study
from measuring import DASKDECONV, Cost, made, measure, median, print_header, print_row

SECTIONS = ("start", "flashdeconv", "rctd", "modes", "shapes", "breadth", "tumor", "files")
THREADS = 2
SPOT_MODES = [
    *({"model": name} for name in ("least-squares", "dirichlet-multinomial", "negative-binomial")),
    *({"max_types": 2}, {"intervals": True}, {"smooth": True}),
]
TUMOR_MODES = [{"selection": "gs"}, {"selection": "none"}, {"expression": False}]
RUN_METHOD = Path(__file__).with_name("run_method.py")


def flags(options):
    """Python's options as the command line's."""
    words = []
    for name, value in options.items():
        flag = ("--no-" if value is False else "--") + name.replace("_", "-")
        words += [flag] if isinstance(value, bool) else [flag, str(value)]
    return words


def job_words(name, inputs, options):
    _, main, *references = inputs
    flag = "--reference" if name == "spots" else "--normal"
    given = (word for path in references for word in (flag, path))
    return [name, main, *given, *flags(options or {}), "--threads", THREADS]


def show(name, data, cost, remark="", foreseen=""):
    figures = f"{cost.seconds:.2f}", f"{cost.cpu_seconds:.2f}", f"{cost.peak_mb:,.0f}"
    print_row([name, data, *figures, foreseen, remark])
    return cost


class Bench:
    def __init__(self, arguments, scratch):
        self.data, self.folder, self.scratch = arguments.data, arguments.folder, scratch
        self.peers_python, self.repeats, self.shrink = (
            arguments.peers_python,
            arguments.repeats,
            arguments.shrink,
        )
        self.gut, self.out = self.data / "spatial/gut_visium/reference.h5ad", scratch / "result.zarr"
        self.costs = {}

    def size(self, n_spots):
        return max(n_spots // self.shrink, 1000)

    def bins(self, n_bins):
        """Like `slide` and `cohort`, it returns a description and the files."""
        n_bins = self.size(n_bins)
        path = made(self.folder / f"bins-{n_bins}.h5ad", write_real_bins, self.gut, n_bins)
        return f"{n_bins:,} gut bins", path, self.gut

    def slide(self, n_spots, depth, n_types, n_genes):
        shape = self.size(n_spots), depth, n_types, n_genes
        folder = made(self.folder / "slide-{}-{}-{}-{}".format(*shape), write_slide, *shape)
        label = "{:,} spots, {:,} UMI, {} types, {:,} genes".format(*shape)
        return label, folder / "spots.h5ad", folder / "reference.h5ad"

    def cohort(self, n_genes, n_samples, n_normals=1, depth=0):
        shape = max(n_genes // self.shrink, 600), n_samples, n_normals, depth
        folder = made(self.folder / "cohort-{}-{}-{}-{}".format(*shape), write_cohort, *shape)
        label = f"{n_samples:,} samples, {shape[0]:,} genes, {n_normals + 1} components"
        normals = [folder / f"normal{number + 1}.csv" for number in range(n_normals)]
        return label + f", {depth:,} UMI" * bool(depth), folder / "mixed.csv", *normals

    def command(self, *words, out=None, **popen):
        shutil.rmtree(out := out or self.out, ignore_errors=True)
        return measure([*DASKDECONV, *words, "--out", out, "--quiet"], **popen)

    def job(self, name, inputs, options=None, **popen):
        return self.command(*job_words(name, inputs, options), **popen)

    def foreseen(self, name, inputs, options, cost):
        """The time and memory that the dry run expects, over the real ones."""
        words = [*DASKDECONV, *job_words(name, inputs, options), "--dry-run", "--json"]
        printed = subprocess.run(list(map(str, words)), capture_output=True, check=True).stdout
        plan = json.loads(printed)["summary"]
        seconds, memory = plan["estimated seconds"], plan["estimated memory (MB)"]
        return f"{seconds / cost.seconds:.2f}, {memory / cost.peak_mb:.2f}"

    def row(self, name, inputs, options=None, repeats=1, beside=None):
        """A job's row, unless an earlier section gave it. `beside` is a name and cost to compare it with."""
        key = " ".join([name, *(word if "/" not in word else "FILE" for word in flags(options or {}))])
        if (key, inputs) not in self.costs:
            cost = median(lambda: self.job(name, inputs, options), repeats)
            remark = f"{cost.seconds / beside[1].seconds:.1f}x the time of {beside[0]}" if beside else ""
            foreseen = self.foreseen(name, inputs, options, cost)
            self.costs[key, inputs] = show(f"`{key}`", inputs[0], cost, remark, foreseen)
        return self.costs[key, inputs]

    def call(self, method, inputs, options=None, warm=True):
        """The cost of a call on data in memory, with its process's peak; and that of the whole process."""
        python = sys.executable if method.startswith("deconvolve") else self.peers_python
        words = [method, *inputs[1:3], self.scratch / "out.npz", "--options", json.dumps(options or {})]
        with tempfile.TemporaryFile("w+") as printed:
            whole = measure([python, RUN_METHOD, *words, *["--warm"] * warm], stdout=printed)
            printed.seek(0)
            return Cost(*json.loads(printed.readlines()[-1]), whole.peak_mb), whole

    def python_row(self, function, inputs, **options):
        cost = self.call(function, inputs, {"threads": THREADS, **options})[0]
        arguments = ", ".join(f"{name}={value!r}" for name, value in options.items())
        return show(f"`{function}({arguments})`", inputs[0], cost)

    def start(self):
        show("`--help`", "", median(lambda: measure([*DASKDECONV, "--help"]), 2 * self.repeats - 1))
        for name, inputs in (("spots", self.slide(1000, 5000, 20, 18_000)), ("tumor", self.cohort(600, 50))):
            self.job(name, inputs)
            warm = self.row(name, inputs, repeats=self.repeats)
            self.python_row(f"deconvolve_{name}", inputs)
            cold = self.job(name, inputs, env={**os.environ, "NUMBA_CACHE_DIR": str(self.scratch / name)})
            show(
                f"`{name}`, the first run ever",
                inputs[0],
                cold,
                f"{cold.seconds - warm.seconds:.0f} s compiling",
            )

    def flashdeconv(self):
        for inputs, repeats in ((self.bins(100_000), self.repeats), (self.bins(1_000_000), 1)):
            ours = self.row("spots", inputs, repeats=self.repeats)
            if self.peers_python:
                peer = median(lambda inputs=inputs: self.call("flashdeconv", inputs, warm=False)[1], repeats)
                show("FlashDeconv, a script", inputs[0], peer, f"{peer.seconds / ours.seconds:.1f}x our time")
        self.python_row("deconvolve_spots", self.bins(100_000))

    def rctd(self):
        folder = self.data / "spatial/pbmc_lowdepth"
        shallow = "pbmc_lowdepth", folder / "spots.h5ad", folder / "reference.h5ad"
        ours = self.python_row("deconvolve_spots", shallow, max_types=2)
        if not self.peers_python:
            return
        peer = self.call("rctd_doublet", shallow, warm=False)[0]
        ratios = (
            f"{peer.seconds / ours.seconds:.0f}x our time, {peer.cpu_seconds / ours.cpu_seconds:.0f}x our CPU"
        )
        show("rctd-py, doublet mode", shallow[0], peer, ratios)
        # Its choice of sigma is a fixed cost, which so few spots would overstate.
        few = self.bins(4000)
        peer, ratios = self.call("rctd_full", few, {"sigma_override": 100}, warm=False)[0], []
        for n_bins in (100_000, 1_000_000):
            ours = self.row("spots", self.bins(n_bins))
            ratio = peer.seconds / self.size(4000) / (ours.seconds / self.size(n_bins))
            ratios.append(f"{ratio:,.0f}x that of `spots` on {self.size(n_bins):,} bins")
        show("rctd-py, full mode", few[0], peer, f"time a spot: {'; '.join(ratios)}")

    def modes(self):
        default = self.row("spots", inputs := self.bins(100_000))
        for options in (*SPOT_MODES, {"plain": True}, {"max_types": 4}):
            self.row("spots", inputs, options, beside=("the default", default))
        default = self.row("spots", inputs := self.slide(2000, 20_000, 20, 18_000))
        for options in SPOT_MODES:
            self.row("spots", inputs, options, beside=("the default", default))

    def shapes(self):
        for (n_spots, depth), n_genes in itertools.product(((100_000, 100), (2000, 20_000)), (300, 18_000)):
            usual = self.row("spots", self.slide(n_spots, depth, 20, n_genes))
            for n_types in (5, 80):
                self.row("spots", self.slide(n_spots, depth, n_types, n_genes), beside=("20 types", usual))

    def study(self, n_bins, n_slides):
        n_bins = self.size(n_bins)
        path = made(self.folder / f"study-{n_bins}-{n_slides}.h5ad", write_study, self.gut, n_bins, n_slides)
        return f"{n_bins:,} gut bins as {n_slides:,} slides", path, self.gut

    def breadth(self):
        default = self.row("spots", self.bins(100_000))
        for inputs, options in (
            (self.slide(2000, 5000, 500, 18_000), {"memory": "1GB"}),
            (self.slide(2000, 5000, 2000, 18_000), {"memory": "2GB"}),
            (self.study(100_000, 300), {"sample_key": "slide", "memory": "1GB"}),
            (self.study(100_000, 1000), {"sample_key": "slide", "memory": "2GB"}),
        ):
            self.row("spots", inputs, options, beside=("100,000 bins", default))

    def tumor(self):
        small, sparse = self.cohort(600, 50), self.cohort(600, 50, depth=3000)
        others = [(self.cohort(600, 50, 2), None), (sparse, {"model": "negative-binomial"})]
        for inputs, options in ((small, None), *others):
            self.job("tumor", inputs, options)  # each has kernels of its own to compile
            self.row("tumor", inputs, options)
        self.row("tumor", small, {"plain": True})
        default = self.row("tumor", large := self.cohort(18_000, 100))
        for options in (*TUMOR_MODES, {"proportions": large[1].with_name("truth.csv")}):
            self.row("tumor", large, options, beside=("the default", default))
        self.python_row("deconvolve_tumor", large)

    def files(self):
        label, counts, reference = inputs = self.bins(100_000)
        store, signature = self.scratch / "counts.zarr", self.scratch / "signature.zarr"
        show("`ingest`", label, self.command("ingest", counts, out=store))
        show("`signature`", "the gut reference", self.command("signature", reference, out=signature))
        self.row("spots", (f"{label}, from those two stores", store, signature))
        for name, data in (("spots", inputs), ("tumor", self.cohort(18_000, 100))):
            self.job(name, data)
            for command, suffix in (("report", "html"), *(("export", s) for s in ("csv", "parquet", "h5ad"))):
                cost = self.command(command, self.out, out=self.scratch / f"{name}.{suffix}")
                show(f"`{command}` to {suffix}", data[0], cost)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sections", nargs="*", default=SECTIONS)
    parser.add_argument("--peers-python")
    parser.add_argument("--repeats", type=int, default=3, help="of the start and flashdeconv rows")
    parser.add_argument(
        "--shrink", type=int, default=1, help="divide the large sizes by this, for a quick try"
    )
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"unknown section: {', '.join(unknown)}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        bench = Bench(arguments, Path(scratch))
        for options in ({}, {"plain": True}, *SPOT_MODES):  # so that no later row compiles
            bench.job("spots", bench.bins(1000), options)
        print_header(
            ["Run", "Input"], ["Wall (s)", "CPU (s)", "Peak (MB)", "Dry run: time, memory", "Compared"]
        )
        for section in arguments.sections:
            getattr(bench, section)()


if __name__ == "__main__":
    main()
