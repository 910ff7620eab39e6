"""A frame's key: what steers a trace before it has read any of the program's values."""

import codecs
import functools
import itertools
import locale
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch._dynamo import config, trace_rules, utils
from torch._functorch import config as functorch_config
from torch._inductor.codecache import torch_key
from torch.fx.experimental import _config as shapes_config

from kcache_inductor.api import outside_code
from kcache_remote import Details, Key, digest

from .frame import Frame
from .kinds import FRAME, TURNED_DOWN
from .reads import files
from .reads.digests import Digests, code_digest, short_digest
from .reads.objects import PLAIN, name_of

_CONFIGS = {
    "Dynamo": config,
    "functorch": functorch_config,
    "symbolic shapes": shapes_config,
    "torch.compiler": torch.compiler.config,
}
# They name this host's folders or this job, and change no trace.
_OF_ONE_RUN = {"base_dir", "debug_dir_root", "log_file_name", "job_id"}
_OF_ONE_RUN |= {"pgo_extra_read_key", "pgo_extra_write_key"}
_ADAPTERS = ("kcache_dynamo", "kcache_inductor", "kcache_triton")
_ERROR_HANDLERS = (
    *("backslashreplace", "ignore", "namereplace", "replace", "strict", "surrogateescape"),
    *("surrogatepass", "xmlcharrefreplace"),
)
_MODULES_DESCRIBED = 100
_ITEMS_DESCRIBED = 16


def key_of(frame: Frame, causes: Sequence[str]) -> Key:
    """Make a frame's key. `causes` is read after a miss, for why each variant was turned down."""
    digests = Digests()
    sections = {
        "code": _code_of(frame),
        "arguments": dict(_arguments_of(frame)),
        "settings": dict(_settings(digests)),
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
        "the release of kcache": _own_digest(),
    }


@functools.cache
def _own_digest() -> str:
    """A digest of this adapter and those below it, so that a mended check retires old frames."""
    folders = (Path(sys.modules[name].__path__[0]) for name in _ADAPTERS)
    paths = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    return short_digest([files.digest_of_file(str(path)) for path in paths])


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


def _settings(digests: Digests) -> Iterator[tuple[str, str]]:
    """Yield each setting of Dynamo's and of the libraries below it, by subject."""
    for owner, module in _CONFIGS.items():
        for name, entry in module._config.items():
            if not (name in _OF_ONE_RUN or entry.alias or getattr(entry, "deprecated", False)):
                yield f"the {owner} setting `{name}`", _text(getattr(module, name), digests)


def _text(value: Any, digests: Digests) -> str:
    is_shown = type(value) in PLAIN and type(value) is not str
    return repr(value) if is_shown else short_digest(digests.of(value))


def _state_of(frame: Frame, digests: Digests) -> dict[str, str]:
    """The options of `torch.compile`, and the state of the process that Dynamo reads."""
    hooks = {k: v for k, v in vars(torch.nn.modules.module).items() if k.startswith("_global_")}
    profile = sorted((name, repr(each)) for name, each in frame.profile().items())
    has_gpu = torch.accelerator.is_available()
    rules = trace_rules.manual_torch_name_rule_map
    return {
        "`fullgraph`": str(frame.call["one_graph"]),
        "`error_on_graph_break`": str(utils._get_error_on_graph_break()),
        "`dynamic`": str(frame.backend.dynamic),
        "`mode` or `options`": _text(dict(sorted(frame.backend.config.items())), digests),
        "the size of DDP's buckets": str(frame.buckets),
        "the set of sizes that it was compiled for before": short_digest(profile),
        "the grad mode": str(torch.is_grad_enabled()),
        "the autocast state, the thread count or another global mode": short_digest(
            torch._C._dynamo.guards.GlobalStateGuard().__getstate__()
        ),
        "the set of dispatch keys that are switched on or off": short_digest(
            (torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set())
        ),
        "`torch.compiler.is_exporting`": str(torch.compiler.is_exporting()),
        "the level of forward-mode AD": str(torch.autograd.forward_ad._current_level),
        # The new bytecode asks for this device's stream.
        "the current GPU": str(torch.accelerator.current_stream().device) if has_gpu else "none",
        "the number of global module hooks": str(
            {name: len(each) for name, each in hooks.items() if isinstance(each, dict) and each}
        ),
        "Dynamo's table of rules": short_digest([(k, v.__name__) for k, v in rules.items()]),
        "a patch of Dynamo": short_digest(sorted(map(repr, map(digests.of, _patches())))),
        "a setting of Python's that builtins read": short_digest(_interpreter(digests)),
        "TENSORIFY_PYTHON_SCALARS": os.environ.get("TENSORIFY_PYTHON_SCALARS", "unset"),
    }


def _interpreter(digests: Digests) -> Any:
    """The state behind `int`, `str`, `format` and `encode`, which Dynamo calls on constants."""
    handlers = [digests.of(codecs.lookup_error(name)) for name in _ERROR_HANDLERS]
    flags = sys.flags.optimize, sys.flags.bytes_warning
    return sys.get_int_max_str_digits(), locale.setlocale(locale.LC_NUMERIC), flags, handlers


def _patches() -> list[Any]:
    """The code from outside PyTorch that has been put into Dynamo's modules and classes."""
    values: list[Any] = []
    for name, module in list(sys.modules.items()):
        if name.startswith("torch._dynamo.") and type(module) is ModuleType:
            members = [each for key, each in vars(module).items() if not key.startswith("__")]
            classes = [e for e in members if issubclass(type(e), type) and e.__module__ == name]
            values += itertools.chain(members, *(vars(each).values() for each in classes))
    return list({id(each): each for each in outside_code(values)}.values())
