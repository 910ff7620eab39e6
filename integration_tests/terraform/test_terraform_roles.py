"""The product under each role, with the module's own policies in MinIO and its ACLs in Redis."""

import json
import os
import uuid
from dataclasses import dataclass

import pytest
import redis
from botocore.exceptions import ClientError

from kcache_remote._config.settings import Settings
from kcache_remote._doctor.stores import check_stores
from kcache_remote._kit.finding import State

from ..harness.hosts import Fleet
from ..harness.moto import aws_client
from ..harness.servers import Minio, Redis, wait_until
from ..harness.stores import environment_of
from ..harness.terraform import Workspace

pytestmark = pytest.mark.slow

ROLES = ("reader", "writer", "maintainer")
BUCKET = "store"  # as the mocked provider names it


@pytest.fixture(scope="module")
def tested(tmp_path_factory):
    """The messages of the module's own tests."""
    workspace = Workspace(tmp_path_factory.mktemp("mocked"))
    workspace.init()
    lines = workspace.run("terraform", "test", "-verbose", "-json").splitlines()
    return [json.loads(line) for line in lines if '"production"' in line or "test_summary" in line]


def test_the_modules_own_tests_pass(tested):
    summary = tested[-1]["test_summary"]
    assert (summary["status"], summary["passed"]) == ("pass", 7)


@pytest.fixture(scope="module")
def made(tested):
    """The attributes of what the module makes with every option on, by address."""
    [state] = [message["test_state"] for message in tested if "test_state" in message]
    return {each["address"]: each["values"] for each in state["root_module"]["resources"]}


@dataclass
class Site:
    fleet: Fleet
    minio: Minio
    admin: redis.Redis
    redis_port: int
    passwords: dict
    sessions: dict
    namespace: str = ""

    def host(self, role, **variables):
        settings = self.sessions[role] | {
            "KCACHE_URL": f"s3://{BUCKET}",
            "KCACHE_REDIS_URL": self.redis_url(role),
            "KCACHE_NAMESPACE": self.namespace,
            "KCACHE_TRUSTED_KEYS": str(self.fleet.folder / "key.pub"),  # every role gets them
        }
        make = self.fleet.writer if role == "writer" else self.fleet.reader
        return make(settings, **variables)

    def redis_url(self, role):
        return f"redis://{role}:{self.passwords[role]}@127.0.0.1:{self.redis_port}"

    def s3(self, role):
        return aws_client("s3", self.sessions[role])

    def objects(self, folder):
        listing = self.minio.client.list_objects_v2(
            Bucket=BUCKET, Prefix=f"{self.namespace}/{folder}"
        )
        return [each["Key"] for each in listing.get("Contents", ())]

    def keys(self, pattern):
        return self.admin.keys(pattern.format(self.namespace))

    def refused(self):
        """What Redis has refused since the last call."""
        log = self.admin.acl_log(128)
        self.admin.acl_log_reset()
        return {(entry["username"], entry["object"]) for entry in log}


@pytest.fixture(scope="module")
def servers(made, fleet, minio, tmp_path_factory):
    users = {role: made[f'aws_elasticache_user.role["{role}"]'] for role in (*ROLES, "default")}
    passwords = {role: user["passwords"][0] for role, user in users.items()}
    policies = {role: made[f'aws_iam_policy.role["{role}"]']["policy"] for role in ROLES}
    sessions = {role: session_with(policy, minio) for role, policy in policies.items()}
    minio.client.create_bucket(Bucket=BUCKET)
    with Redis(tmp_path_factory.mktemp("redis")) as index:
        index.client.execute_command("ACL SETUSER admin on >admin ~* +@all")
        admin = redis.Redis("127.0.0.1", index.port, username="admin", password="admin")
        for role, user in users.items():
            rules = ("reset", f">{passwords[role]}", *user["access_string"].split())
            admin.execute_command("ACL SETUSER", user["user_name"], *rules)
        yield Site(fleet, minio, admin, index.port, passwords, sessions)


def session_with(policy, minio):
    """The variables of a host with the policy's S3 statements. MinIO refuses any others."""
    policy = json.loads(policy)
    statements = [each for each in policy["Statement"] if each["Action"][0].startswith("s3:")]
    granted = aws_client("sts", minio.environment).assume_role(
        RoleArn="arn:aws:iam::000000000000:role/any",
        RoleSessionName="test",
        Policy=json.dumps(policy | {"Statement": statements}),
    )["Credentials"]
    return minio.environment | {
        "AWS_ACCESS_KEY_ID": granted["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": granted["SecretAccessKey"],
        "AWS_SESSION_TOKEN": granted["SessionToken"],
    }


@pytest.fixture
def site(servers):
    """With two entries that a writer made. Redis must refuse nothing that a test leaves unread."""
    servers.namespace = uuid.uuid4().hex[:12]
    servers.refused()
    run = servers.host("writer").run("get_or_make.py", "a", "b")
    assert (run.report, run.stats.writes, run.warnings) == (["a", "b"], 2, [])
    yield servers
    assert servers.refused() == set()


def test_a_reader_hits_and_reports_and_a_writer_takes_leases(site):
    assert len(site.keys("kcache-index:*:lease:{}:*")) == 2
    reader = site.host("reader")
    run = reader.run("get_or_make.py", "a", "b", "absent")
    assert (run.report, run.stats.hits, run.warnings) == (["absent"], {"redis": 2}, [])
    assert len(site.objects("records/")) == 2

    def has_reported():  # a host gives its reports only a moment at exit
        site.host("reader").run("client.py", "get:a")
        counts = json.loads(reader.kcache("stats", "--fleet", "--json").stdout)
        return counts["hits"] and site.keys("kcache-report:use:*:{}/*")

    wait_until(has_reported)
    alone = site.host("reader", KCACHE_REDIS_URL=None).run("client.py", "get:a", "get:absent")
    assert (alone.report, alone.stats.hits, alone.warnings) == (["a", None], {"s3": 1}, [])
    for command in ("explain", "ls", "verify"):
        reader.kcache(command)


def test_a_reader_cannot_write_even_with_the_signing_key(site):
    key = site.fleet.folder / "key"
    before = site.objects("")
    run = site.host("reader", KCACHE_SIGNING_KEY=key).run("client.py", "put:c")
    assert (run.stats.writes, site.objects("")) == (0, before)
    assert "s3: forbidden" in run.stats.errors
    with pytest.raises(ClientError, match="AccessDenied"):
        site.s3("reader").delete_object(Bucket=BUCKET, Key=before[0])

    client = redis.Redis.from_url(site.redis_url("reader"))
    record = site.keys("kcache-index:*:{}/records/*")[0]
    for command in (
        ("SET", record, ""),
        ("EXPIRE", record, 0),
        ("UNLINK", record),
        ("SET", "kcache-index:0:lease:0", ""),
        ("SET", "another-application", ""),
        ("FLUSHALL",),
    ):
        with pytest.raises(redis.exceptions.NoPermissionError):
            client.execute_command(*command)
    with pytest.raises(redis.AuthenticationError):
        redis.Redis("127.0.0.1", site.redis_port).get(record)
    site.refused()


def test_a_writer_cannot_delete(site):
    before = site.objects("records/")
    run = site.host("writer").kcache("gc", "--max-size", "0.001kB", check=False)
    assert run.status == 1
    assert "forbidden" in run.stderr
    assert site.refused() == {("writer", "unlink")}
    with pytest.raises(ClientError, match="AccessDenied"):
        site.s3("writer").delete_object(Bucket=BUCKET, Key=before[0])
    assert site.objects("records/") == before


def test_a_maintainer_can_reindex_purge_and_gc(site):
    def maintain(*command):
        return json.loads(site.host("maintainer").kcache(*command, "--json").stdout)

    site.admin.delete(*site.keys("kcache-index:*:{}/records/*"))
    maintain("reindex")
    assert len(site.keys("kcache-index:*:{}/records/*")) == 2
    doomed = site.objects("records/")[0].rpartition("/")[2][:16]
    assert maintain("purge", doomed)["count"] == 1
    assert len(site.objects("records/")) == 1
    assert maintain("gc", "--max-size", "0.001kB")["removed_keys"] == 1
    assert site.objects("records/") == site.keys("kcache-index:*:{}/records/*") == []
    assert len(site.objects("blobs/")) < 2


def test_doctor_finds_nothing_wrong_with_any_roles_stores(site):
    for role in ROLES:
        with environment_of(site.host(role).environment):
            findings = list(check_stores(Settings.read(os.environ)))
        assert {finding.state for finding in findings} == {State.OK}, findings
    # It finds out whether a writer can delete by trying.
    assert site.refused() <= {("writer", "unlink")}
