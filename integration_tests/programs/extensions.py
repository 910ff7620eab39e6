"""Loads small extensions from the home folder, and reports what each returns.

Each argument is a step: `load`, `load:FLAG`, `inline`, `cuda`, or `FILE=TEXT` to write a file.
None includes <torch/extension.h>, which alone takes 20 s to compile.
"""

import json
import sys
from pathlib import Path

import torch
from torch.utils import cpp_extension

MODULE = """
#include <Python.h>
int answer();
#define JOIN(a, b) a##b
#define INIT(name) JOIN(PyInit_, name)
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "extension"};
PyMODINIT_FUNC INIT(TORCH_EXTENSION_NAME)() {
  PyObject *module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "answer", answer());
  return module;
}
"""
INLINE = """
#include <c10/core/DeviceType.h>
int answer() { return c10::isValidDeviceType(c10::kCPU) ? 7 : 0; }
"""
FILES = {
    "module.cpp": MODULE,
    "answer.cpp": '#include "base.h"\nint answer() { return BASE + EXTRA; }',
    "second/base.h": "#define BASE 1\n#ifndef EXTRA\n#define EXTRA 0\n#endif",
    "kernel.cu": """
#include <thrust/complex.h>
#include "base.h"
__global__ void fill(int *out) { *out = thrust::complex<float>(BASE + 40, 0).real(); }
int answer() {
  int *out, result = -BASE;  // as it stays where there is no GPU
  if (cudaMalloc(&out, sizeof(int)) == cudaSuccess) {
    fill<<<1, 1>>>(out);
    cudaMemcpy(&result, out, sizeof(int), cudaMemcpyDeviceToHost);
  }
  return result;
}
""",
}
SOURCES = Path.home() / "checkout"
FOLDERS = [str(SOURCES / "first"), str(SOURCES / "second")]


def write(name, text):
    (SOURCES / name).parent.mkdir(parents=True, exist_ok=True)
    (SOURCES / name).write_text(f"{text}\n")


def load(*flags, name="sums", source="answer.cpp"):
    sources = [str(SOURCES / "module.cpp"), str(SOURCES / source)]
    return cpp_extension.load(name, sources, extra_cflags=list(flags), extra_include_paths=FOLDERS)


def cuda():
    return load(name="kernels", source="kernel.cu")


def inline():
    return cpp_extension.load_inline("inlined", [MODULE, INLINE], no_implicit_headers=True)


if not SOURCES.exists():
    for name, text in FILES.items():
        write(name, text)
answers = []
for step in sys.argv[1:]:
    name, *flags = step.split(":")
    if name in ("load", "cuda", "inline"):
        answers.append(globals()[name](*flags).answer)
    else:
        write(*step.split("=", 1))
print(json.dumps({"answers": answers, "torch": torch.__file__}))
