"""How two keys differ, less the differences that only follow from others."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from operator import ne

from .._format.key import digest
from .._format.wording import Details, Section, Wording
from .._kit.native import PART_WORDS

_DIGEST = re.compile(r"#[0-9a-f]{8}|[0-9a-z]{32,}")
_LONGEST_VALUE = 120
# One change to a model shows in many inputs or operations.
_MOST_PER_SECTION = 3


@dataclass(frozen=True)
class Difference:
    """One subject's value on the host that missed, and in a stored entry."""

    section: str
    subject: str
    here: str
    there: str

    def __str__(self) -> str:
        values = (self.here, self.there)
        if any(_DIGEST.match(value) or len(value) > _LONGEST_VALUE for value in values):
            return f"{self.subject} is different"
        return f"{self.subject} is {self.here} here and {self.there} there"


def is_same_work(here: Mapping[str, str], there: Mapping[str, str], wording: Wording) -> bool:
    """Whether two keys' parts are for the same source. Without `Wording.work`, any will do."""
    if work := [name for name in wording.work if name in here]:
        return here[work[0]] == there.get(work[0])
    return bool(here.items() & there.items())


def compare_parts(
    here: Mapping[str, str], there: Mapping[str, str], wording: Wording
) -> list[Difference]:
    """List the parts in which two keys differ, each under the adapter's words for it."""
    words = {**PART_WORDS, **wording.parts, "extra": "KCACHE_EXTRA_KEY"}

    def by_subject(parts: Mapping[str, str]) -> dict[str, str]:
        parts = {**parts, "extra": "#" + digest(parts.get("extra", ""))}
        return {words.get(name, f"the key's part `{name}`"): part for name, part in parts.items()}

    return _compare_section("how", by_subject(here), by_subject(there), "not set")


def compare_details(here: Details, there: Details, wording: Wording) -> list[Difference]:
    """List the differences in the sections that both keys have, without those that only follow."""
    sections = {name: wording.sections.get(name, Section()) for name in here if name in there}
    found = {
        name: _compare_section(name, here[name], there[name], section.when_absent)
        for name, section in sections.items()
        if here[name] is not there[name] and here[name] != there[name]
    }
    changed = {name for name, differences in found.items() if differences}
    has_better_cause = any(not sections[name].is_last_resort for name in changed)
    causes = []
    for name, differences in found.items():
        section = sections[name]
        if changed.isdisjoint(section.follows) and not (
            section.is_last_resort and has_better_cause
        ):
            causes += differences
    implied = {wording.implies.get(cause.subject) for cause in causes}
    return [cause for cause in causes if cause.subject not in implied]


def distance(differences: list[Difference]) -> int:
    """How far apart two keys are: their differences, with only a few counted for each section."""
    by_section = Counter(difference.section for difference in differences)
    return sum(min(count, _MOST_PER_SECTION) for count in by_section.values())


def _compare_section(
    name: str, here: Mapping[str, str], there: Mapping[str, str], absent: str | None
) -> list[Difference]:
    """List the subjects whose values differ. One that a side lacks counts as `absent`."""
    differing = compress(here, map(ne, here.values(), map(there.get, here)))
    pairs = [(subject, here[subject], there.get(subject, absent)) for subject in differing]
    if absent is not None:
        pairs += [(subject, absent, there[subject]) for subject in there if subject not in here]
    return [Difference(name, s, ours, theirs) for s, ours, theirs in pairs if theirs is not None]
