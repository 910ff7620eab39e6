"""Two spellings of one store are one store, and one spelling of two stores is two."""

import shutil
import tarfile
import time

import pytest

from kcache_remote import Entry

from ...harness.hosts import PROGRAMS
from ...harness.proxy import Proxy
from ...harness.servers import Minio, aws_environment
from ...harness.site import Site
from ...programs.client import key_of
from .test_gc import collect, use

A = key_of("a").digest


@pytest.mark.parametrize("site", ["folder", "s3"], indirect=True)
def test_purges_and_use_reach_across_spellings(site, redis, minio, tmp_path):
    site.settings["KCACHE_REDIS_URL"] = redis.url
    (link := tmp_path / "link").symlink_to(site.settings["KCACHE_URL"])
    with Proxy(minio.port) as proxy:
        is_folder = site.settings["KCACHE_URL"].startswith("/")
        theirs = {"KCACHE_URL": link} if is_folder else aws_environment(proxy.port)
        site.writer(**theirs).put("a", "used", "unused")
        use(reader := site.reader("host", **theirs), ["a", "used"], on_day=20)
        assert reader.stats.hits == {"redis": 2}
        site.kcache("purge", A)
        assert [site.reader(host, **theirs).get("a") for host in ("host", None)] == [None, None]
    assert collect(site, days=31) == {"unused": "unused"}
    itself = ["copy", link] if is_folder else ["copy", site.settings["KCACHE_URL"]]
    assert "the store itself" in site.kcache(*itself, status=1).stderr


def test_a_queued_entry_is_not_sent_to_a_bucket_of_the_same_name(site, minio, tmp_path):
    del site.settings["KCACHE_REDIS_URL"]
    with Minio(tmp_path / "other") as other, Proxy(minio.port) as proxy:
        other.client.create_bucket(Bucket=site.settings["KCACHE_URL"].split("/")[2])
        through = aws_environment(proxy.port)
        writer = site.writer("host", **through).put("first")
        proxy.refuse()
        writer.names[key_of("queued").digest] = "queued"
        writer.cache.put(key_of("queued"), Entry({"text": b"queued"}))
        assert not writer.cache.flush()
        writer.cache.uploads.queue().unsent.uploads.clear()  # as if it had ended
        proxy.listen()
        proxy.target = other.port  # even the address is the same
        for settings in (other.environment, through):
            site.writer("host", **settings).put("second")
        assert site.kcache("ls", "--json", **other.environment).names == ["second"]
        proxy.target = minio.port
        site.writer("host").put("third")
    assert site.kcache("ls", "--json").names == ["first", "queued", "third"]


@pytest.mark.parametrize("site", ["folder"], indirect=True)
def test_another_store_does_not_make_a_host_forget_a_purge(site, tmp_path):
    site.writer("host").put("a", "b")
    site.kcache("purge", A)
    assert site.reader("host").get("b") == "b"
    assert site.writer("host", KCACHE_URL=tmp_path / "other").put("c").get("c") == "c"
    shutil.rmtree(site.settings["KCACHE_URL"])
    assert site.reader("host").serves("a", "b") == ["b"]


def test_what_release_0_1_0_left_opens_whole(tmp_path, own_redis):
    """Its store, local folder and Redis, with a purge, a mark of use 20 days on, and a queue."""
    with tarfile.open(PROGRAMS.parents[1] / "tests/samples/host-0.1.0.tar.gz") as sample:
        sample.extractall(tmp_path, filter="data")
    for line in (tmp_path / "redis.txt").read_text().splitlines():
        name, value = line.split()
        own_redis.client.set(name, bytes.fromhex(value))
    url = (tmp_path / "url.txt").read_text()
    site = Site(
        {"KCACHE_URL": str(tmp_path / "store"), "KCACHE_REDIS_URL": own_redis.url}, tmp_path
    )
    site.public = lambda *names: f"{tmp_path}/old.pub,{site.key()}.pub"
    # The outbox is named after the store's URL, and the sample was made in another folder.
    outbox = site.reader("host").cache.uploads._outbox
    tier = tmp_path / "host" / "tier"
    (tier / outbox._folder(url)).rename(tier / outbox._folder(f"file://{tmp_path}/store"))
    names = ["purged", "used", "unused", "queued"]
    for name in names:
        site.reader().names[key_of(name).digest] = name

    offline = site.reader("host", KCACHE_URL=tmp_path / "unmounted", KCACHE_REDIS_URL=None)
    assert offline.serves(*names) == names[1:]
    site.kcache("verify")
    assert site.writer("host").cache.flush()
    assert site.kcache("ls", "--json").names == sorted(names[1:])
    made = float((tmp_path / "time.txt").read_text())
    days = (made - time.time()) / 86400
    assert collect(site, days=days + 31) == {"unused": "unused", "queued": "unused"}


@pytest.mark.parametrize("actions", [["s3:ListBucket"], []])
def test_a_writer_whose_rights_end_at_its_namespace_still_shares(site, minio, actions):
    bucket = site.settings["KCACHE_URL"].split("/")[2]
    theirs = {f"{bucket}/fleet/default/*": ["s3:GetObject", "s3:PutObject"], bucket: actions}
    writer = site.writer(**minio.session(by_resource=theirs)).put("a")
    assert not (actions and writer.stats.errors)
    assert site.reader().get("a") == "a"


def test_two_indexes_behind_one_address_are_two(site, redis, own_redis):
    with Proxy(redis.port) as proxy:
        site.settings["KCACHE_REDIS_URL"] = f"redis://127.0.0.1:{proxy.port}"
        for server in (redis, own_redis, redis):
            proxy.target = server.port
            site.writer().put("a")
        for server in (redis, own_redis):
            proxy.target = server.port
            assert "still serve" in site.kcache("purge", A, status=1).stderr


def test_an_import_tells_the_store_of_the_index_that_it_fills(site, tmp_path):
    elsewhere = {"KCACHE_URL": tmp_path / "elsewhere", "KCACHE_REDIS_URL": None}
    site.writer(**elsewhere).put("a")
    site.kcache("export", tmp_path / "bundle", **elsewhere)
    site.kcache("import", tmp_path / "bundle")
    site.kcache("purge", A, status=1, KCACHE_REDIS_URL=None)
