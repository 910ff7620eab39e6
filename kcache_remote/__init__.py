"""A shared, signed compile cache. Set KCACHE_URL, or call `enable`.

Every `import torch` imports this package, so each name is loaded when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._activation import active_cache as active_cache
    from ._activation import enable as enable
    from ._cache import Cache as Cache
    from ._entry import Entry as Entry
    from ._errors import Fault as Fault
    from ._errors import KcacheError as KcacheError
    from ._errors import SettingError as SettingError
    from ._errors import StoreError as StoreError
    from ._errors import UncertainError as UncertainError
    from ._fingerprint import Fingerprint as Fingerprint
    from ._hooks import Call as Call
    from ._hooks import Hook as Hook
    from ._key import Key as Key
    from ._key import Kind as Kind
    from ._key import Policy as Policy
    from ._releases import Releases as Releases
    from ._stores import Listed as Listed
    from ._stores import Store as Store

_HOMES = {
    "Cache": "_cache",
    "Call": "_hooks",
    "Entry": "_entry",
    "Fault": "_errors",
    "Fingerprint": "_fingerprint",
    "Hook": "_hooks",
    "KcacheError": "_errors",
    "Key": "_key",
    "Kind": "_key",
    "Listed": "_stores",
    "Policy": "_key",
    "Releases": "_releases",
    "SettingError": "_errors",
    "Store": "_stores",
    "StoreError": "_errors",
    "UncertainError": "_errors",
    "active_cache": "_activation",
    "enable": "_activation",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
