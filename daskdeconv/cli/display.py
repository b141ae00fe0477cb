"""What a command shows: progress on stderr, its findings on stdout. Users' text is never markup."""

import contextlib
import logging
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from pydantic_core import to_json

from daskdeconv.engine.progress import Progress
from daskdeconv.paths import redact

if TYPE_CHECKING:
    import rich.progress

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_BAR_AFTER_SECONDS = 0.5  # quicker stages need no bar
_LINE_SECONDS = 10.0  # between progress lines in a log


def printable(text: str) -> str:
    """`text` without credentials, and with the codes that would drive a terminal spelled out."""
    return _CONTROL.sub(lambda code: repr(code[0])[1:-1], redact(text))


def complain(message: str) -> None:
    print(printable(message), file=sys.stderr)


class _Reporter(logging.Handler):
    """Prints log records. Progress is a bar on a terminal and an occasional line in a log."""

    def __init__(self, level: int) -> None:
        super().__init__(level)
        self._terminal = sys.stderr.isatty()
        self._bar: rich.progress.Progress | None = None
        self._began = self._first_block = self._last_line = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if progress := getattr(record, "progress", None):
            self._advance(progress)
        elif record.levelno >= logging.INFO:
            label = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
            self._line(label + record.getMessage())

    def _line(self, text: str) -> None:
        complain(text if self._terminal else f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}")

    def _advance(self, progress: Progress) -> None:
        now = time.monotonic()
        if progress.done <= 1:  # the first block may have waited for kernels to compile
            self._first_block = now
        if progress.done in (0, progress.total):
            self.end_bar()
            self._began = self._last_line = now
        elif self._terminal:
            if now - self._began > _BAR_AFTER_SECONDS:
                self._draw(progress)
        elif now - self._last_line > _LINE_SECONDS:
            line = f"{progress.stage}: {progress.done} of {progress.total} blocks"
            if progress.done > 1:
                pace = (now - self._first_block) / (progress.done - 1)
                line += f", {pace * (progress.total - progress.done):.0f} s left"
            self._line(line)
            self._last_line = now

    def _draw(self, progress: Progress) -> None:
        if self._bar is None:
            from rich import progress as bars
            from rich.console import Console

            columns = (bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeRemainingColumn())
            self._bar = bars.Progress(*columns, console=Console(stderr=True), transient=True)
            self._bar.add_task("", total=progress.total, completed=progress.done)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=progress.done)

    def end_bar(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None


@contextlib.contextmanager
def reporting(quiet: bool) -> Iterator[None]:
    """Show the package's log for the duration. If `quiet`, show only its warnings and errors."""
    logger = logging.getLogger("daskdeconv")
    reporter, level = _Reporter(logging.WARNING if quiet else logging.DEBUG), logger.level
    logger.addHandler(reporter)
    logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        reporter.end_bar()
        logger.removeHandler(reporter)
        logger.setLevel(level)


def _value_text(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) or (isinstance(value, float) and abs(value) >= 1000):
        return f"{value:,.0f}"
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, Mapping):
        return ", ".join(f"{key} {_value_text(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_value_text, value))
    return "-" if value is None else str(value)


def print_summary(title: str, summary: Mapping[str, object], notes: Iterable[str] = ()) -> None:
    width = max(map(len, summary), default=0)
    lines = [title, *(f"  {label:<{width}}  {_value_text(value)}" for label, value in summary.items())]
    lines += [f"Note: {note}" for note in notes]
    print(*map(printable, lines), sep="\n")


def print_json(content: Mapping[str, object]) -> None:
    print(to_json(content, indent=2, inf_nan_mode="null", fallback=lambda item: item.tolist()).decode())
