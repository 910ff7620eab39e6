"""Hosts by the hundred, forked from one process that has done the imports and nothing else.

Each is still a process of its own, with its own home folder, caches and connections.
"""

import json
import os
import subprocess
import sys
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from kcache_remote._events.counts import summarize
from kcache_remote._events.journal import RUN_VARIABLE, new_run, read_events

from .hosts import PROGRAMS, Run
from .servers import wait_until

LIGHT = ("boto3", "kcache_remote._cache", "kcache_remote._stores.redis_client", "client")
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}  # CUDA does not outlive a fork


class Process:
    def __init__(self, host, name, pid):
        self.host, self.name, self.pid = host, name, pid

    def signal(self, number):
        """To it and its compilers."""
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    @property
    def is_running(self):
        with suppress(ProcessLookupError):
            os.kill(self.pid, 0)
            return True
        return False

    def has_reached(self, place):
        return (self.host.home / f"{place}.reached").exists()

    def reach(self, place, seconds=120):
        """Wait until the program stands at `client.meet(place)`."""
        wait_until(lambda: self.has_reached(place) or not self.is_running, seconds)
        assert self.has_reached(place), self._read("err")

    def release(self, place):
        (self.host.home / f"{place}.released").touch()

    def finish(self, seconds=300, *, check=True):
        wait_until(lambda: not self.is_running, seconds)
        status = int(self._read("status") or -1)
        assert not check or status == 0, self._read("out") + self._read("err")
        run, builds = self.host.cache_dir / "runs" / self.name, self.host.home / "builds"
        keys = {event.key for event in read_events(run) if event.outcome in ("hit", "miss")}
        counts = Counter(builds.read_text().split())
        return Run(status, self._read("out"), self._read("err"), counts, summarize([run]), keys)

    def _read(self, suffix):
        return (self.host.home / f"{self.name}.{suffix}").read_text()


class Nursery:
    def __init__(self, parent):
        self._parent = parent
        self._asking = threading.Lock()

    def start(self, host, program, *arguments, **variables):
        name = new_run()
        for suffix in ("out", "err", "status"):
            Path(host.home, f"{name}.{suffix}").touch()
        (host.home / "builds").write_text("")
        request = {
            "environment": _texts(host.environment | NO_GPU | {RUN_VARIABLE: name} | variables),
            "arguments": [str(PROGRAMS / program), *map(str, arguments)],
            "output": str(host.home / name),
        }
        with self._asking:
            print(json.dumps(request), file=self._parent.stdin, flush=True)
            return Process(host, name, int(self._parent.stdout.readline()))

    def run(self, host, program, *arguments, check=True, **variables):
        return self.start(host, program, *arguments, **variables).finish(900, check=check)


@contextmanager
def running_nursery(fleet, modules=LIGHT, **variables):
    command = [sys.executable, PROGRAMS / "nursery.py", *modules]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = _texts(fleet.host(variables).environment | NO_GPU)
    with subprocess.Popen(command, env=environment, **pipes) as parent:
        yield Nursery(parent)


def _texts(environment):
    return {name: str(value) for name, value in environment.items() if value is not None}
