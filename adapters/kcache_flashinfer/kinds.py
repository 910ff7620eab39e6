"""The kinds of entry that this adapter stores, and the releases that it is tested on."""

from dataclasses import replace

from kcache_remote import BUILD_WORDING, Kind, Policy, Releases, Wording

FLASHINFER = Releases("flashinfer", "0.6", "0.7", is_optional=True)

_TIMINGS_WORDS = {
    "flashinfer": "the FlashInfer build",
    "inputs": "an input's type or shape",
    "libraries": "the release of torch, nvcc, cuBLAS, cuDNN or CuTe DSL",
    "method": "the way of timing",
    "runner": "the runner's code or options",
    "tactics": "the list of tactics",
    "variables": "one of FlashInfer's variables",
}

MODULE = Kind(
    "flashinfer-module",
    wording=replace(
        BUILD_WORDING, parts={**BUILD_WORDING.parts, "flashinfer": "the FlashInfer release"}
    ),
    disk_cache="FLASHINFER_WORKSPACE_BASE",
)
TIMINGS = Kind("flashinfer-timings", Policy.CHOICE, Wording(_TIMINGS_WORDS, work=["operation"]))
