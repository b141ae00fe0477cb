"""Progress as log records, which the command line turns into a bar or into lines."""

import logging
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

Item = TypeVar("Item")

log = logging.getLogger(__name__)


class Progress(NamedTuple):
    """The `progress` attribute of this module's DEBUG records."""

    stage: str
    done: int
    total: int


def tracked(items: Iterable[Item], stage: str, total: int) -> Iterator[Item]:
    """Pass `items` on, and report each one."""
    log.info("%s", stage)
    log.debug("%s: 0 of %d", stage, total, extra={"progress": Progress(stage, 0, total)})
    for done, item in enumerate(items, 1):
        log.debug("%s: %d of %d", stage, done, total, extra={"progress": Progress(stage, done, total)})
        yield item
