"""Where a host keeps its files when its home is missing or read-only, as in a hardened pod."""

import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

GATE_VARIABLE = "_KCACHE_GATE"
"""The folder in which a gate looks for its program's events, whatever KCACHE_DIR that sets."""
_ON_DISK = ("/tmp", "/var/tmp")
# A pod with a read-only root still has this. It is small, so it takes no local tier.
_IN_MEMORY = "/dev/shm"


def default_directory(environment: Mapping[str, str]) -> Path:
    """The user's cache folder for kcache, or a temporary one if that cannot be made."""
    import platformdirs

    with suppress(RuntimeError, KeyError):  # no HOME, and a uid without a passwd entry
        usual = platformdirs.user_cache_path("kcache")
        if usual.is_absolute() and (os.access(usual, os.X_OK) or is_writable(usual)):
            return usual
    return _spare(environment, *_ON_DISK) or Path("/nonexistent/kcache")


def writable_beside(directory: Path, environment: Mapping[str, str]) -> Path:
    """The folder for a host's runs: `directory`, or a temporary one if that is read-only."""
    if of_a_gate := environment.get(GATE_VARIABLE):
        return Path(of_a_gate)
    if is_writable(directory / "runs"):
        return directory
    return _spare(environment, *_ON_DISK, _IN_MEMORY) or directory


def is_writable(folder: Path) -> bool:
    """Whether files can be made in a folder, which need not exist yet."""
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    return os.access(nearest, os.W_OK | os.X_OK) and nearest.is_dir()


def _spare(environment: Mapping[str, str], *places: str) -> Path | None:
    """Make or find this user's private folder in TMPDIR, or in the first place that allows it."""
    for place in filter(None, (environment.get("TMPDIR"), *places)):
        folder = Path(place, f"kcache-{os.getuid()}").absolute()
        with suppress(OSError):
            with suppress(FileExistsError):
                folder.mkdir(mode=0o700)
            found = folder.lstat()
            # Anyone may make a name here, and `kcache run` trusts the key that it finds inside.
            is_private = found.st_uid == os.getuid() and not found.st_mode & 0o022
            if stat.S_ISDIR(found.st_mode) and is_private and is_writable(folder):
                return folder
    return None
