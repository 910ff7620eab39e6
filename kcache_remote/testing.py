"""The contracts that every store and every adapter must meet. Call them from your own tests.

Each raises `AssertionError` with what is wrong. They need no test framework.
"""

import itertools
import multiprocessing
import os
import re
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import entry_points
from importlib.util import find_spec

from ._config.variables import ADAPTER_GROUP, VARIABLES
from ._kit.adapter import Adapter
from ._kit.finding import Finding
from ._kit.hooks import Hook
from ._kit.installed import InstalledAdapters
from ._stores.store import Store

__all__ = ["check_adapter", "check_store"]

_WRITERS = 8
_LARGE_BYTES = 3 << 20


def check_store(store: Store) -> None:
    """Check a store against a real server, in a new folder of its own that it empties again."""
    folder = f"kcache-contract-{uuid.uuid4().hex}/"
    _require(re.fullmatch(r"[a-z0-9-]+", store.label), "its label is a plain lower-case word")
    store.connect(writable=True)
    try:
        _check_reads_and_writes(store, f"{folder}a/b")
        _check_listing(store, f"{folder}listed/")
        _check_threads_and_forks(store, f"{folder}shared/")
    finally:
        for listed in list(store.list(folder)):
            store.delete(listed.name)


def check_adapter(name: str) -> Adapter:
    """Check the installed adapter that has this entry point's name, and return it.

    It imports the libraries that the adapter hooks, where they are installed.
    """
    (installed := InstalledAdapters()).load()
    _require(name in installed.names, f"it is in the entry point group {ADAPTER_GROUP}")
    _require(name not in installed.failures, f"it loads, and not: {installed.failures.get(name)!r}")
    adapter = installed.loaded[name]
    _check_names(name, adapter, installed)
    _check_import(name, adapter)
    for hook in adapter.hooks:
        _check_hook(hook, installed)
    for check in adapter.checks:
        findings = list(check(os.environ))
        _require(all(isinstance(each, Finding) for each in findings), "its checks give findings")
    return adapter


def _check_reads_and_writes(store: Store, name: str) -> None:
    _require(store.get(name, 10) is None, "`get` gives None for an absent name")
    _require(store.size(name, 10) is None, "`size` gives None for an absent name")
    _require(store.put(name, b"first", replace=False), "`put` creates an absent name")
    _require(not store.put(name, b"second", replace=False), "`put` without `replace` refuses")
    _require(store.get(name, 10) == b"first", "`get` gives what the first `put` wrote")
    _require(store.get(name, 2) == b"fi", "`get` gives no more than its limit")
    _require((store.size(name, 10), store.size(name, 2)) == (5, 2), "`size` agrees with `get`")
    found = store.get_many({name: 3, f"{name}c": 3})
    _require(found == {name: b"fir", f"{name}c": None}, "`get_many` agrees with `get`")
    _require(store.put(name, large := os.urandom(_LARGE_BYTES)), "`put` replaces by default")
    _require(store.get(name, _LARGE_BYTES + 1) == large, "any bytes come back whole")
    store.delete(name)
    store.delete(name)
    _require(store.get(name, 10) is None, "`delete` removes a name, and ignores an absent one")


def _check_listing(store: Store, folder: str) -> None:
    inside = {f"{folder}a/1": 1, f"{folder}a/deep/2": 2, f"{folder}a/x%2Fy.0": 3}
    for name, size in (inside | {f"{folder}ab/4": 4}).items():
        store.put(name, bytes(size))
    listed = sorted((each.name, each.size) for each in store.list(f"{folder}a/"))
    _require(listed == sorted(inside.items()), "`list` gives all below a folder once, with sizes")
    _require(not list(store.list(f"{folder}none/")), "`list` gives nothing for an absent folder")


def _check_threads_and_forks(store: Store, folder: str) -> None:
    def claim(number: int) -> bool:
        return store.put(f"{folder}claimed", b"%d" % number, replace=False)

    def reads_its_own(number: int) -> bool:
        name, data = f"{folder}{number}", b"%d" % number * 1000
        store.connect(writable=True)
        return store.put(name, data) and all(store.get(name, 1 << 20) == data for _ in range(20))

    with ThreadPoolExecutor(_WRITERS) as threads:
        winners = [n for n, has_won in enumerate(threads.map(claim, range(_WRITERS))) if has_won]
        _require(all(threads.map(reads_its_own, range(_WRITERS))), "it is safe across threads")
    kept = [b"%d" % number for number in winners]
    _require(kept == [store.get(f"{folder}claimed", 10)], "of writers that race, exactly one wins")
    forking = multiprocessing.get_context("fork")
    child = forking.Process(target=lambda: os._exit(not reads_its_own(_WRITERS)), daemon=True)
    child.start()
    is_parent_right = reads_its_own(_WRITERS + 1)
    child.join(60)
    _require(is_parent_right and child.exitcode == 0, "it is safe across forks")


def _check_names(name: str, adapter: Adapter, installed: InstalledAdapters) -> None:
    hooks = [hook.name for hook in installed.hooks]
    kinds = [kind.name for each in installed.loaded.values() for kind in each.kinds]
    for hook in adapter.hooks:
        _require(hook.name.startswith(f"{name}."), f"the name {hook.name} begins with {name}.")
        _require(hooks.count(hook.name) == 1, f"only one hook is called {hook.name}")
    for kind in adapter.kinds:
        _require(kinds.count(kind.name) == 1, f"only one kind is called {kind.name}")
    taken = {variable.name for variable in VARIABLES}.intersection(v.name for v in adapter.settings)
    _require(not taken, f"no setting has the name of one of the core's: {sorted(taken)}")


def _check_import(name: str, adapter: Adapter) -> None:
    """Check in a new process that importing the adapter imports none of its libraries."""
    libraries = {each.library for each in adapter.tested}.union(
        *(h.libraries for h in adapter.hooks)
    )
    modules = [
        each.module for each in entry_points(group=ADAPTER_GROUP) if each.name.lower() == name
    ]
    code = f"import sys, {modules[0]}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    early = sorted(libraries.intersection(imported))
    _require(not early, f"importing it does not import {', '.join(early)}")


def _check_hook(hook: Hook, installed: InstalledAdapters) -> None:
    """Check that a hook's targets are there, and that its place among other hooks is declared."""
    _require(
        hook.with_required() <= set(installed.hooks), f"all that {hook.name} requires is listed"
    )
    if all(map(find_spec, hook.libraries)):
        hook.check()
        _require(not hook.is_broken, f"{hook.name} finds its targets, and not: {hook.problem}")
    order = installed.hooks
    for inner, outer in itertools.combinations(order, 2):
        if hook in (inner, outer):
            pair = f"{inner.name} and {outer.name}"
            _require(not inner.is_around(outer), f"the order of {pair} forms no circle")
            is_declared = outer.is_around(inner) or not inner.wrapped & outer.wrapped
            _require(is_declared, f"{pair} wrap one function, so one says which `encloses` which")


def _require(holds: object, promise: str) -> None:
    if not holds:
        raise AssertionError(f"The contract is broken: {promise}.")
