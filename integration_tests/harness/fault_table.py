"""Each fault of each store: how to cause it on real servers, and what a program then sees."""

import os
import uuid
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from .proxy import Proxy
from .servers import ACCESS_KEY, SECRET_KEY, Minio, Redis, aws_environment, free_port
from .stores import new_store
from .topologies import running_sentinel

ENTRY_BYTES = 20_000
SHAPES = {"s3": "s3", "index": "s3+redis", "both": "s3+redis", "redis": "redis", "folder": "folder"}


class Rig:
    """One empty store, with a proxy before each server. `settings` lead through the proxies."""

    def __init__(self, row, minio, folder, stack):
        self.stack, self.folder, self.minio = stack, folder, minio
        if row.store == "s3" and row.cause in (restarted, s3_failed_over):
            self.minio = stack.enter_context(Minio(folder / "minio"))
        if row.cause is redis_failed_over:
            self.redis = stack.enter_context(running_sentinel(folder))
        else:
            self.redis = stack.enter_context(Redis(folder / "redis"))
        self.direct = new_store(SHAPES[row.store], self.minio, self.redis, folder)
        self.settings, self.proxies = dict(self.direct), []
        self.server = self.minio if row.store == "s3" else self.redis
        if row.store in ("s3", "both"):
            self.settings |= aws_environment(self._proxy(self.minio).port)
            self.settings |= {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
            self.settings["AWS_SHARED_CREDENTIALS_FILE"] = folder / "credentials"
            self.log_in()
        if row.store in ("index", "both", "redis") and row.cause is not redis_failed_over:
            variable = "KCACHE_URL" if row.store == "redis" else "KCACHE_REDIS_URL"
            self.settings[variable] = f"redis://127.0.0.1:{self._proxy(self.redis).port}"

    def log_in(self, **variables):
        keys = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY} | variables
        lines = [f"{name.lower()} = {value}" for name, value in keys.items()]
        (self.folder / "credentials").write_text("\n".join(["[default]", *lines]))

    def _proxy(self, server):
        self.proxies.append(self.stack.enter_context(Proxy(server.port)))
        return self.proxies[-1]


@contextmanager
def rig_for(row, minio, folder):
    (folder := folder / uuid.uuid4().hex[:8]).mkdir()
    with ExitStack() as stack:
        yield Rig(row, minio, folder, stack)


# Each cause is a generator: up to its yield it breaks the store, and then it mends it.


def refused(rig):
    for proxy in rig.proxies:
        proxy.refuse()
    yield
    for proxy in rig.proxies:
        proxy.listen()


def proxied(**faults):
    def cause(rig):
        for proxy in rig.proxies:
            vars(proxy).update(faults)
        yield
        for proxy in rig.proxies:
            vars(proxy).update(delay=0, frozen=False, rate=None, reset_after=None, hangs_on=None)
            proxy.hang_up()

    return cause


frozen, slow = proxied(frozen=True), proxied(delay=0.8)
trickling, reset = proxied(rate=2000), proxied(reset_after=ENTRY_BYTES // 2)

sluggish, half_dead = proxied(delay=0.4), proxied(hangs_on=b"/blobs/")


def commanded(breaking, mending):
    def cause(rig):
        rig.redis.client.execute_command(*breaking.split())
        yield
        rig.redis.client.execute_command(*mending.split())

    return cause


redis_full = commanded("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0")
redis_read_only = commanded(f"REPLICAOF 127.0.0.1 {free_port()}", "REPLICAOF NO ONE")
redis_password = commanded("ACL SETUSER default >right", "ACL SETUSER default nopass")


def restarted(rig):
    if isinstance(rig.server, Redis):
        rig.server.client.save()
    rig.server.kill()
    yield
    rig.server.start()


def redis_failed_over(rig):
    rig.redis.kill_master()
    yield
    rig.redis.fail_over()


def s3_failed_over(rig):
    """Another server takes over the data and the address."""
    rig.minio.kill()
    yield
    successor = rig.stack.enter_context(Minio(rig.minio.folder))
    rig.proxies[0].target = successor.port
    rig.direct |= successor.environment


def s3_full(rig):
    bucket = rig.direct["KCACHE_URL"].split("/")[2]
    rig.minio.set_quota(bucket, 1)
    yield
    rig.minio.set_quota(bucket, 0)


def s3_read_only(rig):
    rig.log_in(**rig.minio.session("s3:GetObject", "s3:ListBucket"))
    yield
    rig.log_in()


def s3_password(rig):
    rig.log_in(AWS_SECRET_ACCESS_KEY="wrong-secret")
    yield
    rig.log_in()


def folder_frozen(rig):
    """Opening a pipe that nobody writes hangs as a dead NFS mount does."""
    paths = list(rig.folder.glob("*/default/records/*/*/*"))
    records = {path: path.read_bytes() for path in paths}
    for path in paths:
        path.unlink()
        os.mkfifo(path)
    yield
    for path, data in records.items():
        path.unlink()
        path.write_bytes(data)


@dataclass(frozen=True)
class Row:
    store: str
    """"index" is Redis beside a sound S3, "redis" is Redis alone, and "both" fail together."""
    fault: str
    cause: Callable
    reason: str
    """In the warning and the counters."""
    reads_go_on: bool = False
    """Whether the failed store still serves all that it has."""
    midway: bool = False
    """Whether it begins while the program has connections open, and is left to heal by itself."""

    def __str__(self):
        return f"{self.store}: {self.fault}"


def _network_rows(store):
    yield Row(store, "refused", refused, "unreachable")
    yield Row(store, "frozen", frozen, "slow")
    yield Row(store, "slow", slow, "slow")
    yield Row(store, "trickling", trickling, "slow")
    if store != "both":
        yield Row(store, "reset mid-transfer", reset, "unreachable")
        yield Row(store, "restarted", restarted, "unreachable", midway=True)


def _redis_rows(store):
    yield from _network_rows(store)
    yield Row(store, "full", redis_full, "full", reads_go_on=True)
    yield Row(store, "read-only", redis_read_only, "read-only", reads_go_on=True)
    yield Row(store, "wrong password", redis_password, "bad-credentials")
    yield Row(store, "failed over", redis_failed_over, "unreachable", midway=True)


ROWS = [
    *_network_rows("s3"),
    Row("s3", "full", s3_full, "full", reads_go_on=True),
    Row("s3", "read-only", s3_read_only, "forbidden", reads_go_on=True),
    Row("s3", "wrong password", s3_password, "bad-credentials"),
    Row("s3", "failed over", s3_failed_over, "unreachable", midway=True),
    Row("s3", "hangs on blobs", half_dead, "slow"),
    *_redis_rows("index"),
    Row("index", "0.4 s for each answer", sluggish, "slow"),
    Row("index", "0.1 s for each answer", proxied(delay=0.1), "slow"),
    Row("index", "hangs on blobs", half_dead, "slow"),
    *_redis_rows("redis"),
    *_network_rows("both"),
    Row("folder", "frozen", folder_frozen, "slow"),
]


def puts(names):
    return [f"put:{name}:::{ENTRY_BYTES}" for name in names]


def gets(names):
    return [f"get:{name}" for name in names]
