"""The normalized digest of a module that Inductor generated for one kernel."""

import ast
import functools
from pathlib import Path

from kcache_remote import digest

# What these say cannot change which config is best.
_IGNORED_META = {"kernel_name", "force_disable_caches", "store_cubin"}
_IGNORED_META |= {"autotune_local_cache", "autotune_remote_cache", "bundled_autotune_remote_cache"}


@functools.cache
def digest_of_file(path: str, *, normalize: bool) -> str:
    """The digest of a kernel's generated module, `normalized` if asked. Each path is read once."""
    source = Path(path).read_text()
    return digest(normalized(source) if normalize else source)


def normalized(source: str) -> str:
    """A module's syntax tree as text, without the kernel's name, device index and cache switches.

    It has no comments or layout. Source that is not one decorated kernel is returned as it is.
    """
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return source
    kernels = [
        (node, decorator)
        for node in tree.body
        if isinstance(node, ast.FunctionDef)
        for decorator in node.decorator_list
        if isinstance(decorator, ast.Call)
        and ast.unparse(decorator.func).startswith("triton_heuristics.")
    ]
    if len(kernels) != 1:
        return source
    ((kernel, decorator),) = kernels
    kernel.name = ""
    for node in ast.walk(decorator):
        match node:
            case ast.keyword(arg="inductor_meta", value=ast.Dict() as meta):
                pairs = zip(meta.keys, meta.values, strict=True)
                kept = [(k, v) for k, v in pairs if getattr(k, "value", None) not in _IGNORED_META]
                meta.keys, meta.values = [k for k, _ in kept], [v for _, v in kept]
            case ast.Call(func=ast.Name(id="DeviceProperties")):
                node.keywords = [keyword for keyword in node.keywords if keyword.arg != "index"]
            case ast.Set():  # printed in the order of the hash seed
                node.elts.sort(key=ast.dump)
    return ast.dump(tree)
