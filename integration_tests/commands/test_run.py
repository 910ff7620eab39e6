"""`kcache run` and its gates, on programs that need no compiler."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from kcache_remote._config import folders

from ..harness.hosts import KCACHE, PROGRAMS
from ..harness.servers import wait_until
from ..harness.site import Site, hosts_exiting

FAILED = 79
NO_ADAPTERS = {"KCACHE_DISABLE": "inductor,triton"}
CHORES = (sys.executable, PROGRAMS / "chores.py")


@pytest.fixture
def site(empty_store, tmp_path):
    with hosts_exiting():
        yield Site(empty_store("folder"), tmp_path)


def gate(site, flag, *verbs, status=FAILED, **options):
    """The causes in its verdict, as one text."""
    options = {"key": "fleet"} | options
    verdict = site.kcache("run", flag, "--json", *CHORES, *verbs, status=status, **options).json
    assert verdict["passed"] == (status == 0) == (not verdict["problems"])
    return " ".join(each["cause"] for each in verdict["problems"])


@pytest.mark.parametrize(
    ("flag", "options", "cause"),
    [
        ("--require-stored", {"KCACHE_URL": None}, "KCACHE_URL is not set"),
        ("--require-stored", {"key": "fleet", "KCACHE_URL": "bucket/x"}, "Begin it with s3://"),
        ("--require-stored", {"key": None}, "Set KCACHE_SIGNING_KEY"),
        ("--require-stored", {"key": "fleet", "KCACHE_MODE": "read-only"}, "Unset KCACHE_MODE"),
        ("--require-stored", {"key": "other"}, "which KCACHE_TRUSTED_KEYS does not list"),
        ("--require-stored", {"key": "fleet", "KCACHE_TRUSTED_KEYS": None}, "which keys the fleet"),
        ("--require-hits", {"KCACHE_URL": None}, "KCACHE_URL is not set"),
        ("--require-hits", {"KCACHE_MODE": "Off"}, "KCACHE_MODE is off"),
        ("--require-hits", {"KCACHE_DIR_SIZE": "five"}, "is not a size"),
    ],
)
def test_a_gate_that_cannot_pass_fails_before_its_program(site, tmp_path, flag, options, cause):
    result = site.kcache("run", flag, "--json", "touch", tmp_path / "ran", status=FAILED, **options)
    assert cause in result.json["problems"][0]["cause"]
    assert cause in result.stderr
    assert (result.json["program_status"], (tmp_path / "ran").exists()) == (None, False)


def test_warming_is_judged_by_what_the_store_holds(site):
    harmless = "ask:state", "ask:choice", "get:b", "excuse:b"
    assert gate(site, "--require-stored", "get:a", "put:a", *harmless, status=0, host="ci") == ""
    assert "nothing was looked up" in gate(site, "--require-stored", "ask:state")
    assert "could not install a hook" in gate(site, "--require-stored", "get:a", "fault")
    assert "exited with 3" in gate(site, "--require-stored", "get:a", "fail:3", status=3)

    # A purge keeps a writer from sharing what its compiler's disk has.
    with mock.patch("kcache_remote._tiers.purges.FRESH_SECONDS", 0.05):
        site.kcache("purge", "--kind", "test", "--older-than", "1d")
    cause = gate(site, "--require-stored", "on_disk:c")
    assert re.match("the store does not have it.* Clear the compilers' disk caches", cause)


def test_a_hit_that_verify_mode_confirmed_counts_as_stored(site):
    site.writer().put("a", variant="small")
    assert gate(site, "--require-stored", "verify:a:small", status=0) == ""


def test_another_variant_in_the_store_does_not_pass_for_this_one(site):
    site.writer().put("a", variant="small")
    too_large = "get:a:large", "fill_disk", "put:a::large:100000"
    assert gate(site, "--require-stored", *too_large) == "the store does not have it"


def test_the_gate_runs_its_program_as_a_fresh_reader(site):
    site.writer("ci").put("a", "gone")
    site.writer("ci", key="other").put("foreign")
    (name,) = (name for name in site.raw.names("records/") if b'"gone"' in site.raw[name])
    del site.raw[name]

    assert gate(site, "--require-hits", "get:a", "ask:state", status=0, host="ci") == ""
    assert "it is new" in gate(site, "--require-hits", "get:gone", "put:gone", host="ci")
    assert site.reader().get("gone") is None
    assert "signer is not trusted" in gate(site, "--require-hits", "get:foreign", key="other")
    assert "a reason" in gate(site, "--require-hits", "get:a", "bypass")
    assert "nothing was looked up" in gate(site, "--require-hits")
    assert gate(site, "--require-hits", "on_disk:a", "on_disk:b") == "the store does not have it"


def test_a_miss_is_not_settled_by_an_earlier_hit_of_another_variant(site):
    site.writer().put("a", variant="small")
    assert "no entry was made" in gate(site, "--require-stored", "get:a:small", "get:a:large")


@pytest.mark.parametrize("flag", ["--require-stored", "--require-hits"])
def test_a_gate_sees_a_step_with_a_folder_and_a_kcache_run_of_its_own(site, tmp_path, flag):
    site.writer().put("a")
    chores = shlex.join(map(str, CHORES))
    script = f"{chores} get:a; KCACHE_DIR={tmp_path}/own {KCACHE} run {chores} bypass"
    result = site.kcache("run", flag, "--json", "sh", "-ec", script, status=FAILED, key="fleet")
    assert [each["cause"] for each in result.json["problems"]] == [
        "it could not be cached: a reason"
    ]


def test_a_program_that_stops_gracefully_when_it_is_told_to_does_not_pass(site, fleet):
    job = "trap 'kill $!; exit 0' TERM; sleep 60 & kill $PPID; wait"
    host = fleet.host(site.environment())
    run = host.kcache("run", "--require-hits", "--json", "sh", "-c", job, check=False)
    verdict = json.loads(run.stdout)
    assert (run.status, verdict["program_status"]) == (FAILED, 0)
    assert "SIGTERM stopped the program" in verdict["problems"][0]["cause"]


def test_a_program_that_cannot_be_started_has_a_verdict(site):
    verdict = site.kcache("run", "--require-hits", "--json", "no-such-program", status=1).json
    assert (verdict["passed"], verdict["program_status"]) == (False, None)
    assert "cannot run no-such-program" in verdict["problems"][0]["cause"]


@pytest.mark.parametrize("oddity", ["no reader of stderr", "no stderr", "SIGCHLD is ignored"])
def test_the_job_s_status_and_output_are_kept_however_kcache_run_was_started(fleet, oddity):
    def break_pipe():
        reading, writing = os.pipe()
        os.dup2(writing, 2)
        os.close(reading)

    prepare = {
        "no reader of stderr": break_pipe,
        "no stderr": lambda: os.close(2),
        "SIGCHLD is ignored": lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
    }
    run = subprocess.run(
        [KCACHE, "run", "sh", "-c", "echo out; exit 7"],
        env=fleet.host().environment,
        stdout=subprocess.PIPE,
        preexec_fn=prepare[oddity],
    )
    assert (run.returncode, run.stdout) == (7, b"out\n")


def test_the_runs_in_a_folder_that_another_user_writes_can_be_read(site, tmp_path):
    site.reader("service").get("a")
    as_a_guest = {"host": "service", "TMPDIR": tmp_path}
    with mock.patch.object(folders, "is_writable", lambda folder: "service" not in folder.parts):
        assert site.kcache("stats", "--last", "--json", **as_a_guest).json["misses"]
        assert len(site.kcache("runs", "--json", **as_a_guest).json) == 1
        assert site.kcache("explain", "--json", **as_a_guest).json["explanations"]
        site.kcache("run", "true", **as_a_guest)
        assert not site.kcache("stats", "--last", "--json", **as_a_guest).json["misses"]


@pytest.mark.parametrize(
    "wrong",
    [
        {"KCACHE_DIR_SIZE": "five"},
        {"KCACHE_VERSION": "1.2"},
        {"KCACHE_TRUSTED_KEYS": "missing.pub"},
        {"KCACHE_DIR": "s3://bucket"},
        {"KCACHE_DISABLE": "nonesuch"},
        {"KCACHE_URL": None, "KCACHE_TRUSTED_KEYS": None, "KCACHE_DIR": "/dev/null/kcache"},
    ],
    ids=lambda wrong: next(iter(wrong)),
)
def test_a_wrong_setting_stops_a_job_only_in_strict_mode(site, wrong):
    job = "run", "sh", "-c", "exit 7"
    (warning,) = site.kcache(*job, status=7, **wrong).stderr.splitlines()
    assert next(iter(wrong)) in warning
    assert warning.endswith("This program runs uncached.")
    assert site.kcache(*job, status=7, KCACHE_MODE="off", **wrong).stderr == ""
    assert "KCACHE_STRICT" in site.kcache(*job, status=1, KCACHE_STRICT=1, **wrong).stderr


def test_strict_mode_takes_no_private_store(site):
    result = site.kcache("run", "true", status=1, KCACHE_URL=None, KCACHE_STRICT=1)
    assert "KCACHE_URL is not set" in result.stderr


def test_the_last_run_is_the_last_even_if_it_is_empty(site, fleet):
    site.reader("host").get("a")
    site.kcache("run", "true", host="host")
    last = site.kcache("stats", "--last", "--json", host="host").json
    assert (last["runs"], last["misses"], last["hit_rate"]) == (1, {}, None)

    site.reader("host").get("a")
    host = fleet.host(site.environment("host"), KCACHE_SUMMARY="yes")
    started = "from kcache_remote._autoload import autoload; autoload()"
    child = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {started!r}])"
    (summary,) = host.python(f"{started}\n{child}", _KCACHE_RUN=None).warnings
    assert "nothing was looked up" in summary
    assert site.kcache("stats", "--last", "--json", host="host").json["misses"] == {}
    assert len(site.kcache("runs", "--json", host="host").json) == 4


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("name", ["SIGQUIT", "SIGKILL", "SIGALRM"])
def test_the_job_does_not_outlive_kcache_run(fleet, name):
    # Its worker is in a session of its own, as torchrun's are.
    job = "trap 'kill $!; exit 7' QUIT; setsid sleep 60 & echo $$ $!; wait"
    with subprocess.Popen(
        [KCACHE, "run", "--", "sh", "-c", job],
        env=fleet.host().environment,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGQUIT, signal.SIG_DFL),
    ) as runner:
        pids = runner.stdout.readline().decode().split()
        assert list(map(is_running, pids)) == [True, True]
        runner.send_signal(signal.Signals[name])
        assert runner.wait(30) == (7 if name == "SIGQUIT" else -signal.Signals[name])
        wait_until(lambda: not any(map(is_running, pids)), 30)


def test_a_job_is_watched_from_its_first_instruction(fleet):
    job = "echo $$; kill -KILL $PPID; exec sleep 60 >&- 2>&-"
    pid = fleet.host().kcache("run", "sh", "-c", job, check=False).stdout.strip()
    wait_until(lambda: not is_running(pid), 30)


def test_the_job_keeps_the_files_that_its_shell_opened(fleet):
    assert fleet.host().command("bash", "-c", f"{KCACHE} run cat <(echo fed)").stdout == "fed\n"


def test_the_recipe_for_a_bundle_works_as_written(fleet):
    manual = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    there, here = re.findall(r"```sh\n(.*?)```", manual.partition("## Images")[2], re.S)[:2]
    maker, taker = hosts = fleet.host(), fleet.host()
    for host in hosts:
        host.environment["PATH"] = os.pathsep.join([str(Path(KCACHE).parent), os.environ["PATH"]])
        program = f"import sys; sys.path[:0] = [{str(PROGRAMS)!r}]; from client import *\n"
        program += "cache = Cache.from_environment(); get(cache, 'a') or put(cache, 'a')"
        (host.home / "train.py").write_text(program)
    maker.command("sh", "-ec", there)
    for made in maker.home.glob("train.[kp][cu]*"):
        made.rename(taker.home / made.name)
    assert "--require-hits passed" in taker.command("sh", "-ec", here).stderr


def test_doctor_says_whether_the_fleet_trusts_this_writer(site):
    def trust(status, **options):
        result = site.kcache("doctor", "--json", status=status, **NO_ADAPTERS, **options).json
        (check,) = (each for each in result["checks"] if each["subject"] == "the fleet's trust")
        assert result["failures"] == status
        return check["state"]

    site.writer().put("a")
    assert trust(0, key="fleet") == "ok"
    assert trust(1, key="other") == "fail"
    assert trust(0, key="fleet", KCACHE_TRUSTED_KEYS=None) == "note"
    assert trust(1, key="other", KCACHE_TRUSTED_KEYS=None) == "fail"
