"""The kinds of entry that this adapter stores, and the releases that it is tested on."""

from kcache_remote import Kind, Policy, Releases, Wording

TORCH = Releases("torch", "2.11", "2.16")
TRITON = Releases("triton", "3.6", "3.9")

_WORDS = {
    "arguments": "the kernel's signature or constants",
    "builds": "the Triton or ptxas build",
    "configs": "the list of configs",
    "options": "a compile option, such as `num_warps`,",
    "problem": "the size of the problem",
    "target": "the GPU target",
    "triton": "the Triton build",
    "variables": "one of Triton's variables",
}
_ONE_DIGEST = "its code, options, GPU target or Triton build is new: its key is one digest"
_DISK_CACHE = "TRITON_CACHE_DIR"

KERNEL = Kind(
    "triton-kernel",
    wording=Wording(_WORDS, work=["kernel", "exact"], when_new={"exact": _ONE_DIGEST}),
    disk_cache=_DISK_CACHE,
)
LAUNCHER = Kind("triton-launcher", wording=Wording(_WORDS, work=["source"]), disk_cache=_DISK_CACHE)
TUNING = Kind("triton-autotune", Policy.CHOICE, Wording(_WORDS, work=["kernel"]))
