"""Runs the commands of docs/recipes.md that need no cloud and no Docker, as they are written.

    python -m integration_tests.harness.recipes NEXT [HEADING ...]

NEXT is a virtual environment with kcache-remote and another torch. Ray must be importable.
"""

import os
import re
import shlex
import sys
import tempfile
from pathlib import Path

from .hosts import KCACHE, Fleet
from .servers import Minio, Redis
from .stores import new_store

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
HEADINGS = ("A CI job", "An image", "torchrun", "Ray", "Before a torch upgrade")
TRAIN = """
import os, torch

class Model(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).sin()

def train():
    model = Model(8, 8)
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    for _ in range(3):
        torch.compile(model)(torch.randn(4, 8)).sum().backward()

if __name__ == "__main__":
    train()
"""
JOB = """
import ray

@ray.remote(num_cpus=1)
def task():
    import train
    train.train()

ray.init(include_dashboard=False, object_store_memory=100 << 20)
ray.get(task.remote())
"""
# So that Ray and Gloo stay on loopback.
QUIET = {
    "RAY_USAGE_STATS_ENABLED": 0,
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0,
    "GLOO_SOCKET_IFNAME": "lo",
    "PET_LOCAL_ADDR": "127.0.0.1",
}


def commands(heading, home):
    """A section's first block, as a script."""
    language, text = re.search(
        r"```(\w+)\n(.*?)```", PAGE.partition(f"## {heading}")[2], re.S
    ).groups()
    if language == "sh":
        return text
    lines = re.findall(r"^(ENV|RUN) (.*)", text.replace("\\\n", ""), re.M)
    script = (f"export {rest}" if verb == "ENV" else f"( {rest} )" for verb, rest in lines)
    return "\n".join(script).replace("/app", str(home))


def main(next_environment, *headings):
    with tempfile.TemporaryDirectory(prefix="r") as scratch:  # Ray's sockets need short paths
        fleet = Fleet(folder := Path(scratch))
        with Minio(folder / "minio") as minio, Redis(folder / "redis") as redis:
            keys = {"KCACHE_SIGNING_KEY": folder / "key", "KCACHE_TRUSTED_KEYS": folder / "key.pub"}
            path = os.pathsep.join([str(Path(KCACHE).parent), os.environ["PATH"]])
            for heading in headings or HEADINGS:
                writer = new_store("s3+redis", minio, redis, folder) | keys
                host = fleet.host(QUIET, PATH=path, PYTHONDONTWRITEBYTECODE=1)
                files = {
                    "writer.env": "".join(
                        f"{k}={shlex.quote(str(v))}\n" for k, v in writer.items()
                    ),
                    "train.py": TRAIN,
                    "job.py": JOB,
                    # Without this file Ray asks the clouds' metadata services where it is.
                    "ray_bootstrap_config.yaml": "provider: {type: local}",
                }
                for name, text in files.items():
                    (host.home / name).write_text(text)
                (host.home / "next").symlink_to(Path(next_environment).absolute())
                run = host.command("sh", "-ec", commands(heading, host.home), OMP_NUM_THREADS=None)
                assert "--require-hits passed" in run.warnings[-1]
                print(heading, *run.warnings, sep="\n  ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
