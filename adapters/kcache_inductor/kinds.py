"""The kinds of entry that this adapter stores, with what `kcache explain` says of each."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from kcache_remote import Details, Kind, Policy, Section, Wording

_WORDS = {
    "command": "the compiler's command line",
    "compiler": "the C++ compiler",
    "configs": "the list of configs",
    "cpu": "the CPU or thread count",
    "defaults": "an option that the C++ compiler adds by itself",
    "headers": "a C++ header",
    "install": "a library, template or header in torch's install",
    "isa": "the instruction set",
    "native": "what `-march=native` means",
    "problem": "the size of the problem",
    "torch": "the torch build",
    "triton": "Triton's build or variables",
}
_NO_DIGEST = "#00000000"
# The sections that keys/details.py makes. docs/explain.md says what follows from what.
_SECTIONS = {
    "inputs": Section(is_long=True),
    "settings": Section(is_long=True),
    "sizes": Section(is_shared=False),
    "operations": Section(when_absent="0"),
    "changes": Section(when_absent=_NO_DIGEST),
    "derived": Section(follows=["build", "inputs", "modes"]),
    "wiring": Section(follows=["build", "inputs", "modes", "operations"]),
    "switches": Section(follows=["build", "inputs", "modes", "host"], is_long=True),
    "passes": Section(follows=["host", "settings"], when_absent=_NO_DIGEST),
    "tables": Section(follows=["build", "changes", "settings"]),
    "ranges": Section(follows=["inputs", "modes", "operations"]),
    "guards": Section(follows=["inputs", "modes", "operations", "ranges"]),
    "rest": Section(is_last_resort=True),
    "key": Section(follows=["rest"], is_last_resort=True),
}


def _failed_guards(details: Details, variants: Sequence[str]) -> str:
    """Say that no stored variant's guards held, with the sizes here and those guards."""
    sizes = ", ".join(f"{name} = {size}" for name, size in details.get("sizes", {}).items())
    guards = "; or else ".join(re.sub(r"L\['(t\d+)'\]", r"\1", each) for each in variants)
    return (
        "the guards of its entry did not hold"
        + (f" for the sizes {sizes}" if sizes else "")
        + (f": {guards}" if variants else "")
    )


_OF_GRAPHS = Wording(
    _WORDS,
    work=["graph"],
    sections=_SECTIONS,
    work_section="operations",
    implies={"`torch.use_deterministic_algorithms`": "the Inductor setting `deterministic`"},
    variants=_failed_guards,
)
_BROKEN_LINK = "the store had its AOTAutograd entry, but not the FX graph that this refers to"

_kind = partial(Kind, disk_cache="TORCHINDUCTOR_CACHE_DIR")

AOT_AUTOGRAD = _kind("aot-autograd", wording=_OF_GRAPHS)
# PyTorch lowers a graph only after it has missed at the level above.
FX_GRAPH = _kind(
    "fx-graph",
    wording=replace(
        _OF_GRAPHS,
        follows=AOT_AUTOGRAD.name,
        encloses_others=True,
        when_link_is_broken=_BROKEN_LINK,
    ),
)
CPP_KERNEL = _kind("cpp-kernel", wording=Wording(_WORDS, work=["source"]))
CPU_PROBE = _kind("cpu-probe", wording=Wording(_WORDS, work=["source"], are_independent=True))
AUTOTUNE = _kind("autotune", Policy.CHOICE, Wording(_WORDS, work=["kernel"]))
BUNDLED_AUTOTUNE = _kind("bundled-autotune", Policy.CHOICE, Wording(_WORDS, work=["code"]))
TIMINGS = _kind("timings", Policy.CHOICE, Wording(_WORDS, work=["problem"]))
PROFILE = _kind("dynamo-pgo", Policy.STATE, Wording(_WORDS, work=["job"]))

ALL = AOT_AUTOGRAD, FX_GRAPH, CPP_KERNEL, CPU_PROBE, AUTOTUNE, BUNDLED_AUTOTUNE, TIMINGS, PROFILE
