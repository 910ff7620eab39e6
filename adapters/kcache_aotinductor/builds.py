"""The hooks around AOTInductor's builds: the wrapper, the kernels, the weights and the link."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import kcache_remote as kcache
from kcache_triton.api import caches_are_disabled

from . import sources, weights
from .kinds import LIBRARY, OBJECT

_CODECACHE = "torch._inductor.codecache"

builds = kcache.Hook(
    "aotinductor.builds",
    "shares AOTInductor's objects and libraries, without weights",
    encloses=["inductor.cpp-kernels"],
)
builds.needs("torch._inductor.config:aot_inductor")
builds.needs("torch._inductor.runtime.runtime_utils:cache_dir")


@dataclass
class _Model:
    """What is known of the model that AOTInductor builds."""

    precompilers: dict[str, Callable[[str], str]] = field(default_factory=dict)
    """By header, what precompiles it under a further text for its name, and gives the path."""
    code: list[Path] = field(default_factory=list)
    """The object files of its wrapper and its kernels."""
    weights: Path | None = None
    """The object file of its weights, if they can be cut out of it."""


_model: ContextVar[_Model | None] = ContextVar("model", default=None)
_is_packaging: ContextVar[bool] = ContextVar("is_packaging", default=False)


@builds.wraps("torch._inductor:_aoti_compile_and_package_inner")
def _package(call: kcache.Call) -> Any:
    """Mark the library inside as one that is only ever loaded from its package."""
    with kcache.scoped(_is_packaging, True):
        return call.proceed()


@builds.wraps(f"{_CODECACHE}:AotCodeCompiler.compile", "device_type")
def _build_model(call: kcache.Call) -> Any:
    """Mark the builds inside as one model's, and count those that are never shared."""
    from torch._inductor import config

    if caches_are_disabled():
        call.cache.events.bypass(LIBRARY, "caches are disabled")
        return call.proceed()
    if call["device_type"] != "cpu" and config.aot_inductor.emit_multi_arch_kernel:
        call.cache.events.bypass(OBJECT, "each host builds the kernels for several GPUs")
    with kcache.scoped(_model, _Model()):
        return call.proceed()


@builds.wraps(f"{_CODECACHE}:_precompile_header", "header", "hashable_cmd_line")
def _put_off_precompiling(call: kcache.Call) -> Any:
    """Have the command include the header itself, so that only a miss precompiles it."""
    if (model := _model.get()) is None:
        return call.proceed()

    def precompile(text: str) -> str:
        return str(call.proceed(hashable_cmd_line=call["hashable_cmd_line"] + text))

    model.precompilers[call["header"]] = precompile
    return call["header"]


@builds.wraps("torch._inductor.cpp_builder:run_compile_cmd", "cmd_line", "cwd")
def _run_compiler(call: kcache.Call) -> Any:
    """Fetch what one of the model's commands makes, or run it. Others, such as probes, just run."""
    if (model := _model.get()) is None:
        return call.proceed()
    words = shlex.split(call["cmd_line"])
    output = Path(call["cwd"], words[words.index("-o") + 1])
    inputs = [Path(call["cwd"], word) for word in words if word.endswith((".cpp", ".S", ".o"))]
    inputs = [path for path in inputs if path != output]
    # Generated code has no use for `__FILE__` but in messages, wherever its headers lie.
    native = kcache.NativeBuild(lambda: [words], Path(call["cwd"]), library_folders=["/"])
    match inputs[0].suffixes[-2:] if inputs else []:
        case [".wrapper" | ".kernel", ".cpp"]:
            model.code.append(output)
            return _compile_code(call, model, native, inputs[0])
        case [".weights", ".S"]:
            return _assemble_weights(call, model, native, inputs[0], output)
        case [".weights", ".cpp"]:
            return _run_unshared(call, OBJECT, "its weights are compiled as C++")
        case [*_, ".o"]:
            return _link(call, model, native, inputs)
    return call.proceed()


def _compile_code(
    call: kcache.Call, model: _Model, native: kcache.NativeBuild, source: Path
) -> None:
    """Fetch or compile the wrapper or the kernels."""
    from torch._inductor.runtime.runtime_utils import cache_dir

    folders = (source.parent, Path(cache_dir()))
    code = sources.portable_code(source, folders, is_packaged=_is_packaging.get())
    native = replace(native, stand_ins={source: code})

    def precompiled(header: str) -> str:
        # Inductor's name for it overlooks an edit to a macro, and any edit while it runs.
        headers = ""
        with call.cache.faults.catch("name a header"), suppress(kcache.UncertainError):
            headers = native.headers_digest()
        with kcache.scoped(_model, None):
            return str(call.instead(partial(model.precompilers[header], headers)))

    def build() -> None:
        words = (precompiled(w) if w in model.precompilers else w for w in native.commands()[0])
        call.proceed(cmd_line=shlex.join(words))

    name = "".join(source.suffixes[-2:])[1:]
    native.memoize(call.cache, OBJECT, build=build, parts=_torch_build(), name=name)


def _assemble_weights(
    call: kcache.Call, model: _Model, native: kcache.NativeBuild, source: Path, output: Path
) -> Any:
    """Fetch or assemble the object file that holds the weights. Its entry is all but them."""
    try:
        form, data = sources.split_assembly(source)
    except kcache.UncertainError as doubt:
        return _run_unshared(call, OBJECT, str(doubt))
    model.weights = output
    return replace(native, stand_ins={source: form}).memoize(
        call.cache,
        OBJECT,
        build=call.proceed,
        name="weights.S",
        save=lambda path: weights.cut(path, data),
        load=lambda files, path: weights.fill(files, data, path),
    )


def _link(call: kcache.Call, model: _Model, native: kcache.NativeBuild, objects: list[Path]) -> Any:
    """Fetch or link the library. Its entry lacks the weights, and serves any of that size."""
    if model.weights is None or model.weights not in objects:
        return _run_unshared(call, LIBRARY, "its weights cannot be cut out of it")
    if set(objects) != {*model.code, model.weights}:
        return _run_unshared(call, LIBRARY, "it holds GPU code that each host builds")
    try:
        frame = b"".join(weights.around_weights(model.weights).values())
    except kcache.UncertainError as doubt:
        return _run_unshared(call, LIBRARY, str(doubt))
    stand_ins = {path: path.read_bytes() for path in model.code} | {model.weights: frame}
    with weights.weights_in(model.weights) as data:
        return replace(native, stand_ins=stand_ins).memoize(
            call.cache,
            LIBRARY,
            build=call.proceed,
            parts={"weights": f"{len(data)} bytes"},
            name="model.so",
            save=lambda path: weights.cut(path, data),
            load=lambda files, path: weights.fill(files, data, path),
        )


def _run_unshared(call: kcache.Call, kind: kcache.Kind, reason: str) -> Any:
    with call.cache.events.compiling("model.so"):
        call.cache.events.bypass(kind, reason)
        return call.proceed()


def _torch_build() -> dict[str, str]:
    import torch

    return {"torch": f"{torch.__version__} {torch.version.git_version}"}
