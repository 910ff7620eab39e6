"""Uses the cache without a compiler.

Each argument is put:NAME[:TEXT[:VARIANT]] or get:NAME[:VARIANT].
"""

import json
import sys

from kcache_remote import Cache, Entry, Key, Kind

KIND = Kind("test")


def key_of(name):
    return Key.of(KIND, {"name": name})


def put(cache, name, text=None, variant=""):
    cache.put(key_of(name), Entry({"text": (text or name).encode()}, variant, 2.0))


def get(cache, name, variant=""):
    entry = cache.get(key_of(name), accept=lambda offered: offered == variant)
    return entry and entry.files["text"].decode()


if __name__ == "__main__":
    cache, answers = Cache.from_environment(), []
    for argument in sys.argv[1:]:
        verb, *words = argument.split(":")
        if verb == "put":
            put(cache, *words)
        else:
            answers.append(get(cache, *words))
    print(json.dumps(answers))
