"""A frame's key: what steers a trace before it has read any of the program's values."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any

import torch
from torch._dynamo import utils
from torch._inductor.codecache import torch_key

from kcache_remote import Details, Key, digest
from kcache_traces import state
from kcache_traces.reads import files
from kcache_traces.reads.digests import Digests, code_digest, short_digest
from kcache_traces.reads.objects import name_of

from .frame import Frame
from .kinds import FRAME, TURNED_DOWN

_MODULES_DESCRIBED = 100
_ITEMS_DESCRIBED = 16


def key_of(frame: Frame, causes: Sequence[str]) -> Key:
    """Make a frame's key. `causes` is read after a miss, for why each variant was turned down."""
    digests = Digests()
    sections = {
        "code": _code_of(frame),
        "arguments": dict(_arguments_of(frame)),
        "settings": dict(state.settings(digests)),
        "state": _state_of(frame, digests),
    }
    parts = {name: digest(str(sorted(each.items()))) for name, each in sections.items()}

    def details() -> Details:
        return {**sections, TURNED_DOWN: dict.fromkeys(causes, "")}

    return replace(frame.call.cache.key(FRAME, parts), details=details)


def _code_of(frame: Frame) -> dict[str, str]:
    """The frame's own code and file, and the builds of what would trace it."""
    code = frame.code
    return {
        "the function's code": short_digest((code_digest(code), code.co_qualname)),
        "the function's module": str(frame.globals.get("__name__")),
        "the function's file": short_digest(
            (files.digest_of_file(code.co_filename), code.co_firstlineno, code.co_linetable)
        ),
        "Python's version": ".".join(map(str, sys.version_info[:3])),
        "the torch build": short_digest((torch.__version__, torch_key())),
        "the release of kcache": state.digest_of_check("kcache_dynamo"),
    }


def _arguments_of(frame: Frame) -> Iterator[tuple[str, str]]:
    """Outline each variable. This only keeps a key's variants few: the read set is what counts."""
    dynamic = frame.backend.dynamic
    is_static = dynamic is False or (dynamic is None and not frame.profile())

    def outline(value: Any, depth: int = 2) -> str:
        kind = type(value)
        if kind in (torch.Tensor, torch.nn.Parameter) and not value.is_nested:
            is_marked = any("indices" in name for name in vars(value))
            sizes = list(value.shape) if is_static and not is_marked else f"{value.dim()}-D"
            return f"{value.dtype} {sizes} on {value.device}"
        if issubclass(kind, torch.nn.Module):
            return f"{kind.__name__} {short_digest(_outline_of_module(value))}"
        if depth and kind in (tuple, list, dict):
            members = itertools.islice(value.values() if kind is dict else value, _ITEMS_DESCRIBED)
            return f"({', '.join(outline(each, depth - 1) for each in members)})"
        return code_digest(value.__code__) if kind is FunctionType else kind.__name__

    for name, value in frame.locals.items():
        yield f"the variable `{name}`", outline(value)


def _outline_of_module(root: Any) -> list[Any]:
    """The class, mode and parameters' shapes of a module and of its first submodules."""
    modules, outlines = [root], []
    for module in itertools.islice(modules, _MODULES_DESCRIBED):
        own = object.__getattribute__(module, "__dict__")
        modules += [each for each in own.get("_modules", {}).values() if each is not None]
        weights = [p for p in own.get("_parameters", {}).values() if type(p) is torch.nn.Parameter]
        layouts = [(each.shape, each.dtype, each.device) for each in weights]
        outlines.append((name_of(type(module)), own.get("training"), layouts))
    return outlines


def _state_of(frame: Frame, digests: Digests) -> dict[str, str]:
    """The options of `torch.compile`, and the state of the process that Dynamo reads."""
    profile = sorted((name, repr(each)) for name, each in frame.profile().items())
    has_gpu = torch.accelerator.is_available()
    return {
        "`fullgraph`": str(frame.call["one_graph"]),
        "`error_on_graph_break`": str(utils._get_error_on_graph_break()),
        "`dynamic`": str(frame.backend.dynamic),
        "`mode` or `options`": state.shown(dict(sorted(frame.backend.config.items())), digests),
        "the size of DDP's buckets": str(frame.buckets),
        "the set of sizes that it was compiled for before": short_digest(profile),
        # The new bytecode asks for this device's stream.
        "the current GPU": str(torch.accelerator.current_stream().device) if has_gpu else "none",
        **state.of_process(digests, state.patches()),
    }
