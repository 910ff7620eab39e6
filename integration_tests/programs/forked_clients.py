"""Forks a process that has open connections. Each child reads ten entries and writes one."""

import multiprocessing

from client import get, put

from kcache_remote import Cache

cache = Cache.from_environment()


def child(number):
    for name in map(str, range(number * 10, number * 10 + 10)):
        assert get(cache, name) == name
    put(cache, f"child-{number}")


assert get(cache, "absent") is None
children = [multiprocessing.get_context("fork").Process(target=child, args=[n]) for n in range(4)]
for process in children:
    process.start()
for process in children:
    process.join()
assert [process.exitcode for process in children] == [0] * 4
