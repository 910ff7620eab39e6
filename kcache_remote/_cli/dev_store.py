import hashlib
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from shlex import quote
from typing import Annotated, Self

import typer
from filelock import FileLock, Timeout

from .._base.errors import KcacheError
from .._base.files import absolute_path
from .._config.key_files import public_path_of, write_key_pair
from .._config.variables import cache_directory

_HOST = "127.0.0.1"
_NAME = "kcache"  # of the bucket
_START_SECONDS = 60
_STOP_SECONDS = 10
_PORT_HELP = "By default the one it had last time, or any free one."


def dev_store(
    dir: Annotated[
        Path | None, typer.Option(help="Keeps the entries and key. [default: KCACHE_DIR/dev-store]")
    ] = None,
    s3_port: Annotated[int | None, typer.Option(min=1, max=65535, help=_PORT_HELP)] = None,
    redis_port: Annotated[int | None, typer.Option(min=1, max=65535, help=_PORT_HELP)] = None,
) -> None:
    """Run MinIO and Redis on loopback with a bucket and a key, and print the environment.

    It runs until Ctrl-C. Both servers must be on PATH.
    """
    minio, redis = _find("minio"), _find("redis-server", "valkey-server")
    folder = Path(absolute_path(str(dir))) if dir else cache_directory(os.environ) / "dev-store"
    _claim(folder)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # a script's job ignores SIGINT
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), _alone_in(folder), ExitStack() as running:
        access = _Access.choose(folder / "access.json", s3_port, redis_port)
        if not (folder / "key").exists():
            write_key_pair(folder / "key")
        s3 = running.enter_context(_minio(minio, folder, access))
        index = running.enter_context(_redis(redis, folder, access))
        s3.wait_until(access.make_bucket)
        index.wait_until(access.ping_redis)
        _write_privately(folder / "env", script := _script(access, folder / "key"))
        print(script, end="", flush=True)
        sourced = quote(str(folder / "env"))
        print(f"Ready. In another shell: . {sourced}\nCtrl-C stops it.", file=sys.stderr)
        while True:
            s3.check()
            index.check()
            time.sleep(0.5)


@dataclass(frozen=True)
class _Access:
    """Remembered, so that an environment outlasts a restart."""

    password: str
    """Other users of this machine can reach loopback too."""
    s3_port: int
    redis_port: int

    @classmethod
    def choose(cls, path: Path, s3_port: int | None, redis_port: int | None) -> Self:
        try:
            last = cls(**json.loads(path.read_text()))
        except (FileNotFoundError, TypeError, ValueError):
            last = cls(secrets.token_hex(16), 0, 0)
        with _bound(s3_port, last.s3_port) as s3, _bound(redis_port, last.redis_port) as redis:
            access = cls(last.password, s3, redis)
        _write_privately(path, json.dumps(asdict(access)))
        return access

    @property
    def user(self) -> str:
        """Secret too: some releases of MinIO take writes from anyone who knows an access key."""
        return hashlib.sha256(self.password.encode()).hexdigest()[:20]

    @property
    def s3_url(self) -> str:
        return f"http://{_HOST}:{self.s3_port}"

    @property
    def redis_url(self) -> str:
        return f"redis://:{self.password}@{_HOST}:{self.redis_port}"

    def make_bucket(self) -> None:
        import boto3
        from botocore.config import Config

        config = Config(proxies={}, read_timeout=5, retries={"total_max_attempts": 1})
        session = boto3.Session(self.user, self.password, region_name="us-east-1")
        client = session.client("s3", endpoint_url=self.s3_url, config=config)
        with suppress(client.exceptions.BucketAlreadyOwnedByYou):
            client.create_bucket(Bucket=_NAME)

    def ping_redis(self) -> None:
        from redis import Redis

        with Redis.from_url(self.redis_url, socket_timeout=5) as client:
            client.ping()


@dataclass(frozen=True)
class _Server:
    name: str
    process: subprocess.Popen[bytes]
    log: Path

    def check(self) -> None:
        if (status := self.process.poll()) is not None:
            raise KcacheError(f"{self.name} ended with status {status}. See {self.log}.")

    def wait_until(self, succeeds: Callable[[], None]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while True:
            self.check()
            try:
                return succeeds()
            except Exception as error:
                if time.monotonic() > deadline:
                    message = f"{self.name} did not get ready ({error}). See {self.log}."
                    raise KcacheError(message) from None
            time.sleep(0.2)


@contextmanager
def _minio(program: str, folder: Path, access: _Access) -> Iterator[_Server]:
    environment = {n: v for n, v in os.environ.items() if not n.startswith("MINIO_")} | {
        "HOME": str(folder),
        "MINIO_ROOT_USER": access.user,
        "MINIO_ROOT_PASSWORD": access.password,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    command = [program, "server", "data", "--address", f"{_HOST}:{access.s3_port}"]
    with _running(command, folder, environment) as server:
        yield server


@contextmanager
def _redis(program: str, folder: Path, access: _Access) -> Iterator[_Server]:
    """Its options go in a file, since anyone can read a command line."""
    options = {
        "bind": _HOST,
        "port": access.redis_port,
        "requirepass": access.password,
        "save": '""',
        "maxmemory": "512mb",
        "maxmemory-policy": "allkeys-lru",
    }
    _write_privately(folder / "redis.conf", "".join(f"{n} {v}\n" for n, v in options.items()))
    with _running([program, "redis.conf"], folder, os.environ) as server:
        yield server


@contextmanager
def _running(command: list[str], folder: Path, environment: Mapping[str, str]) -> Iterator[_Server]:
    name = Path(command[0]).name
    log = folder / f"{name}.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        yield _Server(name, process, log)
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            process.wait(_STOP_SECONDS)
        process.kill()
        process.wait()


def _find(*names: str) -> str:
    for path in filter(None, map(shutil.which, names)):
        return absolute_path(path)
    raise KcacheError(
        f"{' or '.join(names)} is not on PATH. Install both servers, "
        "as with `conda install -c conda-forge minio-server redis-server`."
    )


def _claim(folder: Path) -> None:
    """Names such as `env`, `data` and `redis.conf` may be the user's own in any other folder."""
    if folder.is_file():
        raise KcacheError(f"{folder} is a file. Give --dir a new or empty folder.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    names = {path.name for path in folder.iterdir()} - {"lock", "lost+found"}
    if names and "access.json" not in names:
        raise KcacheError(f"{folder} holds other files. Give --dir a new or empty folder.")


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    try:
        with FileLock(folder / "lock", timeout=0):
            yield
    except Timeout:
        raise KcacheError(
            f"a dev-store is running already. Use it with `. {quote(str(folder / 'env'))}`, "
            "or give this one another --dir."
        ) from None


@contextmanager
def _bound(asked: int | None, last: int) -> Iterator[int]:
    """A port that is free. It is held meanwhile, so that the next choice differs."""
    try:
        listener = socket.create_server((_HOST, asked or last))
    except OSError as error:
        if asked:
            cause = os.strerror(error.errno or 0)
            raise KcacheError(f"cannot use port {asked} ({cause}). Choose another.") from None
        listener = socket.create_server((_HOST, 0))
    with listener:
        yield listener.getsockname()[1]


def _script(access: _Access, key: Path) -> str:
    variables = {
        "AWS_ENDPOINT_URL_S3": access.s3_url,
        "AWS_ACCESS_KEY_ID": access.user,
        "AWS_SECRET_ACCESS_KEY": access.password,
        "AWS_DEFAULT_REGION": "us-east-1",
        "KCACHE_URL": f"s3://{_NAME}",
        "KCACHE_REDIS_URL": access.redis_url,
        "KCACHE_SIGNING_KEY": str(key),
        "KCACHE_TRUSTED_KEYS": str(public_path_of(key)),
    }
    exports = "".join(f"export {name}={quote(value)}\n" for name, value in variables.items())
    return (
        "unset AWS_SESSION_TOKEN AWS_SECURITY_TOKEN AWS_CREDENTIAL_EXPIRATION\n"
        f'export no_proxy="{_HOST},${{no_proxy:-${{NO_PROXY:-}}}}"\n{exports}'
    )


def _write_privately(path: Path, text: str) -> None:
    path.touch(mode=0o600)
    path.chmod(0o600)
    path.write_text(text)
