"""Helion and FlashInfer, without the gigabytes that they depend on and the tests do not use."""

import os
import subprocess
import sys
from importlib.util import find_spec

from filelock import FileLock

from kcache_remote import digest

from .servers import INSTALL_DIR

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
    """What a host needs to import both. Unless they are installed, they get a folder of their own.

    In the tests' own environment, each run of `kcache doctor` would spend seconds importing them.
    """
    if find_spec("helion") and find_spec("flashinfer"):
        return OFFLINE
    folder = INSTALL_DIR / f"kernel-libraries-{digest(repr((sys.version, PACKAGES)))[:8]}"
    INSTALL_DIR.mkdir(exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "flashinfer").exists():
            install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile"]
            subprocess.run([*install, "--target", folder, *PACKAGES], check=True)
    paths = filter(None, (str(folder), os.environ.get("PYTHONPATH")))
    return OFFLINE | {"PYTHONPATH": os.pathsep.join(paths)}
