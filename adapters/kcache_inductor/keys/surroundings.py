"""What graph keys hold besides the graph, for a library that loads its graphs without a trace."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from kcache_remote import UncertainError, digest, library_identity
from kcache_triton.api import kernels_are_overridden

from ..host import traits
from .pickles import keying

cpu_traits = traits.cpu


class Surroundings(NamedTuple):
    """The host's traits, and the process's switches, settings and changes to PyTorch."""

    values: dict[str, str]
    """Each by the subject that `kcache explain` gives it."""
    unknown: Mapping[CodeType, str]
    """The changes that have no digest. A compile must be given a `Watch` for them."""


class Calls(NamedTuple):
    """What one of Dynamo's graphs needs that its code does not spell out."""

    outside: list[Any]
    """Each custom op, outside function and Triton kernel, once."""
    computes_on_cpu: bool
    gpus: set[Any]


def surroundings(devices: Collection[Any], passes: Iterable[Any]) -> Surroundings:
    """Read what a compile for these devices, with these further passes, would read now.

    Raises `UncertainError` if some of that cannot be told.
    """
    from torch._inductor.decomposition import select_decomp_table
    from torch.utils._triton import has_triton_package

    from . import switches
    from .patches import aten_kernels, changes

    if others := {each.type for each in devices} - {"cpu", "cuda"}:
        raise UncertainError(f"no key holds the traits of {min(others)} devices")
    gpus = [each for each in devices if each.type == "cuda"]
    builds = sorted(library_identity(Path(each)) for each in aten_kernels.extensions())
    found = {
        "Python": traits.python(),
        "the torch build": traits.torch_build(),
        "a library, template or header in torch's install": traits.torch_install(),
        "a loaded C++ extension": digest(repr(builds)),
        "the default or autocast dtype": traits.numerics(),
        "the rank": traits.rank(),
    }
    if not gpus:
        found["the CPU or thread count"] = traits.cpu()
    elif has_triton_package() and kernels_are_overridden():
        raise UncertainError("TRITON_KERNEL_OVERRIDE is set")
    else:
        found["the GPU"] = traits.gpus(gpus)
        found["Triton's build or variables"] = digest(traits.triton_build())
    switched = switches.of_process(on_cpu=not gpus, on_gpu=bool(gpus)) | switches.of_region()
    found |= {f"the switch `{name}`": value for name, value in switched.items()}
    changed = changes.find(decompositions=select_decomp_table(), compilers=passes)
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


def outside_calls(graph: Any, inputs: Iterable[Any]) -> Calls:
    """Survey one of Dynamo's graphs. Raises `UncertainError` if only a trace could key it."""
    from . import survey
    from .fingerprint import triton_launch

    (found := survey.Survey()).add_graph(graph, inputs)
    if found.subclasses:
        name = min(each.__name__ for each in found.subclasses)
        raise UncertainError(f"only a trace shows what the tensor subclass {name} does")
    outside = []
    for node in found.foreign:
        if survey.launches_triton(node):
            outside.append(triton_launch(node.kwargs)[0])
        elif node.op == "call_function":
            outside += filter(survey.is_foreign, (node.target, *survey.foreign_arguments(node)))
        else:
            raise UncertainError(f"its graph calls the module {node.target} whole")
    distinct = list({id(each): each for each in outside}.values())
    return Calls(distinct, found.computes_on_cpu, found.gpus)


def digest_rules(value: Any) -> tuple[str, list[Any]]:
    """Digest an op, a function or a kernel by all the code that a compile can run for it.

    Also returns the Python functions of each custom op among that. Raises `UncertainError`.
    """
    from .custom_ops.rules import RuleFingerprint

    fingerprint = RuleFingerprint()
    return fingerprint.digest(value), fingerprint.functions
