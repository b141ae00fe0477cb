"""Where a job's graphs run, and how large a block fits there."""

import logging
import math
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, ClassVar, NamedTuple, TypeVar

import dask
from dask.delayed import Delayed
from threadpoolctl import threadpool_limits

from daskdeconv.engine.graphs import Totals, add_up, share, split, task
from daskdeconv.engine.progress import Tracker
from daskdeconv.engine.resources import PROCESS_BYTES, allowed_cores, allowed_memory
from daskdeconv.engine.settings import RunSettings
from daskdeconv.paths import PathLike

if TYPE_CHECKING:
    from distributed import Client

    from daskdeconv.engine.remote import WatchedCluster

Output = TypeVar("Output")

_LARGEST_BLOCK_BYTES = 48_000_000  # beyond this a block's fixed cost no longer shows, and only memory grows
_SMALLEST_BLOCK_BYTES = 1_000_000
_BLOCKS_A_SLOT = 4  # so that one slow block does not leave the other slots idle for long

log = logging.getLogger(__name__)


class Threads(NamedTuple):
    """This machine's threads, for work that is too brief to send anywhere or to build a graph for."""

    number: int

    def map(self, function: Callable[..., Output], items: Iterable[object], *shared: object) -> list[Output]:
        with ThreadPoolExecutor(self.number, "daskdeconv") as pool:
            return list(pool.map(lambda item: function(item, *shared), items))


class Executor:
    """Computes Dask graphs on a `cluster`, or else on this machine. `slots` blocks run at once."""

    def __init__(self, settings: RunSettings, cluster: "WatchedCluster | None" = None) -> None:
        self._settings, self._cluster = settings, cluster
        self.threads = settings.threads or (1 if _in_task() else allowed_cores())
        self._memory = settings.memory or allowed_memory()

    @property
    def slots(self) -> int:
        return self._cluster.slots if self._cluster else self.threads

    @property
    def local(self) -> "Threads":
        return Threads(self.threads)

    def block_rows(self, n_rows: int, bytes_per_row: float) -> int:
        """Rows in a block, if each takes `bytes_per_row` of memory while the block is worked on."""
        if self._settings.block_size:
            return max(1, min(self._settings.block_size, n_rows))
        slot_bytes = (
            self._cluster.slot_bytes if self._cluster else (self._memory - PROCESS_BYTES) / self.slots
        )
        # A quarter of a slot's memory: decoding, encoding and blocks that await collection need the rest.
        block_bytes = min(max(slot_bytes / 4, _SMALLEST_BLOCK_BYTES), _LARGEST_BLOCK_BYTES)
        slot_share = n_rows * bytes_per_row / self.slots
        rounds = max(slot_share / block_bytes, min(slot_share / (8 * _SMALLEST_BLOCK_BYTES), _BLOCKS_A_SLOT))
        return max(1, math.ceil(n_rows / (max(1, math.ceil(rounds)) * self.slots)))

    def blocks(self, n_rows: int, bytes_per_row: float) -> list[slice]:
        return split(slice(0, n_rows), self.block_rows(n_rows, bytes_per_row))

    def share(self, value: object) -> Delayed:
        """A node for a value that several graphs need. A cluster keeps it between them."""
        return self._cluster.keep(share(value)) if self._cluster else share(value)

    def compute(
        self, tasks: Sequence[Delayed], stage: str | None = None, steps: Sequence[Delayed] | None = None
    ) -> list:
        """The tasks' values. `stage` names the work for users, whose progress is that of `steps`."""
        steps = () if stage is None else tasks if steps is None else steps
        tracker = Tracker(stage, len(steps))
        if self._cluster:
            return self._cluster.compute(tasks, steps, tracker)
        ticks = [task(tracker.advance, step) for step in steps]
        # Dask raises at the first error. Leaving the pool waits for the blocks that are still writing.
        with ThreadPoolExecutor(self.threads, "daskdeconv") as pool:
            scheduler = self._settings.local_scheduler or _configured_scheduler() or pool
            return dask.compute(list(tasks), ticks, scheduler=scheduler, optimize_graph=False)[0]

    def map(
        self,
        function: Callable[..., Output],
        items: Iterable[object],
        *shared: object,
        stage: str | None = None,
    ) -> list[Output]:
        """`function(item, *shared)` for each item. It must not matter where or how often that runs."""
        nodes = [share(value) for value in shared]
        return self.compute([task(function, item, *nodes) for item in items], stage)

    def add_up(self, terms: Sequence[Delayed], stage: str | None = None) -> Totals:
        """The sum of lazy totals, of which only a few are in memory at once."""
        return self.compute([add_up(terms)], stage, terms)[0]


def _configured_scheduler() -> object:
    """Any local scheduler that the caller set in Dask's configuration. A client sets its own there."""
    scheduler = dask.config.get("scheduler", None)
    return None if scheduler in ("dask.distributed", "distributed") else scheduler


def _in_task() -> bool:
    """Whether a Dask worker called us. Its other slots may all be waiting for callers like this one."""
    if "distributed" not in sys.modules:
        return False
    try:
        sys.modules["distributed"].get_worker()
    except ValueError:
        return False
    return True


class _OneBlasThread:
    """BLAS threads inside parallel blocks would oversubscribe the cores. The last job restores them."""

    _lock = threading.Lock()
    _jobs = 0
    _restore: ClassVar = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not _OneBlasThread._jobs:
                self._restore.enter_context(threadpool_limits(1, "blas"))
            _OneBlasThread._jobs += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            _OneBlasThread._jobs -= 1
            if not _OneBlasThread._jobs:
                self._restore.close()


@contextmanager
def open_client(settings: RunSettings, client: "Client | None" = None) -> Iterator["Client | None"]:
    """The Dask client to run on: the one given, the one `settings` ask for, the active one, or None."""
    stays_local = settings.threads or settings.local_scheduler or _configured_scheduler() or _in_task()
    if client is None and settings.needs_cluster:
        from daskdeconv.engine.clusters import connect

        with connect(settings) as started:
            yield started
    elif client is None and not stays_local and "distributed" in sys.modules:
        from daskdeconv.engine.clusters import active_client

        yield active_client()
    else:
        yield client


@contextmanager
def open_executor(
    settings: RunSettings, client: "Client | None" = None, paths: Iterable[PathLike] = ()
) -> Iterator[Executor]:
    """An executor for a job. `paths` are the files and folders that its blocks read and write."""
    if settings.memory and settings.memory < PROCESS_BYTES:
        log.warning("Python and the libraries alone need about 300 MB, more than the memory budget")
    with _OneBlasThread(), open_client(settings, client) as client, ExitStack() as stack:
        if client is None:
            yield Executor(settings)
            return
        from distributed import worker_client

        from daskdeconv.engine.remote import WatchedCluster

        if _in_task():
            stack.enter_context(worker_client())  # gives up the caller's slot while it waits
        yield Executor(settings, stack.enter_context(WatchedCluster(client, settings, paths)))
