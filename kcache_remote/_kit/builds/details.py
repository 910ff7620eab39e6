"""Spells out a native build's key, so that a miss names the source, header, flag or tool."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from ..._format.key import digest
from ..._format.wording import Details
from .steps import Step

# Each record holds these details, so a folder with more headers than this counts as one.
_MOST_IN_FOLDER = 50


def details_of(steps: Sequence[Step]) -> Details:
    """Spell out the key of a build."""
    flags = (flag for step in steps for flag in step.flags if flag.startswith("-"))
    headers = {
        each for step in steps for reach in step.reaches for each in reach.answers if each[1]
    }
    sizes = Counter(name.partition("/")[0] for name, _ in headers)

    def subject(header: str) -> str:
        top, slash, _ = header.partition("/")
        is_crowded = top and slash and sizes[top] > _MOST_IN_FOLDER
        return f"a header in {top}/" if is_crowded else f"the header {header}"

    return {
        "sources": _section((f"the {n}", v) for step in steps for n, v in step.sources),
        "flags": {f"the flag {_without_secret(flag)}": "given" for flag in flags},
        "headers": _section((subject(name), value) for name, value in headers),
        "tools": _section((f"the tool {n}", v) for step in steps for n, v in step.tools),
        "libraries": _section((f"the file {n}", v) for step in steps for n, v in step.libraries),
    }


def _section(subjects: Iterable[tuple[str, str]]) -> dict[str, str]:
    """For each subject, a short digest of all its values."""
    values = defaultdict(set)
    for subject, value in subjects:
        values[subject].add(value)
    return {subject: f"#{digest(repr(sorted(values[subject])))[:8]}" for subject in sorted(values)}


def _without_secret(flag: str) -> str:
    """A flag with any macro's value as a digest, since details are stored in the clear."""
    name, equals, value = flag.partition("=")
    return f"{name}=#{digest(value)[:8]}" if equals and name.startswith("-D") else flag
