"""Libraries that only some hosts have, each set in a folder of its own and without dependencies.

In the tests' own environment they would patch torch, and slow every run of `kcache doctor`.
"""

import os
import subprocess
import sys

from filelock import FileLock

from kcache_remote import digest

from .servers import INSTALL_DIR


def with_packages(*packages):
    """Install the packages once, and return the variable with which a host imports them."""
    folder = INSTALL_DIR / f"packages-{digest(repr((sys.version, packages)))[:8]}"
    INSTALL_DIR.mkdir(exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "installed").exists():
            pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--upgrade"
            subprocess.run([*pip, "--no-deps", "--target", folder, *packages], check=True)
            (folder / "installed").touch()
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))}
