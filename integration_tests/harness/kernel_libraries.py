"""Helion and FlashInfer, without the gigabytes that they depend on and the tests do not use."""

from importlib.util import find_spec

from .packages import with_packages

PACKAGES = ("helion==1.0.0", "flashinfer-python==0.6.13", "apache-tvm-ffi==0.1.16")
PACKAGES += ("einops", "nvidia-ml-py", "tabulate")
OFFLINE = {"FLASHINFER_NO_DOWNLOAD": "1", "FLASHINFER_CUBINS_REPOSITORY": "http://127.0.0.1:9/"}
SHORT_SEARCH = {
    "HELION_AUTOTUNE_EFFORT": "quick",
    "HELION_AUTOTUNE_MAX_GENERATIONS": "1",
    "HELION_AUTOTUNE_PROGRESS_BAR": "0",
    "HELION_CAP_AUTOTUNE_NUM_NEIGHBORS": "3",
}


def library_variables():
    """What a host needs to import both."""
    is_installed = find_spec("helion") and find_spec("flashinfer")
    return OFFLINE if is_installed else OFFLINE | with_packages(*PACKAGES)
