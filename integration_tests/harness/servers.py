"""MinIO and Redis on free loopback ports."""

import os
import shutil
import socket
import subprocess
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import boto3
import redis
from botocore.config import Config
from filelock import FileLock

INSTALL_DIR = Path(__file__).parents[2] / ".servers"
PACKAGES = {"minio": "minio-server", "tofu": "opentofu"}
"""For the programs whose package has another name."""
ACCESS_KEY, SECRET_KEY = "dummy-access", "dummy-secret"


def program(name, package=None):
    """From PATH, or else installed from conda-forge. A missing program is an error, not a skip."""
    found = shutil.which(name)
    return found or str(installed(name, package or PACKAGES.get(name, name)) / "bin" / name)


def installed(name, *packages):
    """The prefix, called `name`, that holds these conda-forge packages."""
    prefix = INSTALL_DIR / name
    INSTALL_DIR.mkdir(exist_ok=True)
    with FileLock(INSTALL_DIR / "lock"):
        if not any((prefix / "conda-meta").glob("*.json")):
            installer = next(
                filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None
            )
            if installer is None:
                raise RuntimeError(
                    f"Put {name} on PATH, or micromamba, mamba or conda to fetch it."
                )
            channel = ["--override-channels", "-c", "conda-forge"]
            create = [installer, "create", "-q", "-y", "-p", prefix, *channel, *packages]
            subprocess.run(create, check=True)
    return prefix


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := condition():
                return result
        except Exception:
            if time.monotonic() > deadline:
                raise
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} did not come true")
        time.sleep(0.05)


@contextmanager
def _running(command, folder, environment=None):
    with (folder / "server.log").open("ab") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def aws_environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


class Minio:
    def __init__(self, port):
        self.port = port
        self.environment = aws_environment(port)
        self.client = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name="us-east-1").client(
            "s3",
            endpoint_url=self.environment["AWS_ENDPOINT_URL"],
            config=Config(retries={"total_max_attempts": 1}),
        )

    def new_bucket(self):
        name = f"bucket-{uuid.uuid4().hex[:12]}"
        self.client.create_bucket(Bucket=name)
        return name


@contextmanager
def running_minio(folder):
    port = free_port()
    environment = os.environ | {
        "HOME": str(folder),
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    command = [program("minio"), "server", "data", "--address", f"127.0.0.1:{port}"]
    with _running(command, folder, environment):
        server = Minio(port)
        wait_until(server.new_bucket)
        yield server


class Redis:
    def __init__(self, port):
        self.port = port
        self.url = f"redis://127.0.0.1:{port}"
        self.client = redis.Redis.from_url(self.url)


@contextmanager
def running_redis(folder, *options):
    port = free_port()
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with _running([*command, *options], folder):
        server = Redis(port)
        wait_until(server.client.ping)
        yield server
