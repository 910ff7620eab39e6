"""Runs one workload under every contender, with MinIO and Redis behind a delaying proxy."""

import json
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import boto3

from integration_tests.harness.hosts import Fleet, Host, Run
from integration_tests.harness.proxy import Proxy, sequential
from integration_tests.harness.servers import (
    Minio,
    Redis,
    aws_environment,
    running_minio,
    running_redis,
)
from integration_tests.harness.stores import RawStore, environment_of

S3_DELAY, REDIS_DELAY = 0.020, 0.001
COLD, FILLING = "cold", "kcache, cold"
REDIS, MEGA, FOLDER = "stock Redis", "Mega-Cache", "copied folder"
WARM, OURS = "stock, warm host", "kcache, fresh host"
FILLING_FRAMES, FRAMES = "kcache with frames, cold", "kcache with frames, fresh host"
STOCK_REDIS = {
    f"TORCHINDUCTOR_{cache}_REMOTE_CACHE": "1" for cache in ("FX_GRAPH", "AUTOGRAD", "AUTOTUNE")
}

Sample = dict[str, float]


@dataclass
class Contest:
    workload: str
    fleet: Fleet
    minio: Minio
    redis: Redis
    to_s3: Proxy
    to_redis: Proxy
    samples: dict[str, list[Sample]] = field(default_factory=dict)
    _store: dict[str, str] = field(default_factory=dict)
    _hosts: dict[str, Callable[[], Host]] = field(default_factory=dict)

    @classmethod
    @contextmanager
    def prepared(cls, workload: str, folder: Path) -> Iterator["Contest"]:
        folder.mkdir()
        with (
            running_minio(folder) as minio,
            running_redis(folder) as redis,
            Proxy(minio.port, delay=S3_DELAY) as to_s3,
            Proxy(redis.port, delay=REDIS_DELAY) as to_redis,
        ):
            fleet = Fleet(folder, shares_headers=False)
            yield cls(workload, fleet, minio, redis, to_s3, to_redis)

    def compile_cold(self) -> None:
        """Leaves a warm host, its folders to copy, and its Mega-Cache file in S3."""
        self._measure(COLD, warm := self.fleet.host(), MEGA_CACHE_FILE="mega")
        self._hosts |= {WARM: lambda: warm, FOLDER: lambda: self._copy_of(warm)}
        if artifacts := (warm.home / "mega").read_bytes():  # none without `torch.compile`
            place = {"Bucket": self.minio.new_bucket(), "Key": "mega"}
            self.minio.client.put_object(Body=artifacts, **place)
            self._hosts[MEGA] = lambda: self.fleet.host(MEGA_CACHE_URL=self._link_to(place))

    def empty_store(self) -> dict[str, str]:
        return aws_environment(self.to_s3.port) | {
            "KCACHE_URL": f"s3://{self.minio.new_bucket()}/fleet",
            "KCACHE_REDIS_URL": f"redis://127.0.0.1:{self.to_redis.port}",
        }

    def fill_ours(self) -> None:
        store = self.empty_store()
        self._measure(FILLING, self.fleet.writer(store))
        self._hosts[OURS], self._store = lambda: self.fleet.reader(store), store

    def fill_stock_redis(self) -> None:
        stock = STOCK_REDIS | {"TORCHINDUCTOR_REDIS_URL": f"redis://127.0.0.1:{self.to_redis.port}"}
        self._start(self.fleet.host(stock, TORCHINDUCTOR_REDIS_URL=self.redis.url))
        self._hosts[REDIS] = lambda: self.fleet.host(stock)

    def fill_frames(self) -> None:
        store = self.empty_store() | {"KCACHE_FRAMES": "1"}
        self._measure(FILLING_FRAMES, self.fleet.writer(store))
        self._hosts[FRAMES] = lambda: self.fleet.reader(store)

    def start(self, contender: str, **variables: str) -> None:
        if contender in self._hosts:
            self._measure(contender, host := self._hosts[contender](), **variables)
            if contender != WARM:
                shutil.rmtree(host.home)

    def start_resnet26(self) -> dict[str, Sample]:
        """A new graph on fresh hosts, most of whose kernels ResNet-50 has too."""
        samples = {}
        for contender in (REDIS, OURS):
            run = self._hosts[contender]().run("models.py", "resnet:26", OMP_NUM_THREADS=None)
            samples[contender] = {
                name: run.report[name] for name in ("seconds", "timings", "step_ms")
            }
            samples[contender]["builds"] = run.builds["ptxas"]
            print("resnet26", contender, json.dumps(samples[contender]), sep=": ", file=sys.stderr)
        return samples

    def graph_bytes(self) -> dict[str, int]:
        """What the FX graph and AOTAutograd entries take in each store."""
        raw = RawStore(self._store)
        names = raw.names("records/fx-graph/") + raw.names("records/aot-autograd/")
        records = [raw[name] for name in names]
        blobs = [blob for each in records for blob in json.loads(each.partition(b"\n")[2])["blobs"]]
        stock = [key for key in self.redis.client.scan_iter("pt2:*") if b"autotune" not in key]
        return {
            OURS: sum(map(len, records)) + sum(blob["size"] for blob in blobs),
            REDIS: sum(map(self.redis.client.strlen, stock)),
        }

    def _link_to(self, place: dict[str, str]) -> str:
        """Signed ahead, which spares the host boto3."""
        with environment_of(aws_environment(self.to_s3.port)):
            return boto3.Session().client("s3").generate_presigned_url("get_object", place)

    def _copy_of(self, warm: Host) -> Host:
        """The copying is not timed."""
        host = self.fleet.host()
        for folder in filter(Path.exists, (warm.home / "tmp", warm.home / ".triton")):
            shutil.copytree(folder, host.home / folder.name, dirs_exist_ok=True)
        return host

    def _start(self, host: Host, **variables: str) -> Run:
        return host.run("timed_start.py", self.workload, OMP_NUM_THREADS=None, **variables)

    def _measure(self, contender: str, host: Host, **variables: str) -> None:
        proxies = () if contender == COLD else (self.to_s3, self.to_redis)  # a fill may use them
        for proxy in proxies:
            proxy.clear()
        spawned = time.time()
        run = self._start(host, **variables)
        exited, report = time.time(), run.report
        sample = {
            "first_call": report["finished"] - report["started"],
            "from_start": report["finished"] - spawned,
            "to_exit": exited - spawned - report["saving_seconds"],
            "graph_misses": report["graph_misses"],
            "builds": run.builds.total(),
            "timings": report["timings"],
            "round_trips": sequential([trip for proxy in proxies for trip in proxy.round_trips]),
            "bytes": sum(proxy.bytes_up + proxy.bytes_down for proxy in proxies),
            "peak_bytes": report["peak_bytes"],
        }
        if report["steady_ms"]:
            sample |= {name: report[name] for name in ("dynamo_traces", "steady_ms", "bits")}
        self.samples.setdefault(contender, []).append(sample)
        print(
            self.workload, contender, json.dumps(sample), *run.warnings, sep=": ", file=sys.stderr
        )
