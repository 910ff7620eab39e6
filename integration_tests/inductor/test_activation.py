"""What `import torch` does, with the variable unset, wrong or right."""

import re
from importlib.util import find_spec

import pytest

LOADED = "import json, sys; print(json.dumps(sorted(m for m in sys.modules if 'kcache' in m)))"
QUICK = {"cpp.vec_isa_ok": True}  # no probes
COMPILE = f"assert torch.compile(lambda x: x @ x, options={QUICK})(torch.ones(4, 4)).sum() == 64"


def test_unset_it_loads_two_small_modules_and_touches_nothing(fleet):
    host = fleet.host()
    run = host.python(f"import torch; {LOADED}")
    assert run.report == ["kcache_remote", "kcache_remote._autoload"]
    assert not run.warnings
    assert not host.cache_dir.exists()


@pytest.mark.adapter
def test_set_it_imports_neither_the_compiler_nor_a_store_s_library(fleet, empty_store):
    """Until a pool's own process is about to fork workers, which would each import it."""
    code = """
import sys, torch
print({'boto3', 'redis', 'torch._dynamo', 'torch._inductor.codecache', 'triton'} & set(sys.modules))
from torch._inductor.async_compile import pre_fork_setup
with torch._inductor.config.patch(worker_start_method='fork'):
    pre_fork_setup()
print('boto3' in sys.modules)
pre_fork_setup()
print('boto3' in sys.modules)
"""
    assert fleet.writer(empty_store()).python(code).stdout.split() == ["set()", "False", "True"]


@pytest.mark.adapter
def test_a_pool_s_workers_send_their_own_entries_and_not_the_program_s(fleet, empty_store):
    code = """
import json, multiprocessing, torch
from torch._inductor.async_compile import pre_fork_setup
from kcache_remote import Cache, Entry, Key, Kind, active_cache
def put(cache, name):
    cache.put(Key.of(Kind('test'), {'name': name}), Entry({}, notes={'name': name}))
program = Cache.from_environment()
with program.uploads.paused():
    put(program, 'program')
    pre_fork_setup()
    forking = multiprocessing.get_context('fork')
    worker = forking.Process(target=put, args=(active_cache(), 'worker'))
    worker.start()
    worker.join()
    print(json.dumps([notes['name'] for _, notes in program.scan(Kind('test'))]))
"""
    assert fleet.writer(empty_store()).python(code).report == ["worker"]


@pytest.mark.adapter
@pytest.mark.parametrize("mode", ["off", "read-write"])
def test_full_collections_wait_while_inductor_is_imported(fleet, mode):
    code = """
import gc, json, sys, traceback, torch._dynamo
generations = set()
def note(phase, info):
    if '_optimize' in (frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe())):
        generations.add(info['generation'])
gc.freeze()  # leaves so few old objects that a full collection is always due
gc.collect()
gc.set_threshold(2000, 2, 2)
gc.callbacks.append(note)
gc.enable()
torch.compile(lambda x: x)
gc.callbacks.clear()
print(json.dumps([sorted(generations), gc.get_threshold()]))
"""
    generations, thresholds = fleet.writer(KCACHE_URL="store", KCACHE_MODE=mode).python(code).report
    assert generations == ([0, 1, 2] if mode == "off" else [0, 1])
    assert thresholds == [2000, 2, 2]


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"KCACHE_URL": None, "KCACHE_ULR": "x"}, "Did you mean KCACHE_URL?"),
        ({"KCACHE_MODE": "write"}, "KCACHE_MODE: 'write' is not a mode"),
        ({"KCACHE_SIGNING_KEY": None}, "kcache keygen"),
    ],
)
def test_a_wrong_setting_is_one_warning_for_a_program_and_its_children(fleet, variables, words):
    child = "import subprocess, sys; subprocess.check_call([sys.executable, '-c', 'import torch'])"
    check = "import kcache_remote; assert kcache_remote.active_cache() is None"
    run = fleet.writer(KCACHE_URL="store").python(f"import torch; {child}; {check}", **variables)
    (warning,) = run.warnings
    assert words in warning


def test_if_strict_a_wrong_setting_fails_the_compile_and_not_the_import(fleet):
    host = fleet.writer(KCACHE_URL="ftp://store", KCACHE_STRICT="1")
    run = host.python(f"import torch; print('imported'); {COMPILE}", check=False)
    assert run.stdout == "imported\n"
    assert "KCACHE_URL: no store handles ftp://" in run.stderr.rpartition("Traceback")[2]


@pytest.mark.adapter
def test_enable_works_before_torch_is_imported_and_after_inductor_is(fleet, tmp_path):
    key = fleet.folder / "key"
    enable = f"import kcache_remote; kcache_remote.enable({str(tmp_path)!r}, %s)"
    write, read = enable % f"signing_key='{key}'", enable % f"trusted_keys=['{key}.pub']"
    assert (
        fleet.host().python(f"{write}; import multiprocessing, torch; {COMPILE}").stats.writes >= 2
    )
    run = fleet.host().python(f"import torch._inductor.compile_fx; {read}; {COMPILE}")
    assert run.summary.kinds["aot-autograd"].hits == {"folder": 1}


def test_a_hook_whose_target_has_changed_turns_off_what_needs_it(fleet, tmp_path):
    change = (
        "import torch._inductor.compile_fx; del torch._inductor.codecache.compiled_fx_graph_hash"
    )
    restore = "torch._inductor.codecache.compiled_fx_graph_hash = original"
    code = f"""
import kcache_remote, torch
from torch._inductor.codecache import compiled_fx_graph_hash as original
{change}
kcache_remote.enable({str(tmp_path)!r})
{restore}
{COMPILE}
"""
    run = fleet.writer().python(code)
    assert "inductor.graph-keys" in run.warnings[0]
    assert not {"fx-graph", "aot-autograd"} & set(run.summary.kinds)


@pytest.mark.adapter
@pytest.mark.parametrize("library", ["torch", "triton"] if find_spec("triton") else ["torch"])
def test_an_untested_release_runs_as_stock_unless_it_is_allowed(fleet, empty_store, library):
    host = fleet.writer(empty_store("folder"))
    host.import_from_home()
    (host.home / "sitecustomize.py").write_text(f"""
import os, wrapt
@wrapt.when_imported({library!r})
def pretend(module):
    module.__version__ = type(module.__version__)(os.environ.get('VERSION', '9.1.0'))
""")
    tested = {"torch": "torch 2.11 to 2.16", "triton": "triton 3.6 to 3.9"}[library]
    stock = host.python(f"import torch; {COMPILE}")
    (warning,) = stock.warnings
    assert f"{library} 9.1.0 is untested: kcache-remote is tested on {tested}." in warning
    assert not stock.summary.kinds
    doctor = host.kcache("doctor", check=False)
    assert doctor.status == 1
    assert re.search(f"FAIL +{library} .*{tested}.*KCACHE_ALLOW_UNTESTED=1", doctor.stdout)
    if library == "torch":
        strict = host.python(f"import torch; print(1); {COMPILE}", KCACHE_STRICT="1", check=False)
        assert (strict.stdout, "is untested" in strict.stderr) == ("1\n", True)
        # An older one, since a newer one would have to have the names of every release.
        allowed = {"KCACHE_ALLOW_UNTESTED": "1", "VERSION": "2.10.0"}
        tried = host.python(f"import torch; {COMPILE}", **allowed)
        assert (tried.warnings, tried.summary.kinds["aot-autograd"].writes) == ([], 1)
        doctor = host.kcache("doctor", **allowed)
        assert re.search("note +torch .*KCACHE_ALLOW_UNTESTED tries it", doctor.stdout)


def test_an_untested_release_of_vllm_stops_only_its_own_adapter(fleet, empty_store):
    host = fleet.writer(empty_store("folder"), KCACHE_STRICT="1")
    host.import_from_home()
    (package := host.home / "vllm" / "compilation").mkdir(parents=True)
    (package.parent / "__init__.py").write_text("__version__ = '0.11.0'")
    (package / "decorators.py").write_text("def _try_load_aot_compiled_fn(): ...")
    look = "from vllm.compilation.decorators import _try_load_aot_compiled_fn as look; look()"
    run = host.python(f"import torch; {look}; look(); {COMPILE}")
    (warning,) = run.warnings
    assert re.search("vllm 0.11.0 is untested.* Its adapter is off", warning)
    assert run.summary.kinds["aot-autograd"].writes == 1
    assert re.search("note +vllm .*is untested", host.kcache("doctor").stdout)


def test_an_adapter_that_does_not_import_leaves_the_others_on(fleet, empty_store):
    host = fleet.writer(empty_store("folder"))
    host.import_from_home()
    (package := host.home / "broken-1.0.dist-info").mkdir()
    (package / "METADATA").write_text("Name: broken\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[kcache.adapters]\nbroken = no_such_module:HOOKS\n")
    run = host.python(f"import torch; {COMPILE}")
    (warning,) = run.warnings
    assert "could not load the adapter broken" in warning
    assert run.summary.kinds["aot-autograd"].writes == 1
    doctor = host.kcache("doctor", check=False).stdout
    assert re.search("FAIL +adapter broken .*no_such_module", doctor)
    assert re.search("ok +inductor.graphs", doctor)


@pytest.mark.adapter
def test_nothing_is_read_or_stored_under_a_key_that_lacks_a_part(compilers, fleet, empty_store):
    store = empty_store()
    sound = compilers.run(fleet.writer(store), "broken_parts.py", "nothing").report
    assert {"aot-autograd", "fx-graph", "cpp-kernel"} <= set(sound["nothing"])
    graphs, kernel = {"aot-autograd", "fx-graph"}, {"cpp-kernel"}
    lost = {
        "an empty part": graphs,
        "a part that raises": graphs,
        "the guards": {"aot-autograd"},
        "the command line": kernel,
    }
    run = compilers.run(fleet.writer(empty_store()), "broken_parts.py", *lost)
    assert {name: (graphs | kernel) - set(run.report[name]) for name in lost} == lost
    assert run.stats.hits.total() == 0


@pytest.mark.adapter
@pytest.mark.parametrize(
    ("modules", "while_tracing"), [("sys.modules", True), ("sys.modules.keys()", False)]
)
def test_a_trace_can_read_the_modules_while_another_thread_adds_to_them(
    fleet, empty_store, modules, while_tracing
):
    code = f"""
import sys, threading, time, types, torch
from torch._dynamo.comptime import comptime
def add_modules():
    for number in range(1000):
        sys.modules[f'late_{{number}}'] = types.ModuleType('late')
        time.sleep(0.0005)
importer = threading.Thread(target=add_modules)
def f(x):
    comptime(lambda context: {while_tracing} and importer.start())
    return x + ('absent' in {modules})
def backend(graph, inputs):
    {while_tracing} or importer.start()
    return graph
sys.setswitchinterval(1e-4)
print(torch.compile(f, backend=backend, fullgraph=True)(torch.ones(1)).item())
"""
    run = fleet.reader(empty_store()).python(code)
    assert (run.stdout, run.warnings) == ("1.0\n", [])
