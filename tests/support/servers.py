"""Real servers on loopback, as child processes that end with the block that started them."""

import contextlib
import socket
import subprocess
import sys
import time

import psutil
from faults import environment


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.05)


def listening_addresses(process):
    family = [process, *process.children(recursive=True)]
    return {c.laddr.ip for member in family for c in member.net_connections() if c.status == "LISTEN"}


@contextlib.contextmanager
def running(arguments, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = psutil.Popen(list(map(str, arguments)), **{"env": environment(), **quiet, **options})
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for member in [process, *process.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
        process.communicate()


def _dask(program, *arguments, **options):
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    return running([sys.executable, "-m", "dask", program, *loopback, *arguments], **options)


@contextlib.contextmanager
def dask_scheduler(file, *arguments):
    with _dask("scheduler", "--port", "0", "--scheduler-file", file, *arguments) as process:
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        yield process


def dask_worker(file, *arguments, **options):
    return _dask("worker", "--scheduler-file", file, "--nthreads", "1", *arguments, **options)
