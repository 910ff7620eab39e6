"""Verify mode: a sampled hit is compiled afresh, and the generated code is compared."""

import difflib
import re
import shutil
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from kcache_remote import Cache, Key, PerCache

from ..keys.complete import shared_key
from ..kinds import FX_GRAPH
from .links import DEFERRED, halves_of

# Comments hold paths and the order in which graphs were compiled. "#pragma" has no space.
_COMMENT = re.compile(r"^\s*# .*\n", re.MULTILINE)


@dataclass(frozen=True)
class _HeldHit:
    """What the cache would have served for a hit that is being verified."""

    codes: tuple[str, ...]
    """The generated code of an FX graph, or of each in an AOTAutograd entry."""
    fx_keys: tuple[str, ...] = ()
    """The FX keys in an AOTAutograd entry."""


_held: PerCache[dict[str, _HeldHit]] = PerCache(dict)
_held_halves: PerCache[set[str]] = PerCache(set)
"""FX entries that a held AOTAutograd entry names, which are therefore verified too."""


def hold_for_verifying(cache: Cache, text: str, key: Key, graph: Any) -> bool:
    """Whether to treat this hit as a miss. If so, its code is kept for `is_confirmed` to compare.

    `text` is PyTorch's key string.
    """
    held, held_halves = _held(cache), _held_halves(cache)
    if text in held:  # a frame that would have loaded it is traced instead, and asks again
        return True
    if not (text in held_halves or cache.events.wants_verifying()):
        return False
    held_halves.discard(text)
    if key.kind is FX_GRAPH:
        held[text] = _HeldHit((graph.source_code,))
    elif fx_keys := halves_of(graph):
        held[text] = _HeldHit(tuple(map(_stored_code, fx_keys)), fx_keys)
        held_halves.update(fx_keys)
    return text in held


def is_confirmed(cache: Cache, text: str, graph: Any) -> bool:
    """Whether a fresh compile equals the hit that was held for it, which may then stay.

    The comparison is counted. A hit that differs is removed from PyTorch's disk cache.
    """
    hit, key = _held(cache).pop(text, None), shared_key(text)
    if hit is None or key is None:
        return False
    if key.kind is FX_GRAPH:
        difference = _difference(hit.codes[0], graph.source_code)
    else:
        halves = zip_longest(hit.codes, hit.fx_keys, halves_of(graph), fillvalue="")
        difference = "".join(
            _difference(code, _stored_code(fresh))
            for code, held, fresh in halves
            if held != fresh and DEFERRED not in (held, fresh)
        )
    cache.events.verified(key, difference)
    if difference:  # the fresh entry takes its place, on disk and in the store
        shutil.rmtree(_disk_of(key)._get_tmp_dir_for_key(text), ignore_errors=True)
    return not difference


def _disk_of(key: Key) -> Any:
    """PyTorch's cache class for the key's kind."""
    from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
    from torch._inductor.codecache import FxGraphCache

    return FxGraphCache if key.kind is FX_GRAPH else AOTAutogradCache


def _stored_code(text: str) -> str:
    """The generated code of the first FX graph under PyTorch's key, or an empty text.

    The key of a graph that has no generated code is given as it is.
    """
    from torch._inductor.codecache import FxGraphCache

    if not text.startswith("f"):
        return text
    candidates = FxGraphCache.iterate_over_candidates(True, FxGraphCache.get_remote_cache(), text)
    return next((graph.source_code for graph, _, _ in candidates), "")


def _difference(cached: str, fresh: str) -> str:
    """A unified diff of two generated modules without their comments. Empty if they are equal."""
    before, after = (_COMMENT.sub("", code).splitlines(keepends=True) for code in (cached, fresh))
    return "".join(difflib.unified_diff(before, after, "cached", "fresh"))
