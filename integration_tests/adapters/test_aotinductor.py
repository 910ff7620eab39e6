"""AOTInductor's builds. The program fails unless each model gives exactly what eager does."""

from pathlib import Path

import pytest
import zstandard

from ..harness.native_builds import builds_of, compiler_work, logging_compiler
from ..harness.stores import RawStore

# AOTInductor writes up to 1 KiB of weights into assembly code, and more over its object file.
WIDE, NARROW = 512, 16


def endings(names):
    return sorted("".join(Path(name).suffixes) for name in names)


def stored_bytes(store):
    raw, decompressor = RawStore(store), zstandard.ZstdDecompressor()
    return b"".join(decompressor.decompress(raw[n]) for n in raw.names("blobs"))


@pytest.fixture(scope="module")
def filled(compilers, fleet, empty_store, tmp_path_factory):
    compiler = logging_compiler(tmp_path_factory.mktemp("compiler"))
    store = empty_store() | {"CXX": compiler, "KCACHE_STRICT": "1"}
    writer = fleet.writer(store)
    cold = compilers.run(writer, "aoti_models.py", f"package:{WIDE}:0", f"library:{NARROW}:0")
    built = endings(builds_of(writer))
    assert (built.count(".wrapper.o"), built.count(".wrapper.so")) == (2, 2)
    assert ".h.gch" in built  # a miss has its headers precompiled, as without the cache
    return store, cold


def test_a_fresh_host_with_other_weights_runs_no_compiler(compilers, fleet, filled):
    store, cold = filled
    host = fleet.reader(store)
    models = (f"package:{WIDE}:1", f"library:{NARROW}:1", f"library:{WIDE}:2")
    run = compilers.run(host, "aoti_models.py", *models)
    assert compiler_work(host) == []
    assert not set(run.report["samples"]) & set(cold.report["samples"])


def test_the_store_has_the_code_and_none_of_the_weights(filled):
    store, cold = filled
    stored = stored_bytes(store)
    assert b"AOTInductorModelContainerRun" in stored
    for sample, path in zip(cold.report["samples"], cold.report["paths"], strict=True):
        assert bytes.fromhex(sample) in Path(path).read_bytes()
        assert bytes.fromhex(sample) not in stored


def test_weights_that_cannot_be_cut_out_are_built_on_each_host_and_counted(
    compilers, fleet, filled
):
    store, _ = filled
    host = fleet.writer(store)
    model = f"library:{WIDE}:3:aot_inductor.use_consts_asm_build=False"
    run = compilers.run(host, "aoti_models.py", model)
    assert endings(builds_of(host)) == [".weights.o", ".wrapper.so"]
    kinds = run.summary.kinds
    assert (kinds["aoti-object"].hit_rate, kinds["aoti-library"].hit_rate) == (2 / 3, 0)
    assert bytes.fromhex(run.report["samples"][0]) not in stored_bytes(store)


def test_a_new_header_that_shadows_an_old_one_is_read(compilers, fleet, filled):
    host = fleet.reader(filled[0])
    (host.home / "cstdint").write_text("#error the shadowing header was read\n")
    run = compilers.run(host, "aoti_models.py", f"library:{WIDE}:0", check=False, CPATH=host.home)
    assert "the shadowing header was read" in run.stderr
