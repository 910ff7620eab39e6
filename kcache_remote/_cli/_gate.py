"""The two gates of `kcache run`: what each needs beforehand, and its verdict afterwards."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path

from .._admin.gates import Problem, why_not_hit, why_not_stored
from .._base.errors import KcacheError, SettingError, StoreError
from .._config import variables as v
from .._config.settings import Settings
from .._doctor.trust import why_untrusted
from .._events.counts import summarize
from .._events.journal import read_events, short_name
from .._events.misses import Explanation, keys_without_work
from .._kit.installed import InstalledAdapters
from .._views.causes_text import run_blocks
from .._views.text import printable
from ._causes import causes_in_run
from ._program import Ending, say

FAILED_STATUS = 79
"""The first after those of sysexits.h, and below those of shells and signals."""
_NEW_FOLDER = (
    "KCACHE_URL names a new folder in the working directory, which a fleet would not read. "
    "Begin it with s3:// for a bucket, or with / or ./ for a folder."
)
_NO_FLEET_KEYS = (
    "KCACHE_TRUSTED_KEYS is not set, so nothing says which keys the fleet trusts. "
    "Set it as it is on the hosts that only read."
)


class Gate(StrEnum):
    """A condition on a run, by the name of its flag."""

    STORED = "require-stored"
    HITS = "require-hits"


@dataclass
class Verdict:
    """How a gate came out."""

    gate: Gate
    problems: list[Problem] = field(default_factory=list)
    misses: list[Explanation] = field(default_factory=list)
    run: Path | None = None
    program_status: int | None = None
    """None if the program was not started."""
    status_of_failure: int = FAILED_STATUS

    @property
    def status(self) -> int:
        """The program's status if that failed, or else the gate's."""
        has_failed = self.problems or self.misses
        return self.program_status or (self.status_of_failure if has_failed else 0)

    def show(self, *, as_json: bool) -> None:
        """Print the verdict to standard error, and as JSON to standard output if that is asked."""
        for block in (*run_blocks(self.misses), *_blocks(self.problems)):
            say(f"\n{block}")
        say(f"\nkcache: --{self.gate} failed." if self.status else _PASSED[self.gate])
        if as_json:
            fields = {
                "gate": self.gate,
                "passed": not self.status,
                "program_status": self.program_status,
                "run": self.run and short_name(self.run),
                "problems": [asdict(each) for each in (*self._missed(), *self.problems)],
                "stats": summarize([self.run] if self.run else []).as_json(),
            }
            print(json.dumps(fields, indent=2))

    def _missed(self) -> Iterator[Problem]:
        for miss in self.misses:
            yield from (Problem(each, miss.function, miss.kind, miss.key) for each in miss.causes)


_PASSED = {
    Gate.STORED: "kcache: --require-stored passed: the fleet can load all that the program used.",
    Gate.HITS: "kcache: --require-hits passed: a fresh host compiles nothing.",
}


def check_settings(gate: Gate, settings: Settings, typed_url: str) -> None:
    """Raise `SettingError` if no program could pass the gate with these settings, or any would."""
    is_bare_name = not ("://" in typed_url or typed_url.startswith(("/", "~", ".")))
    if is_bare_name and not Path(typed_url).is_dir():
        raise SettingError(_NEW_FOLDER)
    if not settings.trusted_keys.listed:
        raise SettingError(_NO_FLEET_KEYS)
    if gate is Gate.STORED:
        if not settings.writes:
            remedy = "Unset KCACHE_MODE" if settings.signing_key else "Set KCACHE_SIGNING_KEY"
            raise SettingError(f"this host only reads, so it would store nothing. {remedy}.")
        if problem := why_untrusted(settings):
            raise SettingError(problem)


def as_reader(environment: Mapping[str, str]) -> dict[str, str]:
    """The environment of a host of the fleet, which writes nothing and trusts no key of its own."""
    dropped = (v.SIGNING_KEY.name, v.VERIFY.name)
    kept = {name: text for name, text in environment.items() if name not in dropped}
    return kept | {v.MODE.name: v.Mode.READ_ONLY}


@contextmanager
def fresh_host(environment: Mapping[str, str], run: Path) -> Iterator[dict[str, str]]:
    """Yield a reader's environment with an empty local tier and empty compiler caches.

    Afterwards its events are in the folder `run`, where `kcache explain` finds them.
    """
    (adapters := InstalledAdapters()).load()
    kinds = (kind for adapter in adapters.loaded.values() for kind in adapter.kinds)
    names = {v.DIR.name, *(kind.disk_cache for kind in kinds if kind.disk_cache)}
    with tempfile.TemporaryDirectory(prefix="kcache-gate-", ignore_cleanup_errors=True) as scratch:
        yield as_reader(environment) | {name: f"{scratch}/{name}" for name in names}
        with suppress(FileNotFoundError):
            events = Path(scratch, v.DIR.name, "runs", run.name)
            shutil.copytree(events, run, dirs_exist_ok=True)


def judge(gate: Gate, run: Path, environment: Mapping[str, str], ending: Ending) -> Verdict:
    """Judge a run that has ended, as a host of the fleet would find the store."""
    verdict = Verdict(gate, run=run, program_status=ending.status)
    if ending.status:
        verdict.problems.append(Problem(f"the program exited with {ending.status}."))
    elif ending.stopped_by:
        cause = f"{ending.stopped_by} stopped the program, perhaps before it had compiled all."
        verdict.problems.append(Problem(cause))
    reader, events = Settings.read(as_reader(environment)), list(read_events(run))
    try:
        if gate is Gate.HITS:
            harmless, misses = keys_without_work(events), causes_in_run(run, lambda: reader)
            verdict.misses = [each for each in misses if each.key not in harmless]
        verdict.problems += (why_not_hit if gate is Gate.HITS else why_not_stored)(events, reader)
    except KcacheError as error:
        remedy = f". {error.remedy}" if isinstance(error, StoreError) else ""
        verdict.problems.append(Problem(f"the store could not be checked: {error}{remedy}"))
    return verdict


def _blocks(problems: list[Problem]) -> Iterator[str]:
    """Yield a line for each function and cause, with the kinds that it holds for."""
    kinds: dict[tuple[str, str], dict[str, None]] = {}
    for each in problems:
        kinds.setdefault((each.function, each.cause), {})[each.kind] = None
    for (function, cause), names in kinds.items():
        subject = " ".join(filter(None, [function, f"[{', '.join(names)}]" if any(names) else ""]))
        yield printable(f"{subject}: {cause}" if subject else f"kcache: {cause}")
