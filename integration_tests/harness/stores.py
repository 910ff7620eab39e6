"""An empty store of each shape, and direct access to its bytes."""

import os
import uuid
from contextlib import contextmanager
from unittest import mock

from kcache_remote._stores.registry import normalize_url, store_for

SHAPES = ("s3+redis", "s3", "redis", "folder")


def new_store(shape, minio, redis, folder):
    """The settings that name it."""
    name = uuid.uuid4().hex[:12]
    if shape == "folder":
        (folder / name).mkdir()
        return {"KCACHE_URL": str(folder / name)}
    if shape == "redis":
        return {"KCACHE_URL": redis.url, "KCACHE_NAMESPACE": name}
    settings = minio.environment | {"KCACHE_URL": f"s3://{minio.new_bucket()}/fleet"}
    return settings | {"KCACHE_REDIS_URL": redis.url} if shape == "s3+redis" else settings


class RawStore:
    """What someone who can write to the store, but has no key, can reach."""

    def __init__(self, settings):
        self.namespace = settings.get("KCACHE_NAMESPACE", "default")
        with environment_of(settings):
            self.store = store_for(normalize_url(settings["KCACHE_URL"]))
            self.store.connect(writable=True)

    def names(self, folder=""):
        return sorted(listed.name for listed in self.store.list(f"{self.namespace}/{folder}"))

    def __getitem__(self, name):
        return self.store.get(name, 1 << 30)

    def __setitem__(self, name, data):
        self.store.put(name, data)

    def __delitem__(self, name):
        self.store.delete(name)


@contextmanager
def environment_of(settings):
    with mock.patch.dict(os.environ, {k: str(v) for k, v in settings.items()}):
        yield
