"""Builds C++ in a way that its source does not show: native.py CASE NUMBER"""

import subprocess
import sys
from pathlib import Path

import observed
import torch
from torch._inductor import config
from torch._inductor.codecache import CppCodeCache

EXTENSION = """
#include <ATen/core/Tensor.h>
#include <torch/library.h>
TORCH_LIBRARY_IMPL(aten, CompositeImplicitAutograd, m) {
  m.impl("absolute", [](const at::Tensor& x) { return x.mul(%d); });
}
"""


def reassociated(is_unsafe):
    source = 'extern "C" int f(int n) { float x = n; return (x + 1e8f) - 1e8f; }'
    with config.patch({"cpp.enable_unsafe_math_opt_flag": bool(is_unsafe)}):
        return CppCodeCache.load(source).f(1)


def built_apart(number):
    with config.patch(cpp_wrapper=True, cpp_wrapper_build_separate=True):
        return torch.compile(lambda x: x + number)(torch.zeros(1)).item()


def answer(_):
    return CppCodeCache.load('#include <answer.h>\nextern "C" int f() { return ANSWER; }').f()


def extension(scale):
    if scale:
        root, library = Path(torch.__file__).parent, Path("extension.so").absolute()
        flags = f"-std=c++20 -shared -fPIC -x c++ - -I{root}/include -L{root}/lib -ltorch_cpu -lc10"
        command = ["g++", *flags.split(), "-o", library]
        subprocess.run(command, input=EXTENSION % scale, text=True, check=True)
        torch.ops.load_library(library)
    return torch.compile(lambda x: x.absolute())(torch.ones(1)).item()


observed.report(result=globals()[sys.argv[1]](int(sys.argv[2])))
