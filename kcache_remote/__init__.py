"""A shared, signed compile cache. Set KCACHE_URL, or call `enable`.

Every `import torch` imports this package, so each name is loaded when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._activation import active_cache as active_cache
    from ._activation import enable as enable
    from ._base.clock import Clock as Clock
    from ._base.context import scoped as scoped
    from ._base.errors import Fault as Fault
    from ._base.errors import KcacheError as KcacheError
    from ._base.errors import SettingError as SettingError
    from ._base.errors import StoreError as StoreError
    from ._base.errors import UncertainError as UncertainError
    from ._base.forks import PerProcess as PerProcess
    from ._cache import Cache as Cache
    from ._config.settings import Settings as Settings
    from ._config.values import parse_switch as parse_switch
    from ._config.variables import Variable as Variable
    from ._events.events import Bypass as Bypass
    from ._events.events import Load as Load
    from ._events.journal import MissReason as MissReason
    from ._format.entry import Entry as Entry
    from ._format.key import Key as Key
    from ._format.key import Kind as Kind
    from ._format.key import Policy as Policy
    from ._format.key import checked_parts as checked_parts
    from ._format.key import digest as digest
    from ._format.wording import Details as Details
    from ._format.wording import Section as Section
    from ._format.wording import Wording as Wording
    from ._kit.adapter import Adapter as Adapter
    from ._kit.builds.build import NativeBuild as NativeBuild
    from ._kit.builds.ninja import memoize_ninja as memoize_ninja
    from ._kit.builds.wording import BUILD_WORDING as BUILD_WORDING
    from ._kit.compiler import Compiler as Compiler
    from ._kit.finding import Finding as Finding
    from ._kit.fingerprint import Fingerprint as Fingerprint
    from ._kit.folders import pack_folder as pack_folder
    from ._kit.folders import unpack_folder as unpack_folder
    from ._kit.head_start import HeadStart as HeadStart
    from ._kit.headers import HeaderScanner as HeaderScanner
    from ._kit.hooks import Call as Call
    from ._kit.hooks import Hook as Hook
    from ._kit.imports import when_imported as when_imported
    from ._kit.native import abi_parts as abi_parts
    from ._kit.native import gpu_model as gpu_model
    from ._kit.native import library_identity as library_identity
    from ._kit.native import nvcc_parts as nvcc_parts
    from ._kit.per_cache import PerCache as PerCache
    from ._kit.releases import Releases as Releases
    from ._kit.retry import is_transient as is_transient
    from ._kit.retry import retrying as retrying
    from ._stores.deadline import progress as progress
    from ._stores.store import Listed as Listed
    from ._stores.store import Store as Store

_EXPORTS = {
    "_activation": "active_cache enable",
    "_base.clock": "Clock",
    "_base.context": "scoped",
    "_base.errors": "Fault KcacheError SettingError StoreError UncertainError",
    "_base.forks": "PerProcess",
    "_cache": "Cache",
    "_config.settings": "Settings",
    "_config.values": "parse_switch",
    "_config.variables": "Variable",
    "_events.events": "Bypass Load",
    "_events.journal": "MissReason",
    "_format.entry": "Entry",
    "_format.key": "Key Kind Policy checked_parts digest",
    "_format.wording": "Details Section Wording",
    "_kit.adapter": "Adapter",
    "_kit.builds.build": "NativeBuild",
    "_kit.builds.ninja": "memoize_ninja",
    "_kit.builds.wording": "BUILD_WORDING",
    "_kit.compiler": "Compiler",
    "_kit.finding": "Finding",
    "_kit.fingerprint": "Fingerprint",
    "_kit.folders": "pack_folder unpack_folder",
    "_kit.head_start": "HeadStart",
    "_kit.headers": "HeaderScanner",
    "_kit.hooks": "Call Hook",
    "_kit.imports": "when_imported",
    "_kit.native": "abi_parts gpu_model library_identity nvcc_parts",
    "_kit.per_cache": "PerCache",
    "_kit.releases": "Releases",
    "_kit.retry": "is_transient retrying",
    "_stores.deadline": "progress",
    "_stores.store": "Listed Store",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
