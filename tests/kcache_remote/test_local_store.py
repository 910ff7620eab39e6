import os

from kcache_remote._stores.local import LocalStore


def test_it_stays_within_its_size_and_keeps_what_is_in_use(tmp_path):
    store = LocalStore(tmp_path, max_bytes=1000)
    store.connect(writable=False)
    for n in range(50):
        store.put(f"a/{n}", bytes(100))
        os.utime(store.root / "a" / str(n), (n, n))
        assert store.get("a/0", 1) is not None
        assert sum(listed.size for listed in store.list("a/")) <= 1000
    assert store.get("a/1", 1) is None
    assert store.get("a/49", 1) is not None
