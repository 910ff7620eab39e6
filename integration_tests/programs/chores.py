"""`client.py` with further verbs, for the gates and the fleet's reports."""

import sys

import client
from client import Cache, Entry, Key, Kind, key_of

from kcache_remote import MissReason, Policy


def on_disk(cache, name):
    """Find the work in the compiler's own disk cache."""
    cache.share(key_of(name), lambda: Entry({"text": name.encode()}))


def ask(cache, policy):
    """Miss an entry of a kind with this policy, and make none."""
    cache.get(Key.of(Kind("other", Policy(policy)), {"name": "absent"}))


def excuse(cache, name):
    cache.events.excuse(key_of(name))


def verify(cache, name, variant):
    """Have a hit compiled afresh and confirmed, as KCACHE_VERIFY does."""
    with cache.events.loading(client.KIND) as load:
        client.get(cache, name, variant)
        load.miss_reason = MissReason.BEING_VERIFIED
    cache.events.verified(key_of(name), "")


def bypass(cache):
    cache.events.bypass(client.KIND, "a reason")


def fault(cache):
    with cache.faults.catch("install a hook"):
        raise ValueError("broken")


def fail(cache, status):
    sys.exit(int(status))


VERBS = client.VERBS | {v.__name__: v for v in (on_disk, ask, excuse, verify, bypass, fault, fail)}
cache = Cache.from_environment()
for argument in sys.argv[1:]:
    verb, *words = argument.split(":")
    print(VERBS[verb](cache, *words))
