"""`kcache demo`: compiles a model on one fresh host, and loads it on another."""

import json
import os
import subprocess
import sys
import tempfile
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

from .._base.errors import KcacheError
from .._config.key_files import public_path_of, write_key_pair
from .._events.counts import summarize
from .._events.journal import runs
from .._events.summary import one_line

_SETTINGS = ("KCACHE_", "_KCACHE_")


def demo() -> None:
    """Compile a small GPT on one fresh host, then load it on another.

    Each host is a new process with empty caches. They share a temporary folder, and no settings.
    """
    if find_spec("torch") is None:
        raise KcacheError('the demo needs torch. In the clone, run: pip install ".[torch]"')
    with tempfile.TemporaryDirectory(prefix="kcache-demo-") as scratch:
        root = Path(scratch)
        write_key_pair(key := root / "key")
        print("A training step of a small GPT, on two hosts that start with empty caches.")
        cold = _host(root, "cold", "compiles and shares", KCACHE_SIGNING_KEY=str(key))
        warm = _host(root, "warm", "holds no secret", KCACHE_TRUSTED_KEYS=str(public_path_of(key)))
        print(
            f"The second host started {cold / warm:.1f} times as fast. Both matched eager PyTorch."
        )


def _host(root: Path, name: str, role: str, **settings: str) -> float:
    """Run the demo as a fresh host, and print its result. Returns the seconds that it reports."""
    print(f"{name} host ({role}) ...", end=" ", flush=True)
    home = root / name
    home.mkdir()
    environment = {
        **{k: v for k, v in os.environ.items() if not k.upper().startswith(_SETTINGS)},
        "TMPDIR": str(home),
        "KCACHE_DIR": str(home / "kcache"),
        "KCACHE_ALLOW_UNTESTED": "1",  # nothing outlives the demo, which checks its own results
        "KCACHE_URL": str(root / "store"),
        **settings,
    }
    command = [sys.executable, "-m", entry_points(group="kcache.demos")["gpt"].module]
    program = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if program.returncode != 0:
        tail = "\n".join(program.stderr.strip().splitlines()[-8:])
        raise KcacheError(
            f"the demo failed. torch.compile needs a C++ compiler, such as g++.\n{tail}"
        )
    result = json.loads(program.stdout.splitlines()[-1])
    total = summarize(runs(home / "kcache")).total
    print(f"{result['seconds']:.1f} s on {result['device']}\n  {one_line(total)}")
    if not (total.hits or total.writes):
        raise KcacheError("the cache was not used. `kcache doctor` can tell why.")
    return float(result["seconds"])
