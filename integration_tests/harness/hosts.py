"""A host is a home folder of its own. Each program on it is a new process."""

import getpass
import itertools
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from collections import Counter
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from kcache_remote._config.key_files import write_key_pair
from kcache_remote._events.counts import Summary, summarize
from kcache_remote._events.journal import RUN_VARIABLE, new_run, read_events

PROGRAMS = Path(__file__).parents[1] / "programs"
KCACHE = shutil.which("kcache", path=f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}")
_INHERITED = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_VISIBLE_DEVICES")
_NO_COLLECTIONS = "import atexit, gc; gc.disable(); atexit.register(gc.freeze)"
# Asking a compiler about itself builds nothing.
_COUNTING_SCRIPT = """#!/bin/sh
case " $* " in *" -### "*) ;; *" -o "*) echo {name} >> "$HOME/builds" ;; esac
exec {real} "$@"
"""


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str
    builds: Counter
    """Real runs of g++, gcc and ptxas."""
    summary: Summary
    keys: set
    """Those that were looked up."""

    @property
    def report(self):
        """The program's last line."""
        return json.loads(self.stdout.splitlines()[-1])

    @property
    def stats(self):
        return self.summary.total

    @property
    def warnings(self):
        return [line for line in self.stderr.splitlines() if line.startswith("kcache: ")]


def bare_environment(home):
    """What every host starts with. It names no cache that another test or run has filled."""
    (home / "tmp").mkdir(parents=True, exist_ok=True)
    return {
        **{name: os.environ[name] for name in _INHERITED if name in os.environ},
        "HOME": str(home),
        "TMPDIR": str(home / "tmp"),
        "AWS_EC2_METADATA_DISABLED": "true",
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "2",
    }


class Host:
    def __init__(self, home, environment):
        self.home = home
        self.environment = bare_environment(home) | environment

    @property
    def cache_dir(self):
        return self.home / ".cache" / "kcache"

    def import_from_home(self):
        folders = str(self.home), self.environment.get("PYTHONPATH")
        self.environment["PYTHONPATH"] = os.pathsep.join(filter(None, folders))

    def run(self, program, *arguments, **options):
        return self.command(sys.executable, PROGRAMS / program, *arguments, **options)

    def python(self, code, **options):
        return self.command(sys.executable, "-c", f"{_NO_COLLECTIONS}\n{code}", **options)

    def kcache(self, *arguments, **options):
        return self.command(KCACHE, *arguments, **options)

    def command(self, *command, check=True, **variables):
        """Runs to its end. A variable set to None is unset."""
        builds, name = self.home / "builds", new_run()
        builds.write_text("")
        environment = self.environment | {RUN_VARIABLE: name} | variables
        process = subprocess.run(
            list(map(str, command)),
            env={k: str(v) for k, v in environment.items() if v is not None},
            cwd=self.home,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert not check or process.returncode == 0, process.stdout + process.stderr
        run = self.cache_dir / "runs" / name
        return Run(
            process.returncode,
            process.stdout,
            process.stderr,
            Counter(builds.read_text().split()),
            summarize([run]),
            {event.key for event in read_events(run) if event.outcome in ("hit", "miss")},
        )


class Fleet:
    """Makes fresh hosts that share a signing key and compilers that count their runs."""

    def __init__(self, folder, *, shares_headers=True, tools=None):
        """Fleets with one folder of `tools` share their precompiled headers too."""
        self.folder, self._tools = folder, tools or folder
        self._shares_headers = shares_headers
        self.key = write_key_pair(folder / "key")
        self._numbers = itertools.count(1)
        self._headers = self._tools / "headers"
        self._headers.mkdir(exist_ok=True)
        self._compilers = {"CXX": self._counting("g++"), "CC": self._counting("gcc")}
        if triton := find_spec("triton"):
            ptxas = Path(triton.origin).parent / "backends/nvidia/bin/ptxas"
            self._compilers["TRITON_PTXAS_PATH"] = self._counting("ptxas", ptxas)

    def host(self, settings=None, **variables):
        environment = self._compilers | (settings or {}) | variables
        host = Host(self.folder / f"host-{next(self._numbers)}", environment)
        if self._shares_headers:
            # Saves each cold host 10 s. A host that only checks the header still counts a build.
            inductor = host.home / "tmp" / f"torchinductor_{getpass.getuser()}"
            inductor.mkdir()
            (inductor / "precompiled_headers").symlink_to(self._headers)
        return host

    def writer(self, settings=None, **variables):
        return self.host(
            {"KCACHE_SIGNING_KEY": self.folder / "key", **(settings or {})}, **variables
        )

    def reader(self, settings=None, **variables):
        trust = {"KCACHE_TRUSTED_KEYS": self.folder / "key.pub"}
        return self.host(trust | (settings or {}), **variables)

    def _counting(self, name, real=None):
        draft = self.folder / f"{name}.draft"  # since another fleet may be running the script
        draft.write_text(_COUNTING_SCRIPT.format(name=name, real=real or shutil.which(name)))
        draft.chmod(0o755)
        return str(draft.replace(self._tools / name))
