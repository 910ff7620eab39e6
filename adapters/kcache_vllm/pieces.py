"""Keeps a model's compiled pieces in its artifact, where vLLM does not put them in `model` itself.

That is its default on torch 2.11, and its layout under VLLM_USE_MEGA_AOT_ARTIFACT=0.
"""

from contextvars import ContextVar
from pathlib import Path
from typing import Any

from kcache_remote import Call

from .hook import models

_MANAGER = "vllm.compilation.backends:CompilerManager"

in_use: ContextVar[Path | None] = ContextVar("in_use", default=None)
"""The folder of the artifact that is being compiled or loaded."""


@models.wraps(f"{_MANAGER}.initialize_cache", "self", "cache_dir")
def _use_artifact_s_folder(call: Call) -> Any:
    """Have vLLM read and write the pieces, and their index, in the artifact's folder."""
    if (folder := in_use.get()) is None:
        return call.proceed()
    (pieces := folder / "pieces").mkdir(exist_ok=True)
    call.proceed(cache_dir=str(pieces))
    for piece in call["self"].cache.values():  # which name their files by the writer's paths
        name = piece["graph_handle"][0]
        piece["graph_handle"] = name, str(pieces / name)
    return None


@models.wraps(f"{_MANAGER}.compile", "self", "compile_range", "graph_index")
def _index_equal_pieces(call: Call) -> Any:
    """Compile or load a piece, and put it in the index even if it equals an earlier one.

    vLLM leaves those out, and finds them again by making each one's key as it loads.
    """
    if in_use.get() is None:
        return call.proceed()
    manager = call["self"]
    index, loaded = manager.cache, manager.loaded_artifacts
    place = call["compile_range"], call["graph_index"], manager.compiler.name
    if place in index and (key := index[place]["cache_key"]) and key in loaded:
        return loaded[key]
    compiled = call.proceed()
    for piece in list(index.values()):
        if loaded.get(piece["cache_key"]) is compiled:
            index.setdefault(place, piece)
    return compiled
