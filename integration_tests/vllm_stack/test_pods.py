"""Pods on the compile layer of vLLM's official wheel. Each checks its own results against eager."""

import json
import struct
import sys
from importlib.metadata import version

import pytest

from ..harness import vllm_pods
from ..harness.forks import running_nursery
from ..harness.hosts import KCACHE, PROGRAMS
from ..harness.servers import wait_until
from ..harness.stores import RawStore
from ..harness.vllm_pods import UNGUARDED, work, write_model

NOTHING = (0, 0, 0, 0)
IS_OLDEST = version("torch").startswith("2.11")
OTHER_LAYOUT = {"VLLM_USE_MEGA_AOT_ARTIFACT": int(IS_OLDEST)}
SECRET = "a-secret-of-the-writer"
A_PASS = """
from vllm.compilation.passes.inductor_pass import CallableInductorPass
def rewrite(graph): return %s
fixed = CallableInductorPass(rewrite, "v1")
options["inductor_compile_config"] = {"post_grad_custom_pre_pass": fixed}
"""


@pytest.fixture(scope="module")
def vllm():
    return vllm_pods.environment()


@pytest.fixture(scope="module")
def pods(fleet, vllm):
    with running_nursery(fleet, ["boto3", "vllm_imports"], **vllm) as nursery:
        yield nursery


@pytest.fixture(scope="module")
def store(empty_store, vllm):
    return empty_store() | vllm | {"TOKEN": SECRET}


@pytest.fixture(scope="module")
def cold(fleet, pods, store):
    writer = fleet.writer(store, VLLM_API_KEY=SECRET, TORCH_SECRET=SECRET)
    run = pods.run(writer, *write_model(writer))
    assert (work(run)[0], run.builds.total() > 0) == (1, True)
    assert (run.warnings, run.stats.bypasses) == ([], {})
    return run


def test_a_fresh_pod_elsewhere_does_no_work_even_with_other_weights(fleet, pods, store, cold):
    pod = fleet.reader(store, VLLM_LOOPBACK_IP="127.0.0.2", VLLM_API_KEY="other", USER="other")
    run = pods.run(pod, *write_model(pod), VLLM_FORCE_AOT_LOAD=1)
    assert (work(run), run.report["bits"]) == (NOTHING, cold.report["bits"])
    assert (run.stats.misses, run.warnings) == ({}, [])
    again = pods.run(pod, *write_model(pod), SEED=1)
    assert (work(again), again.summary.kinds["vllm-model"].hits) == (NOTHING, {"compiler": 1})
    assert again.report["bits"] != cold.report["bits"]
    # Some releases read a layer's name as they run, and others compile it in.
    renamed = pods.run(pod, *write_model(pod), PATCH="model.layers[1].name = 'layers.7'")
    assert renamed.report["bits"] != cold.report["bits"]


def test_no_entry_holds_a_secret_or_a_tensor_of_the_model(fleet, store, cold):
    host = fleet.reader(store)
    for kind in ("vllm-model", "vllm-manifest", "aot-autograd"):
        host.kcache("inspect", "--kind", kind, "--extract", "found")
    raw = RawStore(store)
    stored = [path.read_bytes() for path in host.home.glob("found/**/*") if path.is_file()]
    stored += [raw[name] for name in raw.names("records/")]
    assert any(b"toy_experts" in each and b"manifest.pickle" in each for each in stored)
    for leak in (SECRET.encode(), struct.pack("f", 0.123456) * 4):
        assert not any(leak in each for each in stored)


def edits(*cases):
    ids = [cause for *_, cause in cases]
    return pytest.mark.parametrize(("edit", "variables", "cause"), cases, ids=ids)


@edits(
    (("return x + self", "return x - self"), {}, "the source of the module `toy_model`"),
    (("2.0, 1.0", "3.0, 1.0"), {}, "the code behind the op `toy.scale.default`"),
    ((), {"BEFORE": "options['compile_sizes'] = [5]"}, "the config's"),
)
def test_an_edit_is_compiled_and_named(fleet, pods, store, cold, edit, variables, cause):
    pod = fleet.reader(store)
    run = pods.run(pod, *write_model(pod, *edit), **variables)
    assert (work(run)[0], run.warnings, run.stats.bypasses) == (1, [], {})
    assert cause in pod.kcache("explain").stdout


@edits(
    (("x.tanh()", "x.sin()"), {}, "`toy_helpers.squash"),
    (("2.0, 1.0", "2.0, 3.0"), {}, "`toy_constants.SHIFT`"),
    (("roll(1 +", "roll(2 +"), {}, "the source of the module `toy_ops`"),
    ((), {"PATCH": "model.layers[3].eps = 0.5"}, "`self.layers.3.eps`"),
    ((), {"PATCH": "model.extra = 2"}, "`self` has `extra` only here"),
    ((), {"PATCH": "toy_model.Layer.mix = lambda self, x: x"}, "`self.layers.0`"),
    ((), {"PATCH": "torch.set_num_threads(3)"}, "the CPU or thread count"),
)
def test_an_edit_stops_a_pod_that_may_not_compile(fleet, pods, store, cold, edit, variables, cause):
    pod = fleet.reader(store, VLLM_FORCE_AOT_LOAD=1)
    run = pods.run(pod, *write_model(pod, *edit), check=False, **variables)
    assert (run.status, "_try_load_aot_compiled_fn" in run.stderr) == (1, True)
    assert cause in pod.kcache("explain").stdout


def test_a_manifest_covers_what_dynamo_reads_without_a_guard_on_its_value(fleet, pods, store):
    untraceable = {"x * len(v.__dict__)"} if IS_OLDEST else set()
    cases = [each for each in UNGUARDED if each[0] not in untraceable]
    run = pods.run(fleet.reader(store), "vllm_reads.py", json.dumps(cases))
    verdicts = zip(cases, run.report["verdicts"], strict=True)
    wrong = [(case, *said) for case, said in verdicts if said[0] or case[-1] not in said[1]]
    assert wrong == []


def test_a_reader_s_own_disk_serves_it_until_an_op_is_edited(fleet, pods, store, cold):
    pod = fleet.reader(store | OTHER_LAYOUT)
    gains = "2.0", "2.0", "3.0"
    runs = [pods.run(pod, *write_model(pod, "= 2.0", f"= {each}")) for each in gains]
    assert [work(run)[0] for run in runs] == [1, 0, 1]


def test_an_edit_to_a_pass_with_a_fixed_uuid_misses(fleet, pods, store, cold):
    hosts = fleet.writer(store), fleet.reader(store), fleet.reader(store)
    bodies = "None", "None", "graph.lint()"
    runs = [
        pods.run(h, *write_model(h), BEFORE=A_PASS % b) for h, b in zip(hosts, bodies, strict=True)
    ]
    assert [work(run)[0] for run in runs] == [1, 0, 1]


def test_of_three_cold_pods_one_compiles_and_its_pieces_outlive_its_kill(fleet, pods, store, cold):
    settings = store | OTHER_LAYOUT | {"KCACHE_WAIT": "15m"}
    kill = "os.kill(os.getpid(), 9)"
    hosts = [fleet.writer(settings) for _ in range(3)]
    started = [pods.start(host, *write_model(host), AFTER=kill) for host in hosts]
    runs = [each.finish(900, check=False) for each in started]
    assert sorted(work(run)[0] for run in runs) == [0, 0, 1]
    assert sorted(map(work, runs))[:2] == [NOTHING] * 2
    assert {run.report["bits"] for run in runs} == {cold.report["bits"]}


def test_ranks_are_kept_apart_on_the_cpu_s_own_back_end(fleet, pods, store, cold):
    def start(host, rank, **more):
        patch = f"config.parallel_config.rank = {rank}"
        arguments = {"BEFORE": "options['mode'] = 2", "PATCH": patch, **more}
        return pods.run(host, *write_model(host), check=not more, **arguments)

    before = len(RawStore(store).names("records/vllm-model/"))
    start(fleet.writer(store), 0, AFTER="os.kill(os.getpid(), 9)")
    wait_until(lambda: len(RawStore(store).names("records/vllm-model/")) > before)
    assert work(start(fleet.reader(store), 0)) == NOTHING
    assert work(start(fleet.reader(store), 1)) == (1, 0, 0, 0)  # its graph is the same


def test_an_op_without_a_key_costs_no_more_compiles_than_without_kcache(fleet, pods, store, cold):
    edit = "x * toy_constants.GAIN", "x * (1 + __import__('random').random() * 0)"
    pod, stock = fleet.writer(store), fleet.host(store, KCACHE_MODE="off")
    ours, theirs = (pods.run(host, *write_model(host, *edit)) for host in (pod, stock))
    assert set(ours.summary.kinds) >= {"vllm-model", "aot-autograd"}
    assert ours.summary.kinds["aot-autograd"].bypasses.total() == 6  # of its seven pieces
    assert work(ours)[1:3] == (work(theirs)[1] - 1, work(theirs)[2] - 1)  # the seventh hits
    assert ours.summary.kinds["vllm-model"].writes == 0
    assert work(pods.run(pod, *write_model(pod, *edit))) == NOTHING
    # Where no artifact can be written, which permissions would not show to root, vLLM's own serves.
    next(stock.home.glob(".cache/vllm/**/rank_0_0/model")).with_name("kcache").touch()
    trust = {"KCACHE_MODE": None, "KCACHE_TRUSTED_KEYS": fleet.folder / "key.pub"}
    baked = pods.run(stock, *write_model(stock, *edit), **trust)
    assert (work(baked)[0], baked.warnings) == (0, [])
    assert baked.summary.kinds["vllm-model"].bypasses == {"VLLM_CACHE_ROOT cannot be written": 1}


def test_it_turns_on_by_itself_and_doctor_shows_it(fleet, store, cold):
    pod = fleet.reader(store)
    program, folder = write_model(pod)
    run = pod.command(KCACHE, "run", "--require-hits", sys.executable, PROGRAMS / program, folder)
    assert work(run) == NOTHING
    checks = json.loads(pod.kcache("doctor", "--json", check=False).stdout)["checks"]
    states = {each["subject"]: each["state"] for each in checks}
    assert (states["vllm"], states["vllm.models"]) == ("ok", "ok")
