"""Uses the cache without a compiler.

Each argument calls one of the functions in `VERBS`, such as put:NAME[:TEXT[:VARIANT]] or
get:NAME[:VARIANT]. The last line lists the answers of those that give one.
"""

import ctypes
import json
import logging
import multiprocessing
import os
import random
import resource
import signal
import sys
import time
from pathlib import Path

from kcache_remote import Cache, Entry, Key, Kind

KIND = Kind("test")


def key_of(name):
    return Key.of(KIND, {"name": name})


def put(cache, name, text=None, variant="", size=0):
    """With a `size`, the entry has that much noise too, which no compression shrinks."""
    noise = {"noise": random.Random(name).randbytes(int(size))} if size else {}
    cache.put(key_of(name), Entry({"text": (text or name).encode(), **noise}, variant, 2.0))


def get(cache, name, variant=""):
    entry = cache.get(key_of(name), accept=lambda offered: offered == variant)
    if entry and (noise := entry.files.get("noise")):
        assert noise == random.Random(name).randbytes(len(noise))
    return entry and entry.files["text"].decode()


def retry(cache, name):
    """Get, until the store serves again."""
    deadline = time.monotonic() + 60
    while not (text := get(cache, name)) and time.monotonic() < deadline:
        time.sleep(0.2)
    return text


def make(cache, name, outcome="put", variant="", kernel_size=0):
    """Load the entry, or "compile" it and its kernel. A compile lasts until it is released."""
    with cache.single_flight(KIND):
        if get(cache, name, variant):
            return "loaded" if get(cache, f"{name}'s kernel") else "loaded without its kernel"
        meet(cache, "compile")
        if outcome == "fail":
            raise RuntimeError("the compile failed")
        if outcome == "put":
            put(cache, f"{name}'s kernel", size=kernel_size)
            put(cache, name, variant=variant)
        return "compiled"


def flush(cache):
    return cache.flush()


def meet(cache, place):
    """Stand here until the test says to go on."""
    Path(f"{place}.reached").touch()
    while not Path(f"{place}.released").exists():
        time.sleep(0.05)


def show_waits():
    """Have this process reach the place "wait" when it waits for a lease."""

    def note(record):
        if "waiting for" in record.getMessage():
            Path("wait.reached").touch()
        return record.levelno >= logging.WARNING

    logging.getLogger("kcache").setLevel(logging.INFO)
    logging.getLogger("kcache").addFilter(note)


def fill_disk(cache):
    """No file grows beyond 16 KiB from now on."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (16 << 10, 16 << 10))


def obey_permissions(cache):
    """Root gives up its capabilities, so that a read-only folder is one for it too."""
    header, none = (ctypes.c_uint32 * 2)(0x20080522, os.getpid()), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, none) == 0


def die(cache, how):
    """At once, with no exit handler."""
    os._exit(0) if how == "exit" else os.kill(os.getpid(), signal.Signals[how])


def pool(cache, *names):
    """Put each in a worker of its own. Leaving the block terminates them."""
    with multiprocessing.get_context("fork").Pool(len(names)) as workers:
        workers.map(put_in_worker, names, chunksize=1)


def put_in_worker(name):
    put(Cache.from_environment(), name)


QUESTIONS = (get, retry, make, flush)
ORDERS = (put, meet, fill_disk, obey_permissions, die, pool)
VERBS = {verb.__name__: verb for verb in (*QUESTIONS, *ORDERS)}

if __name__ == "__main__":
    show_waits()
    seeded = random.getstate()
    cache, answers = Cache.from_environment(), []
    for argument in sys.argv[1:]:
        verb, *words = argument.split(":")
        answer = VERBS[verb](cache, *words)
        if VERBS[verb] in QUESTIONS:
            answers.append(answer)
    assert random.getstate() == seeded, "the cache drew from the program's generator"
    print(json.dumps(answers))
