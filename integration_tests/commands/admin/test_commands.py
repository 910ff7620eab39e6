"""ls, inspect, verify, reindex and copy."""

import os
import platform
import pty
import subprocess
from contextlib import suppress

import pytest

from kcache_remote import Entry, Key, Kind, Policy
from kcache_remote._config.key_files import read_signing_key
from kcache_remote._format.names import record_name

from ...cache.test_bad_entries import REASONS, Victim
from ...harness.hosts import KCACHE
from ...harness.servers import aws_environment, free_port
from ...harness.site import Process, Site, hosts_clocks_off_by
from ...harness.stores import SHAPES
from ...harness.topologies import running_cluster
from ...programs.client import key_of


def put(writer, name, kind="graph", notes=None, **parts):
    key = Key.of(Kind(kind), {"name": name, **parts})
    Process.names[key.digest] = name
    writer.cache.put(key, Entry({"code.py": name.encode()}, "s0 > 1", 3.0, notes or {}))
    assert writer.cache.flush()
    return key


def test_filters_choose_entries_and_each_names_its_writer(site):
    writer = site.writer()
    new = put(writer, "new", torch="2.14.1+cu130 abc", gpu="NVIDIA H100 80GB 9.0 x132")
    put(writer, "kernel", "kernel", target="GPUTarget(backend='cuda', arch=90)")
    put(writer, "tuned", "tuning", {"gpu": "NVIDIA H200", "torch": "2.14.0", "host": "ci\x1b[2J"})
    with hosts_clocks_off_by(-10 * 24 * 3600):
        put(writer, "old", torch="2.1.0")
    put(site.writer(key="other"), "theirs", torch="2.14.1")
    fingerprint = read_signing_key(site.key("other")).public.fingerprint

    for filters, names in {
        "": "kernel new old theirs tuned",
        "--kind kernel --kind tuning": "kernel tuned",
        "--older-than 1w": "old",
        "--newer-than 2h --kind graph": "new theirs",
        f"--signer {site.public('other')}": "theirs",
        f"--signer {fingerprint[:15]}": "theirs",
        "--torch 2.1": "old",
        "--torch 2.14": "new tuned",  # the stranger's record is not parsed
        "--gpu h100": "new",
        "--gpu arch=90": "kernel",
        f"--host {platform.node()} --torch 2.14": "new",
        new.digest[:8].upper(): "new",
        "--kind nothing": "",
    }.items():
        assert site.kcache("ls", "--json", *filters.split()).names == names.split(), filters

    text = site.kcache("ls").stdout
    (theirs,) = (line for line in text.splitlines() if "UNKNOWN-SIGNER" in line)
    assert fingerprint[:15] in theirs
    assert platform.node() in text
    assert "\x1b" not in text
    assert text.splitlines()[-1].startswith("5 entries of ")


def test_inspect_shows_an_entry_in_full_and_still_takes_a_kernel(site, tmp_path):
    key = put(site.writer(), "a", notes={"function": "forward", "long": "x" * 999}, gpu="H100")
    text = site.kcache("inspect", key.digest[:12], "--extract", tmp_path / "out").stdout
    for expected in (key.digest, "gpu: H100", "function: forward", "s0 > 1", platform.node()):
        assert expected in text
    assert "xxx" not in text
    assert [path.read_text() for path in tmp_path.glob("out/*/code.py")] == ["a"]
    (entry,) = site.kcache("inspect", "--gpu", "H100", "--json").json["entries"]
    assert (entry["parts"], entry["files"]) == (key.parts, {"code.py": 1})
    assert "no entry matches" in site.kcache("inspect", "--gpu", "A100", status=1).stderr
    assert "leads to no kernel" in site.kcache("inspect", "triton_poi_0", status=1).stderr


def test_verify_names_every_spoilt_entry_and_purge_removes_them(site):
    site.writer().put("sound", *REASONS)
    assert "none is refused" in site.kcache("verify").stdout
    raw = site.raw
    spoilt = {name: reason for name, reason in REASONS.items() if name != "bomb"}
    for name in spoilt:
        getattr(Victim(raw, read_signing_key(site.key()), name), name)()
    report = site.kcache("verify", "--json", status=1).json
    assert {Process.names[e["key"]]: e["status"] for e in report["entries"]} == spoilt
    assert report["count"] == len(REASONS) + 1
    site.kcache("purge", *(entry["key"] for entry in report["entries"]))
    assert "Checked 2 entries: none" in site.kcache("verify").stdout


def test_reindex_fills_mends_and_clears_the_index(site, own_redis):
    site.settings["KCACHE_REDIS_URL"] = own_redis.url
    redis, writer = own_redis.client, site.writer().put("lost", "spoilt", "gone")
    writer.put("lost", text="second", variant="second")
    writer.cache.put(Key.of(Kind("profile", Policy.STATE), {}), Entry({}))
    assert writer.cache.flush()
    redis.delete(*redis.keys(f"*{key_of('lost').digest}*"), *redis.keys("*/purges/*"))
    for name in [*redis.keys(f"*{key_of('spoilt').digest}*"), *redis.keys("*/blobs/*")]:
        redis.append(name, "!")
    del site.raw[record_name("default", key_of("gone"), 0)]

    before = {name: redis.get(name) for name in redis.keys("kcache-index*")}
    assert site.kcache("reindex", "--dry-run").stdout.startswith("Would index 3 entries")
    assert {name: redis.get(name) for name in redis.keys("kcache-index*")} == before
    report = site.kcache("reindex", "--json").json
    assert (report["outcomes"], report["dropped"]) == ({"indexed": 3, "store-only": 1}, 1)
    reader = site.reader()
    assert reader.serves("lost", "spoilt", "gone") == ["lost", "spoilt"]
    assert reader.get("lost", "second") == "second"
    assert (reader.stats.hits, reader.stats.refusals) == ({"redis": 3}, {})


def test_an_index_on_a_cluster_is_rebuilt_purged_and_asked_for_use(site, tmp_path):
    site.writer(KCACHE_REDIS_URL=None).put(*"abcdefgh")
    with running_cluster(tmp_path) as cluster:
        site.settings["KCACHE_REDIS_URL"] = cluster.url
        site.kcache("reindex")
        site.kcache("purge", *(key_of(name).digest for name in "abcd"))
        reader = site.reader()
        assert (reader.serves(*"abcdefgh"), reader.stats.hits) == (list("efgh"), {"redis": 4})
        reader.report_use()
        totals = site.kcache("gc", "--unused-for", "0s", "--json").json
        assert (totals["use_reports"], totals["removed_keys"]) == (1, 4)
        assert site.reader().serves(*"efgh") == []


@pytest.mark.parametrize("shape", SHAPES)
def test_copy_takes_what_is_trusted_and_leaves_what_is_there(site, empty_store, shape):
    there = Site(empty_store(shape), site.folder)
    site.settings["KCACHE_NAMESPACE"] = there.raw.namespace
    site.writer().put("a", "b", "broken").put("a", text="second", variant="second")
    site.writer(key="stranger").put("theirs")
    Victim(site.raw, None, "broken").changed_blob()
    there.writer().put("b", text="their own")
    command = ["copy", there.settings["KCACHE_URL"], "--json"]
    if index := there.settings.get("KCACHE_REDIS_URL"):
        command += ["--to-redis-url", index]

    before = there.raw.names()
    assert site.kcache(*command, "--dry-run").json["outcomes"]["already-there"] == 1
    assert there.raw.names() == before
    outcomes = site.kcache(*command).json["outcomes"]
    assert outcomes == {"copied": 2, "already-there": 1, "changed": 1, "unknown-signer": 1}
    reader = there.reader(trusts=["fleet", "stranger"])
    found = [reader.get("a", "second"), *map(reader.get, ("a", "b", "broken", "theirs"))]
    assert found == ["second", "a", "their own", None, None]
    assert set(reader.stats.hits) == {shape.rpartition("+")[2]}


def test_copy_to_another_server_with_other_credentials(site, tmp_path):
    source = Site({"KCACHE_URL": str(tmp_path / "store")}, tmp_path)
    source.writer().put("a")
    aws = site.settings
    (tmp_path / "credentials").write_text(
        f"[there]\naws_access_key_id={aws['AWS_ACCESS_KEY_ID']}\n"
        f"aws_secret_access_key={aws['AWS_SECRET_ACCESS_KEY']}\n"
    )
    source.kcache(
        *("copy", aws["KCACHE_URL"], "--to-profile", "there"),
        *("--to-endpoint-url", aws["AWS_ENDPOINT_URL"]),
        **aws_environment(free_port()) | {"AWS_SECRET_ACCESS_KEY": "wrong"},
        AWS_SHARED_CREDENTIALS_FILE=tmp_path / "credentials",
    )
    assert site.reader().get("a") == "a"


def test_copy_promotes_a_branch_by_signing_for_the_other_namespace(site):
    site.writer(KCACHE_NAMESPACE="branch").put("a")
    command = ("copy", site.settings["KCACHE_URL"], "--to-namespace", "default")
    assert "KCACHE_SIGNING_KEY" in site.kcache(*command, status=1, KCACHE_NAMESPACE="branch").stderr
    site.kcache(*command, key="release", KCACHE_NAMESPACE="branch")
    reader = site.reader(trusts=["release"])
    assert (reader.get("a"), reader.stats.hits) == ("a", {"redis": 1})


@pytest.mark.parametrize("site", ["folder"], indirect=True)
@pytest.mark.parametrize(
    ("command", "variables", "message"),
    [
        ("ls --older-than 5", {}, "--older-than: '5' is not a length of time"),
        ("gc --unused-for 6M", {}, "Write 6min or 180d"),
        ("purge --older-than 3m", {}, "Write 3min or 90d"),
        ("purge --older-than 2d --newer-than 1d", {}, "nothing is older than 2d and newer"),
        ("ls --kind ../..", {}, "is not a kind"),
        ("ls --signer nonesuch.pub", {}, "--signer: cannot read nonesuch.pub"),
        ("ls", {"KCACHE_URL": None}, "KCACHE_URL is not set"),
        ("ls", {"KCACHE_URL": "/nonesuch/store"}, "there is no folder /nonesuch/store"),
        ("purge", {}, "give keys or filters, or else --all"),
        ("purge --all --kind graph", {}, "give keys or filters, or else --all"),
        ("purge --all --gpu=", {}, "--gpu is empty"),
        ("purge abc", {}, "'abc' is not a key"),
        ("purge --signer SHA256:", {}, "too short"),
        ("inspect", {}, "name a key, a kernel or a filter"),
        ("resign", {}, "--signer OLD.pub"),
        ("resign --signer SHA256:abcdefgh", {}, "Set KCACHE_SIGNING_KEY"),
        ("copy s3:/bucket", {}, "neither a URL nor a path"),
        ("import /nonesuch/bundle", {}, "there is no file /nonesuch/bundle"),
    ],
)
def test_bad_input_is_one_message(site, command, variables, message):
    (line,) = site.kcache(*command.split(), status=1, **variables).stderr.splitlines()
    assert line.startswith("kcache: ")
    assert message in line


@pytest.mark.parametrize("site", ["folder"], indirect=True)
def test_a_terminal_gets_a_progress_bar_that_stays_out_of_the_output(site, fleet):
    site.writer().put("a")
    terminal, its_other_end = pty.openpty()
    environment = fleet.host(site.environment(), TERM="xterm").environment
    with subprocess.Popen(
        [KCACHE, "verify"], env=environment, stdout=subprocess.PIPE, stderr=its_other_end
    ) as program:
        os.close(its_other_end)
        shown = b""
        with suppress(OSError):  # how a terminal says that its program has ended
            while data := os.read(terminal, 4096):
                shown += data
        os.close(terminal)
        assert program.stdout.read() == b"Checked 1 entry: none is refused.\n"
    assert b"Verifying" in shown
