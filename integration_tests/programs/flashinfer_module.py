"""Has FlashInfer's JIT build a small module, and prints what its function gives.

The argument is the suffix of its source. The function adds ANSWER, from a header, to a flag.
"""

import importlib
import os
import sys
from pathlib import Path

import flashinfer  # before torch, which is what turns the cache on
from flashinfer.jit.utils import write_if_different

SOURCE = """
#include <tvm/ffi/c_api.h>
#include "answer.h"
extern "C" const char* origin() { return __FILE__; }
extern "C" int __tvm_ffi_answer(void*, const TVMFFIAny*, int32_t, TVMFFIAny* result) {
  result->type_index = kTVMFFIInt;
  result->v_int64 = ANSWER + FLAG;
  return 0;
}
"""

# A host that was forked has the folders of its parent's home.
folders = flashinfer.jit.env
if not folders.FLASHINFER_BASE_DIR.samefile(Path.home()):
    importlib.reload(folders)
source = folders.FLASHINFER_GEN_SRC_DIR / "answer" / f"answer{sys.argv[1]}"
write_if_different(source, SOURCE)
write_if_different(source.with_name("answer.h"), f"#define ANSWER {os.environ.get('ANSWER', 40)}\n")
flags = [f"-DFLAG={os.environ.get('FLAG', 2)}"]
spec = flashinfer.jit.gen_jit_spec("answer", [source], flags, flags)
print(spec.build_and_load().answer())
