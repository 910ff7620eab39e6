"""How two keys differ, less the differences that only follow from others."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from .._format.key import Details

# A section's differences are left out when one of these sections has any. None is "any other".
_FOLLOWS_FROM: dict[str, tuple[str, ...] | None] = {
    "derived": ("build", "inputs", "modes"),
    "wiring": ("build", "inputs", "modes", "operations"),
    "switches": ("build", "inputs", "modes", "host"),
    "passes": ("host", "settings"),
    "tables": ("build", "changes", "settings"),
    "ranges": ("inputs", "modes", "operations"),
    "guards": ("inputs", "modes", "operations", "ranges"),
    "rest": None,
    "key": None,
}
# The first, which a user sets, also sets the second.
_ALSO_SETS = {"`torch.use_deterministic_algorithms`": "the Inductor setting `deterministic`"}
# Elsewhere a subject that one side lacks came or went with another difference.
_WHEN_ABSENT = {"operations": "0", "how": "not set", "changes": "#00000000", "passes": "#00000000"}
# For keys that have no details: the parts that say what is compiled, and those that say how.
_WORK = ("graph", "source", "kernel", "exact", "code", "problem", "job")
_SUBJECTS = {
    "arguments": "the kernel's signature or constants",
    "builds": "the Triton or ptxas build",
    "command": "the compiler's command line",
    "compiler": "the C++ compiler",
    "configs": "the list of configs",
    "cpu": "the CPU or thread count",
    "defaults": "an option that the C++ compiler adds by itself",
    "extra": "KCACHE_EXTRA_KEY",
    "gpu": "the GPU",
    "headers": "a C++ header",
    "install": "a library, template or header in torch's install",
    "isa": "the instruction set",
    "libc": "libc",
    "native": "what `-march=native` means",
    "options": "a compile option, such as `num_warps`,",
    "problem": "the size of the problem",
    "python": "the Python version",
    "target": "the GPU target",
    "torch": "the torch build",
    "variables": "one of Triton's variables",
}
_DIGEST = re.compile(r"#[0-9a-f]{8}|[0-9a-z]{32,}")
_LONGEST_VALUE = 120
# One change to a model shows in many inputs or operations.
_MOST_PER_SECTION = 3


@dataclass(frozen=True)
class Difference:
    section: str
    subject: str
    here: str
    there: str

    def __str__(self) -> str:
        values = (self.here, self.there)
        if any(_DIGEST.match(value) or len(value) > _LONGEST_VALUE for value in values):
            return f"{self.subject} is different"
        return f"{self.subject} is {self.here} here and {self.there} there"


def of_parts(parts: Mapping[str, str]) -> Details:
    """Details for a key that has none of its own."""
    parts = {**parts, "extra": "#" + hashlib.sha256(parts.get("extra", "").encode()).hexdigest()}
    return {"how": {_SUBJECTS.get(n, f"the key's part `{n}`"): v for n, v in parts.items()}}


def is_same_work(here: Mapping[str, str], there: Mapping[str, str]) -> bool:
    """For a kind with none of the known parts, it is enough that any part agrees."""
    if work := [name for name in _WORK if name in here]:
        return here[work[0]] == there.get(work[0])
    return bool(here.items() & there.items())


def compare(here: Details, there: Details) -> list[Difference]:
    """Only the sections that both have can be compared."""
    found = {
        name: _compare_section(name, here[name], there[name])
        for name in here
        if name in there and here[name] != there[name]
    }
    changed = {name for name, differences in found.items() if differences}
    causes = []
    for name, differences in found.items():
        leaders = _FOLLOWS_FROM.get(name, ())
        if not changed & (changed - {name, "key"} if leaders is None else set(leaders)):
            causes += differences
    implied = {_ALSO_SETS.get(cause.subject) for cause in causes}
    return [cause for cause in causes if cause.subject not in implied]


def _compare_section(
    name: str, here: Mapping[str, str], there: Mapping[str, str]
) -> list[Difference]:
    absent = _WHEN_ABSENT.get(name)
    pairs = [(s, ours, there.get(s, absent)) for s, ours in here.items() if ours != there.get(s)]
    if absent is not None:
        pairs += [(subject, absent, there[subject]) for subject in there if subject not in here]
    return [Difference(name, s, ours, theirs) for s, ours, theirs in pairs if theirs is not None]


def distance(differences: list[Difference]) -> int:
    by_section = Counter(difference.section for difference in differences)
    return sum(min(count, _MOST_PER_SECTION) for count in by_section.values())
