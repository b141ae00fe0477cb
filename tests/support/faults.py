"""Makes a process fail at a chosen file operation.

As a script: `faults.py FAULT PATTERN N COMMAND...`, where COMMAND is daskdeconv's or `toy OUT OPTIONS_JSON`.
"""

import errno
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

CHUNK = r"store/(proportion|expression)/c/"
MARKER = r"stage-[^/]*/\d+$"
CHECKPOINT = r"/checkpoints/"
OLD_MOVES_OUT = r"partial/replaced$"
NEW_MOVES_IN = r"/store -> "
TIDYING = r"remove .*/run-\w+$"


def environment():
    """This process's environment, in which children can import the modules of this folder."""
    folders = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    return {**os.environ, "PYTHONPATH": os.pathsep.join(folders)}


def inject(fault, pattern, nth):
    """From the `nth` rename or removal that matches `pattern`, fail just before it happens."""
    seen = itertools.count(1)

    def hook(event, args):
        if event not in ("os.rename", "shutil.rmtree"):
            return
        operation = f"{args[0]} -> {args[1]}" if event == "os.rename" else f"remove {args[0]}"
        if not re.search(pattern, operation) or (count := next(seen)) < nth:
            return
        if fault == "full-disk":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if count == nth:
            os.kill(os.getpid(), getattr(signal, fault))
            time.sleep(0.2)

    sys.addaudithook(hook)


def command(fault, pattern, nth, arguments):
    return [sys.executable, __file__, fault, pattern, str(nth), *map(str, arguments)]


def run(fault, pattern, nth, arguments):
    line = command(fault, pattern, nth, arguments)
    return subprocess.run(line, capture_output=True, text=True, timeout=300)


def toy(out, **options):
    return ["toy", out, json.dumps(options)]


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell job ignores it
    inject(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    del sys.argv[1:4]
    if sys.argv[1] == "toy":
        import toy_job

        toy_job.run(sys.argv[2], **json.loads(sys.argv[3]))
    else:
        from daskdeconv.cli.main import main

        main()
