"""The entry point: prepares the process, and turns errors into a message and an exit status."""

import atexit
import ctypes
import gc
import os
import signal
import sys
import traceback
from collections.abc import Sequence

from daskdeconv.errors import InputError, RunError

_INTERRUPTED = "Interrupted. Finished work is kept: run the same command again to go on."
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # as in malloc.h


def run(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit status: 0, 2 for bad input, 130 if interrupted, otherwise 1."""
    try:
        return _run(arguments)
    except KeyboardInterrupt:  # before the command began, or while it was ending
        print(_INTERRUPTED, file=sys.stderr)
        return 128 + signal.SIGINT


def _run(arguments: Sequence[str]) -> int:
    from daskdeconv.cli.commands import application
    from daskdeconv.cli.display import complain

    try:
        application(arguments)(list(arguments), prog_name="daskdeconv")
    except SystemExit as ended:
        if ended.code == 128 + signal.SIGINT:
            complain(_INTERRUPTED)
        return int(ended.code or 0)
    except InputError as error:
        complain(f"error: {error}")
        return 2
    except (RunError, OSError) as error:
        complain(f"error: {error}")
    except MemoryError:
        complain("error: out of memory; run the same command again with a lower --memory or fewer --threads")
    except Exception:
        complain(traceback.format_exc().rstrip())
    return 1


def _leave(status: int) -> None:
    """End the process without freeing the libraries' objects one by one."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _keep_freed_memory() -> None:
    """glibc returns each large array to the system, which then has to clear the pages for the next one."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        for option, size in ((_TRIM_THRESHOLD, 2**26), (_TOP_PAD, 2**23), (_MMAP_THRESHOLD, 2**24)):
            mallopt(option, size)


def main() -> None:
    _keep_freed_memory()
    # Blocks are the unit of parallel work. Set before NumPy loads, this also spares starting BLAS's threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make a great many objects that live for ever, and looking among them for cycles is slow.
    # So the first search is put off, and later ones come at a pace that keeps memory bounded.
    gc.set_threshold(1_000_000)
    gc.callbacks.append(lambda *_: gc.set_threshold(100_000))
    # A queue's time limit should stop workers and remove temporary files, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = 1
    atexit.register(lambda: _leave(status))  # the first to be registered is the last to run
    status = run(sys.argv[1:])
    sys.exit(status)
