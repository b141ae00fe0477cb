"""What every executor does: cut rows into blocks that fit in memory, and map a function over them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from typing import Any, TypeVar

from daskdeconv.engine.progress import tracked

Output = TypeVar("Output")

PROCESS_BYTES = 300_000_000  # Python, the libraries and the compiled kernels
_LARGEST_BLOCK_BYTES = 48_000_000  # beyond this a block's fixed cost no longer shows, and only memory grows
_SMALLEST_BLOCK_BYTES = 1_000_000
_BLOCKS_A_SLOT = 4  # so that one slow block does not leave the other slots idle for long


def split(rows: slice, size: int) -> list[slice]:
    """`rows` in pieces of `size`, the last of which may be shorter."""
    return [slice(start, min(start + size, rows.stop)) for start in range(rows.start, rows.stop, size)]


class Executor(ABC):
    """Runs block functions through Dask. `slots` blocks run at once, each within `slot_bytes`."""

    def __init__(self, slots: int, slot_bytes: float, block_size: int | None) -> None:
        self.slots = slots
        self.slot_bytes = slot_bytes
        self.block_size = block_size

    def block_rows(self, n_rows: int, bytes_per_row: float) -> int:
        """Rows in a block, if each takes `bytes_per_row` of memory while the block is worked on."""
        if self.block_size:
            return max(1, min(self.block_size, n_rows))
        # A quarter of a slot's memory: decoding, encoding and blocks that await collection need the rest.
        block_bytes = min(max(self.slot_bytes / 4, _SMALLEST_BLOCK_BYTES), _LARGEST_BLOCK_BYTES)
        slot_share = n_rows * bytes_per_row / self.slots
        rounds = max(slot_share / block_bytes, min(slot_share / (8 * _SMALLEST_BLOCK_BYTES), _BLOCKS_A_SLOT))
        return max(1, math.ceil(n_rows / (max(1, math.ceil(rounds)) * self.slots)))

    def blocks(self, n_rows: int, bytes_per_row: float) -> list[slice]:
        return split(slice(0, n_rows), self.block_rows(n_rows, bytes_per_row))

    def map(
        self, function: Callable[..., Output], items: Iterable[Any], *shared: Any, stage: str | None = None
    ) -> Generator[Output, None, None]:
        """Yield `function(item, *shared)` for each item, in order. Only a few are in flight at once.

        Outputs must not depend on where or how often the function runs. `stage` names the work for users.
        """
        items = list(items)
        with closing(self._map(function, items, shared)) as outputs:
            yield from tracked(outputs, stage, len(items)) if stage else outputs

    def share(self, value: Any) -> Any:
        """Send `value` to the workers once. What is returned stands for it among `map`'s arguments."""
        return value

    @abstractmethod
    def _map(
        self, function: Callable[..., Output], items: Sequence[Any], shared: tuple[Any, ...]
    ) -> Generator[Output, None, None]: ...

    @abstractmethod
    def close(self) -> None:
        """Give back the threads, or what was put on the cluster."""
