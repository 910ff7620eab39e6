"""The kinds of entry that this adapter stores, and the releases that it is tested on."""

from collections.abc import Sequence

from kcache_remote import Details, Kind, Releases, Section, Wording

VLLM = Releases("vllm", "0.26", "0.36", is_optional=True)


def _first_differences(details: Details, variants: Sequence[str]) -> str:
    """Say which values kept each stored artifact from being loaded."""
    return "; ".join(details.get("differences", {}))


MODEL = Kind(
    "vllm-model",
    disk_cache="VLLM_CACHE_ROOT",
    wording=Wording(
        work=["model"],
        sections={
            "config": Section(is_long=True),
            "variables": Section(is_long=True),
            "host": Section(when_absent="#00000000"),
            "differences": Section(is_shared=False),
        },
        variants=_first_differences,
        encloses_others=True,
    ),
)
MANIFEST = Kind("vllm-manifest", disk_cache="VLLM_CACHE_ROOT")
