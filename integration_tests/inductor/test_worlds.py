"""A hit behaves as a fresh compile would, whatever differs between the two hosts."""

import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from ..harness.shares import places
from ..harness.world_table import WorldTable

pytestmark = pytest.mark.adapter

SINE = "import torch; print(torch.compile(lambda x: x.sin())(torch.zeros(64)).sum().item())"


class TestChanges(WorldTable):
    module = "worlds"
    places = places()


class TestRandomInputRelations(WorldTable):
    module = "relations"
    places = places()


@pytest.mark.slow
def test_a_program_with_transformers_peft_and_lightning_hits(fleet, empty_store):
    store = empty_store()
    cold = fleet.writer(store, PYTHONHASHSEED="1").run("fine_tuning.py")
    warm = fleet.reader(store, PYTHONHASHSEED="2").run("fine_tuning.py")
    assert cold.report["lowerings"] >= 3
    assert (warm.report["lowerings"], warm.report["aot"]["hit"], warm.builds) == (0, 2, {})
    assert warm.report["losses"] == cold.report["losses"]
    assert not warm.warnings
    assert not warm.stats.bypasses


@pytest.mark.slow
def test_every_module_that_a_compile_runs_is_searched_for_patches(compilers, fleet, empty_store):
    report = compilers.run(fleet.writer(empty_store()), "modules_that_run.py").report
    assert report["ran"] > 100
    assert report["unsearched"] == []
    assert report["changes"] == []  # or a host that has compiled would have keys of its own


class TestNativeCode:
    @pytest.fixture(scope="class")
    @classmethod
    def store(cls, empty_store):
        return empty_store()

    def test_plain_and_unsafe_math_builds_have_keys_of_their_own(self, compilers, fleet, store):
        plain = compilers.run(fleet.writer(store), "native.py", "reassociated", 0)
        unsafe = compilers.run(fleet.writer(store), "native.py", "reassociated", 1)
        assert (plain.report["result"], unsafe.report["result"]) == (0, 1)
        assert unsafe.summary.kinds["cpp-kernel"].misses == {"absent": 1}
        for number in (0, 1):  # the first was loaded by the host that built the probes
            again = compilers.run(fleet.reader(store), "native.py", "reassociated", number)
            assert (again.report["result"], again.builds) == (number, {})

    @pytest.mark.slow
    def test_kernels_that_are_built_apart_from_their_wrapper(self, compilers, fleet, store):
        def add(host, number):
            return compilers.run(host, "native.py", "built_apart", number)

        assert add(fleet.writer(store), 1).report["result"] == 1
        assert add(fleet.reader(store), 2).report["result"] == 2
        again = add(fleet.reader(store), 1)
        assert (again.report["result"], again.builds) == (1, {})

    @pytest.mark.parametrize("variable", ["CPATH", "CPLUS_INCLUDE_PATH"])
    def test_a_header_from_the_environment(self, compilers, fleet, store, variable):
        def answer(host, number):
            (host.home / "answer.h").write_text(f"#define ANSWER {number} // {variable}")
            return compilers.run(host, "native.py", "answer", 0, **{variable: host.home})

        writer = fleet.writer(store)
        assert answer(writer, 2).report["result"] == 2
        assert answer(fleet.reader(store), 3).report["result"] == 3
        assert answer(writer, 4).report["result"] == 4
        again = answer(fleet.reader(store), 2)
        assert (again.report["result"], again.builds) == (2, {})

    def test_an_option_that_a_script_adds_to_the_compiler(self, fleet, store):
        def answer(host, number):
            (host.home / "answer.h").touch()
            (script := host.home / "g++").write_text(f'#!/bin/sh\nexec g++ -DANSWER={number} "$@"')
            script.chmod(0o755)
            return host.run("native.py", "answer", 0, CPATH=host.home, CXX=script).report["result"]

        assert (answer(fleet.writer(store), 5), answer(fleet.reader(store), 6)) == (5, 6)

    def test_an_edit_of_torch_s_installed_header(self, fleet, store):
        assert fleet.writer(store).python(SINE).report == 0
        host = fleet.reader(store, TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS="0")
        header = copy_of_torch(host, "include/torch/csrc/inductor/cpp_prefix.h")
        same = host.python(SINE, TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS=None)
        assert (same.report, same.builds) == (0, {})
        header.write_text(header.read_text() + "\n#define sin cos\n")
        assert host.python(SINE).report == 64

    def test_an_extension_that_replaces_a_kernel_of_aten_s(self, compilers, fleet, store):
        def absolute(host, number):
            return compilers.run(host, "native.py", "extension", number).report

        assert absolute(fleet.writer(store), 0)["result"] == 1
        changed = absolute(fleet.reader(store), 7)
        assert (changed["result"], changed["aot"]["hit"]) == (7, 0)


def test_another_template_or_build_of_torch_s_is_another_install(fleet):
    def install(path, edit):
        host = fleet.host()
        file = copy_of_torch(host, path)
        file.write_bytes(edit(file.read_bytes()))
        code = "from kcache_inductor.host.traits import torch_install; print(torch_install())"
        return host.python(code).stdout

    def rebuilt(library):
        note = library.index(b"\4\0\0\0\x14\0\0\0\3\0\0\0GNU\0") + 16
        return library[:note] + bytes(20) + library[note + 20 :]

    template = "_inductor/kernel/templates/triton_mm.py.jinja"
    same, edited = install(template, bytes), install(template, lambda text: text + b"\n")
    assert len({same, edited, install("lib/libc10.so", rebuilt)}) == 3
    assert install("lib/libc10.so", bytes) == same


def copy_of_torch(host, path):
    """Give the host an install made of links, but for one file, which is returned."""
    host.import_from_home()
    folder = host.home
    original = Path(find_spec("torch").origin).parents[1]
    for part in ("torch", *Path(path).parts):
        for entry in original.iterdir():
            if entry.name != part and (original.name != "site-packages" or entry.name == "nvidia"):
                (folder / entry.name).symlink_to(entry)
        original, folder = original / part, folder / part
        folder.mkdir() if original.is_dir() else folder.write_bytes(original.read_bytes())
    return folder


def test_a_device_whose_traits_no_key_holds_is_bypassed(compilers, fleet, empty_store):
    code = """
import json, torch
from torch._inductor.codecache import compiled_fx_graph_hash
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
graph, mode = torch.fx.symbolic_trace(lambda x: (x + 1,)), FakeTensorMode()
def key(device):
    example = FakeTensor(mode, torch.empty(4, device='meta'), torch.device(device, 0))
    return compiled_fx_graph_hash(graph, [example], {}, [])[0]
print(json.dumps([key(device) == key(device) for device in ('cpu', 'xpu', 'mps')]))
"""
    host = fleet.writer(empty_store())
    run = host.command(sys.executable, "-c", code, CUDA_VISIBLE_DEVICES="")
    assert run.report == [True, False, False]
    assert set(run.stats.bypasses) == {
        f"no key holds the traits of {device} devices" for device in ("xpu", "mps")
    }
