"""What steers a trace before it has read any of the program's values. It belongs in a key."""

import codecs
import functools
import itertools
import json
import locale
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch._dynamo import compiled_autograd, config, trace_rules
from torch._functorch import config as functorch_config
from torch.fx.experimental import _config as shapes_config

from kcache_inductor.api import outside_code
from kcache_remote import UncertainError

from .reads import files
from .reads.digests import Digests, short_digest
from .reads.objects import PLAIN

THREADS = "the thread count"

_CONFIGS = {
    "Dynamo": config,
    "functorch": functorch_config,
    "symbolic shapes": shapes_config,
    "torch.compiler": torch.compiler.config,
}
# They name this host's folders or this job, and change no trace.
_OF_ONE_RUN = {"base_dir", "debug_dir_root", "log_file_name", "job_id"}
_OF_ONE_RUN |= {"pgo_extra_read_key", "pgo_extra_write_key"}
_BELOW = ("kcache_traces", "kcache_inductor", "kcache_triton")
_ERROR_HANDLERS = (
    *("backslashreplace", "ignore", "namereplace", "replace", "strict", "surrogateescape"),
    *("surrogatepass", "xmlcharrefreplace"),
)


def check_no_modes() -> None:
    """Raise `UncertainError` if something is active that would take part in a trace."""
    if torch._C._len_torch_function_stack() or torch._C._functorch.peek_interpreter_stack():
        raise UncertainError("a mode, a default device or a transform is active")
    if torch._C._autograd._top_saved_tensors_default_hooks(True):
        raise UncertainError("hooks on saved tensors are active")
    is_asked_for = compiled_autograd.compiled_autograd_enabled or config.compiled_autograd
    if is_asked_for or compiled_autograd.in_compiled_autograd_region:
        raise UncertainError("compiled autograd is on")
    if torch.fx.traceback.get_current_meta().get("custom"):
        raise UncertainError("it runs under `torch.fx.traceback.annotate`")


@functools.cache
def digest_of_check(adapter: str) -> str:
    """A digest of an adapter and the packages below it, so that a mended check retires entries."""
    folders = (Path(sys.modules[name].__path__[0]) for name in (adapter, *_BELOW))
    paths = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    return short_digest([files.digest_of_file(str(path)) for path in paths])


def settings(digests: Digests) -> Iterator[tuple[str, str]]:
    """Yield each setting of Dynamo's and of the libraries below it, by subject."""
    for owner, module in _CONFIGS.items():
        for name, entry in module._config.items():
            if not (name in _OF_ONE_RUN or entry.alias or getattr(entry, "deprecated", False)):
                yield f"the {owner} setting `{name}`", shown(getattr(module, name), digests)


def shown(value: Any, digests: Digests) -> str:
    """A setting's value, or its digest if it may be long or a secret."""
    is_shown = type(value) in PLAIN and type(value) not in (str, bytes)
    return repr(value) if is_shown else short_digest(digests.of(value))


def of_process(digests: Digests, patched: Iterable[Any]) -> dict[str, str]:
    """By subject, the modes, rules and patches that Dynamo reads."""
    hooks = {k: v for k, v in vars(torch.nn.modules.module).items() if k.startswith("_global_")}
    modes = json.loads(torch._C._dynamo.guards.GlobalStateGuard().__getstate__())
    rules = trace_rules.manual_torch_name_rule_map
    return {
        "the grad mode": str(torch.is_grad_enabled()),
        THREADS: str(modes.pop("num_threads")),
        "the autocast state or another global mode": short_digest(modes),
        "the set of dispatch keys that are switched on or off": short_digest(
            (torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set())
        ),
        "`torch.compiler.is_exporting`": str(torch.compiler.is_exporting()),
        "the level of forward-mode AD": str(torch.autograd.forward_ad._current_level),
        "the number of global module hooks": str(
            {name: len(each) for name, each in hooks.items() if isinstance(each, dict) and each}
        ),
        "Dynamo's table of rules": short_digest([(k, v.__name__) for k, v in rules.items()]),
        "a patch of Dynamo": short_digest(sorted(map(repr, map(digests.of, patched)))),
        "a setting of Python's that builtins read": short_digest(_interpreter(digests)),
        "TENSORIFY_PYTHON_SCALARS": os.environ.get("TENSORIFY_PYTHON_SCALARS", "unset"),
    }


def _interpreter(digests: Digests) -> Any:
    """The state behind `int`, `str`, `format` and `encode`, which Dynamo calls on constants."""
    handlers = [digests.of(codecs.lookup_error(name)) for name in _ERROR_HANDLERS]
    flags = sys.flags.optimize, sys.flags.bytes_warning
    return sys.get_int_max_str_digits(), locale.setlocale(locale.LC_NUMERIC), flags, handlers


def functions_among(patched: Iterable[Any]) -> list[FunctionType]:
    """The functions among Dynamo's patches, but not the `mock.patch` that it uses itself."""
    functions = (each for each in patched if type(each) is FunctionType)
    return [each for each in functions if each.__globals__.get("__name__") != "unittest.mock"]


def patches() -> list[Any]:
    """The code from outside PyTorch that has been put into Dynamo's modules and classes."""
    values: list[Any] = []
    for name, module in sys.modules.copy().items():
        if name.startswith("torch._dynamo.") and type(module) is ModuleType:
            members = [each for key, each in vars(module).items() if not key.startswith("__")]
            classes = [e for e in members if issubclass(type(e), type) and e.__module__ == name]
            values += itertools.chain(members, *(vars(each).values() for each in classes))
    return list({id(each): each for each in outside_code(values)}.values())
