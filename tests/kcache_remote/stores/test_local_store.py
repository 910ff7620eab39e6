import os

from integration_tests.harness.servers import wait_until
from kcache_remote._stores import local
from kcache_remote._stores.local import LocalStore


def name(number):
    return f"default/blobs/{number % 4:02}/{number:064}"


def on_disk(folder):
    return sum(path.lstat().st_blocks * 512 for path in folder.glob("default/blobs/*/*"))


def opened(folder, max_bytes):
    (store := LocalStore(folder, max_bytes)).connect(writable=False)
    return store


def test_its_use_of_the_disk_stays_within_its_size_and_it_keeps_what_is_in_use(tmp_path):
    store = opened(tmp_path, 100_000)
    for n in range(100):
        store.put(name(n), bytes(100))
        os.utime(store.root / name(n), (n, n))
        assert store.get(name(0), 1) is not None
        assert on_disk(store.root) <= 100_000
    assert store.get(name(1), 1) is None
    assert store.get(name(99), 1) is not None


def test_it_leaves_alone_what_it_did_not_write(tmp_path):
    store = opened(tmp_path, 50_000)
    others = [store.root / each for each in ("notes.txt", "default/blobs/00/photo.jpg", "a/b/c")]
    for path in others:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(100_000))
        os.utime(path, (0, 0))
    for n in range(50):
        store.put(name(n), bytes(100))
    assert all(path.exists() for path in others)
    assert store.get(name(49), 1) is not None


def test_a_long_trim_is_left_to_another_process(tmp_path, monkeypatch):
    roomy = opened(tmp_path, 1 << 30)
    for n in range(300):
        roomy.put(name(n), bytes(100))
    monkeypatch.setattr(local, "_INLINE_SECONDS", 0)
    monkeypatch.setattr(local.Path, "rmdir", None)  # so that this process cannot have trimmed
    opened(tmp_path, 200_000).put(name(300), bytes(100))
    wait_until(lambda: on_disk(roomy.root) <= 200_000)
    assert roomy.get(name(300), 1) is not None
