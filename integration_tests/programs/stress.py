"""One ROLE of the stress test, with its SEED. It runs until the file STOP exists.

An entry's content follows from its name and variant, so a reader can tell a whole one.
"""

import json
import random
import sys
import threading
import time
from collections import Counter
from pathlib import Path

from client import key_of

from kcache_remote import Cache, Entry, StoreError

role, seed, stop, wanted_reads = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4])
ticks = stop.with_name("ticks")
cache, counts = Cache.from_environment(), Counter()


def pick(chance):
    return str(chance.randrange(12)), chance.choice("xy")


def files_of(name, variant):
    chance = random.Random(name + variant)
    size = chance.choice([10, 3_000, 3_000, 3_000, 20_000, 150_000])
    return {"code": chance.randbytes(size), "metadata": f"{name} {variant}".encode()}


def rest(share):
    """Until the readers have done that share of their reads, so that load changes no ratio."""
    goal = ticks.stat().st_size + share * wanted_reads
    while ticks.stat().st_size < goal and not stop.exists():
        time.sleep(0.02)


def write(chance):
    while not stop.exists():
        name, variant = pick(chance)
        cache.put(key_of(name), Entry(files_of(name, variant), variant))
        rest(0.04)


def read(chance):
    for _ in range(wanted_reads // 2):
        name, variant = pick(chance)
        entry = cache.get(key_of(name), accept=variant.__eq__)
        is_whole = entry and entry.files == files_of(name, variant)
        with counting, ticks.open("a") as file:
            file.write(".")
            counts["miss" if entry is None else "whole" if is_whole else "wrong"] += 1


def delete(chance):
    tiers = cache._tiers.nearest_first
    while not stop.exists():
        store = chance.choice(tiers).backend
        try:
            store.connect(writable=True)
            names = sorted(listed.name for listed in store.list(f"{cache.settings.namespace}/"))
            for name in chance.sample(names, len(names) // 5):
                store.delete(name)
                counts["deleted"] += 1
        except StoreError:
            pass
        rest(0.1)


counting, work = threading.Lock(), {"write": write, "read": read, "delete": delete}[role]
helper = threading.Thread(target=work, args=[random.Random(-seed)])
if role != "delete":
    helper.start()
work(random.Random(seed))
if role != "delete":
    helper.join()
print(json.dumps(counts))
