"""One process's connections to a Redis: a single server, a cluster, or one behind sentinels."""

import encodings.idna  # noqa: F401 - or the first connection imports it, perhaps during a fork
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import redis
from redis import exceptions
from redis.backoff import ExponentialBackoff
from redis.connection import parse_url
from redis.retry import Retry
from redis.sentinel import SentinelManagedConnection, SentinelManagedSSLConnection

from .._base.chance import spare_global_generator
from .._base.errors import Fault, StoreError
from .deadline import SHORT_SEND_QUEUE, STEP_BYTES, progress
from .redis_url import RedisUrl

_SENTINEL_SECONDS = 0.5  # leaves time to ask the next
_FAULTS = (
    (exceptions.AuthenticationError, Fault.BAD_CREDENTIALS),  # a ConnectionError, so first
    (exceptions.BusyLoadingError, Fault.BUSY),
    (exceptions.TimeoutError, Fault.SLOW),
    (exceptions.ConnectionError, Fault.UNREACHABLE),
    (exceptions.NoPermissionError, Fault.FORBIDDEN),
    (exceptions.ReadOnlyError, Fault.READ_ONLY),
    (exceptions.OutOfMemoryError, Fault.FULL),
    (exceptions.ClusterError, Fault.UNREACHABLE),
    (exceptions.RedisClusterException, Fault.UNREACHABLE),
    (exceptions.TryAgainError, Fault.BUSY),
)


class _OptionError(StoreError):
    @property
    def remedy(self) -> str:
        return "Correct or remove that option. Those for TLS need rediss://."


class RedisClient:
    """Sends commands, and raises `StoreError` for every fault.

    It treats a server as a single one until that redirects, so no round trip is spent on asking.
    """

    def __init__(self, url: RedisUrl, seconds: float, attempts: int = 1) -> None:
        self._joining = threading.Lock()
        self._node = urlsplit(url.plain).netloc.rpartition("@")[2]
        self._may_be_cluster = not url.sentinels
        with _store_errors():
            self._options = _options(url, seconds, attempts)
            self._client: Any = (
                _master(url, self._options)
                if url.sentinels
                else redis.Redis(connection_pool=redis.ConnectionPool(**self._options))
            )

    def send(self, commands: Sequence[Sequence[Any]]) -> list[Any]:
        """Send commands in one round trip, and return their replies."""
        progress(0)
        with _store_errors():
            replies = _replies(self._client, commands)
            if moved := [n for n, r in enumerate(replies) if isinstance(r, exceptions.AskError)]:
                self._join_cluster()
                again = _replies(self._client, [commands[n] for n in moved])
                for n, reply in zip(moved, again, strict=True):
                    replies[n] = reply
            for reply in replies:
                if isinstance(reply, exceptions.ReadOnlyError):
                    self._hang_up()
                if isinstance(reply, Exception):
                    raise reply
            return replies

    def scan(self, pattern: str) -> Iterator[str]:
        """Yield the keys that match a glob pattern, from every node."""
        with _store_errors():
            if self._may_be_cluster:  # a node would list its own keys and say nothing
                with suppress(exceptions.ResponseError):
                    self._client.execute_command("CLUSTER SLOTS")
                    self._join_cluster()
                self._may_be_cluster = False
            for key in self._client.scan_iter(pattern, count=1000):
                yield key.decode(errors="replace")

    def _hang_up(self) -> None:
        """Close the idle connections, which after a failover still lead to the old master."""
        if pool := getattr(self._client, "connection_pool", None):
            pool.disconnect(inuse_connections=False)

    def _join_cluster(self) -> None:
        with self._joining:
            if not isinstance(self._client, redis.RedisCluster):
                spare_global_generator(redis.cluster)
                options = {name: value for name, value in self._options.items() if name != "db"}
                # Given a URL, it passes the class of connection on to each node's pool.
                self._client = redis.RedisCluster(
                    url=f"redis://{self._node}", require_full_coverage=False, **options
                )
                self._may_be_cluster = False


def _replies(client: Any, commands: Sequence[Sequence[Any]]) -> list[Any]:
    if len(commands) == 1:
        try:
            return [client.execute_command(*commands[0])]
        except exceptions.ResponseError as error:
            return [error]
    pipeline = client.pipeline(transaction=False)
    for command in commands:
        pipeline.execute_command(*command)
    return list(pipeline.execute(raise_on_error=False))


def _options(url: RedisUrl, seconds: float, attempts: int) -> dict[str, Any]:
    given: dict[str, Any] = parse_url(url.plain)  # type: ignore[no-untyped-call]
    has_tls = given.pop("connection_class", None) is not None
    for name in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"):
        if name in given and not Path(given[name]).is_file():  # or it is blamed on the server
            raise ValueError(f"{name} names no file")
    kinds = (
        (SentinelManagedConnection, SentinelManagedSSLConnection)
        if url.sentinels
        else (redis.Connection, redis.SSLConnection)
    )
    return {
        "socket_connect_timeout": seconds,
        "socket_timeout": seconds,
        # Only a command has it retry, which lets a listing go on where it was.
        "retry": Retry(ExponentialBackoff(base=0.1, cap=2), attempts - 1),
        "max_connections": 1 << 16,
        # No HELLO and no CLIENT SETINFO: the handshake is AUTH at most.
        "protocol": 2,
        **_without_client_info(),
        "connection_class": type("Connection", (_Paced, kinds[has_tls]), {}),
        **given,
    }


def _without_client_info() -> dict[str, Any]:
    """The options that keep redis-py from sending CLIENT SETINFO."""
    if hasattr(redis, "DriverInfo"):  # redis-py 6 has only the two options below
        return {"driver_info": None}
    return {"lib_name": None, "lib_version": None}


def _master(url: RedisUrl, options: dict[str, Any]) -> Any:
    """Make a client for the master. Sentinels share its TLS options, but not its login."""
    options = {name: value for name, value in options.items() if name != "host"}
    theirs = {
        "username": options.pop("sentinel_username", None),
        "password": options.pop("sentinel_password", None),
        "socket_connect_timeout": _SENTINEL_SECONDS,
        "socket_timeout": _SENTINEL_SECONDS,
        "retry": options["retry"],
        "protocol": 2,
        "ssl": url.plain.startswith("rediss"),
        **_without_client_info(),
        **{name: value for name, value in options.items() if name.startswith("ssl_")},
    }
    manager: Any = redis.Sentinel([])
    manager.sentinels = [_Sentinel(host, port, **theirs) for host, port in url.sentinels]
    return manager.master_for(url.service, **options)


class _Sentinel(redis.Redis):
    def __repr__(self) -> str:
        """The address alone, since errors quote this and redis-py's may hold the password."""
        return "{host}:{port}".format_map(self.connection_pool.connection_kwargs)


class _Paced:
    """Mixed into redis-py's connection classes, to give them a `_PacedSocket`."""

    def _connect(self) -> "_PacedSocket":
        return _PacedSocket(super()._connect())  # type: ignore[misc]

    def send_packed_command(self, command: Any, check_health: bool = True) -> None:
        """Send in one piece, since beside a busy thread each system call waits for the GIL."""
        whole = command if isinstance(command, str | bytes) else [b"".join(command)]
        super().send_packed_command(whole, check_health)  # type: ignore[misc]


class _PacedSocket:
    """A socket that reports progress, and gives each step of a send its own timeout."""

    def __init__(self, wrapped: socket.socket) -> None:
        self._wrapped = wrapped
        with suppress(OSError):
            wrapped.setsockopt(*SHORT_SEND_QUEUE)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._wrapped, name)

    def sendall(self, data: bytes) -> None:
        view = memoryview(data)
        for offset in range(0, len(view), STEP_BYTES):
            self._wrapped.sendall(view[offset : offset + STEP_BYTES])
            if offset:
                progress(STEP_BYTES)

    def recv(self, *arguments: Any) -> bytes:
        progress(len(data := self._wrapped.recv(*arguments)))
        return data

    def recv_into(self, *arguments: Any) -> int:
        progress(size := self._wrapped.recv_into(*arguments))
        return size


@contextmanager
def _store_errors() -> Iterator[None]:
    try:
        yield
    except (exceptions.RedisError, exceptions.RedisClusterException) as error:
        fault = next((fault for kind, fault in _FAULTS if isinstance(error, kind)), Fault.FAILED)
        raise StoreError(fault, str(error)) from error
    except (TypeError, ValueError) as error:
        raise _OptionError(Fault.FAILED, f"the URL has a bad option ({error})") from error
