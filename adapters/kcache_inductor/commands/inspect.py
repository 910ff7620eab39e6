"""`kcache inspect`: from a kernel's name or best config to its binary and IRs. Imports no torch."""

import getpass
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kcache_remote import Cache, KcacheError, Key
from kcache_triton.api import BINARIES, KERNEL, KEY_FILE, files_for, hash_of_folder

from ..kinds import AUTOTUNE
from ..tuning.best_configs import BEST_CONFIG_FILE


@dataclass
class Kernel:
    """A kernel that was found, with its best config and files. `source` says where it was found."""

    name: str
    triton_cache_hash: str
    source: str
    config: dict[str, Any] | None
    files: dict[str, bytes] = field(default_factory=dict)


def inspect(kernel: str, extract: Path | None, as_json: bool) -> None:
    """Show a kernel's best config, binary and IRs, from this host's disk or else the store."""
    cache = Cache.from_environment() if os.environ.get("KCACHE_URL", "").strip() else None
    found = list(
        _by_file(cache, Path(kernel).expanduser()) if _is_file(kernel) else _by_name(cache, kernel)
    )
    if not found:
        store = "or in the store" if cache else "and KCACHE_URL is not set"
        raise KcacheError(
            f"{kernel} leads to no kernel in this host's caches {store}. Run this on the host "
            "that ran the kernel, with TORCHINDUCTOR_CACHE_DIR as the program had it: the store "
            "knows a kernel only by its first writer's name."
        )
    for each in found:
        if not each.files:
            print(f"kcache: the store no longer has the binary of {each.name}.", file=sys.stderr)
        if extract:
            _extract(each, extract / each.triton_cache_hash if len(found) > 1 else extract)
        if not as_json:
            print(f"{each.name}  {each.triton_cache_hash}\n  from    {each.source}")
            print(f"  config  {json.dumps(each.config) if each.config else 'not a tuned winner'}")
            print(
                *(f"  {len(data):>7,} {name}" for name, data in sorted(each.files.items())),
                sep="\n",
            )
    if as_json:
        sized = [vars(k) | {"files": {n: len(d) for n, d in k.files.items()}} for k in found]
        print(json.dumps(sized, indent=2))


def _is_file(argument: str) -> bool:
    return "/" in argument or argument.endswith(".best_config")


def _by_file(cache: Cache | None, path: Path) -> Iterator[Kernel]:
    """Yield the kernel that a `.best_config` file names, from disk or else the store."""
    if (config := _read_config(path)) is None:
        raise KcacheError(f"{path} is not a readable .best_config file with a triton_cache_hash.")
    folder_name = config["triton_cache_hash"]
    for root in (path.absolute().parent.parent, _inductor_folder()):
        for folder in _triton_folders(root, folder_name):
            yield _on_disk(cache, folder, config)
            return
    if cache:
        for kernel in _in_store(cache, "triton_cache_hash", folder_name):
            yield replace(kernel, config=config)


def _by_name(cache: Cache | None, name: str) -> Iterator[Kernel]:
    """Yield the kernels of this name on disk (only winners, if any), or else those in the store."""
    root = _inductor_folder()
    configs = filter(None, map(_read_config, root.glob("*/*.best_config")))
    by_folder_name = {config.get("triton_cache_hash"): config for config in configs}
    folders = [
        folder
        for folder in _triton_folders(root, "*")
        if any((folder / f"{name[:150]}{suffix}").exists() for suffix in BINARIES)
    ]
    for folder in [folder for folder in folders if folder.name in by_folder_name] or folders:
        yield _on_disk(cache, folder, by_folder_name.get(folder.name))
    if cache and not folders:
        yield from _in_store(cache, "name", name)


def _on_disk(cache: Cache | None, folder: Path, config: dict[str, Any] | None) -> Kernel:
    """Read a kernel from its folder in Triton's cache. IRs that it lacks come from the store."""
    name = next(path.stem for path in folder.iterdir() if path.suffix in BINARIES)
    files = {path.name: path.read_bytes() for path in folder.glob(f"{name}.*")}
    if cache and len(files) == 1 and (folder / KEY_FILE).exists():  # a graph brings only binaries
        files = _stored_files(cache, (folder / KEY_FILE).read_text(), name, folder.name) | files
    return Kernel(name, folder.name, str(folder), config, files)


def _in_store(cache: Cache, note: str, value: str) -> Iterator[Kernel]:
    """Yield the stored winners whose `note` is `value`, or else such untuned kernels."""
    for kind in (AUTOTUNE, KERNEL):
        matches = [(key, notes) for key, notes in cache.scan(kind) if notes.get(note) == value]
        for key, notes in matches:
            entry = cache.get(key) if kind is AUTOTUNE else None
            config = json.loads(entry.files[BEST_CONFIG_FILE]) if entry else None
            name, folder_name = notes["name"], notes["triton_cache_hash"]
            files = _stored_files(cache, notes.get("binary", key.digest), name, folder_name)
            yield Kernel(name, folder_name, "the store", config, files)
        if matches:
            return


def _stored_files(cache: Cache, digest: str, name: str, folder_name: str) -> dict[str, bytes]:
    """The files of the kernel entry with this digest, renamed to `name`. Empty if it is gone."""
    entry = cache.get(Key(KERNEL, digest))
    return files_for(entry, name[:150], name, hash_of_folder(folder_name)) if entry else {}


def _extract(kernel: Kernel, folder: Path) -> None:
    """Write a kernel's files and best config into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    config = {BEST_CONFIG_FILE: json.dumps(kernel.config).encode()} if kernel.config else {}
    for name, data in (kernel.files | config).items():
        (folder / name).write_bytes(data)


def _read_config(path: Path) -> dict[str, Any] | None:
    """Parse a `.best_config` file. None if it is unreadable or has no valid `triton_cache_hash`."""
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    folder_name = config.get("triton_cache_hash") if isinstance(config, dict) else None
    return config if isinstance(folder_name, str) and folder_name.isalnum() else None


def _inductor_folder() -> Path:
    """Inductor's cache folder on this host, found without importing torch."""
    default = Path(tempfile.gettempdir(), f"torchinductor_{getpass.getuser()}")
    return Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR", default))


def _triton_folders(inductor_folder: Path, pattern: str) -> Iterator[Path]:
    """Yield the folders in this host's Triton caches that match `pattern` and hold a binary."""
    own = Path(os.environ.get("TRITON_HOME", Path.home()), ".triton", "cache")
    for root in (
        *sorted(inductor_folder.glob("triton/*")),
        Path(os.environ.get("TRITON_CACHE_DIR", own)),
    ):
        for folder in sorted(root.glob(f"{pattern}/")):
            if any(path.suffix in BINARIES for path in folder.iterdir()):
                yield folder
