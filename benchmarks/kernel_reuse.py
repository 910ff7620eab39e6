"""ResNet-26 training on a fresh GPU host after ResNet-50, with PyTorch's Redis cache and with ours.

    python -m benchmarks.kernel_reuse

The two stores are filled side by side. Every timed run has the machine to itself.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from integration_tests.harness.hosts import Fleet
from integration_tests.harness.servers import running_minio, running_redis
from integration_tests.harness.stores import new_store

from .startup.contest import STOCK_REDIS


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with running_minio(folder) as minio, running_redis(folder) as redis:
            fleet, store = Fleet(folder), new_store("s3+redis", minio, redis, folder)
            stock = STOCK_REDIS | {"TORCHINDUCTOR_REDIS_URL": redis.url}
            with ThreadPoolExecutor() as pool:
                writers = (fleet.host(stock), fleet.writer(store))
                list(pool.map(lambda host: host.run("models.py", "resnet:50"), writers))
            print(f"{'':12} {'first step':>10} {'builds':>7} {'timings':>8} {'steady step':>12}")
            for name, host in {
                "stock Redis": fleet.host(stock),
                "kcache": fleet.reader(store),
            }.items():
                run = host.run("models.py", "resnet:26")
                report = run.report
                counts = f"{run.builds['ptxas']:7} {report['timings']:8}"
                print(f"{name:12} {report['seconds']:8.1f} s {counts} {report['step_ms']:9.3f} ms")


if __name__ == "__main__":
    main()
