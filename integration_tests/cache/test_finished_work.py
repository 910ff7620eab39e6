"""Finished work reaches the store, however its process ends."""

import os
import signal
import stat
import subprocess
import sys
import threading
from unittest import mock

import pytest

from kcache_remote import Cache, Entry

from ..harness.hosts import KCACHE, PROGRAMS
from ..harness.proxy import Proxy
from ..harness.servers import aws_environment, wait_until
from ..programs.client import key_of

NAMES = list("abcd")
PUTS, GETS = ([f"{verb}:{name}" for name in NAMES] for verb in ("put", "get"))


@pytest.fixture
def far_store(empty_store, minio):
    """So that no upload is done when the process ends."""
    with Proxy(minio.port, delay=0.1) as proxy:
        yield empty_store("s3") | aws_environment(proxy.port)


@pytest.mark.parametrize(
    "actions",
    [[*PUTS, "die:SIGTERM"], [*PUTS, "die:SIGKILL"], [*PUTS, "die:exit"], ["pool:a:b:c:d"]],
    ids=lambda actions: actions[-1],
)
def test_a_process_that_ends_at_once(fleet, nursery, far_store, actions):
    """Its courier holds its stderr, so the run returns when that is done."""
    run = fleet.writer(far_store).run("client.py", *actions, check=False)
    how = actions[-1].partition(":")[2]
    assert (run.status, run.stderr) == (-getattr(signal, how, 0), "")
    assert nursery.run(fleet.reader(far_store), "client.py", *GETS).report == NAMES


def test_kcache_run_ends_only_when_a_killed_program_s_work_is_stored(fleet, nursery, far_store):
    command = [KCACHE, "run", "--", sys.executable, PROGRAMS / "client.py", *PUTS, "die:SIGKILL"]
    environment = {name: str(value) for name, value in fleet.writer(far_store).environment.items()}
    assert subprocess.run(command, env=environment).returncode == 128 + signal.SIGKILL
    assert nursery.run(fleet.reader(far_store), "client.py", *GETS).report == NAMES


def test_a_sigint_for_kcache_run_alone_reaches_the_program(fleet):
    code = "import time\ntry: print(flush=True); time.sleep(60)\nexcept KeyboardInterrupt: exit(7)"
    with subprocess.Popen(
        [KCACHE, "run", "--", sys.executable, "-c", code],
        env=fleet.host().environment,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as runner:
        runner.stdout.readline()
        runner.send_signal(signal.SIGINT)
        assert runner.wait(30) == 7


def test_what_one_user_writes_in_a_group_s_folder_the_others_can_replace(fleet, nursery, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    shared.chmod(0o2775)
    before = os.umask(0o022)
    try:
        fleet.writer(KCACHE_URL=shared / "store").run("client.py", *PUTS)
        (private := fleet.writer(KCACHE_URL=tmp_path / "private")).run("client.py", *PUTS)
    finally:
        os.umask(before)
    modes = {stat.S_IMODE(path.stat().st_mode) for path in shared.rglob("*")}
    assert modes == {0o2775, 0o664}
    for folder in (tmp_path / "private", private.cache_dir):
        assert not any(path.stat().st_mode & 0o022 for path in folder.rglob("*"))


def test_a_refusing_store_is_offered_little_of_a_backlog(fleet, nursery, empty_store, minio):
    with Proxy(minio.port) as proxy:
        host = fleet.writer(empty_store("s3") | aws_environment(proxy.port))
        proxy.refuse()
        nursery.run(host, "client.py", *(f"put:{n}" for n in range(300)))
        queued = list(host.cache_dir.glob("tier/.outbox/*/*/*"))
        for path in queued:
            os.utime(path, (0, 0))
        nursery.run(host, "client.py", "get:other")
        read = sum(path.stat().st_mtime > 0 for path in queued)
        assert (len(queued), read <= 32) == (300, True)
        proxy.listen()
        wait_until(lambda: nursery.run(host, "client.py", "flush").report == [True], 120)
    nursery.run(host, "client.py", "get:other")
    assert not list(host.cache_dir.glob("tier/.outbox/*/*"))


def test_with_no_thread_to_spare_timing_goes_on_and_the_work_waits(fleet, tmp_path):
    environment = fleet.writer(KCACHE_URL=tmp_path / "store", KCACHE_DIR=tmp_path).environment
    environment = {name: str(value) for name, value in environment.items()}
    cache = Cache.from_environment(environment)
    with (
        mock.patch.object(threading.Thread, "start", side_effect=RuntimeError),
        cache.uploads.paused(),
    ):
        cache.put(key_of("a"), Entry({}))
    assert not cache.flush()
    assert Cache.from_environment(environment).flush()
    assert len(list(tmp_path.glob("store/default/records/*/*/*"))) == 1
    cache.uploads._courier.dismiss()
