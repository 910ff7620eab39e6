"""Every private name of torch's or Triton's that an adapter uses is declared by a hook."""

import ast
import functools
import importlib
import pkgutil
import re
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import pytest

from kcache_dynamo.hooks import frames
from kcache_remote import Hook

pytestmark = pytest.mark.adapter

ADAPTERS = Path(__file__).parents[1] / "adapters"
HOOKS = [hook for each in entry_points(group="kcache.adapters") for hook in each.load().hooks]
HOOKS.append(frames)  # which its adapter lists only under KCACHE_FRAMES
UNDECLARABLE = {
    "torch._C.__file__": "every extension module has one",
    "torch._C._cudnn.getVersionInt": "only builds with cuDNN have it; without it there is no key",
    "triton.runtime.driver.active.get_current_target": "looking at it starts the GPU's driver",
    "_is_fallback_handler": "a mark on some functions; without it their graphs only miss",
    "_reload_kernel": "set on a tuner from outside; without it the kernel is tuned again",
    "_should_coordesc_tune": "only some releases have it; without it a winner is saved later",
    "_compile_prefix": "set on each of vLLM's models as it is made; without it there is no key",
    "_compile_tag": "the same, in the releases that have it",
    "_aot_cache_dir": "vLLM saves a model there; without it no file appears, and none is shared",
    "_aot_compilation_path": "the same",
    "_self_wrapper": "wrapt's",
    **dict.fromkeys(
        (
            "_data",
            "_find_and_load",
            "_getframe",
            "_lru_cache_wrapper",
            "_make",
            "_name_",
            "_replace",
            "_value_",
        ),
        "the standard library's",
    ),
}
LIBRARIES = ("flashinfer.", "helion.", "torch.", "triton.")


def is_private(name):
    if name.startswith(("flashinfer.", "helion.")):
        return name.split(".")[1] in ("autotuner", "jit", "runtime", "_compiler")
    if name.startswith("triton."):
        return name.split(".")[1] in ("runtime", "compiler", "knobs", "_C")
    return name.startswith("torch.") and re.search(r"\._[A-Za-z]", name) is not None


def imported_in(scope):
    """By the name that it binds, each import of the scope's own."""
    bound = {}
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.Import):
            bound |= {alias.asname or alias.name: alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            bound |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}
        elif not isinstance(node, ast.FunctionDef):
            bound |= imported_in(node)
    return bound


def dotted(node, bound):
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "getattr":
        owner, name = dotted(node.args[0], bound), getattr(node.args[1], "value", None)
        return f"{owner}.{name}" if owner and isinstance(name, str) and name[0] == "_" else None
    if isinstance(node, ast.Attribute):
        return (owner := dotted(node.value, bound)) and f"{owner}.{node.attr}"
    return bound.get(node.id) if isinstance(node, ast.Name) else None


def names_used(node, bound):
    """Dotted names from a library, and the private attributes of other objects."""
    if isinstance(node, ast.Module | ast.FunctionDef):
        own = imported_in(node)
        bound = bound | own
        yield from filter(is_private, own.values())
    if (name := dotted(node, bound)) and name.startswith(LIBRARIES):
        yield from filter(is_private, [name])
        return
    if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr):
        yield node.attr
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr"):
        yield from re.findall(r"^'(_[a-z]\w*)'$", ast.unparse(node.args[1]))
    for child in ast.iter_child_nodes(node):
        yield from names_used(child, bound)


def own_attributes(tree):
    defined = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    stores = [n for n in ast.walk(tree) if isinstance(getattr(n, "ctx", None), ast.Store)]
    return (
        defined
        | {node.id for node in stores if isinstance(node, ast.Name)}
        | {node.attr for node in stores if re.fullmatch(r"self\.\w+", ast.unparse(node))}
    )


@functools.cache
def trees():
    paths = [path for path in ADAPTERS.rglob("*.py") if path.stem != "__init__"]
    return {
        ".".join(path.relative_to(ADAPTERS).with_suffix("").parts): ast.parse(path.read_text())
        for path in paths
    }


@functools.cache
def imports_of(module):
    found = set()
    for node in ast.walk(trees()[module]):
        if isinstance(node, ast.ImportFrom):
            package = module.split(".")[: -node.level] if node.level else ()
            source = ".".join(filter(None, (*package, node.module)))
            found |= {source, *(f"{source}.{alias.name}" for alias in node.names)}
    return found


@functools.cache
def hooks_in(module):
    source = ast.unparse(trees()[module])
    if "Hook(" not in source and ".wraps(" not in source:
        return set()
    named = vars(importlib.import_module(module)).values()
    return {each for each in named if isinstance(each, Hook)}


def hooks_behind(module):
    """Those that the module names or, for a helper, those of the modules that import it."""
    reached = [module]
    for helper in (each for each in reached if not hooks_in(each)):
        reached += [m for m in trees() if m not in reached and helper in imports_of(m)]
    return set().union(*map(hooks_in, reached))


def declared_by(hooks):
    names = set()
    for hook in hooks:
        names |= {f"{target.module}.{target.path}" for target in hook.targets}
        names |= declared_by(hook.requires)
    return names


def is_declared(name, declared):
    if name.startswith("_"):
        return any(name in each.split(".") for each in declared)
    if any(f"{each}.".startswith(f"{name}.") for each in declared):
        return True
    # What a declared object has in public goes with it, but not what a module or class has.
    public = r"(\.([a-z]\w*|__code__|__globals__))+"
    owners = [each for each in declared if re.fullmatch(each + public, name)]
    return any(not is_namespace(owner) for owner in owners)


def is_namespace(name):
    is_there = find_spec(name.partition(".")[0])
    return is_there and isinstance(pkgutil.resolve_name(name), ModuleType | type)


def undeclared(tree, hooks):
    used = set(names_used(tree, {})) - own_attributes(tree) - set(UNDECLARABLE)
    declared = declared_by(hooks)
    return {name for name in used if not is_declared(name, declared)}


def test_adapters_declare_every_private_name():
    found = {module: undeclared(tree, hooks_behind(module)) for module, tree in trees().items()}
    assert {module: names for module, names in found.items() if names} == {}


def test_the_search_finds_each_way_to_reach_a_name():
    source = """
import torch
from torch._dynamo import config
def work(tuner):
    from torch._inductor.codecache import FxGraphCache, write
    from triton.runtime.cache import triton_key
    FxGraphCache.clear(), write, config.verbose, torch._C._is_tracing(), torch.ones(1)
    return tuner._bench, getattr(tuner, "_hint", None), getattr(config, "_secret", False)
"""
    hook = Hook("test", "declares two")
    hook.needs("torch._inductor.codecache:FxGraphCache write")
    assert undeclared(ast.parse(source), [hook]) == {
        *("torch._dynamo.config", "torch._dynamo.config.verbose", "torch._dynamo.config._secret"),
        *("torch._inductor.codecache.FxGraphCache.clear", "torch._C._is_tracing"),
        *("triton.runtime.cache.triton_key", "_bench", "_hint"),
    }


def test_the_installed_releases_have_every_declared_name():
    present = [hook for hook in HOOKS if all(map(find_spec, hook.libraries))]
    for hook in present:
        hook.turned_off = ""  # by a command that an earlier test has run in this process
        hook.check()
    assert len(present) > 15
    assert {hook.name: hook.problem for hook in present if hook.problem} == {}
