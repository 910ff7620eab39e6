"""Redis as it is deployed. On each, a writer shares under a lease and a reader waits and loads."""

import pytest

from ..harness.proxy import Proxy
from ..harness.servers import Redis, free_port
from ..harness.stores import RawStore
from ..harness.topologies import running_cluster, running_sentinel, tls_options

NAMES = [str(n) for n in range(20)]
GETS, PUTS = [f"get:{n}" for n in NAMES], [f"put:{n}" for n in NAMES]
# All that the cache needs. ElastiCache Serverless has each of them.
READER_COMMANDS = ("getrange", "cluster|slots", "command", "asking")
WRITER_COMMANDS = (*READER_COMMANDS, "get", "set", "eval")


@pytest.fixture
def share(fleet, nursery):
    def share(url, reader_url=None):
        writer = nursery.start(fleet.writer(KCACHE_URL=url), "client.py", *PUTS, "make:graph")
        writer.reach("compile")
        host = fleet.reader(KCACHE_URL=reader_url or url)
        reader = nursery.start(host, "client.py", "make:graph", *GETS)
        reader.reach("wait")
        writer.release("compile")
        written, read = writer.finish(), reader.finish()
        assert (written.warnings, read.warnings) == ([], [])
        assert (written.stats.writes, read.report) == (22, ["loaded", *NAMES])

    return share


def add_users(server):
    for user, commands in (("reader", READER_COMMANDS), ("writer", WRITER_COMMANDS)):
        rights = (f"+{command}" for command in commands)
        server.client.execute_command("ACL", "SETUSER", user, "on", ">p@ss", "~kcache:*", *rights)


def logins(url):
    return [url.replace("//", f"//{user}:p%40ss@") for user in ("writer", "reader")]


@pytest.mark.parametrize("name", ["redis-server", "valkey-server"])
def test_acl_users_with_the_fewest_commands(share, tmp_path, name):
    with Redis(tmp_path, name=name) as server:
        add_users(server)
        server.client.execute_command("ACL", "SETUSER", "default", "off")
        share(*logins(server.url))


def test_a_password_and_a_database(share, own_redis):
    own_redis.client.config_set("requirepass", "secret")
    share(own_redis.url.replace("//", "//:secret@") + "/3")
    assert list(own_redis.client.info("keyspace")) == ["db3"]


def test_tls_checks_the_certificate(share, fleet, nursery, tmp_path):
    port = free_port()
    with Redis(tmp_path, "--tls-port", port, *tls_options(tmp_path)):
        url = f"rediss://127.0.0.1:{port}"
        share(f"{url}?ssl_ca_certs={tmp_path}/tls.crt")
        misnamed = f"rediss://localhost:{port}?ssl_ca_certs={tmp_path}/tls.crt"
        for unproven in (url, misnamed):
            run = nursery.run(fleet.reader(KCACHE_URL=unproven), "client.py", "get:0")
            assert run.report == [None]
            assert "CERTIFICATE_VERIFY_FAILED" in run.stderr


@pytest.mark.parametrize("scheme", ["redis", "rediss"])
def test_a_bad_option_is_not_blamed_on_the_server(fleet, nursery, redis, tmp_path, scheme):
    (tmp_path / "redis.crt").touch()
    url = f"{scheme}://127.0.0.1:{redis.port}?ssl_ca_certs={tmp_path}/{scheme}.crt"
    (warning,) = nursery.run(fleet.reader(KCACHE_URL=url), "client.py", "get:0").warnings
    assert "Correct or remove that option" in warning


def test_a_cluster_with_tls_and_acl_users(share, tmp_path):
    tls, ports = tls_options(tmp_path), []

    def options():
        ports.append(free_port())
        return ("--tls-port", ports[-1], *tls)

    with running_cluster(tmp_path, options) as cluster:
        for node in cluster.masters:
            add_users(node)
        url = f"rediss://127.0.0.1:{ports[0]}?ssl_ca_certs={tmp_path}/tls.crt"
        share(*logins(url))
        assert all(node.client.dbsize() for node in cluster.masters)
        names = RawStore({"KCACHE_URL": url}).names("records/")
        assert len(names) == 22
        assert all(RawStore({"KCACHE_URL": url}).store.get_many(dict.fromkeys(names, 9)).values())


@pytest.mark.parametrize("running", [running_cluster, running_sentinel])
def test_a_running_program_follows_a_failover(share, fleet, nursery, tmp_path, running):
    with running(tmp_path) as deployed:
        share(deployed.url)
        later = [f"retry:{name}" for name in NAMES[10:]]
        host = fleet.writer(KCACHE_URL=deployed.url)
        program = nursery.start(host, "client.py", *GETS[:10], "meet:on", *later, "put:a", "flush")
        program.reach("on")
        deployed.kill_master()
        deployed.fail_over()
        program.release("on")
        assert program.finish().report == [*NAMES, True]


def test_a_writer_leaves_a_master_that_became_a_replica(fleet, nursery, own_redis, tmp_path):
    """Behind one name, as on ElastiCache. The old master keeps its connections open."""
    with Proxy(own_redis.port) as name, Redis(tmp_path / "successor") as successor:
        host = fleet.writer(KCACHE_URL=f"redis://127.0.0.1:{name.port}")
        program = nursery.start(host, "client.py", "get:a", "meet:on", "put:a", "flush", "flush")
        program.reach("on")
        own_redis.client.replicaof("127.0.0.1", successor.port)
        name.target = successor.port
        program.release("on")
        assert program.finish().report[-1] is True
        assert successor.client.keys("*/records/*")


def test_sentinels_with_a_password_of_their_own(share, fleet, nursery, tmp_path):
    with running_sentinel(tmp_path) as deployed:
        deployed.sentinel.client.execute_command("ACL", "SETUSER", "default", ">watch")
        add_users(deployed.masters[0])
        share(*logins(f"{deployed.url}?sentinel_password=watch"))
        host = fleet.reader(KCACHE_URL=f"{deployed.url}?sentinel_password=hunter2")
        (warning,) = nursery.run(host, "client.py", "get:0").warnings
    assert f"127.0.0.1:{deployed.sentinel.port}" in warning
    assert "AuthenticationError" in warning
    assert "hunter2" not in warning


@pytest.mark.parametrize("policy", ["noeviction", "allkeys-random", "volatile-lru"])
def test_an_index_that_is_too_small_loses_nothing(fleet, nursery, empty_store, own_redis, policy):
    store, redis = empty_store("s3") | {"KCACHE_REDIS_URL": own_redis.url}, own_redis.client
    redis.config_set("maxmemory-policy", policy)
    redis.config_set("maxmemory", redis.info("memory")["used_memory"] + 1_200_000)
    nursery.run(fleet.writer(store), "client.py", *(f"{put}:::100000" for put in PUTS))
    run = nursery.run(fleet.reader(store), "client.py", *GETS)
    assert (run.report, run.stats.refusals) == (NAMES, {})
    assert run.stats.hits["s3"] > 0
    assert (redis.info("stats")["evicted_keys"] > 0) == (policy != "noeviction")
