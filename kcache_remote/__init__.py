"""A shared, signed compile cache. Set KCACHE_URL, or call `enable`.

Every `import torch` imports this package, so each name is loaded when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._activation import active_cache as active_cache
    from ._activation import enable as enable
    from ._base.errors import Fault as Fault
    from ._base.errors import KcacheError as KcacheError
    from ._base.errors import SettingError as SettingError
    from ._base.errors import StoreError as StoreError
    from ._base.errors import UncertainError as UncertainError
    from ._cache import Cache as Cache
    from ._format.entry import Entry as Entry
    from ._format.key import Key as Key
    from ._format.key import Kind as Kind
    from ._format.key import Policy as Policy
    from ._kit.fingerprint import Fingerprint as Fingerprint
    from ._kit.hooks import Call as Call
    from ._kit.hooks import Hook as Hook
    from ._kit.releases import Releases as Releases
    from ._stores.store import Listed as Listed
    from ._stores.store import Store as Store

_HOMES = {
    "Cache": "_cache",
    "Call": "_kit.hooks",
    "Entry": "_format.entry",
    "Fault": "_base.errors",
    "Fingerprint": "_kit.fingerprint",
    "Hook": "_kit.hooks",
    "KcacheError": "_base.errors",
    "Key": "_format.key",
    "Kind": "_format.key",
    "Listed": "_stores.store",
    "Policy": "_format.key",
    "Releases": "_kit.releases",
    "SettingError": "_base.errors",
    "Store": "_stores.store",
    "StoreError": "_base.errors",
    "UncertainError": "_base.errors",
    "active_cache": "_activation",
    "enable": "_activation",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
