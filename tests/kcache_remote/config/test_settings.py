from importlib.metadata import EntryPoint

import pytest

from kcache_remote import Fault, SettingError, StoreError, Variable
from kcache_remote._base.redact import redact
from kcache_remote._config.settings import Settings
from kcache_remote._config.variables import is_on, with_absolute_paths
from kcache_remote._stores import registry


@pytest.fixture
def read(key_path, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.chdir("/")
    base = {"KCACHE_URL": "s3://bucket", "KCACHE_SIGNING_KEY": str(key_path)}
    return lambda name, text: Settings.read(base | {name: text})


@pytest.mark.parametrize(
    ("field", "text", "expected"),
    [
        ("url", ' "S3://bucket/Prefix/" \r', "s3://bucket/Prefix"),
        ("url", "\ufeff'~/my cache/'", "file:///home/me/my cache"),
        ("url", "FILE:///mnt/my%20cache/", "file:///mnt/my cache"),
        ("url", "file://~/cache", "file:///home/me/cache"),
        ("url", "cache", "file:///cache"),
        ("url", "Rediss://user:pass@host:6380/2/", "rediss://user:pass@host:6380/2"),
        ("redis_url", " REDIS://host/ ", "redis://host"),
        ("redis_url", "", None),
        ("mode", " Read_Only ", "read-only"),
        ("mode", "'READWRITE'", "read-write"),
        ("namespace", " Feature/x/ ", "Feature/x"),
        ("read_namespaces", " main, 'release/2/',", ("main", "release/2")),
        ("wait", "90", 90),
        ("wait", "1.5 Min", 90),
        ("wait", "off", 0),
        ("dir_size", "1.5 GB", 1_500_000_000),
        ("dir_size", "2gib", 2 << 30),
        ("url", "$HOME/cache", "file:///home/me/cache"),
        ("verify", "5 %", 0.05),
        ("verify", "1e-05", 0.00001),
        ("verify", "Off", 0),
        ("disable", " Triton, 'inductor.timings' ", ("triton", "inductor.timings")),
        ("disable", "0", ()),
        ("strict", "True", True),
        ("strict", '"0"', False),
    ],
)
def test_settings_as_people_type_them(read, field, text, expected):
    assert getattr(read(f"KCACHE_{field.upper()}", text), field) == expected


@pytest.mark.parametrize(
    ("name", "text", "remedy"),
    [
        ("KCACHE_URL", "s3:/bucket", "Use s3://BUCKET/PREFIX"),
        ("KCACHE_URL", "s3//bucket", "Use s3://BUCKET/PREFIX"),
        ("KCACHE_URL", "localhost:6379", "redis://HOST:PORT"),
        ("KCACHE_URL", "https://127.0.0.1:9000/bucket", "AWS_ENDPOINT_URL"),
        ("KCACHE_URL", "s3://id:hunter2@127.0.0.1:9000/bucket", "AWS_ENDPOINT_URL"),
        ("KCACHE_URL", "s3://", "s3://BUCKET/PREFIX"),
        ("KCACHE_REDIS_URL", "redis://:hunter2/#@host", "percent-encode"),
        ("KCACHE_REDIS_URL", "host:6379", "redis://"),
        ("KCACHE_REDIS_URL", "s3://bucket", "redis://"),
        ("KCACHE_URL", "redis://:hunter2", "HOST"),
        ("KCACHE_URL", "file://server/share", "file:///PATH"),
        ("KCACHE_SIGNING_KEY", "~nobody-at-all", "cannot read"),
        ("KCACHE_VERIFY", "5", "like 0.05 or 5%"),
        ("KCACHE_MODE", "rw", "Use read-write, read-only or off"),
        ("KCACHE_NAMESPACE", "../up", "begin with a letter or digit"),
        ("KCACHE_READ_NAMESPACES", "main release", "is not a namespace"),
        ("KCACHE_WAIT", "500ms", "like 90s"),
        ("KCACHE_DIR", "s3://bucket", "goes in KCACHE_URL"),
        ("KCACHE_DIR_SIZE", "5", "like 500MB"),
        ("KCACHE_STRICT", "maybe", "Use 1 or 0"),
        ("KCACHE_SIGNING_KEY", "", "kcache keygen"),
        ("KCACHE_TRUSTED_KEYS", "/no/such.pub", "cannot read /no/such.pub"),
        ("KCACHE_TRUSTED_KEY", "x", "Did you mean KCACHE_TRUSTED_KEYS?"),
        ("kcache_mode", "off", "Did you mean KCACHE_MODE?"),
        ("KCACHE_ZZZ", "x", "Unset it"),
    ],
)
def test_a_wrong_setting_is_named_with_its_remedy(read, name, text, remedy):
    with pytest.raises(SettingError) as error:
        read(name, text)
    assert name in str(error.value)
    assert remedy in str(error.value)
    assert "hunter2" not in str(error.value)


def test_the_variables_that_kubernetes_adds_are_not_misspellings(read):
    for name in ("KCACHE_REDIS_SERVICE_HOST", "KCACHE_REDIS_PORT", "KCACHE_PORT_80_TCP_ADDR"):
        assert read(name, "x").url == "s3://bucket"


def test_the_cache_is_on_with_a_url_unless_the_mode_is_off():
    assert is_on({"KCACHE_URL": "x"})
    assert not is_on({"KCACHE_URL": ' "" '})
    assert not is_on({"KCACHE_URL": "x", "KCACHE_MODE": " 'Off' "})


def test_children_get_paths_that_hold_in_any_folder(monkeypatch):
    monkeypatch.chdir("/")
    given = {"KCACHE_URL": "store", "KCACHE_TRUSTED_KEYS": "a.pub, ssh-ed25519 AAAAC3"}
    expected = {"KCACHE_URL": "/store", "KCACHE_TRUSTED_KEYS": "/a.pub,ssh-ed25519 AAAAC3"}
    assert with_absolute_paths(given) == expected


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("redis://user:p@ss/w#rd@host:1/0", "redis://user:***@host:1/0"),
        ("redis://secret@host", "redis://***@host"),
        ("user:secret@host:1", "user:***@host:1"),
        ("redis://host?db=1&password=secret", "redis://host?db=1&password=***"),
        ("BEGIN PRIVATE KEY-----\nMC4C", "***"),
        ("MC4CAQAwBQYDK2VwBCIEI/+3q0Yb7Qw1lJ5m0uXo2n8m3cFzv9k1sT4dE6aH7bLp", "***"),
        ("file:///home/me@corp/c", "file:///home/me@corp/c"),
        ("redis://host:6379/0", "redis://host:6379/0"),
        ("/home/me@corp/keys/fleet", "/home/me@corp/keys/fleet"),
    ],
)
def test_secrets_are_hidden(value, shown):
    assert redact(value) == shown


def test_a_library_s_message_loses_its_passwords():
    error = StoreError(Fault.UNREACHABLE, 'no route to "http://me:hunter2@127.0.0.1:1/b": sorry')
    assert error.detail == 'no route to "http://me:***@127.0.0.1:1/b": sorry'


def test_an_adapter_s_variable_is_read_whatever_its_name_and_its_parser_s_error(read):
    port = Variable("KCACHE_TRITON_PORT", {"9": 9}.__getitem__, 1)
    assert read(port.name, " '9' ").value(port) == 9
    with pytest.raises(SettingError, match="KCACHE_TRITON_PORT: 'x' is not a valid value"):
        read(port.name, "x").value(port)


def test_a_store_that_does_not_import_is_a_wrong_setting(read, monkeypatch):
    broken = EntryPoint("broken", "no_such_module:Store", "kcache.stores")
    monkeypatch.setitem(registry._entry_points, "broken", broken)
    with pytest.raises(SettingError, match="Reinstall the package of no_such_module"):
        read("KCACHE_URL", "broken://x")
