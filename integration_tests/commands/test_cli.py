import json
import stat
import sys
from unittest import mock

import pytest

from kcache_remote._cli import COMMANDS

from ..harness.hosts import PROGRAMS
from ..harness.servers import aws_environment, free_port
from ..harness.site import Site

CLIENT = (sys.executable, PROGRAMS / "client.py")


def test_help_and_completion_import_no_command(fleet):
    host = fleet.host()
    helped = host.kcache("--help", PYTHONPROFILEIMPORTTIME=1)
    assert all(f"\n  {name} " in helped.stdout for name in COMMANDS)
    imported = {line.rpartition("|")[2].strip() for line in helped.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {
        "rich",
        "cryptography",
        "kcache_remote._config.settings",
        "kcache_inductor",
    }
    for line, offers in (("kcache re", "report reindex resign"), ("kcache gc --m", "--max-size")):
        words = {"COMP_WORDS": line, "COMP_CWORD": line.count(" ")}
        assert (
            host.kcache(_KCACHE_COMPLETE="complete_bash", **words).stdout.split() == offers.split()
        )


def test_every_command_loads_and_a_bug_is_one_message_too(tmp_path):
    site = Site({"KCACHE_URL": str(tmp_path)}, tmp_path)
    for name in COMMANDS:
        assert site.kcache(name, "--help").stdout.startswith(f"Usage: kcache {name} ")
    with mock.patch("kcache_remote._cli.ls.inventory", side_effect=KeyError("bug")):
        message = site.kcache("ls", status=1).stderr
    assert message == "kcache: unexpected KeyError: 'bug'. Set PYTHONDEVMODE=1 to see where.\n"


def test_another_package_can_add_a_command(fleet, tmp_path):
    (tmp_path / "plugin.py").write_text("def greet(name: str): print('hello', name)")
    (metadata := tmp_path / "plugin-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[kcache.commands]\ngreet = plugin:greet\n")
    host = fleet.host(PYTHONPATH=tmp_path)
    assert "Added by plugin" in host.kcache("--help").stdout
    assert host.kcache("greet", "you").stdout == "hello you\n"


def test_keygen_writes_a_private_pair_and_overwrites_nothing(fleet):
    host = fleet.host()
    assert "KCACHE_TRUSTED_KEYS" in host.kcache("keygen", "~/keys/fleet").stdout
    key = host.home / "keys" / "fleet"
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    assert key.with_suffix(".pub").read_text().startswith("ssh-ed25519 ")

    before = key.read_bytes()
    again = host.kcache("keygen", key, check=False)
    assert (again.status, key.read_bytes()) == (1, before)
    assert again.stderr == f"kcache: {key} already exists. Choose another path, or remove it.\n"


def test_run_needs_no_settings_and_stats_adds_up_the_runs(fleet):
    host = fleet.host()
    assert "No runs" in host.kcache("stats").stdout
    assert (
        "hits 0, misses 1, stored 1" in host.kcache("run", "--", *CLIENT, "get:a", "put:a").stderr
    )
    assert "hits 1, misses 0, stored 0" in host.kcache("run", *CLIENT, "get:a").stderr

    stats = json.loads(host.kcache("stats", "--json").stdout)
    assert (stats["runs"], stats["hits"], stats["misses"]) == (2, {"local": 1}, {"absent": 1})
    assert (stats["writes"], stats["saved_seconds"]) == (1, 2.0)
    assert stats["kinds"]["test"]["bytes_written"] > 0
    assert json.loads(host.kcache("stats", "--last", "--json").stdout)["misses"] == {}
    assert "Hits by tier: local (1)" in host.kcache("stats").stdout


def test_run_passes_on_the_exit_status_and_names_what_it_cannot_run(fleet):
    host = fleet.host()
    assert host.kcache("run", "--", "sh", "-c", "exit 7", check=False).status == 7
    assert host.kcache("run", "--", "sh", "-c", "kill $$", check=False).status == 143
    assert "cannot run nonesuch" in host.kcache("run", "nonesuch", check=False).stderr
    wrong = host.kcache("run", "true", check=False, KCACHE_NAMESPACES="a")
    assert (wrong.status, "Did you mean KCACHE_NAMESPACE?" in wrong.stderr) == (0, True)


@pytest.mark.adapter
def test_doctor_passes_a_sound_writer_and_shows_no_secret(fleet, empty_store, own_redis):
    own_redis.client.config_set("requirepass", "hunter2")
    key = (fleet.folder / "key").read_text()
    index = own_redis.url.replace("//", "//:hunter2@")
    output = fleet.host(empty_store(), KCACHE_REDIS_URL=index, KCACHE_SIGNING_KEY=key).kcache(
        "doctor"
    )
    assert "signed, stored, fetched and verified" in output.stdout
    assert "inductor.graphs" in output.stdout
    assert "300 s  [default]" in output.stdout
    for secret in ("hunter2", key.splitlines()[1], "dummy-secret"):
        assert secret not in output.stdout + output.stderr


def test_doctor_names_each_failure_and_its_mend(fleet, empty_store):
    store = empty_store()
    assert "none yet. Run a writer" in fleet.reader(store).kcache("doctor").stdout
    fleet.writer(store).run("client.py", "put:a")
    stranger = fleet.host(store, KCACHE_TRUSTED_KEYS="other.pub")
    stranger.kcache("keygen", "other")
    run = stranger.kcache("doctor", check=False, TORCH_DEVICE_BACKEND_AUTOLOAD="0")
    assert run.status == 1
    assert "add it to KCACHE_TRUSTED_KEYS" in run.stdout
    assert "Unset it, or call kcache_remote.enable()" in run.stdout

    run = fleet.writer(store | aws_environment(free_port())).kcache("doctor", check=False)
    assert run.status == 1
    assert "cannot read (unreachable" in run.stdout
    assert "id is not known" not in run.stdout


def test_the_demo_runs(fleet):
    output = fleet.host().kcache("demo").stdout
    cold, warm = (line for line in output.splitlines() if line.startswith("  hits"))
    assert "hits 0," in cold
    assert "misses 0," in warm
    assert "matched eager" in output
