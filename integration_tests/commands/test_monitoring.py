"""Statistics on their way from hosts to Redis, the commands, and a real Prometheus."""

import json
import re
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from kcache_remote import Cache, Kind
from kcache_remote._cli import app
from kcache_remote._cli._scope import fleet_stats
from kcache_remote._config.settings import Settings
from kcache_remote._events import fleet_sender
from kcache_remote._events.counts import RUNS, Series, Summary
from kcache_remote._events.fleet import HOUR

from ..harness.hosts import KCACHE
from ..harness.servers import free_port, program, wait_until

MONITORING = Path(__file__).parents[2] / "monitoring"
NAME = 'f"} 1\n<script>alert(1)</script>\x1b[2J (a.py:1)'

CLIENT = """
import sys
sys.path.insert(0, {programs!r})
from client import *
from kcache_remote._events import fleet_sender
fleet_sender._EXIT_SECONDS = 60  # a loaded machine may need more than the usual
cache = Cache.from_environment()
with cache.events.compiling({name!r}):
"""


def use(host, code, **options):
    programs = str(Path(__file__).parents[1] / "programs")
    return host.python(CLIENT.format(programs=programs, name=NAME) + f"    {code}", **options)


def variables_of(host):
    return {name: str(value) for name, value in host.environment.items()}


def kcache(host, *arguments):
    """In this process, which spares the imports."""
    result = CliRunner().invoke(app, arguments, env=variables_of(host))
    assert result.exit_code == 0, result.exception
    return result.stdout


def stats_of(host):
    return fleet_stats(Settings.read(variables_of(host)))


def fleet_summary(host):
    return Summary.of(stats_of(host).totals())


def samples(text):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


@pytest.mark.parametrize("shape", ["s3+redis", "redis"])
def test_the_fleet_adds_up_writers_and_readers(fleet, empty_store, redis, shape):
    store = empty_store(shape)
    writer, reader = fleet.writer(store), fleet.reader(store)
    use(writer, "get(cache, 'a'); put(cache, 'a')")
    use(
        reader,
        "get(cache, 'a'); get(cache, 'b'); put(cache, 'b'); cache.events.bypass(KIND, 'why')",
    )
    use(fleet.reader(store, KCACHE_NAMESPACE="other"), "get(cache, 'a')")

    stats = json.loads(kcache(reader, "stats", "--fleet", "--json"))
    assert (stats["runs"], stats["writes"], stats["saved_seconds"]) == (2, 1, 2.0)
    assert (stats["hits"], stats["misses"]) == ({"redis": 1}, {"absent": 2})
    assert (stats["hit_rate"], stats["kinds"]["test"]["hit_rate_by_tier"]) == (
        0.25,
        {"redis": 0.25},
    )
    assert stats["costliest_misses"] == [
        {"function": NAME, "kind": "test", "misses": 2, "compile_seconds": 4.0}
    ]
    found = samples(kcache(reader, "metrics", "--fleet"))
    assert found["kcache_hits_total", "test", "redis"] == 1
    assert found["kcache_miss_compile_seconds_total", NAME] == 4
    keys = redis.client.keys(f"kcache-report:stats-1:{stats_of(reader).name}:*")
    assert keys
    assert all(redis.client.ttl(key) > 0 for key in keys)


def test_what_a_kill_or_an_outage_left_is_sent_once_by_a_later_run(fleet, empty_store, own_redis):
    host = fleet.reader(empty_store("folder"), KCACHE_REDIS_URL=own_redis.url)
    use(host, "get(cache, 'a'); import os; os.kill(os.getpid(), 9)", check=False)
    down = use(host, "get(cache, 'b')", KCACHE_REDIS_URL=f"redis://127.0.0.1:{free_port()}")
    assert len(down.warnings) == 1
    assert fleet_summary(host).runs == 0

    for runs in (3, 4):
        use(host, "get(cache, 'c')")
        summary = fleet_summary(host)
        assert (summary.runs, summary.total.misses.total()) == (runs, runs)
        assert summary.total.errors == down.stats.errors != {}


def test_a_program_that_keeps_running_reports_as_it_goes(fleet, empty_store, monkeypatch):
    monkeypatch.setattr(fleet_sender, "_PAUSE_SECONDS", 0.01)
    host = fleet.reader(empty_store("redis"))
    cache = Cache.from_environment(variables_of(host) | {"KCACHE_DIR": str(host.cache_dir)})
    for count in (1, 2):
        cache.events.bypass(Kind("test"), "why")
        wait_until(lambda: fleet_summary(host).total.bypasses == {"why": count})  # noqa: B023
    assert fleet_summary(host).runs == 1


def test_a_host_that_may_not_report_goes_on_without_a_word(fleet, empty_store, own_redis):
    own_redis.client.execute_command("ACL SETUSER reader on >pw ~* +@read +@connection")
    url = own_redis.url.replace("//", "//reader:pw@")
    host = fleet.reader(empty_store("folder"), KCACHE_REDIS_URL=url, KCACHE_STRICT="1")
    run = use(host, "get(cache, 'a')")
    assert (run.stderr, run.stats.errors, own_redis.client.keys()) == ("", {}, [])
    assert "hincrbyfloat" in {entry["object"] for entry in own_redis.client.acl_log()}


def test_what_is_not_a_count_in_redis_is_left_out(fleet, empty_store, redis):
    host = fleet.reader(empty_store("redis"))
    stats = stats_of(host)
    stats.add({int(time.time()) // HOUR * HOUR: {Series("hits", "test", "local"): 3}})
    junk = {"{": 1, "7": 1, "[]": 1, '["add"]': 1, '["writes"]': "nan", '["runs"]': -1}
    for key in redis.client.keys(f"kcache-report:stats-1:{stats.name}:*"):
        redis.client.hset(key, mapping=junk | {'["misses", "\\ud800", 5]': 1})
    assert "Hits by tier: local (3)" in kcache(host, "stats", "--fleet")


@contextmanager
def running(*command, **options):
    process = subprocess.Popen(list(map(str, command)), text=True, **options)
    try:
        yield process
    finally:
        process.kill()
        process.communicate()


@contextmanager
def exporter(host):
    command = KCACHE, "metrics", "--fleet", "--listen", "0"
    with running(*command, env=variables_of(host), stdout=subprocess.PIPE) as process:
        yield "127.0.0.1:" + re.search(r"port (\d+)", process.stdout.readline())[1]


HEALTHY = {
    RUNS: 1,
    Series("hits", "fx-graph", "redis"): 900,
    Series("misses", "fx-graph", "absent"): 200,
    Series("bytes_read", "fx-graph"): 5000,
    Series("saved_seconds", "fx-graph"): 60,
}
SICK = {
    Series("hits", "fx-graph", "local"): 10,
    Series("misses", "fx-graph", "absent"): 200,
    Series("bypasses", "fx-graph", NAME): 1,
    Series("errors", "", "s3: slow"): 20,
    Series("refusals", "fx-graph", "changed"): 1,
    Series("verifications", "fx-graph", "different"): 1,
    Series("compile_seconds", "fx-graph", NAME): 30,
}


def test_prometheus_meets_each_alert_s_condition_and_answers_each_panel(
    fleet, empty_store, tmp_path
):
    hosts = {job: fleet.reader(empty_store("redis")) for job in ("healthy", "sick")}
    hosts["down"] = fleet.reader(KCACHE_URL=f"redis://127.0.0.1:{free_port()}")
    healthy, sick = stats_of(hosts["healthy"]), stats_of(hosts["sick"])
    address = f"127.0.0.1:{free_port()}"

    def ask(path, **parameters):
        with urlopen(f"http://{address}/api/v1/{path}?{urlencode(parameters)}") as answer:
            return json.load(answer)["data"]

    def alerts_after_more_work():
        time.sleep(0.25)
        healthy.add({0: HEALTHY})
        sick.add({0: SICK})
        return {(a["labels"]["job"], a["labels"]["alertname"]) for a in ask("alerts")["alerts"]}

    names = set(re.findall(r"- alert: (\w+)", (MONITORING / "alerts.yml").read_text()))
    expected = {("sick", name) for name in names - {"KcacheCountsUnreadable", "KcacheExporterDown"}}
    expected.add(("down", "KcacheCountsUnreadable"))
    with ExitStack() as stack:
        exporters = stack.enter_context(ExitStack())
        targets = {job: exporters.enter_context(exporter(host)) for job, host in hosts.items()}
        config = {
            "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
            "rule_files": [str(MONITORING / "alerts.yml")],
            "scrape_configs": [
                {"job_name": job, "static_configs": [{"targets": [target]}]}
                for job, target in targets.items()
            ],
        }
        (tmp_path / "prometheus.yml").write_text(json.dumps(config))
        command = program("prometheus"), f"--web.listen-address={address}"
        stack.enter_context(running(*command, cwd=tmp_path))
        wait_until(lambda: alerts_after_more_work() == expected)

        for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]:
            for target in panel["targets"]:
                query = re.sub(r"\$__\w+", "1h", target["expr"].replace("$job", ".+"))
                assert ask("query", query=query)["result"], panel["title"]
        costly = ask("query", query="kcache_miss_compile_seconds_total")["result"]
        assert [each["metric"]["function"] for each in costly] == [NAME]

        exporters.close()
        wait_until(
            lambda: {(job, "KcacheExporterDown") for job in hosts} <= alerts_after_more_work()
        )
