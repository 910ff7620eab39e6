"""Looks up each argument as a compiler would: under a lease, making what is missing."""

import json
import sys

from client import KIND, get, put

from kcache_remote import Cache

cache, made = Cache.from_environment(), []
for name in sys.argv[1:]:
    with cache.single_flight(KIND):
        if get(cache, name) is None:
            put(cache, name)
            made.append(name)
print(json.dumps(made))
