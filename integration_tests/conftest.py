import os

import pytest

from .harness.forks import running_nursery
from .harness.hosts import Fleet
from .harness.servers import aws_environment, free_port, running_minio, running_redis
from .harness.stores import new_store

pytest.register_assert_rewrite(
    *(f"integration_tests.harness.{name}_table" for name in ("construct", "edit", "frame"))
)
# A client that a background thread makes after its test has ended must stay on loopback too.
os.environ.update(aws_environment(free_port()))


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with running_minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    with running_redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def own_redis(tmp_path):
    """For tests that change the server."""
    with running_redis(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    of_all_workers = os.getenv("PYTEST_XDIST_WORKER") and tmp_path_factory.getbasetemp().parent
    return Fleet(tmp_path_factory.mktemp("fleet"), tools=of_all_workers)


@pytest.fixture(scope="session")
def nursery(fleet):
    """Starts light clients without the cost of their imports."""
    with running_nursery(fleet) as started:
        yield started


@pytest.fixture(scope="session")
def compilers(fleet):
    """The same for programs that compile. What PyTorch reads as it is imported, they cannot set."""
    with running_nursery(fleet, ["compiler_imports"]) as started:
        yield started


@pytest.fixture(scope="session")
def empty_store(minio, redis, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    return lambda shape="s3+redis": new_store(shape, minio, redis, folder)
