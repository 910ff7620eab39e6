"""Verify mode: a sampled hit is compiled afresh, and the generated code is compared."""

import difflib
import re
import shutil
from dataclasses import dataclass
from typing import Any

from kcache_remote import Cache, Key, PerCache

from ..keys.complete import shared_key
from ..kinds import FX_GRAPH
from .links import halves_of

# Comments hold paths and the order in which graphs were compiled. "#pragma" has no space.
_COMMENT = re.compile(r"^\s*# .*\n", re.MULTILINE)


@dataclass(frozen=True)
class _Served:
    """What the cache would have served."""

    code: str = ""
    links: tuple[str, ...] = ()
    """The FX keys in an AOTAutograd entry."""


_withheld: PerCache[dict[str, _Served]] = PerCache(dict)
_linked: PerCache[set[str]] = PerCache(set)
"""FX entries that a withheld AOTAutograd entry names, which are therefore verified too."""


def withhold(cache: Cache, text: str, key: Key, graph: Any) -> bool:
    """Whether to treat this hit as a miss."""
    withheld, linked = _withheld(cache), _linked(cache)
    if not (text in linked or cache.events.wants_verifying()):
        return False
    linked.discard(text)
    if key.kind is FX_GRAPH:
        withheld[text] = _Served(code=graph.source_code)
    elif links := halves_of(graph):
        withheld[text] = _Served("".join(map(_stored_code, links)), links)
        linked.update(links)
    return text in withheld


def is_confirmed(cache: Cache, text: str, graph: Any) -> bool:
    """Report on a fresh compile. True if it equals a withheld hit, which may then stay."""
    served, key = _withheld(cache).pop(text, None), shared_key(text)
    if served is None or key is None:
        return False
    if key.kind is FX_GRAPH:
        difference = _difference(served.code, graph.source_code)
    elif (links := halves_of(graph)) != served.links:
        difference = _difference(served.code, "".join(map(_stored_code, links)))
    else:
        difference = ""
    cache.events.verified(key, difference)
    if difference:  # the fresh entry takes its place, on disk and in the store
        shutil.rmtree(_disk_of(key)._get_tmp_dir_for_key(text), ignore_errors=True)
    return not difference


def _disk_of(key: Key) -> Any:
    from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
    from torch._inductor.codecache import FxGraphCache

    return FxGraphCache if key.kind is FX_GRAPH else AOTAutogradCache


def _stored_code(text: str) -> str:
    from torch._inductor.codecache import FxGraphCache

    candidates = FxGraphCache.iterate_over_candidates(True, FxGraphCache.get_remote_cache(), text)
    return next((graph.source_code for graph, _, _ in candidates), "")


def _difference(cached: str, fresh: str) -> str:
    before, after = (_COMMENT.sub("", code).splitlines(keepends=True) for code in (cached, fresh))
    return "".join(difflib.unified_diff(before, after, "cached", "fresh"))
