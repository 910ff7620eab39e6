"""Entries that are validly signed and yet do not work, as a faulty writer would leave them."""

import os
from dataclasses import replace
from unittest import mock

from kcache_remote import Cache
from kcache_remote._format import record

from .stores import environment_of


def spoil(fleet, store, kind, *changes):
    """Passes the files of the kind's entries through the changes: one each, then the last."""
    writer = fleet.writer(store)
    with environment_of(writer.environment | {"KCACHE_DIR": writer.cache_dir}):
        cache = Cache.from_environment(os.environ)
        keys = [key for key, _ in cache.scan(kind)]
        for number, key in enumerate(keys):
            change, entry = changes[min(number, len(changes) - 1)], cache.get(key)
            files = {name: change(data) for name, data in entry.files.items()}
            cache.put(key, replace(entry, files=files))
        assert keys
        assert cache.flush()


def sealed_by_a_later_release(body, key):
    with mock.patch.object(record, "FORMAT", record.FORMAT + 1):
        return record.seal(body, key)


def not_a_binary(data):
    return data.replace(b"\x7fELF", b"\x7fBAD")


def unchanged(data):
    return data
