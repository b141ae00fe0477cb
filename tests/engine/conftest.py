import functools

import jobs
import pytest


@pytest.fixture(scope="session")
def job_of_kind(tmp_path_factory):
    return functools.cache(lambda kind: jobs.Job(kind, tmp_path_factory.mktemp(kind)))


@pytest.fixture(params=["spots", "tumor"])
def job(request, job_of_kind):
    return job_of_kind(request.param)
