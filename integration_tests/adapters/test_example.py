"""The adapters of docs/adapters.md, installed as a package of their own and used as it says."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import kcache_remote

DOC = (Path(__file__).parents[2] / "docs" / "adapters.md").read_text()
FILES = dict(re.findall(r"```\w+\n# ([\w.]+)\n(.*?)```", DOC, re.DOTALL))
SOURCE = '#include "by.h"\nint add(int a, int b) { return (a + b) * BY; }\n'
TINYCC = """
import subprocess
__version__, FLAGS = "1.1", ["-shared", "-fPIC"]
def build(source, folder):
    (folder / "lib").mkdir(parents=True)
    subprocess.run(["cc", *FLAGS, source, "-o", folder / "lib" / "add.so"], check=True)
    return folder
"""
USE_TINYCC = """
import ctypes, pathlib, kcache_remote
from tinycc import build
kcache_remote.enable()
folder = build(pathlib.Path("add.c"), pathlib.Path("out").absolute())
print(ctypes.CDLL(str(folder / "lib" / "add.so")).add(2, 3))
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The variables of a host that has the package, and a `cc` that counts its builds."""
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("installed")
    for name in ("pyproject.toml", "kcache_cc.py"):
        (source / name).write_text(FILES[name])
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", target, source], check=True)
    (target / "tinycc.py").write_text(TINYCC)
    (target / "kcache_tinycc.py").write_text(FILES["kcache_tinycc.py"])
    with next(target.glob("*.dist-info/entry_points.txt")).open("a") as entry_points:
        entry_points.write("tinycc = kcache_tinycc:ADAPTER\n")
    return target


@pytest.fixture
def host(fleet, empty_store, installed):
    store = empty_store()
    if not (cc := installed / "cc").exists():
        cc.symlink_to(fleet.host().environment["CC"])

    def host(role, by=1, **variables):
        made = getattr(fleet, role)(store, PYTHONPATH=installed, **variables)
        made.environment["PATH"] = f"{installed}:{made.environment['PATH']}"
        files = {"add.c": SOURCE, "by.h": f"#define BY {by}\n", "use.py": FILES["use.py"]}
        for name, text in files.items():
            (made.home / name).write_text(text)
        return made

    return host


def use(host, *flags, **variables):
    run = host.command(sys.executable, "use.py", *flags, **variables)
    return run.report, run.builds.total(), run


def test_the_example_is_short_and_uses_only_exported_names():
    example = FILES["kcache_cc.py"]
    assert len(example.splitlines()) <= 60
    assert re.findall(r"^.*import kcache.*|^from kcache.*", example, re.MULTILINE) == [
        "import kcache_remote as kcache"
    ]
    assert set(re.findall(r"kcache\.(\w+)", example)) <= set(kcache_remote.__all__)


def test_a_fresh_host_runs_no_compiler_and_the_commands_use_the_adapter_s_words(host):
    assert use(host("writer"), "-O2")[:2] == (5, 1)
    reader = host("reader")
    result, builds, run = use(reader, "-O2")
    assert (result, builds, run.warnings) == (5, 0, [])
    assert re.search(r"c-library +1 +0", reader.kcache("stats", "--last").stdout)

    assert use(reader, "-O3")[:2] == (5, 1)
    explained = reader.kcache("explain").stdout
    assert "add.c missed" in explained
    assert "the cc command line is -shared -fPIC -O3 here and -shared -fPIC -O2 there" in explained

    doctor = reader.kcache("doctor", KCACHE_DISABLE="inductor, triton").stdout
    assert re.search(r"ok +adapter cc +stores c-library", doctor)
    assert re.search(r"ok +KCACHE_CC_COMPILER +cc +\[default\]", doctor)
    assert re.search(r"ok +C compiler +/.*/cc", doctor)
    assert re.search(r"ok +tinycc.builds +shares tinycc's build folders", doctor)
    assert re.search(r"note +adapter inductor +off", doctor)
    wrong = {"KCACHE_DISABLE": "inductor,triton", "KCACHE_CC_COMPILER": "none"}
    assert re.search("FAIL +C compiler", reader.kcache("doctor", check=False, **wrong).stdout)


def test_an_edited_header_misses_and_what_no_key_covers_is_bypassed(host):
    use(host("writer"))
    assert use(edited := host("writer", by=2))[:2] == (10, 1)
    (explanation,) = json.loads(edited.kcache("explain", "--json").stdout)["explanations"]
    assert explanation["causes"] == ["a header, or a macro that the source uses, is different"]
    result, builds, run = use(host("writer"), "-Wl,-O1")
    assert (result, builds, run.stats.writes) == (5, 1, 0)
    assert run.stats.bypasses == {"the flag -Wl,-O1 reads what no key covers": 1}


def test_of_hosts_that_start_together_one_builds(host):
    with ThreadPoolExecutor() as pool:
        outcomes = list(pool.map(use, [host("writer") for _ in range(4)]))
    assert sorted(each[:2] for each in outcomes) == [(5, 0), (5, 0), (5, 0), (5, 1)]


def test_threads_that_ask_at_once_all_get_the_cache(host):
    code = """
import concurrent.futures, kcache_cc, kcache_remote
with concurrent.futures.ThreadPoolExecutor(8) as pool:
    caches = set(pool.map(kcache_remote.active_cache, [kcache_cc.ADAPTER] * 8))
print([int(cache is not None) for cache in caches])
"""
    assert host("writer").python(code).report == [1]


@pytest.mark.parametrize(
    ("variables", "warning"),
    [
        ({"KCACHE_DISABLE": " CC "}, ""),
        ({"KCACHE_URL": None}, ""),
        ({"KCACHE_CC_COMPILR": "gcc"}, "Did you mean KCACHE_CC_COMPILER?"),
        ({"KCACHE_DISABLE": "tinycc.bulids"}, "Did you mean tinycc.builds?"),
    ],
)
def test_turned_off_or_set_wrongly_it_builds_as_without_kcache(host, variables, warning):
    result, builds, run = use(host("writer"), **variables)
    assert (result, builds, run.summary.kinds) == (5, 1, {})
    assert [warning in each for each in run.warnings] == [True] * bool(warning)


def test_a_hook_shares_a_folder_unless_it_is_disabled_or_its_library_untested(host):
    def builds(host, prelude="", **variables):
        run = host.python(prelude + USE_TINYCC, **variables)
        assert run.report == 5
        return run.builds.total(), len(run.warnings)

    assert builds(host("writer")) == (1, 0)
    assert builds(host("reader")) == (0, 0)
    assert builds(host("reader"), KCACHE_DISABLE="cc") == (0, 0)
    assert builds(host("reader"), KCACHE_DISABLE="tinycc.builds") == (1, 0)
    assert builds(host("reader"), KCACHE_DISABLE="tinycc") == (1, 0)
    assert builds(host("reader"), "import tinycc; tinycc.__version__ = '2.0'") == (1, 1)
    # Another adapter's untested library leaves this one on.
    assert builds(
        host("reader"), "import sys; sys.modules['triton'] = sys; sys.__version__ = '9.9'"
    ) == (0, 0)


def test_both_meet_the_contract(host):
    code = "from kcache_remote.testing import *\n"
    code += "print([len(check_adapter(name).kinds) for name in ('cc', 'tinycc')])"
    assert host("reader").python(code).report == [1, 1]
