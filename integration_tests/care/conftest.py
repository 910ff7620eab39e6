import pytest

from ..harness.site import Site


@pytest.fixture
def site(request, empty_store, tmp_path):
    """On MinIO with a Redis index, unless the test is parametrized with another shape."""
    return Site(empty_store(getattr(request, "param", "s3+redis")), tmp_path)
