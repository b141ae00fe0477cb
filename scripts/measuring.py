"""What the benchmarks share: the cost of a command, inputs that are made once, and Markdown tables.

A child's peak memory counts its parent's at the start, so this module imports nothing large.
"""

import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

DASKDECONV = [sys.executable, "-m", "daskdeconv"]

# Without bytecode, which pip writes but uv and editable installs do not, imports take several times as long.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.cpu_seconds:.1f} CPU s, peak {self.peak_mb:.0f} MB"


def measure(command: list, **options) -> Cost:
    """Run a command to its end. `options` are those of `subprocess.Popen`."""
    began = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), **{"stdout": subprocess.DEVNULL, **options})
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, peak / 1e6)


def median(run: Callable[[], Cost], repeats: int) -> Cost:
    """The run whose wall time is the median."""
    return sorted(run() for _ in range(repeats))[repeats // 2]


def cpu_seconds(function, *arguments):
    """The median of five warm calls."""
    times = []
    for _ in range(6):
        began = time.process_time()
        function(*arguments)
        times.append(time.process_time() - began)
    return sorted(times[1:])[2]


def made(path: Path, write: Callable, *arguments) -> Path:
    """`path`, which `write(out, *arguments)` makes in a child process unless an earlier run did."""
    if not path.exists():
        unfinished = path.with_name(f"making-{path.name}")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(write, unfinished, *arguments).result()
        unfinished.rename(path)
    return path


def print_row(cells: Iterable) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(labels: list[str], figures: list[str]) -> None:
    """Start a Markdown table, with the columns of figures set to the right."""
    print()
    print_row([*labels, *figures])
    print("|" + "---|" * len(labels) + "--:|" * len(figures))
