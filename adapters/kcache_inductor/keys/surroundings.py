"""What graph keys hold besides the graph, for a library that loads its graphs without a trace."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from kcache_remote import Key, UncertainError, digest, library_identity
from kcache_triton.api import kernels_are_overridden

from ..host import traits
from .pickles import keying

cpu_traits = traits.cpu
rank_traits = traits.rank


class Surroundings(NamedTuple):
    """The host's traits, and the process's switches, settings and changes to PyTorch."""

    values: dict[str, str]
    """Each by the subject that `kcache explain` gives it."""
    unknown: Mapping[CodeType, str]
    """The changes that have no digest. A compile must be given a `Watch` for them."""


class Needs(NamedTuple):
    """Which of a host's traits a compile depends on."""

    cpu: bool = False
    gpus: tuple[str, ...] = ()
    rank: bool = False


def needs_of(keys: Iterable[Key], gpus: Collection[Any]) -> Needs:
    """The traits that the completed keys of graphs on these GPUs hold. Raises `UncertainError`."""
    parts = {name for key in keys for name in key.parts}
    if "gpu" in parts and not gpus:
        raise UncertainError("only its outside code uses a GPU")
    return Needs("cpu" in parts, tuple(sorted(map(str, gpus))), "rank" in parts)


def surroundings(devices: Collection[Any], steps: Mapping[str, Iterable[Any]]) -> Surroundings:
    """The surroundings of this rank's compile for these devices. Beside a GPU, no CPU counts."""
    if others := {each.type for each in devices} - {"cpu", "cuda"}:
        raise UncertainError(f"no key holds the traits of {min(others)} devices")
    gpus = tuple(str(each) for each in devices if each.type == "cuda")
    return surroundings_for(Needs(not gpus, gpus, rank=True), steps)


def surroundings_for(
    needs: Needs, steps: Mapping[str, Iterable[Any]] | None = None
) -> Surroundings:
    """Read what a compile with these needs, and these further named steps, would read now.

    Raises `UncertainError` if some of that cannot be told.
    """
    import torch
    from torch._inductor.decomposition import select_decomp_table
    from torch.utils._triton import has_triton_package

    from . import switches
    from .patches import aten_kernels, changes

    builds = sorted(library_identity(Path(each)) for each in aten_kernels.extensions())
    found = {
        "Python": traits.python(),
        "the torch build": traits.torch_build(),
        "a library, template or header in torch's install": traits.torch_install(),
        "a loaded C++ extension": digest(repr(builds)),
        "the default or autocast dtype": traits.numerics(),
    }
    if needs.rank:
        found["the rank"] = traits.rank()
    if needs.cpu:
        found["the CPU or thread count"] = traits.cpu()
    if needs.gpus:
        if has_triton_package() and kernels_are_overridden():
            raise UncertainError("TRITON_KERNEL_OVERRIDE is set")
        found["the GPU"] = traits.gpus(map(torch.device, needs.gpus))
        found["Triton's build or variables"] = digest(traits.triton_build())
    switched = switches.of_process(on_cpu=needs.cpu, on_gpu=bool(needs.gpus)) | switches.of_region()
    found |= {f"the switch `{name}`": value for name, value in switched.items()}
    changed = changes.find(decompositions=select_decomp_table(), steps=steps)
    return Surroundings(found | _settings() | changed.of_process | changed.of_call, changed.unknown)


def _settings() -> dict[str, str]:
    """The modes and settings that PyTorch's own keys and Dynamo's guards would cover."""
    import torch
    from torch._dynamo import config as dynamo_config
    from torch._functorch import config as functorch_config
    from torch._inductor.codecache import FxGraphCachePickler, FxGraphHashDetails

    empty = torch.fx.GraphModule({}, torch.fx.Graph())
    with keying():
        stock = FxGraphCachePickler(empty).get_hash(FxGraphHashDetails(empty, [], {}, []))
    found = {"one of Inductor's settings or of torch's files": stock}
    found["the grad mode"] = str(torch.is_grad_enabled())
    for owner, config in (("Dynamo", dynamo_config), ("functorch", functorch_config)):
        settings = config.save_config_portable().items()
        numbers = [(name, value) for name, value in settings if isinstance(value, int | float)]
        found[f"one of {owner}'s settings"] = digest(repr(sorted(numbers)))
    return found
