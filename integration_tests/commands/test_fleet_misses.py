"""Reports of misses, from hosts that need no compiler, through Redis to `explain --fleet`."""

import json
import os
import re
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from kcache_inductor.kinds import AOT_AUTOGRAD, CPP_KERNEL, FX_GRAPH
from kcache_remote import Entry, Key, digest
from kcache_remote._config.settings import Settings
from kcache_remote._events import fleet_misses, fleet_sender
from kcache_remote._events.fleet_misses import DAY, FleetMisses
from kcache_remote._events.losses import Loss
from kcache_remote._format.details import pack
from kcache_remote._format.miss_report import MAX_REPORT_BYTES, MissReport, Sample
from kcache_remote._stores.redis import RedisStore

from ..harness.hosts import PROGRAMS
from ..harness.site import Site, hosts_exiting

HOSTILE = "<script>alert(1)</script>\x1b[2J\n"


@pytest.fixture
def site(empty_store, own_redis, tmp_path, monkeypatch):
    monkeypatch.setattr(fleet_sender, "_EXIT_SECONDS", 60)  # a loaded machine may need more
    monkeypatch.setattr("kcache_remote._tiers.purges.FRESH_SECONDS", 0.05)
    with hosts_exiting():
        yield Site(empty_store("folder") | {"KCACHE_REDIS_URL": own_redis.url}, tmp_path)


def graph(kind=AOT_AUTOGRAD, threads=2, rank=0, piece=0, inputs=1):
    details = {
        "host": {"the thread count": str(threads), "the rank": str(rank)},
        "inputs": {f"the shape of input {n} (`{digest(str(n))}`)": "(4,)" for n in range(inputs)},
        "operations": {"the number of `add` calls": str(piece)},
    }
    return replace(Key.of(kind, {"graph": digest(str(details))}), details=lambda: details)


def compile_on(host, function, seconds, **traits):
    """Miss a graph as Inductor does: at both levels, and with a kernel. It reports midway too."""
    cache = host.cache
    traced, lowered = graph(**traits), graph(FX_GRAPH, **traits)
    kernel = Key.of(CPP_KERNEL, {"source": lowered.digest})
    with cache.events.compiling(function):
        for key in (traced, lowered, kernel):
            cache.get(key)
        cache.reports.send_leftovers()
        for key, share in ((kernel, 0.5), (lowered, 0.9), (traced, 1)):
            cache.put(key, Entry({}, compile_seconds=seconds * share))
    assert cache.flush()
    cache.reports.send_leftovers()


def warm(site, function, **traits):
    writer = site.writer()
    with writer.cache.events.compiling(function):
        writer.cache.put(graph(**traits), Entry({}))
    assert writer.cache.flush()


def explained(site, *arguments):
    causes = site.kcache("explain", "--fleet", "--json", *arguments).json["causes"]
    return [(each["runs"], each["seconds"], each["function"], *each["causes"]) for each in causes]


def reports_of(site):
    settings = Settings.read(site.environment())
    return FleetMisses(RedisStore(settings.redis_url), settings.fleet)


def report(function="f", number=0, age=0, **fields):
    sample = Sample("pod", "job", time.time() - age)
    return replace(
        MissReport("test", f"{number:064}", "purged", function, "why", sample, {}), **fields
    )


def test_misses_are_grouped_by_cause_and_ranked_by_the_time_lost(site):
    assert "no host has reported a miss" in site.kcache("explain", "--fleet").stdout
    for piece in (0, 1):
        warm(site, "Big.forward", piece=piece)
    for rank in range(3):
        warm(site, "Small.forward", piece=9, rank=rank)
    for _ in range(2):  # each run misses both pieces
        host = site.reader(KCACHE_LABEL="big:1")
        for piece in (0, 1):
            compile_on(host, f"Big.forward (big.py:{piece})", 100, threads=1, piece=piece)
    for rank in range(3):  # each run misses a key of its own
        compile_on(site.reader(), "Small.forward (small.py:1)", 10, threads=8, piece=9, rank=rank)
    assert explained(site) == [
        (2, 400, "Big.forward", "the thread count is 1 here and 2 there"),
        (3, 30, "Small.forward", "the thread count is 8 here and 2 there"),
    ]
    text = site.kcache("explain", "--fleet").stdout
    assert "2 runs, 6.7 min: Big.forward missed" in text
    assert f"Here:    {os.uname().nodename} at" in text
    assert "Labels:  big:1" in text


def test_a_bypass_costs_the_time_of_its_compile(site, monkeypatch):
    cache = site.reader().cache
    with cache.events.compiling("f (a.py:1)"):
        for kind in (AOT_AUTOGRAD, FX_GRAPH):
            cache.events.bypass(kind, "a custom rewrite")
        monkeypatch.setattr(cache.clock, "skipped", 600)
    cache.reports.send_leftovers()
    assert explained(site) == [
        (1, pytest.approx(600, abs=60), "f", "it could not be cached: a custom rewrite")
    ]


def test_a_model_with_thousands_of_inputs_is_still_explained(site, own_redis):
    warm(site, "f", inputs=3000)
    compile_on(site.reader(), "f", 5, threads=1, inputs=3000)
    assert explained(site) == [(1, 5, "f", "the thread count is 1 here and 2 there")]
    sizes = map(own_redis.client.strlen, own_redis.client.keys("kcache-report:misses-1:*:day:*"))
    assert 1000 < max(sizes) <= MAX_REPORT_BYTES + 24


def test_reports_stay_within_their_slots_and_days_and_no_time_is_dropped(site, own_redis):
    reports = reports_of(site)
    reports.add([Loss(report("hog", number), 1, 1, 1) for number in range(100)])
    assert explained(site) == [
        (0, 68, "hog", "unknown: these misses are beyond the bounds on reports"),
        (32, 32, "hog", "why"),
    ]
    reports.add([Loss(report(f"f{number}"), 1, 1, 1) for number in range(400)])
    assert len(own_redis.client.keys("*:day:*[0-9]")) <= fleet_misses.SLOTS
    assert site.kcache("explain", "--fleet", "--json").json["seconds"] == 500
    assert all(0 < own_redis.client.ttl(key) <= 8 * DAY for key in own_redis.client.keys("*"))

    own_redis.client.flushall()
    reports.add([Loss(report(f"{days} days", age=days * DAY), 1, 1, days) for days in (1, 3, 9)])
    assert [each[2] for each in explained(site)] == ["3 days", "1 days"]
    assert [each[2] for each in explained(site, "--since", "2d")] == ["1 days"]
    assert "7 days" in site.kcache("explain", "--fleet", "--since", "8d", status=1).stderr


def test_whatever_a_report_holds_stays_text(site, own_redis, tmp_path):
    warm(site, "f")
    sample = Sample(HOSTILE, HOSTILE + "\ud800" * 5000, time.time())
    reports = reports_of(site)
    reports.add([Loss(report(HOSTILE, cause=HOSTILE, sample=sample), 1, 1, 9000)])
    sound = json.loads(report(kind="aot-autograd", cause="").encode())
    wrong = [
        *({name: value} for name in sound for value in (None, 7, [[]], "../x")),
        *({"evidence": pack(each)} for each in ([1], {"parts": 1}, {"details": {"host": [1]}})),
        {"evidence": pack({"details": {"host": {"the thread count": {"a": HOSTILE}}}})},
        {"evidence": pack({"parts": {"extra": "\ud800"}, "details": {"\ud800": {"\ud800": "1"}}})},
        {"evidence": pack({"details": {"host": {"x": "0" * (2 << 20)}}})},
        *({"sample": json.dumps(["a", "b", time])} for time in (1e300, "nan", 10**400)),
    ]
    for number, change in enumerate([*wrong, None]):
        reports.add([Loss(carrier := report(f"g{number}"), 1, 1, 1)])
        keys = own_redis.client.keys("*:day:*[0-9]")
        (key,) = (k for k in keys if own_redis.client.get(k).startswith(carrier.id.encode()))
        body = json.dumps(sound | change).encode() if change else b"[" * 30000
        own_redis.client.set(key, own_redis.client.getrange(key, 0, 23) + body)
    for key in own_redis.client.keys("kcache-report:misses-1:*:hour:*"):
        own_redis.client.hset(key, mapping={"x": 1, f"1 {'a' * 16} runs": "inf", "\xff": "y"})

    text = site.kcache("explain", "--fleet").stdout
    assert "<script>alert(1)</script>\\x1b[2J\\n missed" in text
    assert "\x1b" not in text
    (host := site.reader()).get("a")
    host.cache.reports.send_leftovers()
    site.kcache("report", "--fleet", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert ("&lt;script&gt;" in page, "<script" in page) == (True, False)


def test_readers_with_the_module_s_rights_report_and_send_no_secret(site, own_redis):
    roles = (Path(__file__).parents[2] / "terraform/roles.tf").read_text()
    rights = re.search(r'host_rights = "(.*)"', roles)[1]
    own_redis.client.execute_command(f"ACL SETUSER reader on >hunter22 %R~kcache-index:* {rights}")
    url = own_redis.url.replace("//", "//reader:hunter22@")
    cache = site.reader(KCACHE_REDIS_URL=url, KCACHE_EXTRA_KEY="opensesame").cache
    cache.get(cache.key(CPP_KERNEL, {"command": f"-DURL={url}"}))
    cache.events.bypass(FX_GRAPH, f"cannot reach {url}")
    cache.reports.send_leftovers()
    assert (len(explained(site)), own_redis.client.acl_log()) == (2, [])
    sent = repr(reports_of(site).read(0, 10))
    assert "-DURL=redis://reader:***@" in sent
    assert not re.search("hunter22|opensesame", sent)


def test_kcache_run_reports_for_a_program_that_was_killed(site):
    site.kcache("run", sys.executable, PROGRAMS / "client.py", "get:a", "die:SIGKILL", status=137)
    assert explained(site)[0][0] == 1


@pytest.mark.parametrize("read_only", ["HOME", "KCACHE_DIR"])
def test_a_read_only_pod_hits_is_counted_and_gets_true_advice(site, fleet, read_only):
    site.writer().put("a")
    pod = fleet.host(site.environment(KCACHE_DIR=None))
    (folder := pod.home / "read-only").mkdir(mode=0o555)
    pod.environment[read_only] = folder
    without_powers = ("setpriv", "--bounding-set=-all") if os.getuid() == 0 else ()
    kcache = *without_powers, sys.executable, "-m", "kcache_remote"
    run = pod.command(*kcache, "run", sys.executable, PROGRAMS / "client.py", "get:a", "get:b")
    assert run.report == ["a", None]
    *advice, summary = run.warnings
    assert "hits 1, misses 1" in summary
    assert ["Set KCACHE_DIR to a folder" in each for each in advice] == [True] * (
        read_only == "KCACHE_DIR"
    )
    assert site.kcache("stats", "--fleet", "--json").json["hits"] == {"redis": 1}
    assert "All is well" in pod.command(*kcache, "doctor", KCACHE_DISABLE="inductor,triton").stdout


def test_ls_purge_and_export_choose_a_model_by_its_name(site, tmp_path):
    cache, kernel = site.writer().cache, Key.of(CPP_KERNEL, {"source": "shared"})
    for piece, name in enumerate(("Llama.forward", "LlamaMLP.forward", "Qwen2.forward")):
        with cache.events.compiling(f"{name} (model.py:1)"):
            if not piece:
                cache.put(kernel, Entry({}))
            cache.put(graph(piece=piece), Entry({}, links=[kernel]))
    assert cache.flush()

    def listed(*filters, at=site):
        return sorted(each["name"] for each in at.kcache("ls", "--json", *filters).json["entries"])

    assert listed("--name", "Llama") == ["Llama.forward"] * 2
    assert listed("--name", " Qwen2.forward (model.py:1)") == ["Qwen2.forward"]
    assert "--name is empty" in site.kcache("purge", "--name", " ", status=1).stderr
    site.kcache("export", tmp_path / "bundle", "--name", "Qwen2")
    island = Site({"KCACHE_URL": str(tmp_path / "island")}, tmp_path)
    island.kcache("import", tmp_path / "bundle")
    assert listed(at=island) == ["Llama.forward", "Qwen2.forward"]

    reader = site.reader()
    assert reader.cache.get(graph(piece=1))
    site.kcache("purge", "--name", "LlamaMLP")
    assert [bool(reader.cache.get(graph(piece=n))) for n in range(3)] == [True, False, True]
