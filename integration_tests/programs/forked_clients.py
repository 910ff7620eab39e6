"""Forks and spawns from a process that has open connections and a thread that keeps using them.

Each child reads ten entries and writes one.
"""

import multiprocessing
import threading

from client import get, put

from kcache_remote import Cache

cache = Cache.from_environment()


def child(number):
    for name in map(str, range(number * 10, number * 10 + 10)):
        assert get(cache, name) == name
    put(cache, f"child-{number}")


def keep_asking():
    while not all_started.is_set():
        get(cache, "absent")


if __name__ == "__main__":
    assert get(cache, "absent") is None
    all_started = threading.Event()
    threading.Thread(target=keep_asking).start()
    children = [
        multiprocessing.get_context(method).Process(target=child, args=[n])
        for n, method in enumerate(["fork", "fork", "fork", "spawn"])
    ]
    for process in children:
        process.start()
    all_started.set()
    for process in children:
        process.join()
    assert [process.exitcode for process in children] == [0] * 4
