"""Hosts whose compilers log every call, so that a test can tell a build from a question."""

import shutil
import sys
from pathlib import Path

_LOGGING_SCRIPT = """#!/bin/sh
echo "$*" >> "$HOME/compiler-calls"
exec {real} "$@"
"""
# What PyTorch and kcache ask a compiler about itself. None of these reads a source of the build.
_QUESTIONS = ("--version", "-v", "-###", "--dryrun", "-dumpfullversion", "-print-")


def logging_compiler(folder, real="g++"):
    (script := folder / Path(real).name).write_text(_LOGGING_SCRIPT.format(real=shutil.which(real)))
    script.chmod(0o755)
    return str(script)


def compiler_work(host):
    """The calls since the last look that preprocessed, compiled or linked something."""
    (log := host.home / "compiler-calls").touch()
    calls = log.read_text().splitlines()
    log.unlink()
    return [c for c in calls if not any(word.startswith(_QUESTIONS) for word in c.split())]


def builds_of(host):
    """The names of the files that were compiled or linked since the last look."""
    outputs = (call.partition(" -o ")[2].split() for call in compiler_work(host))
    return sorted(Path(words[0]).name for words in outputs if words)


def moved_python(host):
    """A Python whose environment, torch included, lies in the host's home folder."""
    (host.home / "python").symlink_to(sys.prefix)
    return host.home / "python" / Path(sys.executable).relative_to(sys.prefix)
