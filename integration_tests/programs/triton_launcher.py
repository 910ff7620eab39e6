"""Builds and calls a C module the way Triton does its launchers."""

import torch  # noqa: F401 - turns the cache on
from triton.runtime.build import compile_module_from_src

SOURCE = """
#include <Python.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "launcher", "42", -1};
PyMODINIT_FUNC PyInit_launcher(void) { return PyModule_Create(&definition); }
"""
print(compile_module_from_src(SOURCE, "launcher").__doc__)
