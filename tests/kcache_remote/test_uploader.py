import threading

from kcache_remote import Entry, Key, Kind, _uploader
from kcache_remote._uploader import Uploader


def test_timings_wait_once_for_an_upload_that_hangs(host, monkeypatch):
    cache, began, released, waits = host("writer"), threading.Event(), threading.Event(), []
    monkeypatch.setattr(_uploader, "_SETTLE_SECONDS", 0.01)
    monkeypatch.setattr(cache, "_publish", lambda upload: (began.set(), released.wait(60)))
    monkeypatch.setattr(Uploader, "_is_idle", lambda self: waits.append(turn))
    cache.put(Key.of(Kind("test"), {}), Entry({}))
    assert began.wait(60)
    for turn in range(5):  # noqa: B007 - read by the function above
        with cache.quiet():
            pass
    released.set()
    assert set(waits) == {0}
