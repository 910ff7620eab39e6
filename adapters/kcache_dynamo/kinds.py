"""The adapter's setting and its kind of entry, with what `kcache explain` says of that."""

from collections.abc import Sequence

from kcache_remote import Details, Kind, Section, Variable, Wording, parse_switch

FRAMES = Variable("KCACHE_FRAMES", parse_switch, False)

TURNED_DOWN = "turned down"
"""The section of a miss's details that says why each variant did not fit, the nearest first."""


def _why_none_fits(details: Details, variants: Sequence[str]) -> str:
    """Name the difference from the variant that came nearest."""
    causes = list(details.get(TURNED_DOWN, {}))
    return causes[0] if causes else "its trace would read other values than the stored one did"


FRAME = Kind(
    "dynamo-frame",
    wording=Wording(
        work=["code"],
        sections={
            "settings": Section(is_long=True),
            "arguments": Section(when_absent="absent"),
            TURNED_DOWN: Section(is_shared=False),
        },
        variants=_why_none_fits,
    ),
)
