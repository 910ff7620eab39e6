"""What reports of misses cost: in Redis, in `kcache explain --fleet`, and in a start that hits.

    python -m benchmarks.fleet_misses [week] [worst] [hit]

10,000 simulated hosts each report one miss of a graph with 300 weights, over seven days. The store
is MinIO, with 1,000 graphs of 20 models. In a "week" they have 60 different misses. At "worst"
every host's miss is its own and fills a report.
"""

import json
import random
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from integration_tests.harness.forks import running_nursery
from integration_tests.harness.hosts import Fleet
from integration_tests.harness.servers import Minio, Redis
from integration_tests.harness.site import Site, hosts_clocks_off_by
from integration_tests.harness.stores import new_store
from kcache_inductor.kinds import AOT_AUTOGRAD
from kcache_remote import Entry, Key, digest
from kcache_remote._events.fleet_misses import DAY, FleetMisses
from kcache_remote._events.losses import Loss
from kcache_remote._format.miss_report import MissReport, Sample
from kcache_remote._stores.redis import RedisStore

HOSTS, MODELS, GRAPHS_OF_A_MODEL, WEIGHTS, PAIRS = 10_000, 20, 50, 300, 20
TRAITS = ("the shape", "the dtype", "the device", "the layout", "`requires_grad`")
SETTINGS = {f"the Inductor setting `{digest(str(n))[:8]}_option`": "False" for n in range(600)}
WEIGHTS_INPUTS = {
    f"{trait} of input {n} (`self.model.layers.{n // 9}.part_{n % 9}.weight`)": "(4096, 4096)"
    for n in range(1, WEIGHTS + 1)
    for trait in TRAITS
}
START = """
import atexit, json, sys, time, torch
from kcache_remote._events.fleet_sender import FleetSender
if sys.argv[1] == "silent":
    FleetSender.note_event = lambda self: None
began = time.monotonic()
torch.compile(lambda x: x.sin().sum(0))(torch.randn(8, 8))
result = time.monotonic()
atexit._run_exitfuncs()
print(json.dumps([result - began, time.monotonic() - began]))
"""


def graph(model, rows, threads=2, noise=""):
    details = {
        "host": {"the thread count": str(threads)},
        "settings": SETTINGS,
        "inputs": {"the shape of input 0 (`x`)": f"({rows}, 512)", **WEIGHTS_INPUTS},
        "operations": {"the number of `linear` calls in the graph": str(model)},
        "sizes": {"noise": noise},
    }
    key = Key.of(AOT_AUTOGRAD, {"graph": f"{model} {rows} {threads}"})
    return replace(key, details=lambda: details)


def fill(site):
    cache = site.writer().cache
    with hosts_clocks_off_by(-8 * DAY):
        for model in range(MODELS):
            with cache.events.compiling(f"Model{model}.forward"):
                for rows in range(GRAPHS_OF_A_MODEL):
                    cache.put(graph(model, rows), Entry({}))
        assert cache.flush(600)
    return cache.settings.fleet


def misses(site, redis, fleet, name, is_worst):
    for key in redis.client.keys("kcache-report:misses-1:*"):
        redis.client.delete(key)
    reports, draw = FleetMisses(RedisStore(redis.url), name), random.Random(0)
    noise = draw.randbytes(7500).hex() if is_worst else ""
    for host in range(HOSTS):
        model = draw.randrange(MODELS)
        change = (100 + host, 2) if is_worst else draw.choice([(7, 1), (7, 64), (99, 2)])
        key = graph(model, *change, noise)
        sample = Sample(f"pod-{host}", f"job-{model}", time.time() - draw.uniform(0, 6.99 * DAY))
        evidence = {"parts": dict(key.parts), "details": key.details()}
        function = f"Model{model}.forward (model.py:1)"
        report = MissReport(key.kind.name, key.digest, "absent", function, "", sample, evidence)
        reports.add([Loss(report, 1, 1, 60)])
    keys = redis.client.keys("kcache-report:misses-1:*")
    size = sum(redis.client.memory_usage(key, samples=0) for key in keys)
    laptop, times = fleet.host(site.environment()), []
    for _ in range(3):
        began = time.monotonic()
        found = json.loads(laptop.kcache("explain", "--fleet", "--json").stdout)
        times.append(time.monotonic() - began)
    assert found["seconds"] == HOSTS * 60
    if not is_worst:  # as when the index has dropped the graphs, after a week without a writer
        records = {
            key: redis.client.get(key) for key in redis.client.keys("kcache-index:*records*")
        }
        redis.client.delete(*records)
        began = time.monotonic()
        laptop.kcache("explain", "--fleet")
        print(f"with every record from S3: explain --fleet in {time.monotonic() - began:.1f} s")
        redis.client.mset(records)
    explained = sum(each["runs"] for each in found["causes"])
    print(
        f"{'worst' if is_worst else 'week'}: {size / 1e6:.1f} MB in Redis, reports of up to "
        f"{len(report.encode()) / 1e3:.0f} kB; {explained:,} hosts explained; "
        f"explain --fleet in {', '.join(f'{each:.1f}' for each in times)} s",
        flush=True,
    )


def hits(store, fleet):
    (program := fleet.folder / "start.py").write_text(START)
    with running_nursery(fleet, ["compiler_imports"]) as nursery:
        nursery.run(fleet.writer(store), program, "sending")
        pairs = []
        for pair in range(PAIRS):
            order = ["sending", "silent"][:: -1 if pair % 2 else 1]
            runs = {how: nursery.run(fleet.reader(store), program, how) for how in order}
            assert not any(run.builds or run.stats.misses for run in runs.values())
            pairs.append((runs["sending"].report, runs["silent"].report))
    for place, what in enumerate(("the first result", "the end of the exit")):
        added = [1000 * (sending[place] - silent[place]) for sending, silent in pairs]
        low, middle, high = statistics.quantiles(added)
        base = statistics.median(silent[place] for _, silent in pairs)
        print(f"to {what}: {middle:+.0f} ms (quartiles {low:+.0f}, {high:+.0f}) on {base:.2f} s")


def main(parts):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with Minio(folder / "minio") as minio, Redis(folder / "redis") as redis:
            fleet = Fleet(folder)
            if cases := [each for each in ("week", "worst") if each in parts]:
                name = fill(site := Site(new_store("s3+redis", minio, redis, folder), folder))
                for case in cases:
                    misses(site, redis, fleet, name, case == "worst")
            if "hit" in parts:
                hits(new_store("s3+redis", minio, redis, folder), fleet)


if __name__ == "__main__":
    main(sys.argv[1:] or ("week", "worst", "hit"))
