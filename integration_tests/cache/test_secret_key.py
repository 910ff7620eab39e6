"""KCACHE_SIGNING_KEY as the ARN of a secret. A proxy before moto counts and spoils the fetches."""

import sys
import uuid

import pytest

from kcache_remote import SettingError
from kcache_remote._config import aws_secret
from kcache_remote._config.key_files import read_signing_key
from kcache_remote._doctor.settings import check_settings
from kcache_remote._kit.finding import State

from ..harness.moto import Moto
from ..harness.proxy import Proxy
from ..harness.servers import wait_until
from ..harness.stores import environment_of

# As Inductor starts its workers: a new interpreter, which then forks.
FAMILY = """
import multiprocessing, os, subprocess, sys
from kcache_remote import Cache, Entry, Key, Kind

def put(name):
    cache.put(Key.of(Kind("test"), {"name": name}), Entry({"text": name.encode()}))
    cache.flush()

cache = Cache.from_environment()
if sys.argv[1:]:
    with multiprocessing.get_context("fork").Pool(3) as workers:
        workers.map(put, "abc", 1)
else:
    subprocess.run([sys.executable, __file__, "workers"], check=True)
    put("d")
    print(os.environ)
"""


@pytest.fixture(scope="module")
def moto(tmp_path_factory):
    with Moto(tmp_path_factory.mktemp("moto")) as server:
        yield server


@pytest.fixture
def proxy(moto):
    with Proxy(moto.port) as proxy:
        yield proxy


@pytest.fixture
def stored(moto, proxy, empty_store):
    """The settings of a host whose key is in a new secret with this value."""
    store = empty_store("folder")

    def settings(**value):
        secret = moto.client("secretsmanager").create_secret(Name=uuid.uuid4().hex, **value)
        return (
            store
            | moto.environment
            | {
                "KCACHE_SIGNING_KEY": secret["ARN"],
                "AWS_ENDPOINT_URL": f"http://127.0.0.1:{proxy.port}",
                "AWS_DEFAULT_REGION": "eu-west-1",  # the ARN's own region must be asked
            }
        )

    return settings


@pytest.fixture
def pem(fleet):
    return (fleet.folder / "key").read_text()


def test_a_program_and_its_workers_fetch_it_once_and_leave_it_nowhere(fleet, stored, proxy, pem):
    settings = stored(SecretString=pem)
    writer = fleet.host(settings)
    (writer.home / "family.py").write_text(FAMILY)
    run = writer.command(sys.executable, "family.py")
    assert (run.stats.writes, run.warnings, proxy.connections) == (4, [], 1)
    body = pem.splitlines()[1]
    assert body not in run.stdout + run.stderr
    files = [path for path in writer.home.rglob("*") if path.is_file()]
    assert not [path for path in files if body.encode() in path.read_bytes()]
    reader = fleet.reader({"KCACHE_URL": settings["KCACHE_URL"]})
    assert reader.run("client.py", "get:a", "get:d").report == ["a", "d"]


def test_hits_fetch_it_only_to_learn_that_an_unlisted_signer_is_this_host(
    fleet, stored, proxy, pem
):
    settings = stored(SecretBinary=pem.encode())
    fleet.writer({"KCACHE_URL": settings["KCACHE_URL"]}).run("client.py", "put:a")
    listed = fleet.reader(settings).run("client.py", "get:a")
    assert (listed.report, proxy.connections) == (["a"], 0)
    unlisted = fleet.host(settings).run("client.py", "get:a")
    assert (unlisted.report, proxy.connections) == (["a"], 1)


def test_turning_the_cache_on_keeps_the_arn_and_imports_no_aws_library(fleet, stored, pem):
    settings = stored(SecretString=pem)
    run = fleet.host(settings).python(
        "import json, os, sys, kcache_remote; kcache_remote.enable()\n"
        "print(json.dumps([os.environ['KCACHE_SIGNING_KEY'], 'botocore' in sys.modules]))"
    )
    assert run.report == [settings["KCACHE_SIGNING_KEY"], False]


@pytest.mark.parametrize(
    ("value", "frozen", "cause"),
    [
        ({}, False, "put-secret-value"),
        ({"SecretString": "hunter2"}, False, "holds no whole PEM"),
        ({"SecretString": "hunter2"}, True, "has not answered"),
    ],
    ids=["empty", "no key", "frozen"],
)
def test_without_it_a_writer_warns_once_and_goes_on_reading(
    fleet, stored, proxy, value, frozen, cause
):
    settings, proxy.frozen = stored(**value), frozen
    fleet.writer({"KCACHE_URL": settings["KCACHE_URL"]}).run("client.py", "put:a")
    run = fleet.reader(settings).run("client.py", "put:b", "put:c", "get:a")
    [warning] = run.warnings
    assert cause in warning
    assert settings["KCACHE_SIGNING_KEY"] in warning
    assert "hunter2" not in run.stderr
    assert (run.report, run.stats.writes, run.stats.errors.total()) == (["a"], 0, 2)


def test_a_host_that_cannot_check_its_own_entries_says_why(fleet, stored):
    settings = stored()
    fleet.writer({"KCACHE_URL": settings["KCACHE_URL"]}).run("client.py", "put:a")
    host = fleet.host(settings)
    run = host.run("client.py", "get:a")
    assert run.report == [None]
    assert "cannot fetch the secret" in run.warnings[0]


def test_doctor_fetches_it(stored, pem):
    for value, state in (({"SecretString": pem}, State.OK), ({}, State.FAIL)):
        with environment_of(settings := stored(**value)):
            states = {finding.subject: finding.state for finding in check_settings(settings)}
        assert states["KCACHE_SIGNING_KEY"] is state


def test_a_fetch_that_failed_is_tried_again(fleet, moto, stored, pem, monkeypatch):
    monkeypatch.setattr(aws_secret, "_PAUSE_SECONDS", 0)
    settings = stored()
    with environment_of(settings):
        key = read_signing_key(arn := settings["KCACHE_SIGNING_KEY"])
        with pytest.raises(SettingError, match="cannot fetch"):
            key.sign(b"")
        moto.client("secretsmanager").put_secret_value(SecretId=arn, SecretString=pem)
        assert wait_until(lambda: key.public) == fleet.key.public


def test_a_place_that_is_not_this_programs_memory_is_left_alone(fleet, stored, pem, tmp_path):
    """As when a scheduler copies the environment to another host."""
    (other := tmp_path / "other").write_text("")
    (tmp_path / "link").symlink_to(other)
    settings = stored(SecretString=pem) | {"_KCACHE_SECRET_PLACE": tmp_path / "link"}
    with environment_of(settings):
        assert read_signing_key(settings["KCACHE_SIGNING_KEY"]).public == fleet.key.public
    assert other.read_text() == ""
