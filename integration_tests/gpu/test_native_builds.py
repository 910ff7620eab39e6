"""A CUDA extension and an AOTInductor package, which a fresh host runs and does not build."""

import difflib
from pathlib import Path

from ..harness.native_builds import builds_of, compiler_work, logging_compiler

SHADOW = "first/base.h=#define BASE 2"


def real_nvcc():
    from torch.utils.cpp_extension import CUDA_HOME

    folders = (CUDA_HOME, "/usr/local/cuda", *map(str, Path("/usr/local").glob("cuda-*")))
    homes = [Path(each) for each in folders if each and any(Path(each).glob("lib*/libcudart.so"))]
    return Path([*homes, CUDA_HOME][0], "bin/nvcc")


def account(host, run):
    """All that says why a host built something."""
    explained = host.kcache("explain").stdout
    return f"{run.summary.as_json()}\n{explained}\n{run.stderr[-3000:]}"


def generated_code(host):
    paths = sorted(host.home.rglob("*.wrapper.cpp")) + sorted(host.home.rglob("*.kernel.cpp"))
    return [line[:300] for path in paths for line in path.read_text().splitlines()]


def test_a_cuda_extension_is_built_once_and_again_for_a_shadowing_header(
    fleet, empty_store, tmp_path
):
    nvcc = real_nvcc()
    store = empty_store() | {
        "CXX": logging_compiler(tmp_path),
        "PYTORCH_NVCC": logging_compiler(tmp_path, nvcc),
        "CUDA_HOME": nvcc.parents[1],
    }
    writer, fresh, edited = fleet.writer(store), fleet.reader(store), fleet.reader(store)
    cold = writer.run("extensions.py", "cuda")
    assert cold.report["answers"] == [41]
    assert builds_of(writer) == ["kernel.cuda.o", "kernels.so", "module.o"]
    assert [*cold.warnings, *cold.stats.bypasses] == [], account(writer, cold)

    run = fresh.run("extensions.py", "cuda")
    assert (run.report["answers"], compiler_work(fresh)) == ([41], []), account(fresh, run)

    assert edited.run("extensions.py", SHADOW, "cuda").report["answers"] == [42]


def test_a_cuda_package_is_built_once_whatever_its_weights(fleet, empty_store, tmp_path):
    store = empty_store() | {"CXX": logging_compiler(tmp_path), "DEVICE": "cuda"}
    writer, fresh = fleet.writer(store), fleet.reader(store)
    cold = writer.run("aoti_models.py", "package:512:0")
    assert any(name.endswith(".wrapper.so") for name in builds_of(writer))
    assert [*cold.warnings, *cold.stats.bypasses] == [], account(writer, cold)
    (writer.home / "tmp").rename(writer.home / "gone")  # as on another machine

    run = fresh.run("aoti_models.py", "package:512:1")
    difference = "\n".join(difflib.unified_diff(*map(generated_code, (writer, fresh)), n=0))
    assert builds_of(fresh) == [], f"{account(fresh, run)}\n{difference[:5000]}"
    assert run.builds["ptxas"] == 0
