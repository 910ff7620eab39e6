"""MinIO and Redis on free loopback ports."""

import json
import os
import shutil
import socket
import subprocess
import time
import uuid
from pathlib import Path

import boto3
import redis
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.httpsession import URLLib3Session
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


class Server:
    """A process that can be killed, and started again on the same folder and port."""

    def __init__(self, folder, command, environment=None):
        self.folder = folder
        self._command, self._environment = command, environment

    def start(self):
        self.folder.mkdir(exist_ok=True)
        with (self.folder / "server.log").open("ab") as log:
            self._process = subprocess.Popen(
                self._command, cwd=self.folder, env=self._environment, stdout=log, stderr=log
            )
        try:
            wait_until(self._is_ready)
        except BaseException:
            self.kill()
            raise

    def kill(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()

    def _is_ready(self):
        return True


def aws_environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


class Minio(Server):
    def __init__(self, folder):
        self.port = free_port()
        self.environment = aws_environment(self.port)
        self.client = self._client_of("s3")
        command = [program("minio"), "server", "data", "--address", f"127.0.0.1:{self.port}"]
        settings = {
            "HOME": str(folder),
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        super().__init__(folder, command, os.environ | settings)

    def new_bucket(self):
        name = f"bucket-{uuid.uuid4().hex[:12]}"
        self.client.create_bucket(Bucket=name)
        return name

    def set_quota(self, bucket, size):
        """0 is none."""
        url = f"{self.environment['AWS_ENDPOINT_URL']}/minio/admin/v3/set-bucket-quota"
        quota = json.dumps({"quota": size, "size": size, "quotatype": "hard"}).encode()
        request = AWSRequest("PUT", f"{url}?bucket={bucket}", data=quota)
        S3SigV4Auth(Credentials(ACCESS_KEY, SECRET_KEY), "s3", "us-east-1").add_auth(request)
        answer = URLLib3Session().send(request.prepare())
        assert answer.status_code == 200, answer.text

    def session(self, *actions, by_resource=None):
        """The variables for temporary credentials that may do only this."""
        statements = [
            {"Effect": "Allow", "Action": allowed, "Resource": f"arn:aws:s3:::{resource}"}
            for resource, allowed in (by_resource or {"*": actions}).items()
            if allowed
        ]
        granted = self._client_of("sts").assume_role(
            RoleArn="arn:aws:iam::000000000000:role/any",
            RoleSessionName="test",
            Policy=json.dumps({"Version": "2012-10-17", "Statement": statements}),
        )["Credentials"]
        return {
            "AWS_ACCESS_KEY_ID": granted["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": granted["SecretAccessKey"],
            "AWS_SESSION_TOKEN": granted["SessionToken"],
        }

    def _client_of(self, service):
        return boto3.Session(ACCESS_KEY, SECRET_KEY, region_name="us-east-1").client(
            service,
            endpoint_url=self.environment["AWS_ENDPOINT_URL"],
            config=Config(retries={"total_max_attempts": 1}, read_timeout=600),
        )

    def _is_ready(self):
        return self.new_bucket()


class Redis(Server):
    def __init__(self, folder, *options, name="redis-server", file=None):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url)
        address = ["--bind", "127.0.0.1", "--port", str(self.port)]
        command = [program(name), file] if file else [program(name)]
        super().__init__(folder, [*command, *address, "--save", "", *map(str, options)])

    def _is_ready(self):
        return self.client.ping()


running_minio, running_redis = Minio, Redis
