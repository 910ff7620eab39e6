"""Helion and FlashInfer on a real GPU. Every program checks its own results."""

import ctypes
import os
import re
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

from ..harness.kernel_libraries import SHORT_SEARCH, library_variables
from ..harness.native_builds import builds_of, compiler_work, logging_compiler


@pytest.fixture
def store(tmp_path):
    return {"KCACHE_URL": tmp_path} | library_variables()


@pytest.fixture(scope="module")
def toolkit(tmp_path_factory):
    """The variables with which FlashInfer builds, also where the toolkit is only a part of one."""
    folder = tmp_path_factory.mktemp("toolkit")
    plan = subprocess.run(["nvcc", "--dryrun", "-E", "a.cu"], capture_output=True, text=True)
    home = Path(os.path.normpath(re.search(r" TOP=(.*)", plan.stderr)[1]))
    variables = {"CUDA_HOME": home, "FLASHINFER_NVCC": logging_compiler(folder, home / "bin/nvcc")}
    if not (home / "lib64/stubs/libcuda.so").exists():
        ctypes.CDLL("libcuda.so.1")
        driver = re.search(r"/\S+/libcuda\.so\S*", Path("/proc/self/maps").read_text())[0]
        (folder / "libcuda.so").symlink_to(driver)
        variables["FLASHINFER_EXTRA_LDFLAGS"] = f"-L{folder}"
    if not (home / "include/cublasLt.h").exists():
        header = next(Path(find_spec("torch").origin).parents[1].glob("nvidia/*/*/cublasLt.h"))
        flags = f"-isystem {header.parent}"
        variables |= {"FLASHINFER_EXTRA_CFLAGS": flags, "FLASHINFER_EXTRA_CUDAFLAGS": flags}
    return variables


def shown(run):
    print(run.stdout[-1500:], run.stderr[-3000:], run.builds, run.summary.kinds, sep="\n")
    return run


def test_a_fresh_host_does_not_tune_a_helion_kernel(fleet, store):
    program = "helion_kernel.py", "plain", "listed"
    cold = shown(fleet.writer(store | SHORT_SEARCH).run(*program))
    reader = fleet.reader(store | SHORT_SEARCH)
    warm = shown(reader.run(*program))
    edited = shown(reader.run("helion_kernel.py", "helper"))
    assert all(each["timings"] > 0 for each in cold.report + edited.report)
    assert warm.report == [each | {"timings": 0} for each in cold.report]
    assert not cold.warnings + warm.warnings
    assert 0 < cold.summary.kinds["triton-kernel"].writes <= 2 < cold.builds["ptxas"]
    assert warm.builds["ptxas"] == 0


def test_a_fresh_host_runs_no_nvcc_for_flashinfer_s_attention(fleet, store, toolkit):
    writer, reader = fleet.writer(store | toolkit), fleet.reader(store | toolkit)
    cold, warm = (shown(host.run("flashinfer_attention.py")) for host in (writer, reader))
    assert len(builds_of(writer)) >= 3
    assert compiler_work(reader) == []
    assert warm.report == cold.report
    assert not cold.warnings + warm.warnings


def test_an_edited_header_has_flashinfer_run_nvcc_again(fleet, store, toolkit):
    program, reader = ("flashinfer_module.py", ".cu"), fleet.reader(store | toolkit)
    assert shown(fleet.writer(store | toolkit).run(*program)).report == 42
    assert (shown(reader.run(*program)).report, compiler_work(reader)) == (42, [])
    assert shown(reader.run(*program, ANSWER=50)).report == 52
    assert builds_of(reader) == ["answer_answer.cuda.o"]


def test_a_fresh_host_times_nothing_for_flashinfer_s_autotuner(fleet, store, toolkit):
    program, reader = ("flashinfer_tuning.py", "plain", "gemm"), fleet.reader(store | toolkit)
    cold = shown(fleet.writer(store | toolkit).run(*program))
    *warm, edited = shown(reader.run(*program, "code")).report
    assert all(each["timings"] > 0 for each in (*cold.report, edited))
    assert warm == [each | {"timings": 0} for each in cold.report]
    assert compiler_work(reader) == []
    assert not cold.warnings
