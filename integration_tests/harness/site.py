"""One store, its hosts and its operator, in the test's own process, where cases cost little."""

import contextlib
import io
import json
import os
import sys
import time
import uuid
from dataclasses import dataclass
from multiprocessing.util import _finalizer_registry
from unittest import mock

from kcache_remote import Cache, Clock, StoreError
from kcache_remote._cli import main
from kcache_remote._config.key_files import write_key_pair
from kcache_remote._events.counts import summarize
from kcache_remote._events.journal import runs

from ..programs import client
from .hosts import bare_environment
from .stores import RawStore, environment_of


class ShiftedClock(Clock):
    """The system's, with its date off by `offset` seconds and `skipped` seconds gone by."""

    offset = skipped = 0.0

    def now(self):
        return super().now() + self.offset

    def monotonic(self):
        return super().monotonic() + self.skipped


HOSTS_CLOCK = ShiftedClock()


def hosts_clocks_off_by(seconds):
    """For every `Process`, and no command, until the block ends."""
    return mock.patch.object(HOSTS_CLOCK, "offset", seconds)


@contextlib.contextmanager
def hosts_exiting():
    """The hosts that start in the block exit as it ends, so none reports during a later test."""
    earlier = set(_finalizer_registry)
    yield
    for key in sorted(set(_finalizer_registry) - earlier, reverse=True):
        _finalizer_registry[key]()


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def names(self):
        """Of the entries that were listed, as the test called them."""
        return sorted(Process.names[entry["key"]] for entry in self.json["entries"])


class Process:
    """A program on a host. Each has its own memory, and a host's processes share a local tier."""

    names = {}  # noqa: RUF012

    def __init__(self, environment):
        self.environment = environment
        with environment_of(environment):
            self.cache = Cache.from_environment(environment, HOSTS_CLOCK)
            with contextlib.suppress(StoreError):  # now, while the AWS variables are set
                self.cache._tiers.store.backend.connect(writable=self.cache.settings.writes)

    def put(self, *names, text=None, variant=""):
        for name in names:
            self.names[client.key_of(name).digest] = name
            client.put(self.cache, name, text, variant)
        assert self.cache.flush()
        return self

    def get(self, name, variant=""):
        found = client.get(self.cache, name, variant)
        assert self.cache.flush()
        return found

    def serves(self, *names):
        return [name for name in names if self.get(name) is not None]

    def report_use(self):
        self.cache.lookups._uses.send()

    @property
    def stats(self):
        return summarize(runs(self.cache.settings.dir)[-1:]).total


class Site:
    def __init__(self, settings, folder):
        self.settings, self.folder = settings, folder

    def key(self, name="fleet"):
        if not (path := self.folder / f"{name}.key").exists():
            write_key_pair(path)
        return str(path)

    def public(self, *names):
        return ",".join(f"{self.key(name)}.pub" for name in names)

    @property
    def raw(self):
        return RawStore(self.settings)

    def environment(self, host=None, *, key=None, trusts=("fleet",), **variables):
        """Without a name, a host is a fresh one. A variable set to None is unset."""
        environment = self.settings | {
            "KCACHE_DIR": self.folder / (host or uuid.uuid4().hex),
            "KCACHE_TRUSTED_KEYS": self.public(*trusts),
            "KCACHE_SIGNING_KEY": key and self.key(key),
        }
        return {k: str(v) for k, v in (environment | variables).items() if v is not None}

    def reader(self, host=None, **options):
        return Process(self.environment(host, **options))

    def writer(self, host=None, key="fleet", **options):
        return Process(self.environment(host, key=key, **options))

    def kcache(self, *arguments, status=0, host=None, **options):
        stdout, stderr, code = io.StringIO(), io.StringIO(), 0
        environment = bare_environment(self.folder / "operator") | self.environment(host, **options)
        with (
            mock.patch.dict(os.environ, environment, clear=True),
            mock.patch.object(sys, "argv", ["kcache", *map(str, arguments)]),
            contextlib.redirect_stdout(stdout),
            contextlib.redirect_stderr(stderr),
        ):
            try:
                main()
            except SystemExit as end:
                code = end.code or 0
        if isinstance(code, str):
            code = print(code, file=stderr) or 1
        assert status in (code, None), stdout.getvalue() + stderr.getvalue()
        return Result(code, stdout.getvalue(), stderr.getvalue())


def clock_off_by(seconds):
    """For all of this process, until the block ends."""
    now = time.time
    return mock.patch("time.time", lambda: now() + seconds)  # noqa: PT008
