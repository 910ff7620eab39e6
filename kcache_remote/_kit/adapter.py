"""What one package adds to kcache for one compiler or library."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._config.variables import Variable
from .._format.key import Kind
from .finding import Finding
from .hooks import Hook
from .releases import Releases

Check = Callable[[Mapping[str, str]], Iterable[Finding]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Adapter:
    """The value of an entry point in the group `kcache.adapters`, whose name is the adapter's.

    Its module is imported by every program that has the cache on, so it must not import the
    library that it serves.
    """

    hooks: Sequence[Hook] = ()
    kinds: Sequence[Kind] = ()
    """The kinds that it stores, so that `kcache explain` finds their `Wording`."""
    settings: Sequence[Variable[Any]] = ()
    """Its own variables. For an adapter `cc` they are named KCACHE_CC or KCACHE_CC_SOMETHING."""
    checks: Sequence[Check] = ()
    """What `kcache doctor` runs. Each is given the environment."""
    tested: Sequence[Releases] = ()
    """A process that has imported any other release of these libraries runs without the adapter."""
