"""What other adapters may use of this one. Importing it does not import Triton."""

from .fingerprint import TritonFingerprint
from .head_start import head_start, start_hashing
from .kernel_files import BINARIES, KEY_FILE, files_for, hash_of_folder
from .kernel_keys import function_label, kernel_keys
from .kernels import kernels, throwaway_kernels
from .kinds import KERNEL, LAUNCHER, TORCH, TRITON
from .repairs import Arguments, for_kernel, repair, watch_first_launch
from .retries import time_kernel
from .switches import caches_are_disabled, kernels_are_overridden, why_kernels_are_uncached
from .tuning import timing_parts

__all__ = [
    "BINARIES",
    "KERNEL",
    "KEY_FILE",
    "LAUNCHER",
    "TORCH",
    "TRITON",
    "Arguments",
    "TritonFingerprint",
    "caches_are_disabled",
    "files_for",
    "for_kernel",
    "function_label",
    "hash_of_folder",
    "head_start",
    "kernel_keys",
    "kernels",
    "kernels_are_overridden",
    "repair",
    "start_hashing",
    "throwaway_kernels",
    "time_kernel",
    "timing_parts",
    "watch_first_launch",
    "why_kernels_are_uncached",
]
