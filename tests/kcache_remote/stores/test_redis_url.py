import pytest

from kcache_remote import SettingError
from kcache_remote._base.redact import redact
from kcache_remote._stores.redis_url import RedisUrl


def test_a_sentinel_url_names_sentinels_a_service_and_the_masters_login():
    url = "rediss+sentinel://me:hunter2@a:1,[::1]:2,c/cache/3?sentinel_password=hunter3"
    assert RedisUrl.parse(url) == RedisUrl(
        "rediss://me:hunter2@master/3?sentinel_password=hunter3",
        (("a", 1), ("::1", 2), ("c", 26379)),
        "cache",
    )
    assert "hunter" not in redact(url)


@pytest.mark.parametrize("url", ["redis+sentinel://a:1,b/cache", "redis+sentinel://a:1,b:2/cache"])
def test_ports_are_not_taken_for_a_password(url):
    assert redact(url) == url


@pytest.mark.parametrize("rest", ["a:1", "a:1,/cache", "a:port/cache", "a/cache/db", ":hunter2@/c"])
def test_a_wrong_sentinel_url_is_shown_the_form(rest):
    with pytest.raises(SettingError, match="SERVICE") as raised:
        RedisUrl.parse(f"redis+sentinel://{rest}")
    assert "hunter" not in str(raised.value)
