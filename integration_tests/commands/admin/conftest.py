import functools

import botocore.session
import pytest

from ...harness.site import Site, hosts_exiting


@pytest.fixture(scope="package", autouse=True)
def _read_the_service_model_once():
    """Hundreds of hosts start here, and each would parse S3's model."""
    with pytest.MonkeyPatch.context() as patch:
        loader = functools.cache(botocore.session.create_loader)
        patch.setattr(botocore.session, "create_loader", loader)
        yield


@pytest.fixture
def site(request, empty_store, tmp_path):
    """On MinIO with a Redis index, unless the test is parametrized with another shape."""
    with hosts_exiting():
        yield Site(empty_store(getattr(request, "param", "s3+redis")), tmp_path)


@pytest.fixture(autouse=True)
def _purges_spread_at_once(monkeypatch):
    """A purge waits until every running process has read it, which takes 3 s."""
    monkeypatch.setattr("kcache_remote._tiers.purges.FRESH_SECONDS", 0.05)
