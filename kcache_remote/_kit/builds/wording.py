"""What `kcache explain` says of a native build.

It lies apart from the rest, since an adapter imports it whether or not its program builds anything.
"""

import re
from collections.abc import Sequence

from ..._format.wording import Details, Section, Wording

_NO_FILE = "#00000000"


def _why_no_manifest_holds(details: Details, manifests: Sequence[str]) -> str:
    names = dict.fromkeys(re.findall(r',"([^"]+)"', " ".join(manifests)))
    return f"a header that a macro names is different, or one that it includes: {', '.join(names)}"


BUILD_WORDING = Wording(
    parts={
        "libraries": "a linked library",
        "paths": "the folder of a source that uses `__FILE__`",
        "tools": "the compiler, assembler or linker",
    },
    work=["source"],
    sections={
        "sources": Section(when_absent=_NO_FILE),
        "flags": Section(follows=["tools"], when_absent="not given"),
        "headers": Section(follows=["tools"]),
        "libraries": Section(follows=["tools"]),
    },
    work_section="sources",
    variants=_why_no_manifest_holds,
)
"""The `Wording` for a kind whose entries `NativeBuild` or `memoize_ninja` makes."""
