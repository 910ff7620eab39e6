"""Marked secrets in every setting and credential turn up nowhere."""

import base64
from contextlib import suppress
from urllib.parse import quote

import pytest
import zstandard

from kcache_remote._config.variables import VARIABLES
from kcache_remote._format.details import unpack

from ..harness.proxy import Proxy
from ..harness.servers import Redis, aws_environment, free_port
from ..harness.site import Site
from ..harness.stores import RawStore

MARK = "s3cr3t"
PASSWORD = f"{MARK}/a@b:{MARK}"
UNRELATED = {
    "DYNAMODB_SECRET_KEY": f"{MARK}-dynamo",
    "TORCHINDUCTOR_REDIS_URL": f"redis://:{MARK}-old@127.0.0.1:1",
    "MY_TRITON_TOKEN": f"{MARK}-triton",
    "KCACHE_EXTRA_KEY": f"{MARK}-extra",
}
COMPILE = """
import logging, torch
logging.basicConfig(); logging.getLogger('kcache').setLevel('DEBUG')
x = torch.ones(4, 4, requires_grad=True)
torch.compile(lambda x: x @ x)(x).backward(x)
"""


def found_in(texts, *secrets):
    """With the contents of each blob and of each packed note."""
    found = []
    for place, data in texts.items():
        data = data.encode() if isinstance(data, str) else data or b""
        with suppress(zstandard.ZstdError):
            data += zstandard.decompress(data)
        packed = (word for word in data.split(b'"') if word.startswith(b"eJ"))
        data += repr([unpack(word.decode(errors="replace")) for word in packed]).encode()
        found += [place for secret in (MARK, *secrets) if secret.encode() in data]
    return found


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def commands(folder):
    return [
        *(["ls"], ["ls", "--json"], ["verify"], ["reindex"], ["gc"], ["resign", "--signer", "x"]),
        *(["stats"], ["stats", "--fleet"], ["runs"], ["explain"], ["explain", "--json"]),
        *(["metrics"], ["metrics", "--fleet"], ["report", folder / "report.html"]),
        *(["export", folder / "bundle"], ["import", folder / "bundle"], ["copy", folder / "copy"]),
        ["purge", "--all", "--dry-run"],
    ]


@pytest.mark.adapter
def test_a_compile_and_each_command(fleet, minio, tmp_path, monkeypatch):
    monkeypatch.setattr("kcache_remote._stores.redis.COMMAND_ATTEMPTS", 1)
    monkeypatch.setattr("kcache_remote._stores.s3.COMMAND_ATTEMPTS", 1)
    with Redis(tmp_path / "redis") as redis:
        redis.client.execute_command("ACL", "SETUSER", "me", "on", f">{PASSWORD}", "~*", "+@all")
        session = minio.session("s3:*")
        store = minio.environment | {"KCACHE_URL": f"s3://{minio.new_bucket()}"}
        login = f"//me:{quote(PASSWORD, safe='')}\n@"
        sound = store | UNRELATED | {name: f"{value}\n" for name, value in session.items()}
        sound["KCACHE_REDIS_URL"] = redis.url.replace("//", login)
        sound["KCACHE_SIGNING_KEY"] = key = (fleet.folder / "key").read_text()
        dead = f"127.0.0.1:{free_port()}"
        failing = [
            {"KCACHE_REDIS_URL": f"redis://me:{MARK}-wrong\n@{redis.url[8:]}"},
            {"KCACHE_REDIS_URL": f"redis://{dead}?password={MARK}&nonsense={MARK}"},
            {"AWS_SESSION_TOKEN": f"{MARK}\n{MARK}", "AWS_SECRET_ACCESS_KEY": MARK},
            {"AWS_ENDPOINT_URL": f"http://me:{MARK}@{dead}"},
            {"KCACHE_URL": f"redis+sentinel://:{MARK}@{dead}/a?sentinel_password={MARK}"},
        ]
        failing[-1]["KCACHE_REDIS_URL"] = ""
        host, texts = fleet.host(sound), {}
        local = host.cache_dir.parent
        compiled = host.python(COMPILE, TORCH_TRACE=tmp_path / "trace")
        assert (compiled.stats.writes >= 3, compiled.stats.errors) == (True, {})
        texts["compile"] = compiled.stdout + compiled.stderr
        for number, change in enumerate([{}, *failing]):
            run = host.run("client.py", "get:a", "put:a", **change)
            assert bool(run.warnings) == bool(change), change
            texts[number] = run.stderr
            site = Site(sound | change, local)
            for command in commands(local) + [["doctor"]] * (number in (0, 3)):
                result = site.kcache(*command, status=None, host="kcache", KCACHE_SIGNING_KEY=key)
                texts[number, *command] = result.stdout + result.stderr
        raw = RawStore(store)
        texts |= {each.name: raw[each.name] for each in raw.store.list("")}
        texts |= {name: name + redis.client.dump(name) for name in redis.client.scan_iter()}
    texts |= files_in(local)
    secrets = session["AWS_SECRET_ACCESS_KEY"], session["AWS_SESSION_TOKEN"], key.split("\n")[1]
    assert sum(b"CompiledFxGraph" in _plain(each) for each in files_in(local).values()) >= 2
    assert found_in(texts, *secrets) == []


def _plain(data):
    with suppress(zstandard.ZstdError):
        return zstandard.decompress(data)
    return data


@pytest.mark.parametrize("variable", [each.name for each in VARIABLES])
def test_a_secret_in_the_wrong_setting_or_in_a_broken_url(tmp_path, variable):
    body = base64.b64encode(bytes(range(48))).decode()
    spellings = [
        *(f"redis://:{PASSWORD}@host:x", f"redis://me:{MARK}", f"redis:/:{MARK}@host/a/b"),
        *(f"me:{MARK}\n@host", f"s3://id:{MARK}/x@bucket", f"https://host/?token={MARK}"),
        *(f"redis://:a?{MARK}=b@host", f"redis://:a@{MARK}?b=c@host"),
        *(f"redis://host:x?password=a@{MARK}&{MARK}", f"-----BEGIN PRIVATE KEY-----\n{MARK}"),
    ]
    if variable not in ("KCACHE_URL", "KCACHE_DIR", "KCACHE_NAMESPACE", "KCACHE_READ_NAMESPACES"):
        spellings.append(f"{body}{MARK}")  # which these would take for a name
    site, texts = Site({"KCACHE_URL": str(tmp_path)}, tmp_path), {}
    for text in spellings:
        result = site.kcache("ls", status=None, **{variable: text})
        texts[text] = result.stdout + result.stderr
    assert found_in(texts) == []


@pytest.mark.parametrize("trouble", ["refuses", "hangs"])
def test_sts_is_asked_once_and_the_advice_is_about_it(fleet, nursery, empty_store, minio, trouble):
    body = b"<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>"
    denied = b"HTTP/1.1 403 Forbidden\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    options = {"frozen": True} if trouble == "hangs" else {"answer": lambda request: denied}
    with Proxy(minio.port, **options) as sts:
        host = fleet.reader(empty_store("s3"), AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None)
        (host.home / "token").write_text(MARK)
        run = nursery.run(
            host,
            "client.py",
            *(f"get:{n}" for n in range(20)),
            AWS_ROLE_ARN="arn:aws:iam::000000000000:role/any",
            AWS_WEB_IDENTITY_TOKEN_FILE=host.home / "token",
            AWS_ENDPOINT_URL_STS=aws_environment(sts.port)["AWS_ENDPOINT_URL"],
        )
    (warning,) = run.warnings
    assert (sts.connections, "STS" in warning, MARK in warning) == (1, True, False)
