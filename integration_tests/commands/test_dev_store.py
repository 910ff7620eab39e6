"""`kcache dev-store`, used as its output says."""

import json
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import redis

from ..harness.hosts import KCACHE, PROGRAMS
from ..harness.servers import free_port, program


@pytest.fixture
def host(fleet):
    host = fleet.host()
    servers = [str(Path(program(name)).parent) for name in ("minio", "redis-server")]
    host.environment["PATH"] = ":".join([*servers, host.environment["PATH"]])
    return host


@contextmanager
def dev_store(host):
    """The running command, and the variables that it printed."""
    with subprocess.Popen(
        [KCACHE, "dev-store"],
        env=host.environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert process.stderr.readline().startswith("Ready.")
            script = (host.cache_dir / "dev-store/env").read_text()
            assert process.stdout.read(len(script)) == script
            yield process, script
        finally:
            process.terminate()


def client(host, script, *arguments):
    command = (sys.executable, PROGRAMS / "client.py", *arguments)
    return host.command("sh", "-c", f'{script}exec "$@"', "sh", *command)


def ports(script):
    return [int(port) for port in re.findall(r"127\.0\.0\.1:(\d+)", script)]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_its_environment_serves_fresh_hosts_and_outlasts_a_restart(fleet, host):
    with dev_store(host) as (process, script):
        # As a shell at work may be: logged in to AWS, and behind a proxy.
        earlier = {
            "AWS_SECURITY_TOKEN": "stale",
            "AWS_CREDENTIAL_EXPIRATION": "2020-01-01T00:00:00Z",
            "http_proxy": f"http://127.0.0.1:{free_port()}",
        }
        assert client(fleet.host(earlier), script, "put:a").stats.writes == 1
        assert client(fleet.host(), script, "get:a").stats.hits == {"redis": 1}
        with pytest.raises(redis.AuthenticationError):
            redis.Redis("127.0.0.1", ports(script)[1]).ping()
        assert "running already" in host.kcache("dev-store", check=False).stderr
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert [is_listening(port) for port in ports(script)] == [False, False]
    for secret in ("env", "key", "access.json", "redis.conf"):
        assert (host.cache_dir / "dev-store" / secret).stat().st_mode & 0o077 == 0

    with dev_store(host) as (process, again):
        assert again == script
        run = client(fleet.host(), script, "get:a")
        assert (run.report, run.stats.hits) == (["a"], {"s3": 1})
    assert process.returncode == 0
    assert not any(map(is_listening, ports(script)))


def test_a_server_that_ends_is_named_and_the_other_is_stopped(host):
    broken = host.home / "redis-server"
    broken.write_text("#!/bin/sh\nexit 3\n")
    broken.chmod(0o755)
    run = host.kcache("dev-store", check=False, PATH=f"{host.home}:{host.environment['PATH']}")
    assert run.status == 1
    assert "redis-server ended with status 3. See " in run.stderr
    access = json.loads((host.cache_dir / "dev-store/access.json").read_text())
    assert not is_listening(access["s3_port"])


def test_a_missing_server_and_a_taken_port_are_clear_errors(host):
    run = host.kcache("dev-store", check=False, PATH=host.home)
    assert run.stderr.startswith("kcache: minio is not on PATH. Install")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        run = host.kcache("dev-store", "--s3-port", port, check=False)
    assert run.stderr.startswith(f"kcache: cannot use port {port} (Address already in use)")


def test_a_folder_with_other_files_is_left_alone(host, tmp_path):
    (tmp_path / "redis.conf").write_text("mine")
    run = host.kcache("dev-store", "--dir", tmp_path, check=False)
    assert run.stderr.startswith(f"kcache: {tmp_path} holds other files.")
    run = host.kcache("dev-store", "--dir", tmp_path / "redis.conf", check=False)
    assert "redis.conf is a file." in run.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
