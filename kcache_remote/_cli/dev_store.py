"""`kcache dev-store`: runs MinIO and Redis on loopback, to try the cache out."""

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
    minio, redis = _find_program("minio"), _find_program("redis-server", "valkey-server")
    folder = Path(absolute_path(str(dir))) if dir else cache_directory(os.environ) / "dev-store"
    _claim_folder(folder)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # a script's job ignores SIGINT
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), _locked(folder), ExitStack() as running:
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
    """The servers' password and ports. They are saved, so an environment outlasts a restart."""

    password: str
    """Guards both servers, since other users of the host can reach loopback too."""
    s3_port: int
    redis_port: int

    @classmethod
    def choose(cls, path: Path, s3_port: int | None, redis_port: int | None) -> Self:
        """Reuse the password saved at `path` or make one, pick free ports, and save them there."""
        try:
            last = cls(**json.loads(path.read_text()))
        except (FileNotFoundError, TypeError, ValueError):
            last = cls(secrets.token_hex(16), 0, 0)
        with (
            _free_port(s3_port, last.s3_port) as s3,
            _free_port(redis_port, last.redis_port) as redis,
        ):
            access = cls(last.password, s3, redis)
        _write_privately(path, json.dumps(asdict(access)))
        return access

    @property
    def user(self) -> str:
        """MinIO's access key. It is secret too: some releases take writes from all who know it."""
        return hashlib.sha256(self.password.encode()).hexdigest()[:20]

    @property
    def s3_url(self) -> str:
        """MinIO's endpoint."""
        return f"http://{_HOST}:{self.s3_port}"

    @property
    def redis_url(self) -> str:
        """Redis's URL, with the password."""
        return f"redis://:{self.password}@{_HOST}:{self.redis_port}"

    def make_bucket(self) -> None:
        """Create the bucket, unless it exists. Raises if MinIO is not ready."""
        import boto3
        from botocore.config import Config

        config = Config(proxies={}, read_timeout=5, retries={"total_max_attempts": 1})
        session = boto3.Session(self.user, self.password, region_name="us-east-1")
        client = session.client("s3", endpoint_url=self.s3_url, config=config)
        with suppress(client.exceptions.BucketAlreadyOwnedByYou):
            client.create_bucket(Bucket=_NAME)

    def ping_redis(self) -> None:
        """Ping Redis. Raises if it is not ready."""
        from redis import Redis

        with Redis.from_url(self.redis_url, socket_timeout=5) as client:
            client.ping()


@dataclass(frozen=True)
class _Server:
    """A server's process, and its log file."""

    name: str
    process: subprocess.Popen[bytes]
    log: Path

    def check(self) -> None:
        """Raise `KcacheError` if the server has ended."""
        if (status := self.process.poll()) is not None:
            raise KcacheError(f"{self.name} ended with status {status}. See {self.log}.")

    def wait_until(self, succeeds: Callable[[], None]) -> None:
        """Call `succeeds` until it raises nothing. Raises if the server ends or takes too long."""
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
    """Run MinIO during the block, without the user's own MINIO_ variables."""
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
    """Run Redis during the block. Its options go in a file, as anyone can read a command line."""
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
    """Run a server in `folder` with a log there. Stop it after the block, by force if need be."""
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


def _find_program(*names: str) -> str:
    """The absolute path of the first of these programs that is on PATH. Raises if none is."""
    for path in filter(None, map(shutil.which, names)):
        return absolute_path(path)
    raise KcacheError(
        f"{' or '.join(names)} is not on PATH. Install both servers, "
        "as with `conda install -c conda-forge minio-server redis-server`."
    )


def _claim_folder(folder: Path) -> None:
    """Create the folder, or check that it is empty or a dev-store's own.

    In any other folder, names such as `env`, `data` and `redis.conf` may be the user's.
    """
    if folder.is_file():
        raise KcacheError(f"{folder} is a file. Give --dir a new or empty folder.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    names = {path.name for path in folder.iterdir()} - {"lock", "lost+found"}
    if names and "access.json" not in names:
        raise KcacheError(f"{folder} holds other files. Give --dir a new or empty folder.")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Lock the folder during the block. Raises `KcacheError` if another dev-store has it."""
    try:
        with FileLock(folder / "lock", timeout=0):
            yield
    except Timeout:
        raise KcacheError(
            f"a dev-store is running already. Use it with `. {quote(str(folder / 'env'))}`, "
            "or give this one another --dir."
        ) from None


@contextmanager
def _free_port(asked: int | None, last: int) -> Iterator[int]:
    """Yield a free port: the one `asked` for, or else the `last` one if it is free, or else any.

    It is held during the block, so that the next choice differs.
    """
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
    """The shell commands that point an environment at these servers and this key."""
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
    """Write a file that only its owner can read."""
    path.touch(mode=0o600)
    path.chmod(0o600)
    path.write_text(text)
