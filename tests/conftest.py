import pytest
from hypothesis import settings

from kcache_remote import Cache, Clock
from kcache_remote._base import redact
from kcache_remote._config.key_files import write_key_pair

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=200
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_secrets(monkeypatch):
    """A password that one test makes up would otherwise be hidden in every later test's texts."""
    monkeypatch.setattr(redact, "_secrets", set(redact._secrets))


@pytest.fixture
def key_path(tmp_path):
    write_key_pair(tmp_path / "key")
    return tmp_path / "key"


@pytest.fixture
def host(tmp_path, key_path):
    """Opens a writer's cache on a shared folder. Equal names share a local tier."""
    opened = []

    def open_cache(name, clock=None, **variables):
        environment = {
            "KCACHE_URL": str(tmp_path / "store"),
            "KCACHE_SIGNING_KEY": str(key_path),
            "KCACHE_DIR": str(tmp_path / name),
        }
        opened.append(Cache.from_environment(environment | variables, clock or Clock()))
        return opened[-1]

    yield open_cache
    for cache in opened:
        cache.flush()
