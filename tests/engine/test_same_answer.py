"""Where a job runs, and in what blocks, does not change its answer."""

import os

import distributed
import faults
import pytest
import servers


@pytest.fixture(scope="module")
def scheduler_file(tmp_path_factory):
    """A cluster started as users start one, with `dask scheduler` and `dask worker`."""
    file = tmp_path_factory.mktemp("dask") / "scheduler.json"
    with servers.dask_scheduler(file), servers.dask_worker(file, "--nworkers", "2"):
        with distributed.Client(scheduler_file=str(file), set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield str(file)


@pytest.mark.parametrize(("threads", "block_size"), [(2, None), (2, 1), (3, 7), (1, 10_000)])
def test_threads_and_block_sizes(job, threads, block_size):
    job.assert_undisturbed(job.run(None, threads=threads, block_size=block_size))


def test_a_local_process_cluster(job, tmp_path):
    job.assert_undisturbed(job.run(tmp_path / "result.zarr", workers=2))


def test_a_separately_started_scheduler(job, scheduler_file, tmp_path):
    job.assert_undisturbed(job.run(tmp_path / "result.zarr", scheduler=scheduler_file, block_size=11))


def test_a_worker_killed_while_it_writes(job, scheduler_file, tmp_path):
    with distributed.Client(scheduler_file=scheduler_file, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
        victim, pid = client.run(os.getpid).popitem()
        client.run(faults.inject, "SIGKILL", faults.CHUNK, 1, workers=[victim])
        dataset = job.run(tmp_path / "result.zarr", client, block_size=5)
        assert pid not in client.run(os.getpid).values()
    job.assert_undisturbed(dataset)
